//! Reorders the filters of a convolution whose channels are then spread over pixels.
//!
//! A phase is one position within the block of output pixels that each input pixel is spread over.
//! In a transposed convolution and a pixel shuffle, the filters are ordered by channel and then by phase.
//! With channels last, the copy that spreads them over pixels would then read each channel separately.
//! Ordered by phase and then by channel, that copy moves whole pixels.

use report::Result;

use super::rebuild;
use crate::{Graph, Node, Op};

/// The number of channels that a GPU thread reads with one vector load.
/// Unless the channel count is a multiple of this, the new order gains nothing.
const VECTOR: usize = 8;

/// Orders a convolution's filters by phase first, if its only reader is the reshape and transpose of a pixel shuffle.
pub fn put_phases_first(graph: &Graph) -> Result<Graph> {
    let uses = graph.uses();
    rebuild(graph, |b, node, inputs| {
        if node.op != (Op::Transpose { perm: vec![0, 1, 4, 2, 5, 3] }) {
            return Ok(None);
        }
        let &[batch, channels, rows, columns, height, width] = b.shape(inputs[0]) else { return Ok(None) };
        let phases = rows * columns;
        let reshape = Op::Reshape { shape: b.shape(inputs[0]).to_vec() };
        let is_private = uses[node.inputs[0].0] == 1
            && graph.operands(node.inputs[0], &reshape).is_some_and(|[y]| uses[y.0] == 1);
        let layer = b.operands(inputs[0], &reshape).and_then(|[y]| b.producer(y)).cloned();
        let Some(layer @ Node { op: Op::Conv { groups: 1, .. }, .. }) = layer else { return Ok(None) };
        let is_spread = b.shape(layer.output()) == [batch, channels * phases, height, width];
        if !is_private || !is_spread || !channels.is_multiple_of(VECTOR) {
            return Ok(None);
        }
        let order = || (0..phases * channels).map(|filter| filter % channels * phases + filter / channels);
        let weights = b.gather(layer.inputs[1], 0, order())?;
        let bias = b.gather(layer.inputs[2], 0, order())?;
        b.set_name(&layer.name);
        let y = b.push(layer.op, &[layer.inputs[0], weights, bias])?;
        let y = b.reshape(y, [batch, rows, columns, channels, height, width])?;
        b.transpose(y, [0, 3, 4, 1, 5, 2]).map(Some)
    })
}
