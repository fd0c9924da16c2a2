//! Rewrites a graph into the operators that have kernels, in the shapes that GPUs do well.

use graph::{Graph, Node, Op, Unary, ValueId, Window, int8, rewrite};
use report::Result;

use super::attention::MAX_HEAD_SIZE;
use super::{Target, affine, group_norms, joined_layers, narrow_groups, odd_channels, projections, shuffles};

/// Runs the rewrites that suit `target`, in order.
pub(super) fn for_kernels(graph: &Graph, target: &Target) -> Result<Graph> {
    let mut graph = if target.half { rewrite::expose_overflow(graph)? } else { graph.clone() };
    if target.channels_last() {
        graph = shuffles::interleave(&rewrite::put_phases_first(&graph)?)?;
        graph = group_norms::keep_channels_apart(&graph)?;
    }
    if target.int8 {
        graph = int8::mark(&graph)?;
    }
    if target.has_mma() {
        graph = rewrite::join_attentions(&graph, MAX_HEAD_SIZE)?;
    }
    let is_layer = |node: &Node| matches!(node.op, Op::Linear | Op::Attention { .. } | Op::Norm { .. });
    if graph.nodes().iter().any(is_layer) {
        graph = rewrite::gather_attention_scales(&graph, |node| fuses(&graph, node, target))?;
        if target.has_mma() && !target.int8 {
            graph = projections::join(&graph)?;
        }
        graph = rewrite::join_moves(&graph)?;
        // The convolutions' tuned kernels serve fully connected layers too.
        let lacks_kernel = |graph: &Graph, node: &Node| match node.op {
            Op::Attention { .. } => !fuses(graph, node, target),
            _ => node.op == Op::Linear,
        };
        graph = rewrite::cancel_layouts(&rewrite::decompose(&graph, lacks_kernel)?)?;
        graph = rewrite::join_epilogues(&graph)?;
    }
    if target.int8 {
        graph = int8::in_integers(&pad_convolutions(&graph, target)?)?;
    } else {
        graph = joined_layers::take_epilogues(&affine::simplify(&graph)?)?;
        if target.has_mma() {
            graph = odd_channels::pad(&narrow_groups::merge(&graph)?)?;
        }
    }
    pad_convolutions(&gather_top_values(&rewrite::keep_guards(&graph, target.half)?)?, target)
}

/// Whether the `attention` runs as one kernel.
fn fuses(graph: &Graph, attention: &Node, target: &Target) -> bool {
    let fits = |&id: &ValueId| graph.shape(id).last().is_some_and(|&size| size <= MAX_HEAD_SIZE);
    target.has_mma() && attention.inputs[..3].iter().all(fits)
}

/// A kernel has one result. So `TopK` gives its positions, and the values are gathered from those.
fn gather_top_values(graph: &Graph) -> Result<Graph> {
    rewrite::rebuild_all(graph, |b, node, inputs| {
        let Op::TopK { axis, .. } = node.op else { return Ok(None) };
        let positions = b.push_all(node.op.clone(), inputs)?[1];
        Ok(Some(vec![b.push(Op::GatherElements { axis }, &[inputs[0], positions])?, positions]))
    })
}

/// The channel count to which a three-channel input is padded, for a convolution with this `window`.
fn padded_channels(window: &Window, target: &Target) -> usize {
    // `patch.cu` takes a whole row of the window at once only if each result's row starts on 16 bytes.
    let needs_wide_pixels = window.strides[1] % 2 == 1 && window.kernel[1] > 1;
    match target.channels_last() {
        true if needs_wide_pixels && target.has_mma() && !target.int8 => 8,
        true => 4,
        false => 3,
    }
}

/// Gives dense convolutions symmetric padding, which is all that cuDNN takes.
/// Also pads a three-channel input with more channels, for tensor cores.
/// The added `Pad` costs no extra kernel there, since it replaces the copy that converts the input.
fn pad_convolutions(graph: &Graph, target: &Target) -> Result<Graph> {
    rewrite::rebuild(graph, |b, node, inputs| {
        let Op::Conv { mut window, groups: 1 } = node.op else { return Ok(None) };
        let [filters, channels, height, width] =
            b.shape(inputs[1]).try_into().expect("weights have four axes");
        let extra_channels = if channels == 3 { padded_channels(&window, target) - channels } else { 0 };
        // Our own kernels take any padding, and with `mma` they are never far behind cuDNN, so uneven padding stays.
        let uneven = window.before != window.after && !target.has_mma();
        if extra_channels == 0 && !uneven {
            return Ok(None);
        }
        let mut before = vec![0; 4];
        let mut after = vec![0, extra_channels, 0, 0];
        if window.before != window.after {
            for axis in 0..2 {
                let symmetric = window.before[axis].min(window.after[axis]);
                before[2 + axis] = window.before[axis] - symmetric;
                after[2 + axis] = window.after[axis] - symmetric;
                window.before[axis] = symmetric;
                window.after[axis] = symmetric;
            }
        }
        // A rounding to INT8 keeps zeros, so it can follow the padding in the same kernel.
        let rounding =
            b.producer(inputs[0]).filter(|node| matches!(node.op, Op::Unary(Unary::Int8 { .. }))).cloned();
        let x = rounding.as_ref().map_or(inputs[0], |node| node.inputs[0]);
        let x = b.push(Op::Pad { before, after, value: 0.0 }, &[x])?;
        let x = rounding.map_or(Ok(x), |node| b.push(node.op, &[x]))?;
        let weights =
            b.derived(vec![filters, channels + extra_channels, height, width], &inputs[1..2], move |old| {
                let old = old[0].chunks(channels * height * width);
                old.flat_map(|filter| {
                    filter.iter().copied().chain(vec![0.0; extra_channels * height * width])
                })
                .collect()
            });
        b.push(Op::Conv { window, groups: 1 }, &[x, weights, inputs[2]]).map(Some)
    })
}
