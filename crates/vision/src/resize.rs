//! Resizes 8-bit pixels to the input's size, with exactly the grey levels that Pillow or OpenCV gives.

use graph::Tensor;
use rten_simd::ops::{BitOps, IntOps, NarrowSaturate, NumOps};
use rten_simd::{Isa, Simd, SimdOp};

use crate::card::{Resample, Size};
use crate::geometry::{Filter, WEIGHT_BITS, spans};
use crate::{Frame, Preprocess};

impl Preprocess {
    /// The input tensor for `frame`.
    pub fn apply(&self, frame: &Frame) -> Tensor {
        let mut data = vec![0.0; self.shape().iter().product()];
        self.fill_from(frame, &mut data);
        Tensor::new(self.shape(), data)
    }

    /// Fills `data` with the input for `frame`.
    pub fn fill_from(&self, frame: &Frame, data: &mut [f32]) {
        if self.keeps(frame) {
            self.normalise(self.resize_deep(frame).into_iter().map(|rgb| self.greyed(rgb)), 0, data);
        } else {
            resize(self, frame, |y, row| self.normalise(self.levels(row), y * self.size.width, data));
        }
    }
}

/// Resizes `frame` to the size of `input`, and calls `take` with the index and the pixels of each resulting row.
/// As in Pillow, the horizontal pass comes first, and its result is rounded to 8 bits.
pub fn resize(input: &Preprocess, frame: &Frame, mut take: impl FnMut(usize, &[[u8; 3]])) {
    let Size { width, height } = frame.size();
    let [across, down] = spans(input, frame.size()).map(|span| span.filters());
    let needed = down.iter().filter(|rows| !rows.weights.is_empty());
    let first = needed.clone().map(|rows| rows.start).min().unwrap_or(0);
    let end = needed.map(|rows| rows.start + rows.weights.len()).max().unwrap_or(0);
    let is_opencv = input.resample == Resample::Opencv;
    // OpenCV's filter reads two source rows for each output row. If that skips rows, convert only those that are read.
    let is_sparse = is_opencv && 2 * input.size.height < end - first && !frame.format().is_deep();
    let pixels = frame.rgb_rows(if is_sparse { 0..0 } else { first..end });
    // For a tall, thin picture, do the vertical pass first. Widening every row would take far too much memory and time.
    let is_thin = input.size.width * height > (4 * width * height).max(1 << 24);
    let widen = |pixels: &[u8]| Across { pixels, width, filters: &across }.dispatch();
    let widened = (!is_opencv && !is_thin).then(|| widen(&pixels));
    for (y, Filter { start, weights }) in down.iter().enumerate() {
        let from = |width: usize| 3 * width * start.saturating_sub(first);
        let mut row = match &widened {
            Some(widened) => mix_rows(&widened[from(input.size.width)..], input.size.width, weights),
            None if is_sparse => {
                resize_as_opencv(&frame.rgb_rows(*start..start + weights.len()), width, &across, weights)
            }
            None if is_opencv => resize_as_opencv(&pixels[from(width)..], width, &across, weights),
            None => widen(&mix_rows(&pixels[from(width)..], width, weights)),
        };
        let row = row.as_chunks_mut().0;
        for (pixel, columns) in row.iter_mut().zip(&across) {
            if weights.is_empty() || columns.weights.is_empty() {
                *pixel = [input.fill; 3];
            }
        }
        take(y, row);
    }
}

/// One half in fixed point. A sum starts from it, so that the final shift rounds to the nearest level.
const HALF: i32 = 1 << (WEIGHT_BITS - 1);

/// The horizontal pass over rows of `width` pixels. It takes a band of rows at once, one in each SIMD lane.
struct Across<'a> {
    pixels: &'a [u8],
    width: usize,
    filters: &'a [Filter],
}

impl SimdOp for Across<'_> {
    type Output = Vec<u8>;

    // Whatever is not inlined here is compiled without the processor's wider instructions.
    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) -> Vec<u8> {
        const BITS: i32 = WEIGHT_BITS as i32;
        let Self { pixels, width, filters } = self;
        let ops = isa.i32();
        let lanes = ops.len();
        let height = pixels.len() / (3 * width);
        let byte = ops.splat(255);
        let rows = height.clamp(1, lanes);
        let length = 3 * filters.len();
        // In a band of fewer rows than lanes, the spare lanes read into the next column.
        let mut resized = vec![0; length * height];
        let mut columns = vec![0; rows * width + lanes];
        for (band, results) in pixels.chunks(rows * 3 * width).zip(resized.chunks_mut(rows * length)) {
            transpose(band, width, rows, &mut columns);
            for (x, Filter { start, weights }) in filters.iter().enumerate() {
                let [mut red, mut green, mut blue] = [ops.splat(HALF); 3];
                for (column, &weight) in (*start..).zip(weights) {
                    let column = ops.load(&columns[rows * column..]);
                    let weight = ops.splat(weight);
                    red = ops.mul_add(ops.and(column, byte), weight, red);
                    green = ops.mul_add(ops.and(ops.shift_right::<8>(column), byte), weight, green);
                    blue = ops.mul_add(ops.and(ops.shift_right::<16>(column), byte), weight, blue);
                }
                let low = ops.narrow_saturate(ops.shift_right::<BITS>(red), ops.shift_right::<BITS>(green));
                let high = ops.narrow_saturate(ops.shift_right::<BITS>(blue), byte);
                let levels = isa.i16().narrow_saturate(low, high).to_array();
                for (lane, result) in (0..lanes).zip(results.chunks_exact_mut(length)) {
                    result.as_chunks_mut().0[x] =
                        [levels[lane], levels[lanes + lane], levels[2 * lanes + lane]];
                }
            }
        }
        resized
    }
}

/// Transposes `band` into columns of `rows` words, with each pixel in the three low bytes of a word.
fn transpose(band: &[u8], width: usize, rows: usize, columns: &mut [i32]) {
    for (y, row) in (0..rows).zip(band.chunks_exact(3 * width)) {
        let (fours, rest) = row.as_chunks::<12>();
        let (most, last) = columns.split_at_mut(4 * rows * fours.len());
        for (columns, four) in most.chunks_exact_mut(4 * rows).zip(fours) {
            let word = |at: usize| i32::from_le_bytes([four[at], four[at + 1], four[at + 2], four[at + 3]]);
            for (x, word) in [word(0), word(3), word(6), word(8) >> 8].into_iter().enumerate() {
                columns[x * rows + y] = word;
            }
        }
        for (column, &[red, green, blue]) in last.chunks_exact_mut(rows).zip(rest.as_chunks().0) {
            column[y] = i32::from_le_bytes([red, green, blue, 0]);
        }
    }
}

/// One row of the vertical pass: the sum of the first rows of `pixels`, each of `width` pixels, times their `weights`.
fn mix_rows(pixels: &[u8], width: usize, weights: &[i32]) -> Vec<u8> {
    let mut sums = vec![HALF; 3 * width];
    for (row, weight) in pixels.chunks_exact(3 * width).zip(weights) {
        sums.iter_mut().zip(row).for_each(|(sum, &value)| *sum += weight * i32::from(value));
    }
    sums.into_iter().map(|sum| (sum >> WEIGHT_BITS).clamp(0, 255) as u8).collect()
}

/// One output row from both passes at once. `across` are the column filters, and `weights` those of the source rows.
/// The shifts and roundings are OpenCV's own, so that results match it exactly.
fn resize_as_opencv(pixels: &[u8], width: usize, across: &[Filter], weights: &[i32]) -> Vec<u8> {
    let pixels = pixels.as_chunks::<3>().0;
    let mut resized = Vec::with_capacity(3 * across.len());
    for columns in across {
        let mut totals = [2; 3];
        for (y, row_weight) in weights.iter().enumerate() {
            let mut sums = [0; 3];
            for (pixel, weight) in pixels[y * width + columns.start..].iter().zip(&columns.weights) {
                sums = [0, 1, 2].map(|channel| sums[channel] + weight * i32::from(pixel[channel]));
            }
            totals = [0, 1, 2].map(|channel| totals[channel] + ((row_weight * (sums[channel] >> 4)) >> 16));
        }
        resized.extend(totals.map(|total| (total >> 2).min(255) as u8));
    }
    resized
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_band_of_any_shape_gives_each_row_its_own_sums() {
        // Weights like a cubic's, which overshoot at both ends of the range.
        let weights = [-HALF / 4, 2 * HALF + HALF / 2, -HALF / 4];
        for (width, height) in (1..14).flat_map(|width| (0..35).map(move |height| (width, height))) {
            let pixels: Vec<u8> = (0..3 * width * height).map(|at| (at * at * 37 + at / 5) as u8).collect();
            let filter = |start| Filter { start, weights: weights[..3.min(width - start)].to_vec() };
            let filters: Vec<_> = (0..width).map(filter).chain([Filter::default()]).collect();
            // A row of pixels is also a picture that is one pixel wide.
            let one_by_one = pixels.chunks(3 * width).flat_map(|row| {
                filters.iter().flat_map(|filter| mix_rows(&row[3 * filter.start..], 1, &filter.weights))
            });
            let at_once = Across { pixels: &pixels, width, filters: &filters }.dispatch();
            assert_eq!(at_once, Vec::from_iter(one_by_one), "{width}x{height}");
        }
    }
}
