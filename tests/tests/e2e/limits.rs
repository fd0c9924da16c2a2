//! Small files that ask for a great deal, under a cap on memory.

use jdeploy_tests::{Host, Outcome, binary, tree};

/// Runs `jdeploy` or `jrun` in `tests/fixtures/limits`, with so many MiB of address space.
fn capped(host: &Host, mib: u64, program: &str, words: &str) -> Outcome {
    let (folder, program) = (testkit::checkout("tests/fixtures/limits"), binary(program));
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
    capped(&Host::new(), 350, "jdeploy", "inspect cos_39e7.onnx")
        .fails(&["ConstantOfShape", "constants are too large"]);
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
