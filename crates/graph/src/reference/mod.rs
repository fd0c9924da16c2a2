//! A plain interpreter that defines what each operator means. It favours clarity over speed.

mod arithmetic;
mod layers;
mod movement;

use std::borrow::Cow;

use report::Result;

pub(crate) use movement::rearrange;

use crate::{Graph, Op, Port, Tensor};

/// A borrowed tensor.
#[derive(Clone, Copy)]
pub(crate) struct Operand<'a, T = f32> {
    pub shape: &'a [usize],
    pub data: &'a [T],
}

/// Runs `graph` on `inputs`.
pub fn run(graph: &Graph, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    Port::check_all(graph.inputs(), inputs)?;
    let mut values: Vec<Cow<[f32]>> = graph
        .values
        .iter()
        .map(|value| value.constant.as_deref().map(Cow::from).unwrap_or_default())
        .collect();
    for (id, tensor) in graph.input_values().iter().zip(inputs) {
        values[id.0] = Cow::from(&tensor.data);
    }
    let mut uses = graph.uses();
    for node in graph.nodes() {
        let operands: Vec<_> =
            node.inputs.iter().map(|&id| Operand { shape: graph.shape(id), data: &values[id.0] }).collect();
        for (id, data) in node.outputs.iter().zip(evaluate(&node.op, &operands, graph.shape(node.output()))) {
            values[id.0] = data.into();
        }
        for id in &node.inputs {
            uses[id.0] -= 1;
            if uses[id.0] == 0 {
                values[id.0] = Cow::default();
            }
        }
    }
    Ok(graph.output_values().iter().map(|&id| Tensor::new(graph.shape(id), values[id.0].to_vec())).collect())
}

/// Computes one operator, whose results have `shape`.
pub(crate) fn evaluate(op: &Op, inputs: &[Operand], shape: &[usize]) -> Vec<Vec<f32>> {
    let x = inputs[0];
    vec![match op {
        Op::TopK { axis, .. } => return layers::top_k(*axis, x, shape),
        Op::Linear => layers::linear(inputs, shape),
        Op::Length { axes, mean, epsilon } => layers::length(axes, *mean, *epsilon, x, shape),
        Op::Norm { axes, centre, epsilon } => layers::norm(axes, *centre, *epsilon, x),
        Op::Attention { scale } => layers::attention(*scale, inputs, shape),
        Op::GridSample { align_corners } => layers::grid_sample(*align_corners, x, inputs[1], shape),
        Op::Conv { window, groups } => arithmetic::conv(window, *groups, inputs, shape),
        Op::Pool { window, pooling } => arithmetic::pool(window, *pooling, x, shape),
        Op::Resize { mode, .. } => arithmetic::resize(*mode, x, shape),
        Op::Softmax { axis } => arithmetic::softmax(*axis, x),
        Op::Reduce { reduction, .. } => arithmetic::reduce(*reduction, x, shape),
        Op::ArgMax { axis } => arithmetic::argmax(*axis, x),
        Op::MatMul => arithmetic::matmul(x, inputs[1], shape),
        Op::Unary(_) | Op::Binary(_) | Op::Select | Op::Cast { .. } => {
            zip_broadcast(inputs, shape, |elements| op.apply(elements).expect("the operator is pointwise"))
        }
        Op::Pad { value, .. } => rearrange(op, inputs, shape, *value).expect("padding only moves elements"),
        _ => rearrange(op, inputs, shape, f32::NAN).expect("the remaining operators only move elements"),
    }]
}

/// Calls `element` with each index of `shape`, in row-major order.
pub(crate) fn generate<T>(shape: &[usize], mut element: impl FnMut(&[usize]) -> T) -> Vec<T> {
    let mut index = vec![0; shape.len()];
    let next = |_| {
        let value = element(&index);
        for axis in (0..shape.len()).rev() {
            index[axis] += 1;
            if index[axis] < shape[axis] {
                break;
            }
            index[axis] = 0;
        }
        value
    };
    (0..shape.iter().product()).map(next).collect()
}

/// The position of `index` in a tensor of `shape`, whose axes of length 1 broadcast.
pub(crate) fn offset(shape: &[usize], index: &[usize]) -> usize {
    shape.iter().zip(index).fold(0, |at, (&len, &i)| if len == 1 { at } else { at * len + i })
}

/// Combines the matching elements of `inputs`, broadcast to `shape`.
pub(crate) fn zip_broadcast<T: Copy, U>(
    inputs: &[Operand<T>],
    shape: &[usize],
    mut combine: impl FnMut(&[T]) -> U,
) -> Vec<U> {
    let mut elements = Vec::new();
    generate(shape, |index| {
        elements.clear();
        elements.extend(inputs.iter().map(|input| input.data[offset(input.shape, index)]));
        combine(&elements)
    })
}
