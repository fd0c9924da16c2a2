//! Small files that ask for a great deal, under a cap on memory.

use jdeploy_tests::{Host, Outcome, binary, models, tree, wait_for};

/// Runs `jdeploy` or `jrun` in `tests/data/fixtures/limits`, with so many MiB of address space.
fn capped(host: &Host, mib: u64, program: &str, words: &str) -> Outcome {
    let (folder, program) = (testkit::checkout("tests/data/fixtures/limits"), binary(program));
    host.shell(&format!(
        "cd '{}' && ulimit -v {} && exec '{}' {words}",
        folder.display(),
        mib << 10,
        program.display()
    ))
}

#[test]
fn a_picture_past_the_limit_is_refused_from_its_header() {
    // Its pixels alone would take 381 MiB.
    capped(&Host::new(), 350, "jdeploy", "push sample local --check-image 20000x20000.png").fails(&[
        "20000x20000",
        "268435456 pixels",
        "scale it down",
    ]);
}

#[test]
fn constants_are_judged_before_they_are_computed() {
    capped(&Host::new(), 350, "jdeploy", "inspect cos_39e7.onnx").fails(&[
        "Cos",
        "constants are too large",
        "390000000 steps",
    ]);
    // A slice of a tensor that holds one number needs none of the rest.
    capped(&Host::new(), 350, "jdeploy", "inspect slice_39e7.onnx --task raw").ok();
}

#[test]
fn a_model_is_judged_before_the_host_runs_it() {
    let host = Host::new();
    capped(&host, 4096, "jdeploy", "push act.onnx local --memory-limit 512M")
        .fails(&["GiB is needed", "512.0 MiB"]);
    let flags = "--preset unit --scores logits --backend cpu";
    capped(&host, 4096, "jdeploy", &format!("push act.onnx local {flags}"))
        .fails(&["7.2 GiB is needed", "smaller input"]);
    capped(&host, 4096, "jrun", &format!("classify 1x1000000.png --model act.onnx {flags}"))
        .fails(&["7.2 GiB is needed"]);
    capped(&host, 4096, "jdeploy", "inspect act.onnx").ok().says(&["7.2 GiB of activations"]);
    assert!(tree(&host.path("home")).is_empty());
}

#[test]
fn the_entries_of_a_fleet_file_share_one_runner() {
    let host = Host::new();
    let entry = |number| {
        format!("[[deploy]]\nmodel = 'v1.onnx'\nname = 'm{number}'\nbackend = 'cpu'\nboards = ['local']\n")
    };
    // A copy of the runner for each would take over 2 GiB.
    host.write("fleet.toml", (0..100).map(entry).collect::<String>());
    let (file, runner) = (host.path("fleet.toml"), binary("jrun"));
    capped(
        &host,
        1024,
        "jdeploy",
        &format!("apply '{}' --dry-run --runner '{}'", file.display(), runner.display()),
    )
    .ok()
    .says(&["`m99` is not deployed"]);
}

#[test]
fn yaml_aliases_are_refused_before_they_fill_the_memory() {
    let host = Host::new();
    let level =
        |depth: usize| format!("a{depth}: &a{depth} [{}]\n", vec![format!("*a{}", depth - 1); 9].join(","));
    host.write(
        "laughs.yaml",
        format!("a0: &a0 [lol]\n{}names: *a12\n", (1..=12).map(level).collect::<String>()),
    );
    let words = format!("inspect {:?} --labels {:?}", host.path("v1.onnx"), host.path("laughs.yaml"));
    capped(&host, 1024, "jdeploy", &words).fails(&["laughs.yaml", "alias"]);
}

#[test]
fn a_truth_file_of_one_huge_line_is_refused_at_once() {
    let host = Host::new();
    models::write(&host.path(""), "c", &models::classifier(3));
    // Trying each space as the end of the picture's name would take minutes.
    host.write("truth.txt", "a ".repeat(1_000_000));
    let words = "classify red.png --model c.onnx --backend cpu --truth truth.txt";
    host.with("jrun", binary("jrun")).shell(&format!("ulimit -t 20 && \"$jrun\" {words}")).fails(&["line 1"]);
}

#[test]
fn jdeploy_run_does_not_hold_its_results_in_memory() {
    let host = Host::new();
    models::write(&host.path(""), "far", &models::depth());
    host.jdeploy("push far.onnx local --backend cpu").ok();
    image::GrayImage::new(1024, 1024).save(host.path("black.png")).unwrap();
    host.shell("mkdir many && for n in $(seq 50); do ln black.png many/$n.png; done").ok();
    // The maps take 200 MiB in all.
    let mut run = host.start("run local many --out-dir out", "log");
    let mut peak_kib = 0;
    wait_for("the run", || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", run.id())).unwrap();
        let peak =
            status.split_once("VmHWM:").and_then(|(_, rest)| rest.split_whitespace().next()?.parse().ok());
        peak_kib = peak.unwrap_or(peak_kib);
        run.try_wait().unwrap().is_some()
    });
    assert!(run.wait().unwrap().success() && host.path("out/50.depth.npy").exists());
    assert!((1..80 << 10).contains(&peak_kib), "{peak_kib} KiB");
}
