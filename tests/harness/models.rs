//! Tiny models whose answers are plain to see, made of what the stand-in TensorRT computes.

use std::fs;
use std::path::Path;

use graph::export::{self, Format};
use graph::{Binary, Builder, Element, Op, Port, Reduction, Tensor, Unary, ValueId, Window, proto};
use prost::Message;

/// How many classes each model has.
pub const CLASSES: u64 = 8;

/// Red is class `version % CLASSES`, and green and blue are the next two. `then` maps the scores.
fn build(version: u64, side: usize, then: impl FnOnce(&mut Builder, ValueId) -> ValueId) -> Vec<u8> {
    let mut net = Builder::default();
    let x = net.input(Port { name: "x".into(), element: Element::Float32, shape: vec![1, 3, side, side] });
    let weight = |at: u64| match (version + at % 3) % CLASSES == at / 3 {
        true => 1.0 + version as f32 / 1024.0,
        false => 0.0,
    };
    let weights =
        net.tensor(Tensor::new([CLASSES as usize, 3, 1, 1], (0..3 * CLASSES).map(weight).collect()));
    let bias = net.tensor(Tensor::new([CLASSES as usize], vec![0.0; CLASSES as usize]));
    let scores =
        net.push(Op::Conv { window: Window::dense([1, 1]), groups: 1 }, &[x, weights, bias]).unwrap();
    let scores = then(&mut net, scores);
    net.output("scores", Element::Float32, scores);
    export::write(&net.finish(), Format::FLOAT).bytes
}

/// A model that calls red `version % CLASSES`. No two versions have the same weights.
pub fn colours(version: u64, side: usize) -> Vec<u8> {
    build(version, side, |_, scores| scores)
}

/// The same as a classifier: its scores are the means of that model's.
pub fn classifier(version: u64) -> Vec<u8> {
    build(version, 16, |net, scores| {
        let means = net.reduce(Reduction::Mean, scores, &[2, 3]).unwrap();
        net.reshape(means, [1, CLASSES as usize]).unwrap()
    })
}

/// A classifier with megabytes of weights, which calls red `class`. Only its largest tensor depends on that.
pub fn large_classifier(class: usize) -> Vec<u8> {
    const WIDTH: usize = 1536;
    let classes = CLASSES as usize;
    build(0, 16, |net, scores| {
        let mut y = net.reduce(Reduction::Mean, scores, &[2, 3]).unwrap();
        for (depth, filters, shift) in [(classes, WIDTH, 0), (WIDTH, WIDTH, class), (WIDTH, classes, 0)] {
            let weight = |at: usize| if at / depth == at % depth + shift { 1.5 } else { 1e-5 };
            let weights =
                net.tensor(Tensor::new([filters, depth, 1, 1], (0..filters * depth).map(weight).collect()));
            let bias = net.tensor(Tensor::new([filters], vec![0.0; filters]));
            y = net.unary(Unary::Relu, y).unwrap();
            y = net.push(Op::Conv { window: Window::dense([1, 1]), groups: 1 }, &[y, weights, bias]).unwrap();
        }
        net.reshape(y, [1, classes]).unwrap()
    })
}

/// One channel: 10 times a pixel's red, from 0 to 1, plus `bias`. `then` maps it.
fn redness(bias: f32, then: impl FnOnce(&mut Builder, ValueId) -> ValueId) -> Vec<u8> {
    build(0, 16, |net, scores| {
        let weights = net.tensor(Tensor::new([1, 8, 1, 1], vec![10.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0]));
        let bias = net.tensor(Tensor::new([1], vec![bias]));
        let red = net.push(Op::Conv { window: Window::dense([1, 1]), groups: 1 }, &[scores, weights, bias]);
        then(net, red.unwrap())
    })
}

/// A model for depth, which is 10 where a pixel is fully red.
pub fn depth() -> Vec<u8> {
    redness(0.0, |net, red| net.unary(Unary::Relu, red).unwrap())
}

/// A segmenter with one channel of logits, which calls red class 1.
pub fn one_logit() -> Vec<u8> {
    redness(-5.0, |_, logit| logit)
}

/// A model with no picture: the `sum` of two 3x5 tensors, and the `position` of each row's greatest sum.
pub fn two_inputs() -> Vec<u8> {
    let mut net = Builder::default();
    let [a, b] = ["a", "b"]
        .map(|name| net.input(Port { name: name.into(), element: Element::Float32, shape: vec![3, 5] }));
    let sum = net.binary(Binary::Add, a, b).unwrap();
    let position = net.push(Op::ArgMax { axis: 1 }, &[sum]).unwrap();
    net.output("sum", Element::Float32, sum);
    net.output("position", Element::Int64, position);
    export::write(&net.finish(), Format::STORED).bytes
}

/// As version 1, but in fp16 it overflows on any bright pixel.
fn overflowing() -> Vec<u8> {
    build(1, 16, |net, scores| {
        let y = net.with_number(Binary::Mul, scores, 1000.0).unwrap();
        let (square, more) = (net.binary(Binary::Mul, y, y), net.with_number(Binary::Add, y, 1.0));
        net.binary(Binary::Div, square.unwrap(), more.unwrap()).unwrap()
    })
}

/// As version 1, with a layer that reads scores of millions. No epilogue can keep those in its registers.
pub fn overflowing_between_layers() -> Vec<u8> {
    build(1, 16, |net, scores| {
        let large = net.with_number(Binary::Mul, scores, 1e7).unwrap();
        let large = net.unary(Unary::Relu, large).unwrap();
        let classes = CLASSES as usize;
        let diagonal = (0..classes * classes).map(|at| if at % (classes + 1) == 0 { 1e-7 } else { 0.0 });
        let weights = net.tensor(Tensor::new([classes, classes, 1, 1], diagonal.collect()));
        let bias = net.tensor(Tensor::new([classes], vec![0.0; classes]));
        net.push(Op::Conv { window: Window::dense([1, 1]), groups: 1 }, &[large, weights, bias]).unwrap()
    })
}

/// As version 1, with an operator from a vendor's domain, which only TensorRT knows.
fn foreign() -> Vec<u8> {
    let plain = build(1, 16, |net, scores| net.binary(Binary::Add, scores, scores).unwrap());
    let mut model = proto::Model::decode(&plain[..]).unwrap();
    let nodes = &mut model.graph.as_mut().unwrap().node;
    nodes.iter_mut().find(|node| node.op_type == "Add").unwrap().domain = "com.example".into();
    model.encode_to_vec()
}

/// Writes a model as `NAME.onnx`, with its card.
pub fn write(folder: &Path, name: &str, model: &[u8]) {
    fs::write(folder.join(format!("{name}.onnx")), model).unwrap();
    let scores = if model == depth() { "" } else { "scores = \"logits\"\n" };
    fs::write(folder.join(format!("{name}.toml")), format!("preset = \"unit\"\n{scores}")).unwrap();
}

/// Writes the models `v0` to `v7`, `overflowing` and `foreign`, and the pictures `red.png` and `dim.png`.
pub fn write_all(folder: &Path) {
    (0..CLASSES).for_each(|version| write(folder, &format!("v{version}"), &colours(version, 16)));
    write(folder, "overflowing", &overflowing());
    write(folder, "foreign", &foreign());
    for (name, colour) in [("red.png", [250, 10, 20]), ("dim.png", [30, 10, 20])] {
        image::RgbImage::from_pixel(24, 18, image::Rgb(colour)).save(folder.join(name)).unwrap();
    }
}
