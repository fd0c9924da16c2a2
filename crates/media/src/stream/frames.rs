//! From bytes on a pipe to pictures.

use std::io::{BufRead, Read};
use std::time::Duration;

use image::metadata::Orientation;
use image::{DynamicImage, RgbImage};
use report::{Error, Result, ensure, error};
use vision::card::Size;
use vision::{Frame, Picture, PixelFormat};

use super::format::{Aspect, Format, Pixels};

/// A frame as its source gave it.
pub(crate) struct Decoded {
    pub picture: Picture,
    /// On the source's own clock.
    pub time: Option<Duration>,
    pub format: Format,
}

impl Decoded {
    /// The frame turned and flipped as a tag says.
    pub fn oriented(mut self, orientation: Orientation) -> Result<Self> {
        use Orientation::{NoTransforms, Rotate90, Rotate90FlipH, Rotate270, Rotate270FlipH};
        let Aspect(wide, high) = self.format.aspect;
        match orientation {
            NoTransforms => return Ok(self),
            Rotate90 | Rotate270 | Rotate90FlipH | Rotate270FlipH => self.format.aspect = Aspect(high, wide),
            _ => {}
        }
        let Size { width, height } = self.picture.size();
        let image = RgbImage::from_raw(width as u32, height as u32, self.picture.pixels().to_vec());
        let mut image = DynamicImage::from(image.expect("a picture has all of its pixels"));
        image.apply_orientation(orientation);
        let picture = Picture::new(image.width() as usize, image.height() as usize, image.into_bytes())?;
        Ok(Self { picture, ..self })
    }
}

/// The error for a source whose frames change their size. Its kind tells it from any other of a decoder.
pub fn resized(earlier: Size, now: Size) -> Error {
    error!(Unsupported, "its frames changed from {earlier} to {now}")
}

/// The next frame of bare pixels, or `None` at a clean end.
pub fn raw(pipe: &mut impl Read, size: Size, pixels: Pixels) -> Result<Option<Picture>> {
    let format = match pixels {
        Pixels::Rgb => PixelFormat::Rgb,
        Pixels::Bgr => PixelFormat::Bgr,
        Pixels::Rgba => PixelFormat::Rgba,
        Pixels::Bgra => PixelFormat::Bgra,
        Pixels::Gray => PixelFormat::Gray,
        Pixels::Gray16 => PixelFormat::Gray16,
    };
    let length = size.width * size.height * format.bytes();
    let mut bytes = Vec::with_capacity(length);
    let read = pipe.take(length as u64).read_to_end(&mut bytes)?;
    if read == 0 {
        return Ok(None);
    }
    ensure!(
        read == length,
        Input,
        "it ends within a frame, after {read} of the {length} bytes that {size} pixels take"
    );
    if format == PixelFormat::Rgb {
        return Picture::new(size.width, size.height, bytes).map(Some);
    }
    Ok(Some(Frame::new(format, size.width, size.height, &bytes, size.width * format.bytes())?.to_picture()))
}

/// The next PPM frame, as ffmpeg writes it, or `None` at a clean end.
pub fn ppm(pipe: &mut impl BufRead) -> Result<Option<Picture>> {
    let mut header = Vec::new();
    for _ in 0..3 {
        pipe.take(32).read_until(b'\n', &mut header)?;
    }
    let size = match String::from_utf8_lossy(&header).split_whitespace().collect::<Vec<_>>()[..] {
        [] => return Ok(None),
        ["P6", width, height, "255"] => format!("{width}x{height}").parse().ok(),
        _ => None,
    };
    let size =
        size.ok_or_else(|| error!(Failed, "ffmpeg gave something other than a frame of up to 16384x16384"))?;
    raw(pipe, size, Pixels::Rgb)?.ok_or_else(|| error!(Input, "it ends within a frame")).map(Some)
}

/// The size of a video that holds frames of `size`: most codecs need even sides.
pub fn even(size: Size) -> Size {
    Size { width: size.width.next_multiple_of(2), height: size.height.next_multiple_of(2) }
}

/// The picture as 4-byte pixels, its last column and row repeated up to [`even`] sides.
pub fn for_encoder(picture: &Picture) -> Vec<u8> {
    let (size, padded) = (picture.size(), even(picture.size()));
    let mut pixels = Vec::with_capacity(padded.width * padded.height);
    for row in picture.pixels().as_chunks().0.chunks_exact(size.width) {
        pixels.extend(row.iter().map(|&[red, green, blue]| [red, green, blue, 255]));
        pixels.extend_from_within(pixels.len() - (padded.width - size.width)..);
    }
    pixels.extend_from_within(pixels.len() - (padded.height - size.height) * padded.width..);
    pixels.into_flattened()
}
