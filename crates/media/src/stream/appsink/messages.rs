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

/// The first message to the child. The pipeline may hold a camera's password, so it is kept off the command line.
#[derive(Serialize, Deserialize)]
pub struct Start {
    pub pipeline: String,
    /// Whether a frame that is not asked for in time is dropped for the next.
    pub is_live: bool,
}

/// Asks for the next frame.
#[derive(Serialize, Deserialize)]
pub struct Request {
    /// The index of the shared-memory buffer to copy the frame to. With `None`, only the frame's caps are wanted.
    pub slot: Option<usize>,
}

/// The child's answer to a [`Request`], which describes one frame.
#[derive(Serialize, Deserialize)]
pub struct Reply {
    pub caps: Caps,
    /// The frame's timestamp, if it has one.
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
    /// Whether the frame is in NVMM, the memory of NVIDIA's hardware codecs.
    pub is_in_nvmm: bool,
    /// GStreamer's name of the pixel format; empty for a compressed frame.
    pub format: String,
    /// The field `colorimetry` as it stands; empty if there is none.
    pub colorimetry: String,
    /// GStreamer's numbers for the colour range and the YUV matrix.
    pub range_and_matrix: [u32; 2],
    /// The width and the height.
    pub size: [u32; 2],
    /// The frame rate's numerator and denominator.
    pub rate: [u32; 2],
    /// The width and the height of one pixel, in proportion.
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

    /// The colour range and matrix that the caps state explicitly, without GStreamer's defaults.
    pub fn tags(&self) -> ColorTags {
        ColorTags::of_caps(&self.colorimetry)
    }

    /// The layout of the frame's copy in shared memory. Fails for a pixel format that is not in [`FORMATS`].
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

    /// The frame rate and the pixel aspect. Where the caps give none that is valid, they are 30 and square.
    pub fn format(&self) -> Format {
        let [wide, high] = self.aspect;
        Format {
            rate: Rate::new(self.rate[0], self.rate[1]).unwrap_or(Rate::USUAL),
            aspect: if wide > 0 && high > 0 { Aspect(wide, high) } else { Aspect::SQUARE },
        }
    }

    /// Describes a camera's mode for the user: its size, its pixel format and its rate.
    pub fn describe(&self) -> String {
        let form = if self.format.is_empty() { "Motion JPEG" } else { &self.format };
        let rate = self.format().rate.time(1).as_secs_f64().recip();
        format!("{} in {form}, at {rate:.1} frames a second", self.size())
    }
}

/// Writes `message` to `pipe` as one line of JSON.
pub fn send(pipe: &mut impl Write, message: &impl Serialize) -> std::io::Result<()> {
    pipe.write_all(format!("{}\n", serde_json::json!(message)).as_bytes())
}

/// The next message; `None` once the other side has ended.
pub fn receive<T: DeserializeOwned>(pipe: &mut impl BufRead) -> Result<Option<T>> {
    let line = pipe.lines().next().transpose()?;
    line.map(|line| serde_json::from_str(&line).context(Kind::Failed, "a message about a frame is damaged"))
        .transpose()
}
