//! Turns a channel shuffle of a concatenation, as in a ShuffleNet, into a concatenation that interleaves.
//!
//! The kernels that compute the parts then store each channel in its final place, and no copy is left.

use graph::{Graph, Op, rewrite};
use report::Result;

/// Rewrites each concatenation, reshape and transpose that together shuffle channels as one concatenation.
pub(super) fn interleave(graph: &Graph) -> Result<Graph> {
    rewrite::rebuild(graph, |b, node, inputs| {
        if node.op != (Op::Transpose { perm: vec![0, 2, 1, 3, 4] }) {
            return Ok(None);
        }
        let &[batch, groups, channels, height, width] = b.shape(inputs[0]) else { return Ok(None) };
        let reshape = b.producer(inputs[0]).filter(|node| matches!(node.op, Op::Reshape { .. }));
        let Some(concat) = reshape.and_then(|node| b.producer(node.inputs[0])).cloned() else {
            return Ok(None);
        };
        let is_shuffle = concat.op == (Op::Concat { axis: 1 })
            && concat.inputs.len() == groups
            && concat.inputs.iter().all(|&part| b.shape(part) == [batch, channels, height, width]);
        if !is_shuffle {
            return Ok(None);
        }
        let parts = concat.inputs.iter().map(|&part| b.reshape(part, [batch, channels, 1, height, width]));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        b.push(Op::Concat { axis: 2 }, &parts).map(Some)
    })
}
