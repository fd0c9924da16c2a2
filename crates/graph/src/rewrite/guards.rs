//! Keeps a division's guard against zero, such as the `1e-12` of PyTorch's `normalize`, from vanishing.
//!
//! fp16 rounds such a number to 0, and TensorRT loses even the least normal number of fp32.
//! A ReLU or a letterbox's bars can give a vector of zeros, and without the guard that would come out as NaN.

use report::Result;

use super::rebuild;
use crate::Binary::{Div, Max};
use crate::{Builder, Graph, Op, Unary, ValueId};

/// How many nodes may lie between a guard and its division.
const MAX_DEPTH: usize = 8;

/// Raises each epsilon that a GPU would round to 0 to the least number that it keeps, in fp16 if `half`.
pub fn keep_guards(graph: &Graph, half: bool) -> Result<Graph> {
    let min = if half { 2f32.powi(-24) } else { 4.0 * f32::MIN_POSITIVE };
    rebuild(graph, |b, node, inputs| {
        if node.op != Op::Binary(Div) {
            return Ok(None);
        }
        raised(b, inputs[1], min, MAX_DEPTH)?.map(|divisor| b.binary(Div, inputs[0], divisor)).transpose()
    })
}

/// Rebuilds `divisor` with its guard against zero raised, so that the guard survives on a GPU.
/// `None` if no guard under `min` is found within `depth` nodes before `divisor`.
fn raised(b: &mut Builder, divisor: ValueId, min: f32, depth: usize) -> Result<Option<ValueId>> {
    if depth == 0 {
        return Ok(None);
    }
    let Some(mut node) = b.producer(divisor).cloned() else { return Ok(None) };
    if node.op.rearranges() || node.op == Op::Unary(Unary::Sqrt) {
        let Some(inner) = raised(b, node.inputs[0], min, depth - 1)? else { return Ok(None) };
        node.inputs[0] = inner;
        return b.push(node.op, &node.inputs).map(Some);
    }
    if let Op::Length { axes, mean, epsilon } = node.op {
        let is_lost = 0.0 < epsilon && epsilon < min;
        return is_lost.then(|| b.push(Op::Length { axes, mean, epsilon: min }, &node.inputs)).transpose();
    }
    let Some((function, x, guard)) = b.guarded(divisor) else { return Ok(None) };
    // A length under `sqrt(min)` reads as 0, since its square underflows.
    // With `sqrt(min)` as the divisor's floor, such a vector stays short. With `min` it would become huge.
    let mut sources = std::iter::successors(b.producer(x), |node| b.producer(node.inputs[0]));
    let source = sources.find(|node| !node.op.rearranges());
    let is_length = source.is_some_and(|node| matches!(node.op, Op::Length { .. } | Op::Unary(Unary::Sqrt)));
    let (raised, floor) = if is_length { (Max, min.sqrt()) } else { (function, min) };
    let is_lost = 0.0 < guard && guard < if function == Max { floor } else { min };
    is_lost.then(|| b.with_number(raised, x, floor)).transpose()
}
