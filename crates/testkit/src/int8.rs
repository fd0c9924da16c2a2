//! A small quantised network, with each kind of layer that INT8 treats in its own way.

use graph::export::{INT8_STEPS, Int8Layer, residual, weighted_layers, write_quantised};
use graph::import::{Options, Source};
use graph::{Binary, Builder, Element, Graph, Node, Op, Port, Reduction, Tensor, Unary, ValueId, Window};

/// How many of the layers of [`network`] are quantised: all but the one named `spared`.
pub const QUANTISED_LAYERS: usize = 10;
/// How many of the quantised layers have a [`residual`].
/// One residual is also its layer's input, and the other is another layer's result.
pub const RESIDUALS: usize = 2;

/// Adds the convolution or `Linear` `op` on `x` under `name`, with seeded random weights of `shape` and a random bias.
fn layer(b: &mut Builder, name: &str, op: Op, x: ValueId, shape: &[usize]) -> ValueId {
    let mut random = fastrand::Rng::with_seed(shape.iter().product::<usize>() as u64);
    let gain = (4.0 / shape[1..].iter().product::<usize>() as f32).sqrt();
    let [weights, bias] = [shape, &shape[..1]].map(|shape| {
        let data = (0..shape.iter().product()).map(|_: usize| gain * (2.0 * random.f32() - 1.0)).collect();
        b.tensor(Tensor::new(shape, data))
    });
    b.set_name(name);
    b.push(op, &[x, weights, bias]).unwrap()
}

/// The [`network`] before it is quantised.
fn float() -> Graph {
    let mut b = Builder::default();
    let x = b.input(Port { name: "x".into(), element: Element::Float32, shape: vec![1, 3, 9, 11] });
    let conv = |b: &mut Builder, name, x, filters, taps, groups| {
        let window = Window { before: [taps / 2; 2], after: [taps / 2; 2], ..Window::dense([taps; 2]) };
        let shape = [filters, b.shape(x)[1] / groups, taps, taps];
        layer(b, name, Op::Conv { window, groups }, x, &shape)
    };
    let stem = conv(&mut b, "stem", x, 48, 3, 1);
    let stem = b.unary(Unary::Relu, stem).unwrap();
    let y = conv(&mut b, "wide", stem, 48, 3, 1);
    let y = b.binary(Binary::Add, y, stem).unwrap();
    // As in a YOLO: half of the channels go through another layer, and all are joined again.
    let [kept, half] = [0, 24].map(|first| {
        b.push(Op::Slice { starts: vec![0, first, 0, 0], steps: vec![1; 4], shape: vec![1, 24, 9, 11] }, &[y])
            .unwrap()
    });
    let more = conv(&mut b, "half", half, 16, 3, 1);
    let y = b.push(Op::Concat { axis: 1 }, &[kept, half, more]).unwrap();
    let joined = conv(&mut b, "joined", y, 48, 1, 1);
    let sides = [conv(&mut b, "depthwise", joined, 48, 3, 48), conv(&mut b, "shortcut", y, 48, 1, 1)];
    let y = b.binary(Binary::Add, sides[0], sides[1]).unwrap();
    let y = conv(&mut b, "grouped", y, 20, 1, 2);
    let y = conv(&mut b, "spared", y, 10, 1, 1);
    let y = conv(&mut b, "odd", y, 24, 3, 1);
    b.output("map", Element::Float32, y);
    let tokens = b.reshape(y, [1, 24, 99]).unwrap();
    let tokens = b.transpose(tokens, [0, 2, 1]).unwrap();
    let y = layer(&mut b, "tokens", Op::Linear, tokens, &[32, 24]);
    let y = b.push(Op::Norm { axes: vec![2], centre: true, epsilon: 1e-5 }, &[y]).unwrap();
    let y = b.reduce(Reduction::Mean, y, &[1]).unwrap();
    let y = layer(&mut b, "head", Op::Linear, y, &[5, 32]);
    b.output("scores", Element::Float32, y);
    b.finish()
}

/// The quantised network, as it is imported from a Q/DQ file. Its scales suit inputs from -1 to 1.
pub fn network() -> Graph {
    let graph = float();
    let quantise = |node: &Node| {
        let [weights, bias] = [1, 2].map(|at| graph.constant(node.inputs[at]).unwrap().to_vec());
        let step = |row: &[f32]| row.iter().fold(0.0, |peak, x| x.abs().max(peak)) / INT8_STEPS;
        let weight_scales = weights.chunks(weights.len() / bias.len()).map(step).collect();
        let input_scale = 2.0 / INT8_STEPS;
        let residual_scale = residual(&graph, node).map(|_| input_scale);
        (node.name != "spared").then_some(Int8Layer { input_scale, weight_scales, bias, residual_scale })
    };
    let layers: Vec<_> = weighted_layers(&graph).map(quantise).collect();
    let file = write_quantised(&graph, &layers.iter().map(Option::as_ref).collect::<Vec<_>>());
    Source::parse(file).unwrap().import(&Options::default()).unwrap().graph
}
