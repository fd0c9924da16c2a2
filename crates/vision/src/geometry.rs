//! Where a picture lies in the model's input, as tables that the CPU and the GPU both apply.

use crate::card::{Fit, Size};

/// The fixed-point position of a resize weight. Pillow's, so that results match it exactly.
pub const WEIGHT_BITS: u32 = 22;

/// Along one axis: which part of the picture goes to which part of the model's input.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    picture: usize,
    model: usize,
    from: [f64; 2],
    to: [usize; 2],
}

/// The horizontal and the vertical span of a picture. Crop and letterbox are centred, and round
/// as Pillow's `ImageOps.fit` and `ImageOps.pad` do.
pub fn spans(fit: Fit, picture: Size, model: Size) -> [Span; 2] {
    let ratios = [model.width as f64 / picture.width as f64, model.height as f64 / picture.height as f64];
    [(picture.width, model.width), (picture.height, model.height)].map(|(picture, model)| {
        let whole = Span { picture, model, from: [0.0, picture as f64], to: [0, model] };
        match fit {
            Fit::Stretch => whole,
            Fit::Crop => {
                let margin = ((picture as f64 - model as f64 / ratios[0].max(ratios[1])) / 2.0).max(0.0);
                Span { from: [margin, picture as f64 - margin], ..whole }
            }
            Fit::Letterbox => {
                let len =
                    ((picture as f64 * ratios[0].min(ratios[1])).round_ties_even() as usize).clamp(1, model);
                let start = ((model - len) as f64 / 2.0).round_ties_even() as usize;
                Span { to: [start, start + len], ..whole }
            }
        }
    })
}

/// The picture's pixels that make one pixel of the model's input, along one axis.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    /// The first of them.
    pub start: usize,
    /// The weight of each, out of `1 << WEIGHT_BITS`. None in a letterbox's bar.
    pub weights: Vec<i32>,
}

/// The two scores that one pixel of the picture lies between, along one axis.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Between {
    /// The score before it.
    pub low: usize,
    /// The score after it.
    pub high: usize,
    /// The share of the latter.
    pub fraction: f32,
}

impl Span {
    /// A filter for each input position: Pillow's bilinear one, which widens when it shrinks.
    pub fn filters(&self) -> Vec<Filter> {
        let scale = (self.from[1] - self.from[0]) / (self.to[1] - self.to[0]) as f64;
        let reach = scale.max(1.0);
        let filter = |position: usize| {
            let centre = self.from[0] + ((position - self.to[0]) as f64 + 0.5) * scale;
            let (start, end) =
                ((centre - reach + 0.5) as usize, ((centre + reach + 0.5) as usize).min(self.picture));
            let raw = (start..end).map(|x| (1.0 - ((x as f64 - centre + 0.5) / reach).abs()).max(0.0));
            let total: f64 = raw.clone().sum();
            Filter {
                start,
                weights: raw
                    .map(|weight| (0.5 + weight / total * f64::from(1 << WEIGHT_BITS)) as i32)
                    .collect(),
            }
        };
        (0..self.model)
            .map(|at| if (self.to[0]..self.to[1]).contains(&at) { filter(at) } else { Filter::default() })
            .collect()
    }

    /// For each pixel of the picture, where it lies among `scores` positions; `None` where a crop
    /// cut it off. With `nearest`, scores are not mixed.
    pub fn way_back(&self, scores: usize, nearest: bool) -> Vec<Option<Between>> {
        let scale = (self.to[1] - self.to[0]) as f64 / (self.from[1] - self.from[0]);
        let between = |pixel: usize| {
            let centre =
                Some(pixel as f64 + 0.5).filter(|centre| (self.from[0]..=self.from[1]).contains(centre))?;
            let at =
                (self.to[0] as f64 + (centre - self.from[0]) * scale) * scores as f64 / self.model as f64;
            let at = if nearest { at.floor() } else { at - 0.5 }.clamp(0.0, (scores - 1) as f64);
            Some(Between { low: at as usize, high: at.ceil() as usize, fraction: at.fract() as f32 })
        };
        (0..self.picture).map(between).collect()
    }
}
