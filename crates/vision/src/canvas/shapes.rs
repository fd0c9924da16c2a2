//! Rectangles, smooth lines and discs, and polygons.

use super::paint::Paint;
use super::{Canvas, Point, Rect};
use crate::labels::Color;

impl Canvas {
    /// Blends `color` into the box with this left, top, right and bottom.
    pub fn fill(&mut self, bounds: [f32; 4], color: Color) {
        self.fill_rect(Rect::rounded(bounds), color);
    }

    pub(super) fn fill_rect(&mut self, rect: Rect, color: Color) {
        let paint = Paint::new(color);
        for y in rect.top.max(0)..rect.bottom.min(self.frame().bottom) {
            paint.fill(self.span(y, rect.left, rect.right));
        }
    }

    /// Fills the background of a label or a legend, whose corners are round.
    pub(super) fn fill_rounded(&mut self, rect: Rect, color: Color) {
        let radius = self.font_size / 5;
        let inner = rect.grown(-radius);
        self.fill_rect(Rect { top: inner.top, bottom: inner.bottom, ..rect }, color);
        let paint = Paint::new(color);
        for y in (rect.top..inner.top).chain(inner.bottom..rect.bottom) {
            paint.fill(self.span(y, inner.left, inner.right));
            let beyond = |at: i32, low: i32, high: i32| (low - at).max(at + 1 - high) as f32 - 0.5;
            let down = beyond(y, inner.top, inner.bottom);
            for corner in [[rect.left, inner.left], [inner.right, rect.right]] {
                self.shade(y, corner, color, |x| {
                    radius as f32 + 0.5 - beyond(x, inner.left, inner.right).hypot(down)
                });
            }
        }
    }

    /// Outlines an upright box with a sharp [`stroke`](Self::stroke), which stays whole at the picture's edge.
    pub fn outline_box(&mut self, bounds: [f32; 4], color: Color) {
        let stroke = self.stroke() as i32;
        let frame = self.frame();
        let outer = Rect::rounded(bounds).grown(stroke / 2);
        let outer = Rect {
            left: outer.left.max(0),
            top: outer.top.max(0),
            right: outer.right.min(frame.right),
            bottom: outer.bottom.min(frame.bottom),
        };
        let inner = outer.grown(-stroke);
        self.fill_rect(Rect { bottom: inner.top, ..outer }, color);
        self.fill_rect(Rect { top: inner.bottom, ..outer }, color);
        self.fill_rect(Rect { left: outer.left, right: inner.left, ..inner }, color);
        self.fill_rect(Rect { left: inner.right, right: outer.right, ..inner }, color);
    }

    /// Draws a smooth line with round ends.
    pub fn line(&mut self, from: Point, to: Point, width: f32, color: Color) {
        if !from.iter().chain(&to).all(|at| at.is_finite()) {
            return;
        }
        // A pixel whose centre is further than this from the line is not touched.
        let reach = width / 2.0 + 0.5;
        let [dx, dy] = [to[0] - from[0], to[1] - from[1]];
        let inverse_square = 1.0 / (dx * dx + dy * dy).max(1e-6);
        let top = (from[1].min(to[1]) - reach) as i32;
        let bottom = (from[1].max(to[1]) + reach).ceil() as i32;
        for y in top.max(0)..bottom.min(self.frame().bottom) {
            let down = y as f32 + 0.5 - from[1];
            // Only the part of the line that is within reach of this row matters.
            let shares = if dy == 0.0 { [0.0, 1.0] } else { [(down - reach) / dy, (down + reach) / dy] };
            let [a, b] = shares.map(|share| from[0] + dx * share.clamp(0.0, 1.0));
            let columns = [(a.min(b) - reach) as i32, (a.max(b) + reach).ceil() as i32];
            self.shade(y, columns, color, |x| {
                let across = x as f32 + 0.5 - from[0];
                let share = ((across * dx + down * dy) * inverse_square).clamp(0.0, 1.0);
                reach - ((across - share * dx).powi(2) + (down - share * dy).powi(2)).sqrt()
            });
        }
    }

    /// Draws a smooth disc.
    pub fn disc(&mut self, centre: Point, radius: f32, color: Color) {
        self.line(centre, centre, 2.0 * radius, color);
    }

    /// Draws lines that show on any background: each in its own colour, over a dark edge.
    pub fn edged_lines(&mut self, lines: &[([Point; 2], Color)], width: f32) {
        let edged = width + self.stroke();
        lines.iter().for_each(|&([from, to], _)| self.line(from, to, edged, [0, 0, 0, 130]));
        lines.iter().for_each(|&([from, to], color)| self.line(from, to, width, color));
    }

    /// Blends `color` into the inside of a polygon.
    pub fn fill_polygon(&mut self, corners: &[Point], color: Color) {
        let paint = Paint::new(color);
        let mut crossings = Vec::new();
        for y in 0..self.frame().bottom {
            let middle = y as f32 + 0.5;
            let sides = corners.iter().zip(corners.iter().cycle().skip(1));
            let crossed = sides.filter(|(a, b)| (a[1] > middle) != (b[1] > middle));
            let column = |(a, b): (&Point, &Point)| a[0] + (b[0] - a[0]) * (middle - a[1]) / (b[1] - a[1]);
            crossings.clear();
            crossings.extend(crossed.map(|side| column(side).round() as i32));
            crossings.sort_unstable();
            for &[left, right] in crossings.as_chunks().0 {
                paint.fill(self.span(y, left, right));
            }
        }
    }
}
