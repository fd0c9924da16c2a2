//! What a [`Player`](super::Player) and its child say to each other, one line of JSON at a time.

use std::io::{BufRead, Write};
use std::time::Duration;

use report::{Context, Kind, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use vision::PixelFormat;
use vision::card::Size;

use crate::source::Rate;
use crate::stream::buffer::Layout;
use crate::stream::color_tags::ColorTags;
use crate::stream::format::{Aspect, Format};

/// The formats that need no conversion, by GStreamer's names.
/// A source that can give any of them takes the first, which loses nothing.
pub const FORMATS: [(&str, PixelFormat); 13] = [
    ("RGBA", PixelFormat::Rgba),
    ("RGBx", PixelFormat::Rgba),
    ("BGRA", PixelFormat::Bgra),
    ("BGRx", PixelFormat::Bgra),
    ("RGB", PixelFormat::Rgb),
    ("BGR", PixelFormat::Bgr),
    ("Y444", PixelFormat::I444),
    ("Y42B", PixelFormat::I422),
    ("YUY2", PixelFormat::Yuyv),
    ("UYVY", PixelFormat::Uyvy),
    ("NV12", PixelFormat::Nv12),
    ("I420", PixelFormat::I420),
    ("GRAY8", PixelFormat::Gray),
];

/// The child's first line. It may hold a camera's password, so it is on no command line.
#[derive(Serialize, Deserialize)]
pub struct Start {
    pub pipeline: String,
    /// Whether a frame that is not asked for in time is dropped for the next.
    pub is_live: bool,
}

/// Asks for the next frame.
#[derive(Serialize, Deserialize)]
pub struct Request {
    /// The number of the shared memory to copy it to. With `None`, only its caps are wanted.
    pub slot: Option<usize>,
}

#[derive(Serialize, Deserialize)]
pub struct Reply {
    pub caps: Caps,
    pub time: Option<Duration>,
    /// How many frames were dropped since the last reply.
    pub skipped: u64,
    /// The child's descriptor of the slot's memory, if that is new.
    pub descriptor: Option<i32>,
}

/// The caps of a sample. A field that the caps lack has GStreamer's default.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Caps {
    /// The media type, such as `video/x-raw`.
    pub media: String,
    pub is_in_nvmm: bool,
    /// The name of its pixel format; empty for a coded frame.
    pub format: String,
    /// The field `colorimetry` as it stands; empty if there is none.
    pub colorimetry: String,
    pub range_and_matrix: [u32; 2],
    pub size: [u32; 2],
    pub rate: [u32; 2],
    pub aspect: [u32; 2],
}

impl Caps {
    pub fn size(&self) -> Size {
        Size { width: self.size[0] as usize, height: self.size[1] as usize }
    }

    /// Whether the format is YUV. Among GStreamer's formats, exactly the RGB and grey ones have a G in their names.
    pub fn is_yuv(&self) -> bool {
        !self.format.is_empty() && !self.format.contains('G')
    }

    pub fn tags(&self) -> ColorTags {
        ColorTags::of_caps(&self.colorimetry)
    }

    /// The layout of the frame's copy.
    pub fn layout(&self) -> Result<Layout> {
        let format = FORMATS.iter().find(|(name, _)| *name == self.format);
        let format =
            format.ok_or_else(|| report::error!(Failed, "GStreamer gave a frame in `{}`", self.format))?.1;
        let [range, matrix] = self.range_and_matrix;
        Ok(Layout {
            format,
            size: self.size(),
            colorimetry: ColorTags::of_gstreamer(range, matrix).colorimetry(),
        })
    }

    pub fn format(&self) -> Format {
        let [wide, high] = self.aspect;
        Format {
            rate: Rate::new(self.rate[0], self.rate[1]).unwrap_or(Rate::USUAL),
            aspect: if wide > 0 && high > 0 { Aspect(wide, high) } else { Aspect::SQUARE },
        }
    }

    /// A camera's mode, for people.
    pub fn describe(&self) -> String {
        let form = if self.format.is_empty() { "Motion JPEG" } else { &self.format };
        let rate = self.format().rate.time(1).as_secs_f64().recip();
        format!("{} in {form}, at {rate:.1} frames a second", self.size())
    }
}

pub fn send(pipe: &mut impl Write, message: &impl Serialize) -> std::io::Result<()> {
    pipe.write_all(format!("{}\n", serde_json::json!(message)).as_bytes())
}

/// The next message; `None` once the other side has ended.
pub fn receive<T: DeserializeOwned>(pipe: &mut impl BufRead) -> Result<Option<T>> {
    let line = pipe.lines().next().transpose()?;
    line.map(|line| serde_json::from_str(&line).context(Kind::Failed, "a message about a frame is damaged"))
        .transpose()
}
