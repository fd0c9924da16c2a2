//! The settings whose value is one of a few words.

use serde::{Deserialize, Serialize};

/// A usual combination of mean, deviation and channel order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum Preset {
    /// torchvision's means and deviations, RGB
    Imagenet,
    /// BGR minus 104, 117, 123
    Caffe,
    /// -1 to 1, RGB
    Tf,
    /// 0 to 1, RGB
    Unit,
    /// 0 to 255, RGB
    Raw,
}

/// The order of a model's colour channels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum Channels {
    /// Red first
    Rgb,
    /// Blue first
    Bgr,
}

/// How a picture is brought to the model's size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum Fit {
    /// Scale each axis on its own
    Stretch,
    /// Keep the proportions and cut off the sides
    Crop,
    /// Keep the proportions and add bars
    Letterbox,
}

/// The filter that resizes a picture.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum Resample {
    /// Pillow's bilinear, which averages when it shrinks
    #[default]
    Bilinear,
    /// Pillow's bicubic
    Bicubic,
    /// Pillow's nearest neighbour
    Nearest,
    /// OpenCV's INTER_LINEAR, which reads 2x2 pixels at any scale
    Opencv,
}

/// Which way the start of a centred crop is rounded, when it falls halfway between two pixels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum Rounding {
    /// At the even pixel, as in torchvision and timm
    #[default]
    Even,
    /// At the earlier pixel, as in Hugging Face's processors
    Down,
}

/// Where a letterbox puts the picture.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "kebab-case")]
pub enum Anchor {
    /// Between two bars
    #[default]
    #[serde(alias = "centre")]
    Center,
    /// With the bar to its right or below it
    TopLeft,
}

/// What becomes of a picture with 16 bits or floats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum DeepPixels {
    /// Scale its full range to 0..255
    Scale,
    /// Give the model its values as they are
    Keep,
}

impl DeepPixels {
    /// The choice that a `mean` in pixel units implies: `Keep` if it is above 255, which no 8-bit picture's mean is.
    pub fn implied_by(mean: &[f64]) -> Self {
        if mean.iter().any(|&number| number > 255.0) { Self::Keep } else { Self::Scale }
    }
}

/// Where a tensor keeps its channels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum Layout {
    /// Channels before height and width
    Nchw,
    /// Channels last
    Nhwc,
}

/// What the numbers in a model's output are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum Scores {
    /// Scores before a softmax or sigmoid
    Logits,
    /// Scores from 0 to 1
    Probabilities,
    /// The class itself
    Ids,
    /// A score for each class on its own, so that several or none may apply
    Multilabel,
}

/// Which boxes a detection suppresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Suppress {
    /// Overlapping boxes of the same class that have lower scores.
    ByClass,
    /// Overlapping boxes of any class that have lower scores.
    AcrossClasses,
}

impl Preset {
    /// The preset's mean and standard deviation in pixel units, and its channel order.
    /// For a model with 1 as its number of `channels`, the three colours' values are averaged into one.
    pub fn values(self, channels: usize) -> (Vec<f64>, Vec<f64>, Channels) {
        let (mean, std) = match self {
            Self::Imagenet => ([123.675, 116.28, 103.53], [58.395, 57.12, 57.375]),
            Self::Caffe => ([104.0, 117.0, 123.0], [1.0; 3]),
            Self::Tf => ([127.5; 3], [127.5; 3]),
            Self::Unit => ([0.0; 3], [255.0; 3]),
            Self::Raw => ([0.0; 3], [1.0; 3]),
        };
        let fit =
            |all: [f64; 3]| if channels == 1 { vec![all.iter().sum::<f64>() / 3.0] } else { all.to_vec() };
        (fit(mean), fit(std), if self == Self::Caffe { Channels::Bgr } else { Channels::Rgb })
    }
}

/// Which of a text reader's classes stands for no character.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum Blank {
    /// As in PaddleOCR and PyTorch
    First,
    /// As in TensorFlow
    Last,
}

/// How a model gives its points.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum PointForm {
    /// x and y
    Xy,
    /// x, y and a depth
    Xyz,
    /// x, y and a score
    Xys,
    /// y, x and a score
    Yxs,
    /// A map for each point, with its peak there
    Heatmap,
    /// Scores along x in one output, and along y in the next
    Simcc,
}

/// What the coordinates of a model's points count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum PointUnits {
    /// The pixels of its input
    Pixels,
    /// From 0 to 1 across its input
    Shares,
    /// From -1 to 1 across its input
    Centred,
}

/// Which pictures of a stereo pair an input takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum View {
    /// The left picture.
    Left,
    /// The right picture.
    Right,
    /// The channels of the left picture, then those of the right picture.
    Pair,
}

/// What one of a model's inputs is given.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "a number, a list of numbers, \"left\", \"right\", \"pair\" or { state = \"OUTPUT\" }"
)]
pub enum Role {
    /// A constant: this number in every element of the input.
    Number(f64),
    /// A constant: these numbers as the input's elements.
    Numbers(Vec<f64>),
    /// A part of a stereo pair.
    View(View),
    /// A recurrent state: zeros at a stream's first frame, and then what an output gave at the frame before.
    State {
        /// The name of the output that gives the next state.
        state: String,
        /// The shape of the input and of that output, where the ONNX file leaves it open.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        shape: Option<Vec<usize>>,
    },
}
