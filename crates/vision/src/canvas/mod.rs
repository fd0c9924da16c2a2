//! Draws shapes, labels and legends on a picture.

mod font;
mod label;
mod legend;
mod paint;
mod regions;
mod shapes;

use crate::Picture;
use crate::card::Size;
use crate::labels::Color;
use font::Text;
pub use label::Label;
pub use legend::{Legend, LegendRow};

/// An x and a y, in pixels from the picture's top left corner.
pub type Point = [f32; 2];

/// Lays `color` over `pixel`, by its opacity.
pub fn blend(pixel: &mut [u8; 3], color: Color) {
    for (level, tint) in pixel.iter_mut().zip(color) {
        *level = mix(*level, tint, color[3]);
    }
}

/// Blends one channel: `tint` over `level`, with an `opacity` from 0 to 255.
fn mix(level: u8, tint: u8, opacity: u8) -> u8 {
    let opacity = u16::from(opacity);
    ((u16::from(level) * (255 - opacity) + u16::from(tint) * opacity + 127) / 255) as u8
}

/// `color` with another opacity.
pub fn with_opacity([red, green, blue, _]: Color, opacity: u8) -> Color {
    [red, green, blue, opacity]
}

/// A rectangle of whole pixels, which may reach past the picture. Its right and bottom are not part of it.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Rect {
    left: i32,
    top: i32,
    right: i32,
    bottom: i32,
}

impl Rect {
    /// The rectangle with this top left corner and this size.
    fn at([left, top]: [i32; 2], [width, height]: [i32; 2]) -> Self {
        Self { left, top, right: left + width, bottom: top + height }
    }

    /// The rectangle nearest to a left, a top, a right and a bottom. Huge values are clamped, so that no sum overflows.
    fn rounded(bounds: [f32; 4]) -> Self {
        let [left, top, right, bottom] = bounds.map(|edge| edge.clamp(-1e8, 1e8).round() as i32);
        Self { left, top, right, bottom }
    }

    /// The rectangle with each side moved outward `by` pixels. A negative number shrinks it.
    fn grown(self, by: i32) -> Self {
        Self { left: self.left - by, top: self.top - by, right: self.right + by, bottom: self.bottom + by }
    }

    fn overlaps(self, other: Self) -> bool {
        self.left < other.right
            && other.left < self.right
            && self.top < other.bottom
            && other.top < self.bottom
    }
}

/// A picture that is being drawn on. Whatever lies outside it is clipped.
///
/// Shapes are painted at once. Labels and legends wait for [`finish`](Self::finish), so that no shape covers
/// them and they can keep clear of each other, whichever model or rule they come from.
pub struct Canvas {
    picture: Picture,
    /// The height of the font's em square, in pixels.
    font_size: i32,
    labels: Vec<Label>,
    legends: Vec<Legend>,
}

impl Canvas {
    /// Starts drawing on `picture`. Text is 13 pixels high at 640x480, 28 at 1080p and 52 at 4K.
    pub fn new(picture: Picture) -> Self {
        let Size { width, height } = picture.size();
        let font_size = (4 + (width * height).isqrt() / 60).max(12) as i32;
        Self { picture, font_size, labels: Vec::new(), legends: Vec::new() }
    }

    /// The picture's size.
    pub fn size(&self) -> Size {
        self.picture.size()
    }

    /// The picture's pixels, row by row.
    pub fn pixels_mut(&mut self) -> &mut [[u8; 3]] {
        self.picture.pixels_mut().as_chunks_mut().0
    }

    /// The width of an ordinary line, in whole pixels. It grows with the picture.
    pub fn stroke(&self) -> f32 {
        ((self.font_size + 2) / 6) as f32
    }

    /// Adds a label. Earlier ones get the better places.
    pub fn label(&mut self, label: Label) {
        self.labels.push(label);
    }

    /// Adds a label that gets its place before all that were added so far.
    pub fn label_first(&mut self, label: Label) {
        self.labels.insert(0, label);
    }

    /// Adds a legend. Legends are stacked in the top left corner.
    pub fn legend(&mut self, legend: Legend) {
        self.legends.push(legend);
    }

    /// Paints the legends and the labels, and gives the picture.
    pub fn finish(mut self) -> Picture {
        let legends = std::mem::take(&mut self.legends);
        let labels = std::mem::take(&mut self.labels);
        let taken = self.paint_legends(&legends);
        self.paint_labels(&labels, taken);
        self.picture
    }

    /// The picture's own rectangle.
    fn frame(&self) -> Rect {
        let Size { width, height } = self.size();
        Rect::at([0, 0], [width as i32, height as i32])
    }

    /// The height of a line of text, with room above and below.
    fn line_height(&self) -> i32 {
        self.font_size * 7 / 5
    }

    /// The room between a text and the side of its background.
    fn padding(&self) -> i32 {
        self.font_size / 3
    }

    /// The pixels of row `y` from column `left` up to `right`, as far as they are in the picture.
    fn span(&mut self, y: i32, left: i32, right: i32) -> &mut [[u8; 3]] {
        let frame = self.frame();
        let [left, right] = [left, right].map(|x| x.clamp(0, frame.right) as usize);
        if !(0..frame.bottom).contains(&y) || left >= right {
            return &mut [];
        }
        &mut self.pixels_mut()[y as usize * frame.right as usize..][left..right]
    }

    /// Blends `color` into each pixel of a [`span`](Self::span), by the `coverage` of its column, from 0 to 1.
    fn shade(&mut self, y: i32, [left, right]: [i32; 2], color: Color, coverage: impl Fn(i32) -> f32) {
        for (pixel, x) in self.span(y, left, right).iter_mut().zip(left.max(0)..) {
            let opacity = (coverage(x).clamp(0.0, 1.0) * f32::from(color[3]) + 0.5) as u8;
            if opacity > 0 {
                blend(pixel, with_opacity(color, opacity));
            }
        }
    }

    /// Writes `text` on the line whose top left corner is given.
    fn write(&mut self, [left, top]: [i32; 2], text: &Text, color: Color) {
        // Capitals are three quarters of the em square high, and stand in the middle of the line.
        let baseline = top + (self.line_height() + self.font_size * 3 / 4) / 2;
        for (pen, bitmap) in text.bitmaps() {
            let start = left + pen + bitmap.left;
            let rows = bitmap.coverage.chunks(bitmap.width.max(1));
            for (row, y) in rows.zip(baseline + bitmap.top..) {
                let visible = row.iter().skip((-start).max(0) as usize);
                for (pixel, &coverage) in
                    self.span(y, start, start + row.len() as i32).iter_mut().zip(visible)
                {
                    blend(pixel, with_opacity(color, coverage));
                }
            }
        }
    }
}
