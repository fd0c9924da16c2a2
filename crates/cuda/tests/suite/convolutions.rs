//! Convolutions of random shapes on an Orin's tensor cores, by each way that the tuner could choose.

use engine::Precision::Fp16;
use fastrand::Rng;
use graph::{Binary, Builder, Element, Graph, Op, Port, Unary, Window};
use jdeploy_cuda::Convolutions::{All, Own};
use testkit::emulator::ORIN;
use testkit::rounds;

use crate::{Opener, noise, on, pick};

/// One layer. It may read some channels of a wider tensor, and have a residual and an activation.
fn graph(seed: usize) -> Graph {
    let (mut b, random) = (Builder::default(), &mut Rng::with_seed(seed as u64));
    let groups = pick(random, [1, 1, 1, 2]);
    let depth = pick(random, [3, 4, 6, 8, 16, 24, 32, 48, 64, 80, 128, 144]);
    let filters = groups * pick(random, [5, 12, 16, 24, 32, 48, 64, 80, 136]);
    let kernel = [[1, 1], [1, 1], [3, 3], [3, 3], [2, 2], [1, 5], [5, 3]][random.usize(..7)];
    let [strides, dilations] = [[1, 1, 2, 3], [1, 1, 1, 2]].map(|among| [pick(random, among); 2]);
    let [before, after] = [(); 2].map(|()| kernel.map(|taps| random.usize(..=taps / 2)));
    let [height, width] = [0, 1].map(|axis| (kernel[axis] - 1) * dilations[axis] + random.usize(1..20));
    let (batch, margin) = (pick(random, [1, 1, 2]), pick(random, [0, 8]));
    let shape = vec![batch, groups * depth, height, width];
    let whole = vec![batch, shape[1] + margin, height, width];
    let x = b.input(Port { name: "x".into(), element: Element::Float32, shape: whole });
    let x = b.unary(Unary::Neg, x).unwrap();
    let x = b.push(Op::Slice { starts: vec![0, margin, 0, 0], steps: vec![1; 4], shape }, &[x]).unwrap();
    let scale = 1.0 / ((depth * kernel[0] * kernel[1]) as f32).sqrt();
    let weights = b.tensor(noise(&[filters, depth, kernel[0], kernel[1]], scale));
    let bias = b.tensor(noise(&[filters], 1.0));
    let window = Window { kernel, strides, dilations, before, after };
    let mut y = b.push(Op::Conv { window, groups }, &[x, weights, bias]).unwrap();
    if random.bool() {
        let shape: Vec<usize> = b.shape(y).iter().map(|&len| pick(random, [len, len, 1])).collect();
        let side = b.tensor(noise(&shape, 1.0));
        y = b.binary(Binary::Add, y, side).unwrap();
    }
    if random.bool() {
        let gate = b.unary(Unary::Sigmoid, y).unwrap();
        y = b.binary(Binary::Mul, y, gate).unwrap();
    }
    b.output("y", Element::Float32, y);
    if random.bool() {
        let twice = b.push(Op::Concat { axis: 1 }, &[y, y]).unwrap();
        b.output("twice", Element::Float32, twice);
    }
    b.finish()
}

/// The tuner checks each method that it times, and `check` the one that it takes.
#[test]
fn of_random_shapes_are_right() {
    on(ORIN, || {
        let mut methods = String::new();
        for seed in 0..rounds(6, 200) {
            println!("seed {seed}");
            let opener = Opener::new(Fp16, if seed % 10 == 0 { All } else { Own });
            opener.check(&graph(seed));
            methods += &opener.notes.take();
        }
        assert!(methods.contains("patch "), "{methods}");
    });
}
