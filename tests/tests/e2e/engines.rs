//! Engines are built once, and again only when the board has changed under them.

use jdeploy_tests::{Host, damage, tree};
use testkit::emulator::{Emulator, ORIN};
use testkit::tensorrt;

use crate::backends::{BUILD, machine, push};

fn builds(host: &Host) -> usize {
    tensorrt::calls(&host.path("calls")).iter().filter(|call| *call == "build").count()
}

fn engines(host: &Host) -> Vec<std::path::PathBuf> {
    tree(&host.store("cache"))
        .into_keys()
        .filter(|file| file.extension().is_some_and(|end| end == "engine"))
        .collect()
}

fn counting() -> Option<Host> {
    machine(ORIN, 10).map(|host| host.with("EMULATOR_TENSORRT_CALLS", host.path("calls")))
}

#[test]
fn a_second_push_and_a_rollback_build_nothing() {
    let Some(host) = counting() else { return };
    assert_eq!(push(&host, "--json").ok().board()["built"], true);
    let again = push(&host, "--json").ok().lacks("building").board();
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
