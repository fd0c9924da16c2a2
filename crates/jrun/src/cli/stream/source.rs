//! The form of a stream's frames.

use clap::ValueEnum;
pub use vision::source::{Capture, Rate, Source, Tool};

/// The bytes of one pixel.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Pixels {
    Rgb,
    Bgr,
    Rgba,
    Bgra,
    Gray,
    Gray16,
}

/// The width and height of one pixel, in proportion.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Aspect(pub u32, pub u32);

impl Aspect {
    pub const SQUARE: Self = Self(1, 1);

    /// Reads `64/45`.
    pub fn parse(text: &str) -> Option<Self> {
        let (wide, high) = text.split_once('/')?;
        let side = |text: &str| text.parse().ok().filter(|side| *side > 0);
        Some(Self(side(wide)?, side(high)?))
    }
}

/// What a recording keeps of its source, beside each frame's time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Format {
    /// The nominal rate. Frames may come at other times.
    pub rate: Rate,
    pub aspect: Aspect,
}

impl Default for Format {
    fn default() -> Self {
        Self { rate: Rate::USUAL, aspect: Aspect::SQUARE }
    }
}
