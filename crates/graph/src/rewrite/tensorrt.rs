//! Rewrites what a TensorRT version's ONNX parser lacks into what it has.

use report::{Error, Result, error};

use super::{
    decompose, expose_overflow, guard_indices, indices, integers, keep_guards, rebuild, rebuild_all,
    sink_layouts,
};
use crate::Binary::{Add, Min, Mul, Sub};
use crate::decompose::scaled_length;
use crate::{Builder, Graph, Node, Op, Pooling, Resize, Tensor, Unary, ValueId, export, resample};

/// A TensorRT version: `(major, minor)`.
type Version = (u32, u32);

/// The graph for TensorRT `major.minor`, to run in fp16 if `half`, and the opset to write it at.
/// What that version cannot do is refused as unsupported.
pub fn for_tensorrt(source: &Graph, version: Version, half: bool) -> Result<(Graph, i64)> {
    check_limits(source, version)?;
    let mut graph = if half { expose_overflow(source)? } else { source.clone() };
    if graph.nodes().iter().any(|node| lacks(&graph, node, version)) {
        graph = sink_layouts(&decompose(&graph, |graph, node| lacks(graph, node, version))?)?;
    }
    graph = integers::settle(&keep_guards(&graph, half)?, half)?;
    if half {
        integers::check_fp16(&graph)?;
    }
    graph = respell(&within_last_axes(&guard_indices(&graph)?)?, version, half)?;
    if version.0 < 8
        && let Some(node) = integers::first_cast_from_float(&graph)
    {
        // All nodes that a source node is lowered to share its name.
        // The error should name the operator of the source node, which is the one that takes indices.
        let takes_indices =
            |op: &Op| matches!(op, Op::Gather { .. } | Op::GatherElements { .. } | Op::GridSample { .. });
        let whole = source.nodes().iter().find(|whole| whole.name == node.name && takes_indices(&whole.op));
        return Err(refusal(
            whole.unwrap_or(node),
            version,
            "it needs floats cast to integers, which came with 8.0",
        ));
    }
    let opset = export::opset_for(&graph, if version.0 < 8 { 11 } else { 13 });
    Ok((graph, opset))
}

/// The error which says that this version of TensorRT cannot run `node`, and why.
fn refusal(node: &Node, (major, minor): Version, reason: &str) -> Error {
    error!(Unsupported, "TensorRT {major}.{minor} cannot run {} `{}`: {reason}", node.op.name(), node.name)
        .hint("use `--backend cudnn`, or stop before it with `--output`")
}

/// Refuses the operators that are beyond this version's limits.
fn check_limits(graph: &Graph, version: Version) -> Result<()> {
    let max_k = if version < (8, 4) { 1024 } else { 3840 };
    graph.nodes().iter().try_for_each(|node| match node.op {
        Op::TopK { k, .. } if k > max_k => {
            Err(refusal(node, version, &format!("it takes {k} elements, and the limit is {max_k}")))
        }
        _ => Ok(()),
    })
}

/// Whether `node` must be decomposed into simpler operators for this version of TensorRT.
/// A GELU or an attention is left to the export, which writes its parts in the order that TensorRT knows from PyTorch.
fn lacks(graph: &Graph, node: &Node, version: Version) -> bool {
    match node.op {
        // A classifier's final layer fuses best with the convolutions before it if it is a convolution too.
        Op::Linear => version < (8, 6) || graph.shape(node.output()).len() == 2,
        Op::Norm { .. } => version < (8, 6) || !export::is_layer_norm(graph, node),
        Op::GridSample { .. } => version < (8, 5),
        Op::Unary(Unary::IsNaN | Unary::IsInf { .. }) => version.0 < 10,
        _ => false,
    }
}

/// Reshapes the inputs of TopK and ArgMax for TensorRT, which takes only the last four axes, and needs at least two.
fn within_last_axes(graph: &Graph) -> Result<Graph> {
    rebuild_all(graph, |b, node, inputs| {
        let shape = b.shape(inputs[0]).to_vec();
        let (axis, op) = match node.op {
            Op::ArgMax { axis } if axis + 4 < shape.len() => (axis, Op::ArgMax { axis: 1 }),
            Op::TopK { axis, k } if axis + 4 < shape.len() || shape.len() == 1 => {
                (axis, Op::TopK { axis: 1, k })
            }
            _ => return Ok(None),
        };
        let lines = b.reshape(
            inputs[0],
            [shape[..axis].iter().product(), shape[axis], shape[axis + 1..].iter().product()],
        )?;
        let results = b.push_all(op, &[lines])?;
        results
            .into_iter()
            .map(|id| b.reshape(id, graph.shape(node.output())))
            .collect::<Result<_>>()
            .map(Some)
    })
}

/// Replaces the operators that this version of TensorRT lacks or misreads. `half` is for a build in fp16.
fn respell(graph: &Graph, (major, minor): Version, half: bool) -> Result<Graph> {
    rebuild(graph, |b, node, inputs| {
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
            Op::Length { ref axes, mean, epsilon } if half => scaled_length(b, x, axes, mean, epsilon)?,
            Op::GatherElements { axis } if (major, minor) < (8, 2) => {
                indices::gather_flat(b, x, inputs[1], axis)
                    .map_err(|error| refusal(node, (major, minor), &error.message))?
            }
            // TensorRT 10.12 and 10.13 mistake a Clip from 0 after a matrix product for a ReLU,
            // and lose its upper bound.
            // No release is known to fix that, so the upper bound is applied first, by a `Min`.
            Op::Unary(Unary::Clip { min: 0.0, max })
                if major >= 10 && (0.0..f32::MAX).contains(&max) && follows_product(b, x, 4) =>
            {
                let capped = b.with_number(Min, x, max)?;
                b.unary(Unary::Relu, capped)?
            }
            _ => return Ok(None),
        }))
    })
}

/// Whether `x` comes from a matrix product, with at most `reach` additions, reshapes and transposes in between.
/// A fully connected layer counts, also as a 1x1 convolution over one row.
fn follows_product(graph: &Graph, x: ValueId, reach: usize) -> bool {
    graph.producer(x).is_some_and(|node| match node.op {
        Op::MatMul | Op::Linear | Op::Attention { .. } => true,
        Op::Conv { window, .. } => window.kernel == [1, 1] && graph.shape(x)[2] == 1,
        Op::Binary(Add) | Op::Reshape { .. } | Op::Transpose { .. } => {
            reach > 0 && node.inputs.iter().any(|&input| follows_product(graph, input, reach - 1))
        }
        _ => false,
    })
}

/// Rounds to the nearest integer, and ties to the even one, for a TensorRT that has `Floor` but no `Round`.
fn round(b: &mut Builder, x: ValueId) -> Result<ValueId> {
    let floor_of = |b: &mut Builder, function, x, number| {
        let inner = b.with_number(function, x, number)?;
        b.unary(Unary::Floor, inner)
    };
    // Round ties up, and then take 1 off where `x` was a tie and the result is odd. `tie` and `odd` are 0 or 1.
    let up = floor_of(b, Add, x, 0.5)?;
    let moved = b.binary(Sub, up, x)?;
    let tie = floor_of(b, Add, moved, 0.5)?;
    let half = floor_of(b, Mul, up, 0.5)?;
    let even = b.with_number(Mul, half, 2.0)?;
    let odd = b.binary(Sub, up, even)?;
    let back = b.binary(Mul, tie, odd)?;
    b.binary(Sub, up, back)
}

/// Replaces the `Pad` whose result is `padded` by concatenations with constants, if TensorRT `major` may not parse it.
/// Before 8.2 the parser pads only with zeros, and only the last two of four axes.
/// Any other `Pad` is replaced for all of versions 7 and 8.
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
