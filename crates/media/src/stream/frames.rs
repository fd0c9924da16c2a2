//! Frames as decoders give them, and as encoders take them.

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use image::metadata::Orientation;
use image::{DynamicImage, RgbImage};
use report::{Error, Result, ensure, error};
use vision::card::Size;
use vision::{Picture, PixelFormat};

use super::buffer::{FrameBuffer, Layout, Pool};
use super::format::{Aspect, Format};

/// A frame as its source gave it.
pub(crate) struct Decoded {
    pub pixels: FrameBuffer,
    /// The frame's timestamp on the source's own clock, if it has one.
    pub time: Option<Duration>,
    pub format: Format,
    /// How many frames the decoder has dropped since the last one that it gave.
    pub skipped: u64,
}

impl Decoded {
    /// The frame, rotated and flipped by `orientation`. If that changes anything, the result is RGB.
    pub fn oriented(mut self, orientation: Orientation) -> Result<Self> {
        use Orientation::{NoTransforms, Rotate90, Rotate90FlipH, Rotate270, Rotate270FlipH};
        let Aspect(wide, high) = self.format.aspect;
        match orientation {
            NoTransforms => return Ok(self),
            Rotate90 | Rotate270 | Rotate90FlipH | Rotate270FlipH => self.format.aspect = Aspect(high, wide),
            _ => {}
        }
        let Size { width, height } = self.pixels.size();
        let mut image = RgbImage::new(width as u32, height as u32);
        self.pixels.frame().write_rgb(&mut image, false);
        let mut image = DynamicImage::from(image);
        image.apply_orientation(orientation);
        let size = Size { width: image.width() as usize, height: image.height() as usize };
        let layout = Layout { format: PixelFormat::Rgb, size, colorimetry: Default::default() };
        Ok(Self { pixels: FrameBuffer::new(Arc::new(image.into_bytes()), layout)?, ..self })
    }
}

/// The error for a source whose frame size changes. The feed reopens a camera on this kind, `Unsupported`.
pub(crate) fn resized(earlier: Size, now: Size) -> Error {
    error!(Unsupported, "its frames changed from {earlier} to {now}")
}

/// Reads the next raw frame from `pipe` into a buffer of `pool`. Gives `None` if the pipe ends between frames.
pub(crate) fn raw(
    pipe: &mut impl Read,
    layout: Layout,
    pool: &mut Pool<Vec<u8>>,
) -> Result<Option<FrameBuffer>> {
    let length = layout.bytes();
    let slot = pool.free_slot();
    let memory = pool.slot(slot).get_or_insert_with(|| Arc::new(Vec::with_capacity(length)));
    let bytes = Arc::make_mut(memory);
    bytes.clear();
    let read = pipe.take(length as u64).read_to_end(bytes)?;
    if read == 0 {
        return Ok(None);
    }
    let size = layout.size;
    ensure!(
        read == length,
        Input,
        "it ends within a frame, after {read} of the {length} bytes that {size} pixels take"
    );
    FrameBuffer::new(memory.clone(), layout).map(Some)
}

/// The size of a video that holds frames of `size`: most codecs need even sides.
pub fn even(size: Size) -> Size {
    Size { width: size.width.next_multiple_of(2), height: size.height.next_multiple_of(2) }
}

/// The picture as 4-byte pixels, its last column and row repeated up to [`even`] sides.
pub fn for_encoder(picture: &Picture) -> Vec<u8> {
    let size = picture.size();
    let padded = even(picture.size());
    let mut pixels = Vec::with_capacity(padded.width * padded.height);
    for row in picture.pixels().as_chunks().0.chunks_exact(size.width) {
        pixels.extend(row.iter().map(|&[red, green, blue]| [red, green, blue, 255]));
        pixels.extend_from_within(pixels.len() - (padded.width - size.width)..);
    }
    pixels.extend_from_within(pixels.len() - (padded.height - size.height) * padded.width..);
    pixels.into_flattened()
}
