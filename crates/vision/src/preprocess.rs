//! From a picture to the model's input tensor, on the CPU.

use std::fmt;

use report::word;
use serde::Serialize;

use crate::card::{Anchor, Channels, DeepPixels, Fit, Layout, Resample, Rounding, Size};

/// How a model wants its pictures.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Preprocess {
    /// The input's width and height.
    pub size: Size,
    /// Whether the input tensor has its channels first or last.
    pub layout: Layout,
    /// The order of three channels.
    pub channels: Channels,
    /// Subtracted from 0..255 pixels. One number for a grey model, else three.
    pub mean: Vec<f64>,
    /// Divides the pixels, after the mean is subtracted.
    pub std: Vec<f64>,
    /// How a picture is brought to `size`.
    pub fit: Fit,
    /// For a resize that is followed by a centre crop: the fraction of the resized side that the crop keeps.
    pub crop_fraction: Option<f64>,
    /// How the start of the crop by `crop_fraction` is rounded to a whole pixel.
    pub crop_rounding: Rounding,
    /// The filter that resizes a picture.
    pub resample: Resample,
    /// The grey level of a letterbox's bars.
    pub fill: u8,
    /// Where a letterbox puts the picture.
    pub anchor: Anchor,
    /// The most pixels that a top-left letterbox gives the picture's shorter side.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shorter_side: Option<usize>,
    /// What becomes of pixels with more than 8 bits.
    pub deep_pixels: DeepPixels,
}

impl Preprocess {
    /// The input tensor's strides from one channel to the next, and from one pixel to the next.
    pub fn steps(&self) -> (usize, usize) {
        match self.layout {
            Layout::Nchw => (self.size.width * self.size.height, 1),
            Layout::Nhwc => (1, self.mean.len()),
        }
    }

    /// The shape of the input tensor.
    pub fn shape(&self) -> [usize; 4] {
        let Size { width, height } = self.size;
        match self.layout {
            Layout::Nchw => [1, self.mean.len(), height, width],
            Layout::Nhwc => [1, height, width, self.mean.len()],
        }
    }

    /// For a grey model, the pixel's ITU-R 601 brightness in all three channels. For a colour model, the pixel itself.
    pub(crate) fn greyed(&self, [red, green, blue]: [f32; 3]) -> [f32; 3] {
        match self.mean.len() {
            1 => [green + 0.299 * (red - green) + 0.114 * (blue - green); 3],
            _ => [red, green, blue],
        }
    }

    /// The 8-bit RGB `pixels` as floats. For a grey model, all three channels hold the pixel's brightness.
    pub(crate) fn levels(&self, pixels: &[[u8; 3]]) -> impl Iterator<Item = [f32; 3]> {
        let is_grey = self.mean.len() == 1;
        pixels.iter().map(move |&[red, green, blue]| {
            if is_grey { [luma(red, green, blue); 3] } else { [red, green, blue] }.map(f32::from)
        })
    }

    /// Normalises RGB `pixels` by the mean and the deviation, and writes them into the input tensor `data`.
    /// They go in the model's layout and channel order, starting at the pixel index `first`.
    pub(crate) fn normalise(&self, pixels: impl Iterator<Item = [f32; 3]>, first: usize, data: &mut [f32]) {
        let (channel_step, pixel_step) = self.steps();
        for (at, [red, green, blue]) in (first..).zip(pixels) {
            let levels = if self.channels == Channels::Bgr { [blue, green, red] } else { [red, green, blue] };
            for (channel, level) in levels.into_iter().enumerate().take(self.mean.len()) {
                let centred = level - self.mean[channel] as f32;
                data[channel * channel_step + at * pixel_step] = centred / self.std[channel] as f32;
            }
        }
    }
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
        self.shorter_side.iter().try_for_each(|side| write!(f, ", a shorter side of up to {side}"))?;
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
