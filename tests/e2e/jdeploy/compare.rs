//! `jdeploy compare`, with faults planted in the emulated GPU.

use graph::export::{self, Format};
use graph::{Binary, Builder, Element, Op, Port, Tensor, Unary, npy};
use jdeploy_tests::{Host, Peer, tree};
use testkit::emulator::{Emulator, ORIN};

/// Writes `m.onnx`, whose tensors are `scaled`, `curved`, `square` and `y`, and its input `x.npy`.
fn write_model(host: &Host) {
    let mut net = Builder::default();
    let x = net.input(Port { name: "x".into(), element: Element::Float32, shape: vec![1, 4] });
    let scaled = net.with_number(Binary::Mul, x, 1.5).unwrap();
    let curved = net.unary(Unary::Erf, scaled).unwrap();
    let square = net.binary(Binary::Mul, scaled, scaled).unwrap();
    let y = net.binary(Binary::Add, square, curved).unwrap();
    [(scaled, "scaled"), (curved, "curved"), (square, "square")]
        .into_iter()
        .for_each(|(id, name)| net.name_value(id, name));
    net.output("y", Element::Float32, y);
    host.write("m.onnx", export::write(&net.finish(), Format::STORED).bytes);
    save(host, "x.npy", [0.25, 0.5, 0.75, 1.0].map(|scaled| scaled / 1.5));
}

fn save(host: &Host, name: &str, numbers: [f32; 4]) {
    host.write(name, npy::encode(&Tensor::new([1, 4], numbers.to_vec()), Element::Float32));
}

#[test]
fn layers_name_a_wrong_kernels_tensor_and_the_board_keeps_nothing() {
    let host = Host::new();
    let (Some(peer), Some(gpu)) = (Peer::new(&host, "orin"), Emulator::new(ORIN)) else { return };
    write_model(&host);
    let compare =
        |flags: &str| host.jdeploy(&format!("compare m.onnx orin --input x.npy --precision fp32 {flags}"));
    peer.fit(&gpu);
    let sound = compare("--layers --json").ok().json();
    assert!(
        sound["ok"] == true && sound["first_difference"].is_null() && sound["error"].as_f64().unwrap() < 1e-5
    );

    peer.fit(&gpu.with("EMULATOR_MISCOMPILE", "= erff(=>= tanhf("));
    let wrong = compare("--layers --json").exits(1).json();
    assert!(wrong["first_difference"] == "curved" && wrong["layers"][0]["ok"] == true, "{wrong}");
    compare("").fails(&["`y` differs; `--layers`"]);
    assert!(!tree(&peer.home()).keys().any(|file| file.to_string_lossy().contains("jrun")));
    host.jdeploy("push m.onnx orin --check-input x.npy --precision fp32").fails(&["`jdeploy compare"]);
}

#[test]
fn layers_name_the_tensor_that_overflows() {
    let Some(gpu) = Emulator::new(ORIN) else { return };
    let host = Host::new().on(&gpu);
    let mut net = Builder::default();
    let x = net.input(Port { name: "x".into(), element: Element::Float32, shape: vec![1, 4] });
    let y = ["first", "second", "y"].into_iter().fold(x, |value, name| {
        let [weights, bias] =
            [Tensor::new([4, 4], vec![100.0; 16]), Tensor::new([4], vec![0.0; 4])].map(|own| net.tensor(own));
        let product = net.push(Op::Linear, &[value, weights, bias]).unwrap();
        net.name_value(product, name);
        product
    });
    net.output("y", Element::Float32, y);
    host.write("m.onnx", export::write(&net.finish(), Format::STORED).bytes);
    save(&host, "x.npy", [1.0; 4]);
    host.jdeploy("compare m.onnx local --input x.npy --layers")
        .fails(&["first tensor that differs is `second`"]);
    host.jdeploy("compare m.onnx local --input x.npy --layers --precision fp32").ok();
}

#[test]
fn saved_outputs_are_compared_and_a_picture_is_preprocessed() {
    let host = Host::new();
    write_model(&host);
    save(&host, "right.npy", [0.338_826, 0.770_5, 1.273_656, 1.842_701]);
    save(&host, "wrong.npy", [0.3, 0.8, 1.3, 1.8]);
    host.jdeploy("compare m.onnx local --input x.npy --expect right.npy").ok().says(&["against yours"]);
    host.jdeploy("compare m.onnx local --input x.npy --expect wrong.npy")
        .fails(&["the board agrees with the host"]);
    host.jdeploy("compare m.onnx local --input x.npy --expect wrong.npy --tolerance 0.1").ok();
    host.jdeploy("compare v1.onnx local --input red.png --layers")
        .ok()
        .says(&["preprocessing: stretch to 16x16"]);
    host.jdeploy("compare v1.onnx local --input red.png --expect right.npy")
        .fails(&["`scores` [1, 8, 16, 16]"]);
}
