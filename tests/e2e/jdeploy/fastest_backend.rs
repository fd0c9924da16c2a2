//! `auto` keeps the faster backend.

use serde_json::json;
use testkit::emulator::{Emulator, ORIN};
use testkit::tensorrt;

use crate::backends::{BUILD, machine, push};

const TIME: &str = "EMULATOR_TENSORRT_MS";

#[test]
fn the_faster_backend_goes_live_and_an_unchanged_push_compares_nothing() {
    for (ms, winner, loser) in [(0.125, "tensorrt", "cudnn"), (64.0, "cudnn", "tensorrt")] {
        let Some(host) = machine(ORIN, 10) else { return };
        let times = format!(" ms, tensorrt fp16 {ms:.2} ms");
        let lines = [&format!("is live, on {winner} fp16"), "the network takes: cudnn fp16 ", &times];
        push(&host.with(TIME, ms.to_string()), "").ok().says(&lines);
        assert_eq!(host.jrun("segment red.png --json").says(&[winner]).class(), 1);

        // With these times, a new comparison would go the other way.
        let swapped = host.with(TIME, (8.0 / ms).to_string());
        let again = push(&swapped, "--json --verbose").ok().lacks(&format!("preparing {loser}")).board();
        assert_eq!(again["backend"], winner);
        assert_eq!(
            again["compared"][1],
            json!({"backend": "tensorrt", "version": "10.3.0", "precision": "fp16", "network_ms": ms})
        );
        push(&swapped.with("EMULATOR_TENSORRT", "100700"), "")
            .ok()
            .says(&[&format!("unchanged and live, on {loser}")]);
    }
}

#[test]
fn the_wait_for_tensorrt_can_be_bounded_or_skipped_while_our_kernels_serve() {
    let Some(host) = machine(ORIN, 10) else { return };
    let hanging = host.with(BUILD, "hang");
    let skipped =
        push(&hanging, "--tensorrt-wait 0 --json --verbose").ok().lacks("preparing tensorrt").board();
    assert!(skipped["backend"] == "cudnn" && skipped["passed_over"][0]["backend"] == "tensorrt", "{skipped}");
    push(&hanging, "--tensorrt-wait 1")
        .ok()
        .says(&["not ready within the 1 s of `--tensorrt-wait`", "is live, on cudnn fp16"])
        .lacks("tensorrt fp32");
    assert_eq!(host.answer(""), 1);
    push(&host, "--tensorrt-wait 1").ok().says(&["is not tried again", "unchanged and live, on cudnn"]);
    push(&host, "").ok().says(&["is live, on tensorrt"]);
    assert_eq!(push(&host, "--tensorrt-wait 0 --dry-run --json").ok().board()["backend"], "cudnn");
    let wrong_kernels = host.with("EMULATOR_FAULT", "nvrtcCompileProgram=6");
    wrong_kernels
        .jdeploy("push overflowing.onnx local --tensorrt-wait 0")
        .ok()
        .says(&["is live, on tensorrt"]);
}

#[test]
fn a_backend_that_is_installed_later_gets_its_turn() {
    let Some(gpu) = Emulator::new(ORIN) else { return };
    let host = jdeploy_tests::Host::new();
    push(&host.on(&gpu), "").ok().says(&["is live, on cudnn"]).lacks("the network takes");
    push(&host.on(&tensorrt::install(&gpu, 10)), "").ok().says(&["unchanged and live, on tensorrt"]);
}
