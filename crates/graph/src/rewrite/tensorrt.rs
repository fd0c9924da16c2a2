//! Rewrites what a TensorRT version's ONNX parser lacks into what it has.
//!
//! Import has already spelt out HardSwish, Gelu, Mish, the normalisations and the rarer resize
//! modes, so little is left that depends on the version.

use report::Result;

use super::{keep_guards, rebuild, scale_squares};
use crate::Binary::{Add, Mul, Sub};
use crate::{Builder, Graph, Op, Pooling, Resize, Tensor, Unary, ValueId, resample};

/// The graph for TensorRT `major.minor`, to run in fp16 if `half`, and the opset to write it at.
pub fn for_tensorrt(graph: &Graph, (major, minor): (u32, u32), half: bool) -> Result<(Graph, i64)> {
    let guarded = keep_guards(graph, half)?;
    let in_range = if half { scale_squares(&guarded)? } else { guarded };
    let lowered = rebuild(&in_range, |b, node, inputs| {
        let x = inputs[0];
        Ok(Some(match node.op {
            Op::Unary(Unary::Round) if (major, minor) < (8, 2) => round(b, x)?,
            // TensorRT 7 has only some combinations of mode and coordinates.
            Op::Resize { size, mode: Resize::Linear(coordinates) } if major < 8 => {
                (0..2).try_fold(x, |x, axis| {
                    let taps = resample::linear_taps(coordinates, b.shape(x)[2 + axis], size[axis]);
                    resample::apply(b, x, 2 + axis, &taps)
                })?
            }
            Op::Pool { window, pooling: Pooling::Mean } if window.before != window.after => {
                let padded = b.push(window.padding(0.0), &[x])?;
                let padded = pad_by_joining(b, padded, major)?;
                b.push(Op::Pool { window: window.unpadded(), pooling: Pooling::Mean }, &[padded])?
            }
            Op::Pad { .. } => {
                let padded = b.push(node.op.clone(), inputs)?;
                pad_by_joining(b, padded, major)?
            }
            _ => return Ok(None),
        }))
    })?;
    Ok((lowered, if major < 8 { 11 } else { 13 }))
}

/// Rounds half to even, from `Floor` alone.
fn round(b: &mut Builder, x: ValueId) -> Result<ValueId> {
    let floor_of = |b: &mut Builder, function, x, number| {
        let inner = b.with_number(function, x, number)?;
        b.unary(Unary::Floor, inner)
    };
    let up = floor_of(b, Add, x, 0.5)?;
    let moved = b.binary(Sub, up, x)?;
    let tie = floor_of(b, Add, moved, 0.5)?;
    let half = floor_of(b, Mul, up, 0.5)?;
    let even = b.with_number(Mul, half, 2.0)?;
    let odd = b.binary(Sub, up, even)?;
    let back = b.binary(Mul, tie, odd)?;
    b.binary(Sub, up, back)
}

/// Before 8.2 the parser pads only with zeros, and only the last two of four axes. Any other pad,
/// here the one that made `padded`, becomes a concatenation with constants in all of 7 and 8.
fn pad_by_joining(b: &mut Builder, padded: ValueId, major: u32) -> Result<ValueId> {
    let Some(node) = b.producer(padded).cloned() else { return Ok(padded) };
    let Op::Pad { before, after, value } = node.op else { return Ok(padded) };
    if major > 8 || matches!((&before[..], &after[..], value), ([0, 0, _, _], [0, 0, _, _], 0.0)) {
        return Ok(padded);
    }
    (0..before.len()).try_fold(node.inputs[0], |x, axis| {
        let mut border = |len: usize| {
            let mut shape = b.shape(x).to_vec();
            shape[axis] = len;
            (len > 0).then(|| b.tensor(Tensor::new(shape.clone(), vec![value; shape.iter().product()])))
        };
        let parts: Vec<ValueId> =
            [border(before[axis]), Some(x), border(after[axis])].into_iter().flatten().collect();
        b.push(Op::Concat { axis }, &parts)
    })
}
