//! Draws lines and zones, with their counts.

use serde_json::Value;
use vision::{Canvas, Label, with_opacity};

use crate::Rule;
use crate::geometry::{Point, along, normal, sides};

const COLOR: [u8; 4] = [255, 214, 0, 255];
const ZONE_OPACITY: u8 = 36;
/// The length of the arrow that shows which way is "in", in stroke widths.
const ARROW: f64 = 12.0;

/// Draws the lines and zones of `rules`. Each is labelled from `counts`, the `counts` object of a JSON answer.
pub fn draw(canvas: &mut Canvas, rules: &[Rule], counts: &Value) {
    let size = canvas.size();
    let stroke = canvas.stroke();
    let narrowed = |point: Point| point.map(|at| at as f32);
    for rule in rules {
        let points = rule.in_pixels([size.width as f64, size.height as f64]);
        let corners: Vec<_> = points.iter().copied().map(narrowed).collect();
        let counts = &counts[&rule.name];
        let (segments, text) = if rule.is_line() {
            let line = [points[0], points[1]];
            let segments = [line].into_iter().chain(arrow(line, ARROW * f64::from(stroke))).collect();
            (segments, format!("{}: {} in, {} out", rule.name, counts["in"], counts["out"]))
        } else {
            canvas.fill_polygon(&corners, with_opacity(COLOR, ZONE_OPACITY));
            (sides(&points).collect::<Vec<_>>(), format!("{}: {}", rule.name, counts["inside"]))
        };
        let lines: Vec<_> = segments.into_iter().map(|ends| (ends.map(narrowed), COLOR)).collect();
        canvas.edged_lines(&lines, stroke);
        let [x, y] = corners[0];
        canvas.label_first(Label { texts: vec![text], beside: [x, y, x, y], color: COLOR });
    }
}

/// The shaft and the two barbs of an arrow that points inward from the middle of `line`.
fn arrow(line: [Point; 2], length: f64) -> [[Point; 2]; 3] {
    let [x, y] = along(line, 0.5);
    let [dx, dy] = normal(line).map(|part| part * length);
    let point = |ahead: f64, aside: f64| [x + ahead * dx - aside * dy, y + ahead * dy + aside * dx];
    [[x, y], point(0.65, 0.3), point(0.65, -0.3)].map(|start| [start, point(1.0, 0.0)])
}
