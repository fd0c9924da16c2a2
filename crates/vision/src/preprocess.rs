//! From a picture to the model's input tensor, on the CPU.

use std::fmt;

use graph::Tensor;
use report::word;
use serde::Serialize;

use crate::card::{Anchor, Channels, DeepPixels, Fit, Layout, Resample, Rounding, Size};
use crate::geometry::{Filter, WEIGHT_BITS, spans};
use crate::{Frame, Picture};

/// How a model wants its pictures.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Preprocess {
    /// The input's width and height.
    pub size: Size,
    /// Where it keeps its channels.
    pub layout: Layout,
    /// The order of three channels.
    pub channels: Channels,
    /// Subtracted from 0..255 pixels. One number for a grey model, else three.
    pub mean: Vec<f64>,
    /// Divides the pixels after that.
    pub std: Vec<f64>,
    /// How a picture is brought to `size`.
    pub fit: Fit,
    /// For a crop that follows a resize to whole pixels, its share of the shorter side.
    pub crop_fraction: Option<f64>,
    /// Where such a crop starts.
    pub crop_rounding: Rounding,
    /// The filter that resizes it.
    pub resample: Resample,
    /// The grey level of a letterbox's bars.
    pub fill: u8,
    /// Where a letterbox puts it.
    pub anchor: Anchor,
    /// What becomes of pixels with more than 8 bits.
    pub deep_pixels: DeepPixels,
}

impl Preprocess {
    /// The steps of the input tensor from one channel, and from one pixel, to the next.
    pub fn steps(&self) -> (usize, usize) {
        match self.layout {
            Layout::Nchw => (self.size.width * self.size.height, 1),
            Layout::Nhwc => (1, self.mean.len()),
        }
    }

    /// The input tensor for `picture`.
    pub fn tensor(&self, picture: &Picture) -> Tensor {
        self.apply(&picture.frame())
    }

    /// The input tensor for `frame`.
    pub fn apply(&self, frame: &Frame) -> Tensor {
        self.apply_in(frame, Vec::new())
    }

    /// The same, in the `memory` of an earlier one.
    pub fn apply_in(&self, frame: &Frame, mut memory: Vec<f32>) -> Tensor {
        let (Size { width, height }, depth) = (self.size, self.mean.len());
        memory.resize(depth * width * height, 0.0);
        if self.keeps(frame) {
            let grey = |[red, green, blue]: [f32; 3]| green + 0.299 * (red - green) + 0.114 * (blue - green);
            let pixels = self.resize_deep(frame).into_iter();
            self.normalise(pixels.map(|rgb| if depth == 1 { [grey(rgb); 3] } else { rgb }), 0, &mut memory);
        } else {
            let levels = |&[red, green, blue]: &[u8; 3]| {
                if depth == 1 { [luma(red, green, blue); 3] } else { [red, green, blue] }.map(f32::from)
            };
            self.resize(frame, |y, row| self.normalise(row.iter().map(levels), y * width, &mut memory));
        }
        Tensor::new(
            if self.layout == Layout::Nchw { [1, depth, height, width] } else { [1, height, width, depth] },
            memory,
        )
    }

    /// Puts RGB `pixels` into the input's `data`, from the pixel `first` on.
    fn normalise(&self, pixels: impl Iterator<Item = [f32; 3]>, first: usize, data: &mut [f32]) {
        let (channel_step, pixel_step) = self.steps();
        for (at, [red, green, blue]) in (first..).zip(pixels) {
            let levels = if self.channels == Channels::Bgr { [blue, green, red] } else { [red, green, blue] };
            for (channel, level) in levels.into_iter().enumerate().take(self.mean.len()) {
                let centred = level - self.mean[channel] as f32;
                data[channel * channel_step + at * pixel_step] = centred / self.std[channel] as f32;
            }
        }
    }

    /// Gives `take` each row of the picture at the input's size. Like Pillow we go across first, and round
    /// to 8 bits in between.
    fn resize(&self, frame: &Frame, mut take: impl FnMut(usize, &[[u8; 3]])) {
        let pixels = frame.rgb();
        let Size { width, height } = frame.size();
        let [across, down] = spans(self, frame.size()).map(|span| span.filters());
        let is_opencv = self.resample == Resample::Opencv;
        // Widening a tall, thin picture first would take memory and time out of all proportion to it.
        let is_thin = self.size.width * height > (4 * width * height).max(1 << 24);
        let widened = (!is_opencv && !is_thin).then(|| resize_rows(&pixels, width, &across));
        for (y, rows) in down.iter().enumerate() {
            let mut row = match &widened {
                Some(widened) => mix_rows(widened, self.size.width, rows),
                None if is_opencv => resize_as_opencv(&pixels, width, &across, rows),
                None => resize_rows(&mix_rows(&pixels, width, rows), width, &across),
            };
            let row = row.as_chunks_mut().0;
            for (pixel, columns) in row.iter_mut().zip(&across) {
                if rows.weights.is_empty() || columns.weights.is_empty() {
                    *pixel = [self.fill; 3];
                }
            }
            take(y, row);
        }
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

/// ITU-R 601 brightness, rounded as Pillow does.
fn luma(red: u8, green: u8, blue: u8) -> u8 {
    ((u32::from(red) * 19595 + u32::from(green) * 38470 + u32::from(blue) * 7471 + 0x8000) >> 16) as u8
}

impl fmt::Display for Preprocess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list =
            |numbers: &[f64]| numbers.iter().map(|&x| (x as f32).to_string()).collect::<Vec<_>>().join(",");
        let order = if self.mean.len() == 1 { "grey".to_owned() } else { word(self.channels).to_uppercase() };
        write!(f, "{} to {}", word(self.fit), self.size)?;
        if self.fit == Fit::Letterbox && (self.fill, self.anchor) != Default::default() {
            write!(f, " ({}, bars of {})", word(self.anchor), self.fill)?;
        }
        let side = if self.fit == Fit::Crop { "the shorter" } else { "each" };
        self.crop_fraction.iter().try_for_each(|fraction| write!(f, " ({fraction} of {side} side)"))?;
        if self.resample != Resample::default() {
            write!(f, ", {} resampling", word(self.resample))?;
        }
        if self.deep_pixels == DeepPixels::Keep {
            f.write_str(", 16-bit and float values as they are")?;
        }
        write!(f, ", {order}, mean {}, std {}", list(&self.mean), list(&self.std))
    }
}
