//! Mixed precision: a plan in fp16 that keeps in fp32 the tensors that would overflow.

use engine::Precision::Fp16;
use graph::Binary::Mul;
use graph::{Graph, Op, Tensor, Unary, Window};
use jdeploy_cuda::Convolutions::{Auto, Own};
use testkit::emulator::{Model, NANO, ORIN, XAVIER};

use crate::graphs::{conv, network, pointwise};
use crate::{Opener, noise, on, stages};

const SHAPE: [usize; 4] = [1, 16, 9, 7];

/// Five layers. The second gives millions, which the third and the fourth read.
fn overflowing(batch: usize) -> Graph {
    network(&[batch, SHAPE[1], SHAPE[2], SHAPE[3]], |b, x| {
        let y = pointwise(b, x, 32);
        let y = b.unary(Unary::Relu, y).unwrap();
        let y = conv(b, y, 24, Window::dense([3, 3]));
        let y = b.with_number(Mul, y, 1e7).unwrap();
        let y = b.unary(Unary::Relu, y).unwrap();
        let weights = b.tensor(noise(&[24, 1, 3, 3], 0.3));
        let bias = b.tensor(noise(&[24], 1.0));
        let y = b.push(Op::Conv { window: Window::dense([3, 3]), groups: 24 }, &[y, weights, bias]).unwrap();
        let y = pointwise(b, y, 32);
        let y = b.with_number(Mul, y, 1e-6).unwrap();
        let y = b.unary(Unary::Tanh, y).unwrap();
        pointwise(b, y, 16)
    })
}

fn sample() -> Vec<Tensor> {
    vec![noise(&SHAPE, 1.0)]
}

fn mixing(opener: Opener) -> Opener {
    Opener { overflowing_samples: vec![sample()], ..opener }
}

fn check(model: Model) {
    on(model, || {
        let plain = Opener::new(Fp16, Auto).infer(&overflowing(1), &sample()).unwrap();
        assert!(plain[0].data.iter().any(|x| x.is_nan()));
        let opener = mixing(Opener::new(Fp16, Auto));
        opener.check(&overflowing(1));
        assert!(opener.noted("keeps 4 tensors in fp32"), "{}", opener.notes.take());
    });
}

#[test]
fn large_tensors_stay_in_fp32_on_an_orin() {
    check(ORIN);
}

#[test]
fn large_tensors_stay_in_fp32_on_a_xavier() {
    check(XAVIER);
}

#[test]
fn large_tensors_stay_in_fp32_on_a_nano() {
    check(NANO);
}

#[test]
fn the_other_layers_of_a_batch_stay_on_the_tensor_cores() {
    on(ORIN, || {
        let (methods, _) = mixing(Opener::new(Fp16, Own)).check(&overflowing(3));
        let in_fp32 =
            |method: &&str| ["tiled", "direct", "depthwise"].iter().any(|name| method.starts_with(name));
        assert_eq!(methods.lines().filter(in_fp32).count(), 2, "{methods}");
    });
}

#[test]
fn a_later_start_needs_no_samples() {
    let bare = Model { nvrtc: false, ..ORIN };
    stages(&[("first", ORIN, &[]), ("second", bare, &[])], |stage| {
        let name = crate::cache().join("checked");
        if stage == "first" {
            let (_, artefact) = mixing(Opener::new(Fp16, Own)).check(&overflowing(1));
            return std::fs::write(name, artefact.file).unwrap();
        }
        let checked = std::fs::read_to_string(name).ok();
        Opener { build: false, checked, ..Opener::new(Fp16, Own) }.check(&overflowing(1));
    });
}
