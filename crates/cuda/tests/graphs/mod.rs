//! Small graphs with seeded random weights, and the parts to make others from.

use graph::Binary::{Add, Div, Mul};
use graph::{Builder, Element, Graph, Op, Pooling, Port, Reduction, Tensor, Unary, ValueId, Window};

pub fn noise(shape: &[usize], scale: f32) -> Tensor {
    let len: usize = shape.iter().product();
    let mut random = fastrand::Rng::with_seed(len as u64);
    Tensor::new(shape, (0..len).map(|_| (2.0 * random.f32() - 1.0) * scale).collect())
}

/// The graph whose one output `body` computes from an input of `shape`.
pub fn network(shape: &[usize], body: impl FnOnce(&mut Builder, ValueId) -> ValueId) -> Graph {
    let mut b = Builder::default();
    let x = b.input(Port { name: "x".into(), element: Element::Float32, shape: shape.to_vec() });
    let y = body(&mut b, x);
    b.output("y", Element::Float32, y);
    b.finish()
}

pub fn conv(b: &mut Builder, x: ValueId, filters: usize, window: Window) -> ValueId {
    let shape = [filters, b.shape(x)[1], window.kernel[0], window.kernel[1]];
    let weights = b.tensor(noise(&shape, 1.0 / (shape[1..].iter().product::<usize>() as f32).sqrt()));
    let bias = b.tensor(noise(&[filters], 1.0));
    b.push(Op::Conv { window, groups: 1 }, &[x, weights, bias]).unwrap()
}

pub fn pointwise(b: &mut Builder, x: ValueId, filters: usize) -> ValueId {
    conv(b, x, filters, Window::dense([1, 1]))
}

fn slice(b: &mut Builder, x: ValueId, axis: usize, first: usize, length: usize) -> ValueId {
    let mut shape = b.shape(x).to_vec();
    let mut starts = vec![0; shape.len()];
    shape[axis] = length;
    starts[axis] = first;
    b.push(Op::Slice { steps: vec![1; shape.len()], starts, shape }, &[x]).unwrap()
}

/// EfficientViT's attention, with products far beyond fp16. With `has_token_rows` it is as timm writes it,
/// and else as its authors do.
pub fn linear_attention(depth: usize, has_token_rows: bool, feature: Unary) -> Graph {
    let heads = 2;
    network(&[2, 8, 9, 7], |b, x| {
        let all = pointwise(b, x, 3 * heads * depth);
        let all = b.with_number(Mul, all, 100.0).unwrap();
        let all = b.reshape(all, [2, heads, 3 * depth, 63]).unwrap();
        let [queries, keys, values] = [0, 1, 2].map(|part| slice(b, all, 2, part * depth, depth));
        let [queries, keys] = [queries, keys].map(|x| b.unary(feature, x).unwrap());
        let ones = Op::Pad { before: vec![0; 4], after: vec![0, 0, 1, 0], value: 1.0 };
        let values = b.push(ones, &[values]).unwrap();
        let turned = |b: &mut Builder, x| b.transpose(x, [0, 1, 3, 2]).unwrap();
        let product = |b: &mut Builder, left, right| b.push(Op::MatMul, &[left, right]).unwrap();
        let sums = if has_token_rows {
            let [queries, values] = [queries, values].map(|x| turned(b, x));
            let summary = product(b, keys, values);
            product(b, queries, summary)
        } else {
            let keys = turned(b, keys);
            let summary = product(b, values, keys);
            product(b, summary, queries)
        };
        let axis = if has_token_rows { 3 } else { 2 };
        let totals = slice(b, sums, axis, depth, 1);
        let totals = b.with_number(Add, totals, 1e-5).unwrap();
        let sums = slice(b, sums, axis, 0, depth);
        let y = b.binary(Div, sums, totals).unwrap();
        let y = if has_token_rows { turned(b, y) } else { y };
        let y = b.reshape(y, [2, heads * depth, 9, 7]).unwrap();
        pointwise(b, y, 8)
    })
}

/// Two levels of a deformable attention, as exporters write it.
pub fn deformable_attention() -> Graph {
    network(&[2, 8, 6, 5], |b, x| {
        let small = b.push(Op::Pool { window: Window::dense([3, 2]), pooling: Pooling::Max }, &[x]).unwrap();
        let samples = [(x, 3), (small, 2)].map(|(level, points)| {
            let grid = b.tensor(noise(&[2, 11, points, 2], 1.2));
            b.push(Op::GridSample { align_corners: false }, &[level, grid]).unwrap()
        });
        let samples = b.push(Op::Concat { axis: 3 }, &samples).unwrap();
        let weights = b.tensor(noise(&[2, 1, 11, 5], 1.0));
        let weighted = b.binary(Mul, samples, weights).unwrap();
        b.reduce(Reduction::Sum, weighted, &[3]).unwrap()
    })
}
