//! A convolution's constants, in the order and precision that each method reads them.

use half::f16;
use half::slice::{HalfBitsSliceExt, HalfFloatSliceExt};

use super::schedule::Conv;

/// An order of the weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Packing {
    /// `[filter][channel][tap]`, as in ONNX.
    Planar,
    /// `[filter][tap][channel]`, with each filter padded with zeros to this many elements.
    Rows(usize),
    /// `[tap][channel][filter]`.
    Columns,
    /// Not the weights but the bias.
    Bias,
}

/// Floats as the bytes of fp16 or fp32.
pub(super) fn encode(values: &[f32], half: bool) -> Vec<u8> {
    if !half {
        return values.iter().flat_map(|value| value.to_le_bytes()).collect();
    }
    let mut bits = vec![0_u16; values.len()];
    bits.reinterpret_cast_mut::<f16>().convert_from_f32_slice(values);
    bits.into_iter().flat_map(u16::to_le_bytes).collect()
}

pub(super) fn pack(conv: &Conv, packing: Packing, half: bool) -> Vec<u8> {
    let (filters, taps) = (conv.bias.len(), conv.window.kernel[0] * conv.window.kernel[1]);
    let depth = conv.weights.len() / filters / taps;
    let (steps, len) = match packing {
        Packing::Bias => return encode(&conv.bias, half),
        Packing::Planar => return encode(&conv.weights, half),
        Packing::Rows(pitch) => ([pitch, 1, depth], filters * pitch),
        Packing::Columns => ([1, filters, depth * filters], conv.weights.len()),
    };
    let mut packed = vec![0.0; len];
    for (filter, weights) in conv.weights.chunks_exact(depth * taps).enumerate() {
        for (channel, weights) in weights.chunks_exact(taps).enumerate() {
            let first = filter * steps[0] + channel * steps[1];
            weights.iter().enumerate().for_each(|(tap, &weight)| packed[first + tap * steps[2]] = weight);
        }
    }
    encode(&packed, half)
}
