//! `push --precision int8`, on the emulated GPU and the stand-ins for TensorRT.

use graph::export::{self, Format};
use graph::import::{Options, Source};
use graph::{Op, Unary, npy, rewrite};
use jdeploy_tests::{Host, Outcome};
use testkit::emulator::{Model, NANO, ORIN, XAVIER};

use crate::backends::{BUILD, machine};
use crate::quantize::furnished;

/// A machine with the float model `m.onnx`, and `q.onnx` in which two of its three layers are quantised.
fn quantised_on(model: Model, major: u32) -> Option<Host> {
    let host = furnished(machine(model, major)?);
    host.jdeploy("quantize m.onnx -o q.onnx --calibrate varied --tolerance 0.05").ok();
    Some(host)
}

fn push(host: &Host, flags: &str) -> Outcome {
    host.jdeploy(&format!("push q.onnx local --name m --precision int8 {flags}"))
}

#[test]
fn a_quantised_file_runs_in_int8_on_each_backend() {
    for (major, backend) in [(8, "tensorrt"), (10, "tensorrt"), (11, "tensorrt"), (10, "cudnn")] {
        let Some(host) = quantised_on(ORIN, major) else { return };
        let live = format!("is live, on {backend} int8");
        push(&host, &format!("--backend {backend}")).ok().says(&["INT8 has 2 of 3 layers", &live]);
        assert_eq!(host.jrun("segment red.png --json").says(&["\"precision\":\"int8\""]).class(), 0);
        host.jdeploy("status local").ok().says(&["int8"]);
    }
}

#[test]
fn a_float_model_is_quantised_on_request_and_checked_against_itself() {
    let Some(host) = machine(ORIN, 10).map(furnished) else { return };
    let push = |flags: &str| host.jdeploy(&format!("push m.onnx local --backend tensorrt {flags}"));
    push("--precision int8").exits(2).says(&["not quantised", "--calibrate DIR"]);
    push("--calibrate varied").exits(2).says(&["--precision int8"]);
    let expected = || npy::read(&host.store("models/m/current/expected-0.npy")).unwrap().data;
    push("--check-image varied/4.png").ok().says(&["tensorrt fp16"]);
    let float = expected();

    let int8 = "--precision int8 --calibrate varied --tolerance";
    push(&format!("{int8} 0.05 --check-image varied/4.png")).ok().says(&["fragile", "tensorrt int8"]);
    assert_eq!(expected(), float);
    push(&format!("{int8} 0.05")).ok().says(&["it is checked on `varied/", "release 3 is live"]);
    // Against itself, a model that quantising has ruined would pass.
    push(&format!("{int8} 0.99")).fails(&["3 of 3 layers", "against the float one", "--tolerance"]);
    host.with(BUILD, "wrong")
        .jdeploy(&format!("push m.onnx local --backend tensorrt --memory-limit 1G {int8} 0.05"))
        .fails(&["differs from the host's", "release 3 of `m` stays live"]);
}

#[test]
fn a_board_without_int8_says_so_and_names_the_precision() {
    for (model, major, flags, reason) in [
        (NANO, 8, "", "this GPU (sm_53) has no fast INT8"),
        (XAVIER, 7, "", "TensorRT 7.1.3 cannot run a quantised file in INT8"),
        (XAVIER, 8, "--backend cudnn", "need an Orin"),
    ] {
        let Some(host) = quantised_on(model, major) else { return };
        push(&host, &format!("{flags} --verbose")).fails(&[reason, "--precision fp16"]).lacks("preparing");
    }
}

#[test]
fn a_quantised_file_says_when_it_runs_in_floats() {
    let Some(host) = quantised_on(ORIN, 10) else { return };
    host.jdeploy("push q.onnx local --dry-run").ok().says(&["unless you give `--precision int8`"]);

    // These are the steps of an unsigned quantisation with a zero point of 0.
    let graph = Source::open(&host.path("q.onnx")).unwrap().import(&Options::default()).unwrap().graph;
    let unsigned = rewrite::rebuild(&graph, |b, node, inputs| match node.op {
        Op::Unary(Unary::Clip { .. }) => b.unary(Unary::Clip { min: 0.0, max: 255.0 }, inputs[0]).map(Some),
        _ => Ok(None),
    });
    host.write("q.onnx", export::write(&unsigned.unwrap(), Format::FLOAT).bytes);
    push(&host, "--backend cudnn").ok().says(&["it runs in floats", "symmetric", "is live, on cudnn fp16"]);
}
