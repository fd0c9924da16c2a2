//! Keeps a normalisation's squares within fp16, for a runtime that cannot be told to hold them in fp32.
//!
//! A square overflows from 256 on, and dividing by an infinite deviation gives a plausible 0. So what
//! is squared is first divided by its peak, and the root of the sum is multiplied by that again.

use report::Result;

use super::rebuild;
use crate::Binary::{Div, Max, Mul};
use crate::{Builder, Graph, Op, Reduction, Unary, ValueId};

/// How many nodes may lie between the squares and the root.
const REACH: usize = 8;

/// Rewrites each root of a sum or mean of squares so that no square exceeds 1.
pub fn scale_squares(graph: &Graph) -> Result<Graph> {
    rebuild(graph, |b, node, inputs| {
        if !graph.is_root(node) {
            return Ok(None);
        }
        let Some(Scaled { sum, peak }) = scaled(b, inputs[0], REACH)? else { return Ok(None) };
        let root = b.unary(Unary::Sqrt, sum)?;
        b.binary(Mul, root, peak).map(Some)
    })
}

/// Stands for `sum * peak²`. Both have one shape, and `peak` is at least 1.
struct Scaled {
    sum: ValueId,
    peak: ValueId,
}

/// `x` as a [`Scaled`], if it comes from a sum of squares.
fn scaled(b: &mut Builder, x: ValueId, reach: usize) -> Result<Option<Scaled>> {
    let Some(node) = b.producer(x).filter(|_| reach > 0).cloned() else { return Ok(None) };
    if let Some((function, inner, number)) = b.adjusted(&node) {
        let Some(Scaled { sum, peak }) = scaled(b, inner, reach - 1)? else { return Ok(None) };
        let number = b.scalar(number);
        let number = b.binary(Div, number, peak)?;
        let number = b.binary(Div, number, peak)?;
        return Ok(Some(Scaled { sum: b.binary(function, sum, number)?, peak }));
    }
    let inner = node.inputs[0];
    let (terms, peak) = match &node.op {
        _ if node.rearranges() => {
            let Some(Scaled { sum, peak }) = scaled(b, inner, reach - 1)? else { return Ok(None) };
            (sum, b.push(node.op.clone(), &[peak])?)
        }
        Op::Reduce { axes, reduction: Reduction::Sum | Reduction::Mean } => {
            if let Some(base) = b.producer(inner).and_then(|square| b.squared(square)) {
                let size = b.unary(Unary::Abs, base)?;
                let peak = b.reduce(Reduction::Max, size, axes)?;
                let peak = b.with_number(Max, peak, 1.0)?;
                (square_over(b, base, peak)?, peak)
            } else {
                let Some(parts) = scaled(b, inner, reach - 1)? else { return Ok(None) };
                let peak = b.reduce(Reduction::Max, parts.peak, axes)?;
                let share = square_over(b, parts.peak, peak)?;
                (b.binary(Mul, parts.sum, share)?, peak)
            }
        }
        _ => return Ok(None),
    };
    Ok(Some(Scaled { sum: b.push(node.op, &[terms])?, peak }))
}

fn square_over(b: &mut Builder, x: ValueId, peak: ValueId) -> Result<ValueId> {
    let ratio = b.binary(Div, x, peak)?;
    b.binary(Mul, ratio, ratio)
}
