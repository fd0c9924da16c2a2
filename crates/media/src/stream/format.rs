//! The pixel format, pixel aspect and frame rate of a video.

use clap::ValueEnum;
use vision::PixelFormat;

use crate::source::Rate;

/// The pixel format of raw frames on stdin.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
#[allow(missing_docs, reason = "a comment on a value would be its line of help")]
pub enum Pixels {
    Rgb,
    Bgr,
    Rgba,
    Bgra,
    Gray,
    Gray16,
    Nv12,
    I420,
    Yuyv,
}

impl Pixels {
    /// The same format as the `vision` crate names it.
    pub(crate) fn format(self) -> PixelFormat {
        match self {
            Self::Rgb => PixelFormat::Rgb,
            Self::Bgr => PixelFormat::Bgr,
            Self::Rgba => PixelFormat::Rgba,
            Self::Bgra => PixelFormat::Bgra,
            Self::Gray => PixelFormat::Gray,
            Self::Gray16 => PixelFormat::Gray16,
            Self::Nv12 => PixelFormat::Nv12,
            Self::I420 => PixelFormat::I420,
            Self::Yuyv => PixelFormat::Yuyv,
        }
    }
}

/// The width and height of one pixel, in proportion.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Aspect(pub u32, pub u32);

impl Aspect {
    /// Square pixels, as in most video.
    pub const SQUARE: Self = Self(1, 1);

    /// Parses a ratio such as `64/45`; `None` unless both numbers are positive.
    pub fn parse(text: &str) -> Option<Self> {
        let (wide, high) = text.split_once('/')?;
        let side = |text: &str| text.parse().ok().filter(|side| *side > 0);
        Some(Self(side(wide)?, side(high)?))
    }
}

/// The frame rate and pixel aspect of a source, which a recording of it keeps.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Format {
    /// The nominal rate. Frames may come at other times.
    pub rate: Rate,
    /// The shape of a pixel.
    pub aspect: Aspect,
}

impl Default for Format {
    fn default() -> Self {
        Self { rate: Rate::USUAL, aspect: Aspect::SQUARE }
    }
}
