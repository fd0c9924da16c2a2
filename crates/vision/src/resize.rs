//! Brings 8-bit pixels to the input's size, with the very grey levels of Pillow or OpenCV.

use crate::card::{Resample, Size};
use crate::geometry::{Filter, WEIGHT_BITS, spans};
use crate::{Frame, Preprocess};

/// Resizes one frame from the top down, so it can start before the lower rows are there.
pub struct Resizer<'a> {
    input: &'a Preprocess,
    frame: Size,
    across: Vec<Filter>,
    down: Vec<Filter>,
    /// The number of the input's rows that have been made.
    made: usize,
}

impl<'a> Resizer<'a> {
    /// A resizer for a frame of this size.
    pub fn new(input: &'a Preprocess, frame: Size) -> Self {
        let [across, down] = spans(input, frame).map(|span| span.filters());
        Self { input, frame, across, down, made: 0 }
    }

    /// Gives `take` each further row of the input that `top` is enough for, with its number. `top` is the
    /// frame, or its upper rows. Like Pillow we go across first, and round to 8 bits in between.
    pub fn advance(&mut self, top: &Frame, mut take: impl FnMut(usize, &[[u8; 3]])) {
        let (Self { input, across, .. }, Size { width, height }) = (&*self, self.frame);
        let end = |rows: &Filter| rows.start + rows.weights.len();
        let ready = self.down[self.made..].iter().take_while(|rows| end(rows) <= top.size().height);
        let needed = ready.clone().filter(|rows| !rows.weights.is_empty());
        let first = needed.clone().map(|rows| rows.start).min().unwrap_or(0);
        let pixels = top.rgb_rows(first..needed.map(end).max().unwrap_or(0));
        let is_opencv = input.resample == Resample::Opencv;
        // Widening a tall, thin picture first would take memory and time out of all proportion to it.
        let is_thin = input.size.width * height > (4 * width * height).max(1 << 24);
        let widened = (!is_opencv && !is_thin).then(|| resize_rows(&pixels, width, across));
        let mut y = self.made;
        for rows in ready {
            let rows = &Filter { start: rows.start.saturating_sub(first), weights: rows.weights.clone() };
            let mut row = match &widened {
                Some(widened) => mix_rows(widened, input.size.width, rows),
                None if is_opencv => resize_as_opencv(&pixels, width, across, rows),
                None => resize_rows(&mix_rows(&pixels, width, rows), width, across),
            };
            let row = row.as_chunks_mut().0;
            for (pixel, columns) in row.iter_mut().zip(across) {
                if rows.weights.is_empty() || columns.weights.is_empty() {
                    *pixel = [input.fill; 3];
                }
            }
            take(y, row);
            y += 1;
        }
        self.made = y;
    }
}

const HALF: i32 = 1 << (WEIGHT_BITS - 1);

fn level(sum: i32) -> u8 {
    (sum >> WEIGHT_BITS).clamp(0, 255) as u8
}

/// The horizontal pass over rows of `width` pixels.
fn resize_rows(pixels: &[u8], width: usize, filters: &[Filter]) -> Vec<u8> {
    let rows = pixels.chunks_exact(3 * width);
    let mut resized = vec![0; 3 * filters.len() * rows.len()];
    for (row, result) in rows.zip(resized.chunks_exact_mut(3 * filters.len())) {
        let row = row.as_chunks::<3>().0;
        for (Filter { start, weights }, result) in filters.iter().zip(result.as_chunks_mut().0) {
            let mut sums = [HALF; 3];
            for (pixel, weight) in row[*start..].iter().zip(weights) {
                sums = [0, 1, 2].map(|channel| sums[channel] + weight * i32::from(pixel[channel]));
            }
            *result = sums.map(level);
        }
    }
    resized
}

/// One row of the vertical pass over rows of `width` pixels.
fn mix_rows(pixels: &[u8], width: usize, Filter { start, weights }: &Filter) -> Vec<u8> {
    let mut sums = vec![HALF; 3 * width];
    for (row, weight) in pixels[3 * width * start..].chunks_exact(3 * width).zip(weights) {
        sums.iter_mut().zip(row).for_each(|(sum, &value)| *sum += weight * i32::from(value));
    }
    sums.into_iter().map(level).collect()
}

/// One row of both passes at once, with OpenCV's own roundings, so that results match it exactly.
fn resize_as_opencv(pixels: &[u8], width: usize, across: &[Filter], rows: &Filter) -> Vec<u8> {
    let (pixels, mut resized) = (pixels.as_chunks::<3>().0, Vec::with_capacity(3 * across.len()));
    for columns in across {
        let mut totals = [2; 3];
        for (y, row_weight) in (rows.start..).zip(&rows.weights) {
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
