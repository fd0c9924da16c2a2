//! From a picture to the model's input tensor, on the CPU.

use std::fmt;

use graph::Tensor;
use serde::Serialize;

use crate::Picture;
use crate::card::{Channels, Fit, Layout, Size, word};
use crate::geometry::{Filter, WEIGHT_BITS, spans};

/// How a model wants its pictures.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Input {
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
}

impl Input {
    /// The steps of the input tensor from one channel, and from one pixel, to the next.
    pub fn steps(&self) -> (usize, usize) {
        match self.layout {
            Layout::Nchw => (self.size.width * self.size.height, 1),
            Layout::Nhwc => (1, self.mean.len()),
        }
    }

    /// The input tensor for `picture`.
    pub fn tensor(&self, picture: &Picture) -> Tensor {
        let (Size { width, height }, depth) = (self.size, self.mean.len());
        let (channel_step, pixel_step) = self.steps();
        let mut data = vec![0.0; depth * width * height];
        for (at, &[red, green, blue]) in self.resize(picture).as_chunks().0.iter().enumerate() {
            let levels = match (depth, self.channels) {
                (1, _) => [luma(red, green, blue); 3],
                (_, Channels::Rgb) => [red, green, blue],
                (_, Channels::Bgr) => [blue, green, red],
            };
            for (channel, level) in levels.into_iter().enumerate().take(depth) {
                let centred = f32::from(level) - self.mean[channel] as f32;
                data[channel * channel_step + at * pixel_step] = centred / self.std[channel] as f32;
            }
        }
        Tensor::new(
            if self.layout == Layout::Nchw { [1, depth, height, width] } else { [1, height, width, depth] },
            data,
        )
    }

    /// The picture at the input's size: across first, then down, rounding to 8 bits after each.
    fn resize(&self, picture: &Picture) -> Vec<u8> {
        let [across, down] = spans(self.fit, picture.size(), self.size).map(|span| span.filters());
        let (half, line) = (1 << (WEIGHT_BITS - 1), 3 * self.size.width);
        let level = |sum: i32| (sum >> WEIGHT_BITS).min(255) as u8;
        let mut narrow = vec![0; line * picture.size().height];
        for (row, result) in
            picture.pixels().chunks_exact(3 * picture.size().width).zip(narrow.chunks_exact_mut(line))
        {
            let row = row.as_chunks::<3>().0;
            for (Filter { start, weights }, result) in across.iter().zip(result.as_chunks_mut().0) {
                let mut sums = [half; 3];
                for (pixel, weight) in row[*start..].iter().zip(weights) {
                    sums = [0, 1, 2].map(|channel| sums[channel] + weight * i32::from(pixel[channel]));
                }
                *result = sums.map(level);
            }
        }
        let (mut resized, mut sums) = (Vec::with_capacity(line * down.len()), vec![0; line]);
        for Filter { start, weights } in &down {
            sums.fill(half);
            for (row, weight) in narrow[start * line..].chunks_exact(line).zip(weights) {
                sums.iter_mut().zip(row).for_each(|(sum, &value)| *sum += weight * i32::from(value));
            }
            resized.extend(sums.iter().copied().map(level));
        }
        resized
    }
}

/// ITU-R 601 brightness, rounded as Pillow does.
fn luma(red: u8, green: u8, blue: u8) -> u8 {
    ((u32::from(red) * 19595 + u32::from(green) * 38470 + u32::from(blue) * 7471 + 0x8000) >> 16) as u8
}

impl fmt::Display for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list =
            |numbers: &[f64]| numbers.iter().map(|&x| (x as f32).to_string()).collect::<Vec<_>>().join(",");
        let order = if self.mean.len() == 1 { "grey".to_owned() } else { word(self.channels).to_uppercase() };
        write!(
            f,
            "{} to {}, {order}, mean {}, std {}",
            word(self.fit),
            self.size,
            list(&self.mean),
            list(&self.std)
        )
    }
}
