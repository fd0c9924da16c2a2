//! A frame's rows as 8-bit RGB, whatever its format.

use std::borrow::Cow;
use std::ops::Range;

use rten_simd::{Isa, SimdOp};

use crate::frame::Component;
use crate::{Frame, PixelFormat};

impl<'a> Frame<'a> {
    /// These `rows` as 8-bit RGB with no padding. They are borrowed if the frame already has that form.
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
        let mut pixels = vec![0; part.len()];
        Conversion { frame: self, first: rows.start, pixels: pixels.as_chunks_mut().0 }.dispatch();
        Cow::Owned(pixels)
    }

    /// Writes the frame to `pixels` as RGB with no padding, or as BGR if `blue_first`.
    #[doc(hidden)]
    pub fn write_rgb(&self, pixels: &mut [u8], blue_first: bool) {
        if self.format().is_deep() {
            pixels.copy_from_slice(&crate::deep::eight_bits(self));
        } else {
            Conversion { frame: self, first: 0, pixels: pixels.as_chunks_mut().0 }.dispatch();
        }
        if blue_first {
            pixels.as_chunks_mut::<3>().0.iter_mut().for_each(|pixel| pixel.swap(0, 2));
        }
    }
}

/// Fills `pixels` from the rows of an 8-bit `frame`, starting with the row `first`.
/// Its loops are plain, so that the compiler can vectorise them for the processor that it is dispatched to.
struct Conversion<'a> {
    frame: &'a Frame<'a>,
    first: usize,
    pixels: &'a mut [[u8; 3]],
}

/// Splits `row` into groups of `BYTES` bytes, and stores `result` of each group in the next element of `results`.
#[inline(always)]
fn map<const BYTES: usize, T>(row: &[u8], results: &mut [T], result: impl Fn([u8; BYTES]) -> T) {
    for (slot, bytes) in results.iter_mut().zip(row.as_chunks().0) {
        *slot = result(*bytes);
    }
}

/// Extracts `component` from a `row` of its plane into `values`, one for each pixel. Subsampled values are repeated.
#[inline(always)]
fn spread(row: &[u8], component: Component, values: &mut [u8]) {
    let pairs = values.as_chunks_mut::<2>().0;
    match (component.step, component.shifts[0], component.offset) {
        (1, 0, _) => {
            let length = values.len().min(row.len());
            values[..length].copy_from_slice(&row[..length]);
        }
        (1, ..) => map(row, pairs, |[value]| [value; 2]),
        (2, 0, offset) => map(row, values, |bytes| (u16::from_le_bytes(bytes) >> (8 * offset)) as u8),
        (2, _, offset) => map(row, pairs, |bytes| [(u16::from_le_bytes(bytes) >> (8 * offset)) as u8; 2]),
        (.., offset) => map(row, pairs, |bytes| [(u32::from_le_bytes(bytes) >> (8 * offset)) as u8; 2]),
    }
}

impl SimdOp for Conversion<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, _: I) {
        let Self { frame, first, pixels } = self;
        let width = frame.size().width;
        let rows = (first..).zip(pixels.chunks_exact_mut(width));
        let Some(components) = frame.format().components() else {
            for (y, pixels) in rows {
                let row = frame.planes()[0].row(y);
                match frame.format() {
                    PixelFormat::Rgb => map(row, pixels, |rgb| rgb),
                    PixelFormat::Bgr => map(row, pixels, |[b, g, r]| [r, g, b]),
                    PixelFormat::Rgba => map(row, pixels, |[r, g, b, _]| [r, g, b]),
                    PixelFormat::Bgra => map(row, pixels, |[b, g, r, _]| [r, g, b]),
                    _ => map(row, pixels, |[grey]| [grey; 3]),
                }
            }
            return;
        };
        let to_rgb = frame.colorimetry().to_rgb();
        let mut values = [(); 3].map(|()| vec![0; width.next_multiple_of(2)]);
        for (y, pixels) in rows {
            for (component, values) in components.into_iter().zip(&mut values) {
                spread(frame.planes()[component.plane].row(y >> component.shifts[1]), component, values);
            }
            let [y, u, v] = &values;
            for (((pixel, &y), &u), &v) in pixels.iter_mut().zip(y).zip(u).zip(v) {
                *pixel = to_rgb.pixel(y, u, v);
            }
        }
    }
}
