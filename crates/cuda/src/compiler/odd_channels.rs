//! Pads a convolution's input with channels of zeros where it has an odd number of channels.
//!
//! A decoder that concatenates the picture's three channels to its features has such inputs.
//! Tensor-core kernels would have to load them one element at a time, and not in aligned vectors.

use graph::{Builder, Graph, Op, ValueId};
use report::Result;

use super::readers::rebuild_with_shared;

/// The fp16 channels of one 16-byte load.
const VECTOR: usize = 8;

/// The most channels of a picture, which `lower.rs` pads in its own way.
const PICTURE_CHANNELS: usize = 4;

/// `x` with zeros after its channels, up to a whole number of vectors.
fn padded(b: &mut Builder, x: ValueId) -> Result<ValueId> {
    let channels = b.shape(x)[1];
    let after = vec![0, channels.next_multiple_of(VECTOR) - channels, 0, 0];
    b.push(Op::Pad { before: vec![0; 4], after, value: 0.0 }, &[x])
}

/// `weights` with zeros wherever [`padded`] adds channels to the input's parts, which have these `part_channels`.
fn padded_weights(b: &mut Builder, weights: ValueId, part_channels: Vec<usize>) -> ValueId {
    let [filters, channels, height, width] = b.shape(weights).try_into().expect("weights have four axes");
    let taps = height * width;
    let padded_channels = part_channels.iter().map(|part| part.next_multiple_of(VECTOR)).sum();
    b.derived(vec![filters, padded_channels, height, width], &[weights], move |old| {
        let mut new = Vec::with_capacity(filters * padded_channels * taps);
        for mut filter in old[0].chunks(channels * taps) {
            for &part in &part_channels {
                let (part_weights, rest) = filter.split_at(part * taps);
                new.extend(part_weights);
                new.resize(new.len() + (part.next_multiple_of(VECTOR) - part) * taps, 0.0);
                filter = rest;
            }
        }
        new
    })
}

/// Pads the input and the weights of each dense convolution that has an odd number of channels, where that pays.
pub(super) fn pad(graph: &Graph) -> Result<Graph> {
    rebuild_with_shared(graph, |b, node, inputs, shared| {
        let Op::Conv { window, groups: 1 } = node.op else { return Ok(None) };
        let x = inputs[0];
        let channels = b.shape(x)[1];
        if channels.is_multiple_of(2) || channels <= PICTURE_CHANNELS {
            return Ok(None);
        }
        // Padding each part of a concatenation copies only the odd parts, and aligns the stores of the others.
        let concat = b.producer(x).filter(|node| node.op == Op::Concat { axis: 1 } && !shared.contains(&x));
        let parts = match concat {
            Some(concat) => concat.inputs.clone(),
            // A 1x1 convolution reads each element once, so a padded copy would cost what it saves.
            None if window.kernel == [1, 1] => return Ok(None),
            None => vec![x],
        };
        let part_channels = parts.iter().map(|&part| b.shape(part)[1]).collect();
        let weights = padded_weights(b, inputs[1], part_channels);
        let parts = parts.into_iter().map(|part| padded(b, part)).collect::<Result<Vec<_>>>()?;
        let x = b.push(Op::Concat { axis: 1 }, &parts)?;
        b.push(node.op.clone(), &[x, weights, inputs[2]]).map(Some)
    })
}
