//! Keeps a division's guard against zero, such as the `1e-12` of PyTorch's `normalize`, from vanishing.
//!
//! fp16 rounds such a number to 0, and TensorRT loses even fp32's least normal one. A vector of zeros,
//! which a ReLU or a letterbox's bars can give, would then come out as NaN.

use report::Result;

use super::rebuild;
use crate::Binary::{Div, Max};
use crate::{Builder, Graph, Op, ValueId};

/// How many nodes may lie between a guard and its division.
const REACH: usize = 8;

/// Raises each guard that a GPU would lose to the least number that it keeps, in fp16 if `half`.
pub fn keep_guards(graph: &Graph, half: bool) -> Result<Graph> {
    let least = if half { 2f32.powi(-24) } else { 4.0 * f32::MIN_POSITIVE };
    rebuild(graph, |b, node, inputs| {
        if node.op != Op::Binary(Div) {
            return Ok(None);
        }
        raised(b, inputs[1], least, REACH)?.map(|divisor| b.binary(Div, inputs[0], divisor)).transpose()
    })
}

/// `divisor` made anew with its guard raised, if it has one under `least`.
fn raised(b: &mut Builder, divisor: ValueId, least: f32, reach: usize) -> Result<Option<ValueId>> {
    let Some(mut node) = b.producer(divisor).filter(|_| reach > 0).cloned() else { return Ok(None) };
    if node.rearranges() || b.is_root(&node) {
        let Some(inner) = raised(b, node.inputs[0], least, reach - 1)? else { return Ok(None) };
        node.inputs[0] = inner;
        return b.push(node.op, &node.inputs).map(Some);
    }
    let lost = b.adjusted(&node).filter(|&(.., guard)| 0.0 < guard && guard < least);
    let Some((function, x, _)) = lost else { return Ok(None) };
    // A length under the root of `least` reads as 0, since its square is lost. With that root as its
    // floor, so short a vector stays short. With `least` it would become huge.
    let mut sources = std::iter::successors(b.producer(x), |node| b.producer(node.inputs[0]));
    let is_length = sources.find(|node| !node.rearranges()).is_some_and(|node| b.is_root(node));
    let (function, floor) = if is_length { (Max, least.sqrt()) } else { (function, least) };
    b.with_number(function, x, floor).map(Some)
}
