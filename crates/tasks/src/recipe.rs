//! How pictures go into a model, and how its first output is read.

use report::{Error, error};
use serde::Serialize;
use vision::card::{Layout, Listing, Scores, Size};
use vision::labels::{self, Color};
use vision::{Preprocess, Settings};

/// How a model's pictures are preprocessed, how its first output is read, and what its classes are called.
#[derive(Clone, Debug, PartialEq)]
pub struct Recipe {
    /// The preprocessing.
    pub input: Preprocess,
    /// Whether the mean and the deviation in `input` are a guess, since no setting gives them.
    /// A model is never used for answers while this is set.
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
    /// The output's width and height; 1x1 if the output is a plain vector.
    pub size: Size,
    /// The number of channels.
    pub depth: usize,
    /// Which axis holds the channels.
    pub layout: Layout,
    /// What the values are, if they stand for classes.
    pub scores: Scores,
    /// If the scores are probabilities, the number that stands for certainty, such as 1 or 255. `None` for logits.
    #[serde(skip)]
    pub(crate) full_scale: Option<f32>,
}

impl Output {
    /// The size of an output that is a plain vector, with no spatial axes.
    pub const POINT: Size = Size { width: 1, height: 1 };

    /// An output that is a plain vector of `depth` numbers, which the task's decoder interprets by itself.
    pub fn row(depth: usize) -> Self {
        Self::new(Layout::Nchw, depth, Self::POINT)
    }

    /// An output whose numbers have no known range, and so count as logits.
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

    /// For a model with one score and two classes, the score above which the class is 1. `None` for any other model.
    pub fn threshold(&self) -> Option<f32> {
        (self.depth == 1 && self.scores != Scores::Ids).then(|| self.even_odds())
    }

    /// The score that means a probability of one half: 0 for logits, or half the full scale for probabilities.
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
        let has_usual_colors = labels::colors(None, &self.labels).is_ok_and(|colors| colors == self.colors);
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
            colors: (!has_usual_colors).then(|| Listing::Inline(colors.collect())),
            ..Settings::default()
        }
    }
}
