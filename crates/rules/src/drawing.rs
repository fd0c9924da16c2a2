//! Draws lines and zones, with their counts.

use serde_json::Value;
use vision::{Canvas, Picture};

use crate::Rule;
use crate::geometry::{along, normal, sides};

const COLOR: [u8; 4] = [255, 214, 0, 255];
/// The length of the stroke that shows which way is "in", in dots.
const STROKE: f64 = 12.0;

/// `picture` with `rules` on it. `counts` is an answer's.
pub fn draw(rules: &[Rule], counts: &Value, picture: Picture) -> Picture {
    let size = picture.size();
    let mut canvas = Canvas::new(picture);
    let dot = canvas.dot;
    for rule in rules {
        let points = rule.in_pixels([size.width as f64, size.height as f64]);
        let mut strokes: Vec<_> = sides(&points).collect();
        let counts = &counts[&rule.name];
        let mut text = format!("{}: {}", rule.name, counts["inside"]);
        if rule.is_line() {
            let (middle, inward) = (along(strokes[0], 0.5), normal(strokes[0]));
            strokes[1] = [middle, [0, 1].map(|axis| middle[axis] + STROKE * dot as f64 * inward[axis])];
            text = format!("{}: {} in, {} out", rule.name, counts["in"], counts["out"]);
        }
        for [from, to] in strokes {
            canvas.line(from.map(|at| at as f32), to.map(|at| at as f32), COLOR);
        }
        let extent = [text.chars().count() * Canvas::GLYPH + 4, Canvas::GLYPH + 4];
        let room = [size.width / dot, size.height / dot];
        let corner =
            [0, 1].map(|axis| (points[0][axis] as usize / dot).min(room[axis].saturating_sub(extent[axis])));
        canvas.fill(corner, extent, COLOR);
        canvas.text_in(corner.map(|at| at + 2), &text, [0, 0, 0, 255]);
    }
    canvas.picture
}
