//! Engines are built once, and again only when the board or the runner's lowering has changed under them.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use jdeploy_tests::{Host, Outcome, binary, damage, tree};
use serde_json::Value;
use testkit::emulator::{Emulator, ORIN};
use testkit::tensorrt;

use crate::backends::{BUILD, machine, push};

fn builds(host: &Host) -> usize {
    tensorrt::calls(&host.path("calls")).iter().filter(|call| *call == "build").count()
}

/// The files of the cache with this ending, and their content.
fn cached(host: &Host, ending: &str) -> BTreeMap<PathBuf, Vec<u8>> {
    let files = tree(&host.store("cache"))
        .into_keys()
        .filter(|file| file.extension().is_some_and(|end| end == ending));
    files.map(|file| (file.clone(), fs::read(file).unwrap())).collect()
}

fn engines(host: &Host) -> Vec<PathBuf> {
    cached(host, "engine").into_keys().collect()
}

/// The start of the graph's name in the file that TensorRT is given. The compiler may keep a short
/// text in instructions, eight bytes at a time.
const LOWERING: &str = "normalis";
/// Some of a comment in every kernel.
const KERNELS: &str = "helpers that every kernel has";
/// Some of a message.
const HARMLESS: &str = "probably out of memory";

/// Writes another build of the runner as `name`: the same program, with `text` in capitals.
fn other_runner(host: &Host, name: &str, text: &str) {
    let mut bytes = fs::read(binary("jrun")).unwrap();
    let places: Vec<usize> =
        (0..bytes.len()).filter(|&at| bytes[at..].starts_with(text.as_bytes())).collect();
    assert!(!places.is_empty(), "the runner lacks `{text}`");
    places.into_iter().for_each(|at| bytes[at..at + text.len()].make_ascii_uppercase());
    host.write(name, bytes);
    fs::set_permissions(host.path(name), fs::Permissions::from_mode(0o755)).unwrap();
}

/// Runs the live release with this build's code and not its own runner's, as the server and the library do.
fn without_its_runner(host: &Host) -> Outcome {
    let release = host.store("models/m/current").canonicalize().unwrap();
    host.with("JRUN_HANDED_OVER", release).jrun("segment red.png --json")
}

fn counting() -> Option<Host> {
    machine(ORIN, 10).map(|host| host.with("EMULATOR_TENSORRT_CALLS", host.path("calls")))
}

#[test]
fn a_second_push_and_a_rollback_build_nothing() {
    let Some(host) = counting() else { return };
    assert_eq!(push(&host, "--json").ok().board()["built"], true);
    let again = push(&host, "--json --verbose").ok().lacks("building").board();
    assert!(again["built"] == false && again["unchanged"] == true && again["release"] == 1, "{again}");
    push(&host, "--check-image red.png").ok().says(&["release 2"]);
    assert_eq!(builds(&host), 1);

    host.jdeploy("push v2.onnx local --name m").ok();
    assert_eq!(host.answer(""), 2);
    host.jdeploy("rollback local").ok();
    assert_eq!((host.answer(""), builds(&host), engines(&host).len()), (1, 2, 2));
    host.jdeploy("remove local --name m").ok();
    assert!(engines(&host).is_empty());
}

#[test]
fn a_changed_board_or_a_damaged_engine_is_rebuilt_once_and_checked() {
    let Some(mut host) = counting() else { return };
    push(&host, "").ok();
    type Change = fn(&Host) -> Host;
    let changes: [(Change, &str); 4] = [
        (|host| host.with("EMULATOR_TENSORRT", "100301"), "TensorRT changed from 10.3.0"),
        (|host| host.with("EMULATOR_MULTIPROCESSORS", "16"), "GPU changed from"),
        (|host| (damage(&engines(host)[0]), host.clone()).1, "damaged"),
        (|host| (std::fs::remove_dir_all(host.store("cache")).unwrap(), host.clone()).1, "not been prepared"),
    ];
    for (earlier, (change, reason)) in changes.into_iter().enumerate() {
        host = change(&host);
        let first = host.jrun("segment red.png --json").says(&[reason, "checking its answers"]);
        assert_eq!(first.stderr.matches(reason).count(), 1, "{first}");
        assert_eq!(first.class(), 1);
        assert_eq!(host.jrun("segment red.png --json").lacks("again").class(), 1);
        assert_eq!(builds(&host), earlier + 2, "{reason}");
    }
}

#[test]
fn each_power_mode_keeps_its_engine() {
    let Some(host) = counting() else { return };
    push(&host, "").ok();
    for multiprocessors in ["16", "8", "16"] {
        let mode = host.with("EMULATOR_MULTIPROCESSORS", multiprocessors);
        assert_eq!(mode.jrun("segment red.png --json").says(&["checking its answers"]).class(), 1);
        assert_eq!(builds(&host), 2);
    }
    host.jdeploy("remove local --name m").ok();
    assert!(engines(&host).is_empty());
}

#[test]
fn after_an_upgrade_a_wrong_engine_never_answers() {
    let Some(host) = counting() else { return };
    push(&host, "--backend tensorrt").ok();
    host.jdeploy("push v2.onnx local --name free").ok();
    let upgraded = host.with("EMULATOR_TENSORRT", "100700").with(BUILD, "wrong");
    for _ in 0..2 {
        upgraded.jrun("segment red.png --model m").fails(&["differs from the host's"]);
    }
    assert_eq!(upgraded.jrun("segment red.png --model free --json").says(&["\"cudnn\""]).class(), 2);
    upgraded.jdeploy("status local").ok().says(&["cudnn fp16"]);
}

#[test]
fn a_release_outlives_its_tensorrt() {
    let (Some(host), Some(gpu)) = (machine(ORIN, 8), Emulator::new(ORIN)) else { return };
    push(&host, "").ok();
    let newer = host.on(&tensorrt::install(&gpu, 11));
    assert_eq!(newer.jrun("segment red.png --json").says(&["TensorRT changed from 8.2.1"]).class(), 1);
    assert_eq!(host.on(&gpu).jrun("segment red.png --json").says(&["not installed", "\"cudnn\""]).class(), 1);
}

#[test]
fn a_runner_builds_again_only_if_it_lowers_differently() {
    for (backend, ending, text) in [("tensorrt", "engine", LOWERING), ("cudnn", "plan", KERNELS)] {
        let Some(host) = machine(ORIN, 10) else { return };
        other_runner(&host, "alike", HARMLESS);
        other_runner(&host, "unlike", text);
        let built =
            |flags| push(&host, &format!("--backend {backend} --json {flags}")).ok().board()["built"] == true;
        assert!(built("") && !built("--runner alike"), "{backend}");
        let first = cached(&host, ending);
        assert!(built("--runner unlike"), "{backend}");
        let both = cached(&host, ending);
        assert!(both.len() == 2 && first.iter().all(|(file, bytes)| both[file] == *bytes), "{backend}");

        host.jdeploy("rollback local").ok();
        assert_eq!(host.jrun("segment red.png --json").lacks("again").class(), 1);
        host.jdeploy("remove local --name m").ok();
        assert!(cached(&host, ending).is_empty());
    }
}

#[test]
fn a_file_is_checked_again_by_each_runner_that_it_meets() {
    let Some(host) = counting() else { return };
    other_runner(&host, "alike", HARMLESS);
    let run = |runner: &str| host.shell(&format!("{runner} segment red.png --model v1.onnx")).ok();
    let own = binary("jrun").display().to_string();
    for runner in [&own, "./alike"] {
        run(runner).says(&["checking its answers"]);
        run(runner).lacks("checking its answers");
    }
    run(&own).lacks("checking its answers");
    assert_eq!(builds(&host), 1);
}

#[test]
fn other_code_loads_the_engine_that_was_checked() {
    let Some(host) = counting() else { return };
    other_runner(&host, "unlike", LOWERING);
    push(&host, "--runner unlike").ok();
    assert_eq!(without_its_runner(&host).lacks("preparing").class(), 1);

    let upgraded = host.with("EMULATOR_TENSORRT", "100700");
    assert_eq!(without_its_runner(&upgraded).says(&["TensorRT changed"]).class(), 1);
    assert_eq!(without_its_runner(&upgraded).lacks("preparing").class(), 1);
    assert_eq!((builds(&host), engines(&host).len()), (2, 1));
}

#[test]
fn other_kernels_get_a_checked_plan_of_their_own_once() {
    let Some(host) = machine(ORIN, 10) else { return };
    other_runner(&host, "unlike", KERNELS);
    push(&host, "--backend cudnn --runner unlike").ok();
    assert_eq!(without_its_runner(&host).says(&["tunes its own", "checking its answers"]).class(), 1);
    let plans = cached(&host, "plan");
    for _ in 0..2 {
        assert_eq!(host.jrun("segment red.png --json").lacks("preparing").class(), 1);
        assert_eq!(without_its_runner(&host).lacks("preparing").class(), 1);
    }
    assert!(plans.len() == 2 && plans == cached(&host, "plan"));

    // A plan with no verdict is checked before it answers.
    cached(&host, "verdict").keys().for_each(|file| fs::remove_file(file).unwrap());
    assert_eq!(without_its_runner(&host).says(&["checking its answers"]).lacks("timing").class(), 1);
}

#[test]
fn an_engine_from_before_keys_had_a_source_is_loaded_and_left_alone() {
    let Some(host) = counting() else { return };
    push(&host, "").ok();
    let (file, bytes) = cached(&host, "engine").pop_first().unwrap();
    let end = bytes.iter().position(|&byte| byte == b'\n').unwrap();
    let mut header: Value = serde_json::from_slice(&bytes[..end]).unwrap();
    header["key"].as_object_mut().unwrap().remove("source").unwrap();
    let graph = header["key"]["graph"].as_str().unwrap();
    let name = format!("{graph:.24}-fp16-{:.8}.engine", report::sha256(b" 0 None"));
    let old = [header.to_string().as_bytes(), &bytes[end..]].concat();
    fs::remove_file(file).unwrap();
    fs::write(host.store("cache").join(&name), &old).unwrap();
    let path = host.store("models/m/1/verdict.json");
    let mut verdict: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    for later_key in ["sha256", "compared"] {
        verdict.as_object_mut().unwrap().shift_remove(later_key).unwrap();
    }
    verdict["artefact"] = name.clone().into();
    verdict["fingerprint"] = report::sha256(header.to_string().as_bytes()).into();
    fs::write(path, verdict.to_string()).unwrap();

    assert_eq!(without_its_runner(&host).lacks("preparing").class(), 1);
    assert_eq!(push(&host, "--check-image red.png --json").ok().board()["built"], true);
    assert_eq!(cached(&host, "engine")[&host.store("cache").join(name)], old);
}
