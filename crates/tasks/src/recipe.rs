//! How pictures go into a model, and how its first output is read.

use report::{Error, error};
use serde::Serialize;
use vision::card::{Layout, Listing, Scores, Size};
use vision::labels::{self, Color};
use vision::{Preprocess, Settings};

/// Everything but the network: how pictures go in, and how answers come out.
#[derive(Clone, Debug, PartialEq)]
pub struct Recipe {
    /// The preprocessing.
    pub input: Preprocess,
    /// Whether no setting gives the pixel values of `input`. A model that answers never has this set.
    pub guessed: bool,
    /// How to read the first output.
    pub output: Output,
    /// A name for each class; none for a task that has no classes.
    pub labels: Vec<String>,
    /// A colour for each class.
    pub colors: Vec<Color>,
}

/// How to read a model's first output.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Output {
    /// The size of its map; 1x1 if it is none.
    pub size: Size,
    /// The number of channels.
    pub depth: usize,
    /// Which axis holds the channels.
    pub layout: Layout,
    /// What the values are, if they stand for classes.
    pub scores: Scores,
    /// Among probabilities, the number that stands for certainty. Logits have none.
    #[serde(skip)]
    pub(crate) full_scale: Option<f32>,
}

impl Output {
    /// The size of an output that is no map.
    pub const POINT: Size = Size { width: 1, height: 1 };

    /// An output of `depth` numbers that is no map, for a decoder that interprets it itself.
    pub fn row(depth: usize) -> Self {
        Self::new(Layout::Nchw, depth, Self::POINT)
    }

    /// An output of plain numbers.
    pub fn new(layout: Layout, depth: usize, size: Size) -> Self {
        Self { size, depth, layout, scores: Scores::Logits, full_scale: None }
    }

    /// The strides from one channel to the next, and from one position to the next.
    pub fn steps(&self) -> (usize, usize) {
        match self.layout {
            Layout::Nchw => (self.size.width * self.size.height, 1),
            Layout::Nhwc => (1, self.depth),
        }
    }

    /// For a model with one score and two classes, the score above which it is class 1.
    pub fn threshold(&self) -> Option<f32> {
        (self.depth == 1 && self.scores != Scores::Ids).then(|| self.even_odds())
    }

    /// The score of a class that is as likely there as not.
    pub(crate) fn even_odds(&self) -> f32 {
        self.full_scale.map_or(0.0, |certain| 0.5 * certain)
    }
}

impl Recipe {
    /// The error for an output that holds NaN or infinity.
    pub fn not_finite() -> Error {
        error!(NotFinite, "the network's output holds NaN or infinity")
            .hint("in fp16 this is an overflow, so use `--precision fp32`; otherwise check the preprocessing")
    }

    /// Settings that give this recipe again, with nothing left to work out or to look up.
    pub fn settings(&self) -> Settings {
        let Self { input, output, .. } = self;
        let has_classes = !self.labels.is_empty();
        let usual = labels::colors(None, &self.labels).is_ok_and(|colors| colors == self.colors);
        let colors = self.colors.iter().map(|color| color.map(|part| part.to_string()).join(" "));
        Settings {
            mean: Some(input.mean.clone()),
            std: Some(input.std.clone()),
            channels: Some(input.channels),
            size: Some(input.size),
            fit: Some(input.fit),
            crop_fraction: input.crop_fraction,
            crop_rounding: input.crop_fraction.map(|_| input.crop_rounding),
            resample: Some(input.resample),
            fill: Some(input.fill),
            anchor: Some(input.anchor),
            shorter_side: input.shorter_side,
            deep_pixels: Some(input.deep_pixels),
            layout: Some(input.layout),
            output_layout: (has_classes || output.size != Output::POINT).then_some(output.layout),
            scores: has_classes.then_some(output.scores),
            labels: has_classes.then(|| Listing::Inline(self.labels.clone())),
            colors: (!usual).then(|| Listing::Inline(colors.collect())),
            ..Settings::default()
        }
    }
}
