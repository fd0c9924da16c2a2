//! From bytes on a pipe to pictures.

use std::io::{BufRead, Read};

use report::{Result, ensure, error};
use vision::Picture;
use vision::card::Size;

use super::source::Pixels;

/// The next frame of bare pixels, or `None` at a clean end.
pub fn raw(pipe: &mut impl Read, size: Size, pixels: Pixels) -> Result<Option<Picture>> {
    let depth = match pixels {
        Pixels::Gray => 1,
        Pixels::Rgb | Pixels::Bgr => 3,
        Pixels::Rgba | Pixels::Bgra => 4,
    };
    let length = size.width * size.height * depth;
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
    let rgb = match pixels {
        Pixels::Rgb => bytes,
        Pixels::Gray => converted(&bytes, |[level]| [level; 3]),
        Pixels::Bgr => converted(&bytes, |[blue, green, red]| [red, green, blue]),
        Pixels::Rgba => converted(&bytes, |[red, green, blue, _]| [red, green, blue]),
        Pixels::Bgra => converted(&bytes, |[blue, green, red, _]| [red, green, blue]),
    };
    Picture::new(size.width, size.height, rgb).map(Some)
}

fn converted<const N: usize>(bytes: &[u8], rgb: impl Fn([u8; N]) -> [u8; 3]) -> Vec<u8> {
    bytes.as_chunks().0.iter().map(|pixel| rgb(*pixel)).collect::<Vec<_>>().into_flattened()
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
