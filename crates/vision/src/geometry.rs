//! Where a picture lies in the model's input, as tables that the CPU and the GPU both apply.

use crate::Preprocess;
use crate::card::{Anchor, Fit, Resample, Rounding, Size};

/// The fractional bits of a fixed-point resize weight. They are Pillow's, so that results match it exactly.
pub const WEIGHT_BITS: u32 = 22;
/// The fractional bits of a weight for [`Resample::Opencv`].
const OPENCV_BITS: u32 = 11;

impl Resample {
    /// The fractional bits of this filter's weights.
    pub(crate) fn weight_bits(self) -> u32 {
        if self == Self::Opencv { OPENCV_BITS } else { WEIGHT_BITS }
    }
}

/// Along one axis: which part of the picture goes to which part of the model's input.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    /// The picture's length, in pixels.
    picture: usize,
    /// The length of the model's input, in pixels.
    model: usize,
    /// The start and the end of the part of the picture.
    from: [f64; 2],
    /// The start and the end of the part of the input.
    to: [usize; 2],
    resample: Resample,
}

/// How a `picture` of this size maps onto `input`, horizontally and then vertically.
/// A crop is centred, as by Pillow's `ImageOps.fit`.
pub fn spans(input: &Preprocess, picture: Size) -> [Span; 2] {
    let Preprocess { size: model, fit, crop_fraction, resample, anchor, .. } = *input;
    if let Some(fraction) = crop_fraction {
        return resized_then_cropped(input, picture, fraction);
    }
    if let Some(shorter_side) = input.shorter_side {
        return by_shorter_side(input, picture, shorter_side);
    }
    let ratios = [model.width as f64 / picture.width as f64, model.height as f64 / picture.height as f64];
    [(picture.width, model.width), (picture.height, model.height)].map(|(picture, model)| {
        let whole = Span { picture, model, from: [0.0, picture as f64], to: [0, model], resample };
        let fitted = picture as f64 * ratios[0].min(ratios[1]);
        match (fit, anchor) {
            (Fit::Stretch, _) => whole,
            (Fit::Crop, _) => {
                let margin = ((picture as f64 - model as f64 / ratios[0].max(ratios[1])) / 2.0).max(0.0);
                Span { from: [margin, picture as f64 - margin], ..whole }
            }
            (Fit::Letterbox, Anchor::TopLeft) => {
                Span { to: [0, ((fitted + 1e-9) as usize).clamp(1, model)], ..whole }
            }
            (Fit::Letterbox, Anchor::Center) => {
                let len = (fitted.round_ties_even() as usize).clamp(1, model);
                let bar = (model - len) as f64 / 2.0;
                // Programs that use OpenCV put the odd pixel last. Pillow's `ImageOps.pad` rounds.
                let start = if resample == Resample::Opencv { bar } else { bar.round_ties_even() } as usize;
                Span { to: [start, start + len], ..whole }
            }
        }
    })
}

/// The spans of a picture that is resized until its shorter side is `shorter_side`, or until it fills the input.
/// As in DETR's processor, the shorter side is rounded to the nearest pixel, and the longer one down.
fn by_shorter_side(input: &Preprocess, picture: Size, shorter_side: usize) -> [Span; 2] {
    let sides = [(picture.width, input.size.width), (picture.height, input.size.height)];
    let shorter = picture.width.min(picture.height);
    // Multiply and divide in the same order as DETR's processor, since the last bit can change a side by a pixel.
    let fitting = sides.map(|(picture, model)| (model * shorter) as f64 / picture as f64);
    let scaled = fitting.into_iter().fold(shorter_side as f64, f64::min);
    sides.map(|(picture, model)| {
        let len = match picture == shorter {
            true => scaled.round_ties_even(),
            false => scaled * picture as f64 / shorter as f64,
        };
        let to = [0, (len as usize).clamp(1, model)];
        Span { picture, model, from: [0.0, picture as f64], to, resample: input.resample }
    })
}

/// The spans of torchvision's `Resize` and then `CenterCrop`, which keeps `fraction` of the resized picture's side.
///
/// The resized picture's sides, and the margin that is cropped off, are whole numbers of pixels.
/// With `Fit::Stretch`, each axis is resized on its own before the crop.
fn resized_then_cropped(input: &Preprocess, picture: Size, fraction: f64) -> [Span; 2] {
    let sides = [(picture.width, input.size.width), (picture.height, input.size.height)];
    let axis_scale =
        |(picture, model): (usize, usize)| (model as f64 / fraction + 1e-9).floor() / picture as f64;
    let scales = sides.map(axis_scale);
    sides.map(|(picture, model)| {
        let scale =
            if input.fit == Fit::Stretch { axis_scale((picture, model)) } else { scales[0].max(scales[1]) };
        let resized = (picture as f64 * scale + 1e-9).floor();
        let margin = (resized - model as f64) / 2.0;
        let start =
            if input.crop_rounding == Rounding::Down { margin.floor() } else { margin.round_ties_even() };
        let from = [start, start + model as f64].map(|at| at * picture as f64 / resized);
        Span { picture, model, from, to: [0, model], resample: input.resample }
    })
}

/// The picture's pixels that make one pixel of the model's input, along one axis.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    /// The first of the picture's pixels that the filter reads.
    pub start: usize,
    /// The fixed-point weight of each pixel. Empty in a letterbox's bar.
    pub weights: Vec<i32>,
}

/// The two positions of an output map that one pixel of the picture lies between, along one axis.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Between {
    /// The position before the pixel.
    pub low: usize,
    /// The position after the pixel.
    pub high: usize,
    /// The interpolation weight of `high`.
    pub fraction: f32,
}

/// The weight of Keys' bicubic filter at a distance of `x` pixels, with Pillow's parameter a = -0.5.
fn cubic(x: f64) -> f64 {
    match x {
        ..1.0 => (1.5 * x - 2.5) * x * x + 1.0,
        1.0..2.0 => -0.5 * (((x - 5.0) * x + 8.0) * x - 4.0),
        _ => 0.0,
    }
}

impl Span {
    /// The filter for each position of the model's input along this axis.
    /// Pillow's filters widen when they shrink a picture, so that they average it. OpenCV's filter does not.
    pub fn filters(&self) -> Vec<Filter> {
        let scale = (self.from[1] - self.from[0]) / (self.to[1] - self.to[0]) as f64;
        let (radius, weight): (f64, fn(f64) -> f64) =
            if self.resample == Resample::Bicubic { (2.0, cubic) } else { (1.0, |x| (1.0 - x).max(0.0)) };
        let widening = if self.resample == Resample::Opencv { 1.0 } else { scale.max(1.0) };
        let bits = self.resample.weight_bits();
        let weighted = |position: usize| {
            let centre = self.from[0] + (position as f64 + 0.5) * scale;
            let reach = radius * widening;
            let start = (centre - reach + 0.5) as usize;
            let end = ((centre + reach + 0.5) as usize).min(self.picture);
            let raw = (start..end).map(|x| weight(((x as f64 - centre + 0.5) / widening).abs()));
            let total: f64 = raw.clone().sum();
            let fixed = |weight: f64| (weight / total * f64::from(1 << bits)).round() as i32;
            Filter { start, weights: raw.map(fixed).collect() }
        };
        // Add up the steps as Pillow does. Their rounding decides which of two equally near pixels `Nearest` takes.
        let centres = std::iter::successors(Some(self.from[0] + 0.5 * scale), |centre| Some(centre + scale));
        let mut filters = vec![Filter::default(); self.model];
        for (position, (filter, centre)) in
            filters[self.to[0]..self.to[1]].iter_mut().zip(centres).enumerate()
        {
            *filter = match self.resample {
                Resample::Nearest => {
                    Filter { start: (centre as usize).min(self.picture - 1), weights: vec![1 << bits] }
                }
                _ => weighted(position),
            };
        }
        filters
    }

    /// The first of the input's positions that the picture covers, and the one after the last.
    pub fn covered(&self) -> [usize; 2] {
        self.to
    }

    /// The scale and the shift that take a coordinate in the model's input to the picture.
    pub fn to_picture(&self) -> [f32; 2] {
        let scale = (self.from[1] - self.from[0]) / (self.to[1] - self.to[0]) as f64;
        [scale as f32, (self.from[0] - self.to[0] as f64 * scale) as f32]
    }

    /// Where `pixel` of the picture lies along an output map of `positions` positions; `None` if a crop cut it off.
    /// With `nearest`, the nearest position is taken with no interpolation.
    pub fn inverse(&self, pixel: usize, positions: usize, nearest: bool) -> Option<Between> {
        let scale = (self.to[1] - self.to[0]) as f64 / (self.from[1] - self.from[0]);
        let centre = pixel as f64 + 0.5;
        if !(self.from[0]..=self.from[1]).contains(&centre) {
            return None;
        }
        let at = (self.to[0] as f64 + (centre - self.from[0]) * scale) * positions as f64 / self.model as f64;
        let at = if nearest { at.floor() } else { at - 0.5 }.clamp(0.0, (positions - 1) as f64);
        Some(Between { low: at as usize, high: at.ceil() as usize, fraction: at.fract() as f32 })
    }
}
