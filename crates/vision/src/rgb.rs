//! A frame's rows as 8-bit RGB, whatever its format.

use std::borrow::Cow;
use std::ops::Range;

use crate::{Frame, PixelFormat};

impl<'a> Frame<'a> {
    /// These `rows` as RGB with no padding, copied only if they are not that already.
    pub(crate) fn rgb_rows(&self, rows: Range<usize>) -> Cow<'a, [u8]> {
        let width = self.size().width;
        let part = 3 * width * rows.start..3 * width * rows.end;
        if self.format() == PixelFormat::Rgb && self.stride() == 3 * width {
            return Cow::Borrowed(&self.bytes()[part]);
        }
        if self.format().is_deep() {
            let mut pixels = crate::deep::eight_bits(self);
            pixels.truncate(part.end);
            pixels.drain(..part.start);
            return Cow::Owned(pixels);
        }
        let mut pixels = Vec::with_capacity(width * rows.len());
        for y in rows {
            let row = self.planes[0].row(y).chunks_exact(self.format().bytes()).take(width);
            match self.format().offsets() {
                Some(offsets) => pixels.extend(row.map(|pixel| offsets.map(|offset| pixel[offset]))),
                None if self.format() != PixelFormat::Nv12 => {
                    let luma = usize::from(self.format() == PixelFormat::Uyvy);
                    for pair in &self.planes[0].row(y).as_chunks::<4>().0[..width / 2] {
                        pixels.extend(
                            [luma, luma + 2].map(|own| bt601(pair[own], pair[1 - luma], pair[3 - luma])),
                        );
                    }
                }
                None => {
                    let chroma = self.planes[1].row(y / 2);
                    pixels.extend(
                        row.enumerate().map(|(x, luma)| bt601(luma[0], chroma[x & !1], chroma[x | 1])),
                    );
                }
            }
        }
        Cow::Owned(pixels.into_flattened())
    }
}

/// The colour of limited-range BT.601, with weights in 16-bit fixed point.
fn bt601(y: u8, u: u8, v: u8) -> [u8; 3] {
    let luma = 76309 * (i32::from(y) - 16) + (1 << 15);
    let [u, v] = [u, v].map(|level| i32::from(level) - 128);
    [104_597 * v, -25675 * u - 53279 * v, 132_201 * u].map(|tint| ((luma + tint) >> 16).clamp(0, 255) as u8)
}
