//! A convolution's constants, in the order and precision that each method reads them.

use graph::Element;
use half::f16;
use half::slice::HalfFloatSliceExt;
use rayon::prelude::*;

use super::ir::Conv;

/// An order of the weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Packing {
    /// `[filter][channel][tap]`, as in ONNX.
    Planar,
    /// `[filter][tap][channel]`, with each filter padded with zeros to this many elements.
    Rows(usize),
    /// The order of [`Self::Rows`], stored as INT8.
    Int8Rows(usize),
    /// `[tap][channel][filter]`.
    Columns,
    /// In the order of the tensor cores' fragments.
    Fragments(Fragments),
    /// The bias, in place of the weights.
    Bias,
}

/// The order of `patch.cu`: `[group][column][tile][tap][K step][16 filters][lane]`, where a lane has
/// its 16 bytes of two B fragments. The filters and K are padded with zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Fragments {
    pub groups: usize,
    /// The warps that share a group's filters. Each warp's share is one column.
    pub columns: usize,
    /// The filters of one column.
    pub filters: usize,
    /// The positions in the convolution's window.
    pub taps: usize,
    /// The length along K of one tap in a tile. With `int8`, each unit is two weights.
    pub tile_k: usize,
    pub int8: bool,
}

impl Fragments {
    /// The most K steps that a warp reads past the end of the weights.
    pub const PADDING: usize = 4;

    /// How many adjacent filters' accumulators each lane holds at the end, if its warp has `filters` filters.
    /// The weights are permuted so that those filters are adjacent, which lets the lane store them as one vector.
    pub fn width(filters: usize) -> usize {
        if filters.is_multiple_of(32) { 8 } else { 4 }
    }

    /// Reorders the weights of `filters` filters into fragment order, and returns their bytes.
    /// `rows` is `[filter][tap][channel]`, in words of four bytes: two fp16 weights, or four INT8 ones.
    fn order(&self, rows: &[[u8; 4]], filters: usize) -> Vec<u8> {
        // `per_tap`, `per_tile`, `k_step_words` and `column` all count words. `per_group` counts filters.
        let per_tap = rows.len() / filters / self.taps;
        let per_group = filters / self.groups;
        let width = Self::width(self.filters);
        let per_tile = self.tile_k / 2;
        let k_step_words = 8 * self.filters;
        let column = per_tap.div_ceil(per_tile) * self.taps * per_tile * self.filters;
        let mut words = vec![
            [0; 4];
            self.groups * self.columns * column
                + Self::PADDING * self.tile_k / 16 * k_step_words
        ];
        let columns = words.par_chunks_exact_mut(column).take(self.groups * self.columns);
        columns.enumerate().with_min_len((1 << 15) / column).for_each(|(index, words)| {
            let first = index % self.columns * self.filters;
            for filter in 0..self.filters.min(per_group.saturating_sub(first)) {
                // `product` is the MMA, of 8 filters each, that computes this filter. Two of them fill 128 words.
                let product = filter / (4 * width) * (width / 2) + filter % width / 2;
                let offset = product / 2 * 128 + (filter / width % 4 * 2 + filter % 2) * 16 + product % 2 * 2;
                let row = &rows[(index / self.columns * per_group + first + filter) * self.taps * per_tap..];
                for (tap, row) in row.chunks(per_tap).take(self.taps).enumerate() {
                    for (tile, row) in row.chunks(per_tile).enumerate() {
                        let words = &mut words[(tile * self.taps + tap) * per_tile * self.filters + offset..];
                        for (at, word) in row.iter().enumerate() {
                            // A K step has 8 words of each filter, two for each of four lanes.
                            words[at / 8 * k_step_words + at % 4 * 4 + at / 4 % 2] = *word;
                        }
                    }
                }
            }
        });
        words.into_flattened()
    }
}

/// Writes `values` as INT8, fp16 or fp32 to the start of `bytes`.
fn encode_into(values: &[f32], element: Element, bytes: &mut [u8]) {
    if element == Element::Int8 {
        bytes.iter_mut().zip(values).for_each(|(slot, &value)| *slot = (value as i8).cast_unsigned());
    } else if element == Element::Float16 {
        let mut narrow = vec![f16::ZERO; values.len()];
        narrow.convert_from_f32_slice(values);
        bytes.as_chunks_mut().0.iter_mut().zip(narrow).for_each(|(slot, value)| *slot = value.to_le_bytes());
    } else {
        bytes.as_chunks_mut().0.iter_mut().zip(values).for_each(|(slot, value)| *slot = value.to_le_bytes());
    }
}

/// Floats as the bytes of INT8, fp16 or fp32.
pub(super) fn encode(values: &[f32], element: Element) -> Vec<u8> {
    let mut bytes = vec![0; values.len() * element.size()];
    encode_into(values, element, &mut bytes);
    bytes
}

/// The transpose of the row-major `matrix`, which has `columns` columns.
fn transposed(matrix: &[f32], columns: usize) -> Vec<f32> {
    let mut result = Vec::with_capacity(matrix.len());
    (0..columns).for_each(|column| result.extend(matrix[column..].iter().step_by(columns)));
    result
}

/// The bytes of the weights or the bias of `conv`, in the order of `packing`.
pub(super) fn pack(conv: &Conv, packing: Packing, element: Element) -> Vec<u8> {
    let filters = conv.bias.len();
    let taps = conv.window.kernel[0] * conv.window.kernel[1];
    let filter_len = conv.weights.len() / filters;
    match packing {
        Packing::Bias => encode(&conv.bias, element),
        Packing::Planar => encode(&conv.weights, element),
        Packing::Columns => {
            let rows: Vec<f32> =
                conv.weights.chunks(filter_len).flat_map(|filter| transposed(filter, taps)).collect();
            encode(&transposed(&rows, filter_len), element)
        }
        Packing::Fragments(fragments) => {
            let rows =
                pack(conv, Packing::Rows(filter_len), if fragments.int8 { Element::Int8 } else { element });
            fragments.order(rows.as_chunks().0, filters)
        }
        Packing::Int8Rows(pitch) => pack(conv, Packing::Rows(pitch), Element::Int8),
        // Nearly all weights of a large network are packed here, so this uses all cores.
        Packing::Rows(pitch) => {
            let mut bytes = vec![0; filters * pitch * element.size()];
            let rows = bytes.par_chunks_mut(pitch * element.size()).zip(conv.weights.par_chunks(filter_len));
            rows.with_min_len((1 << 16) / filter_len)
                .for_each(|(row, filter)| encode_into(&transposed(filter, taps), element, row));
            bytes
        }
    }
}
