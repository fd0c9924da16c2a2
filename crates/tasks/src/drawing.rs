//! What several tasks draw alike: keypoints with their skeleton, and names that fit a label.

use vision::labels::Color;
use vision::{Canvas, LegendRow, Point};

/// The most characters of a name that a label shows.
const MOST_LETTERS: usize = 24;
/// More keypoints than this are drawn as a mesh, whose dots must be small to stay apart.
const MOST_JOINTS: usize = 40;

const BLUE: Color = [40, 200, 255, 255];
const PINK: Color = [255, 90, 200, 255];
const GREEN: Color = [110, 255, 110, 255];
const YELLOW: Color = [255, 230, 60, 255];
const ORANGE: Color = [255, 150, 50, 255];

/// Chains of keypoints that are joined by lines, each in its colour.
type Skeleton = [(&'static [usize], Color)];

/// COCO's 17 keypoints: the face, the trunk, the left arm and leg, and the right ones.
const BODY: &Skeleton = &[
    (&[3, 1, 0, 2, 4], GREEN),
    (&[5, 6, 12, 11, 5], YELLOW),
    (&[5, 7, 9], BLUE),
    (&[11, 13, 15], BLUE),
    (&[6, 8, 10], PINK),
    (&[12, 14, 16], PINK),
];

/// A hand's 21 keypoints: from the wrist along each finger, with the thumb first.
const HAND: &Skeleton = &[
    (&[0, 1, 2, 3, 4], ORANGE),
    (&[0, 5, 6, 7, 8], YELLOW),
    (&[0, 9, 10, 11, 12], GREEN),
    (&[0, 13, 14, 15, 16], BLUE),
    (&[0, 17, 18, 19, 20], PINK),
];

/// `name`, cut to a length that leaves room for other labels.
pub fn shortened(name: &str) -> String {
    match name.char_indices().nth(MOST_LETTERS) {
        Some((end, _)) => format!("{}…", &name[..end]),
        None => name.to_owned(),
    }
}

/// A legend's row for a class, with its share from 0 to 1 if it has one.
pub fn class_row(name: &str, share: Option<f64>, swatch: Option<Color>) -> LegendRow {
    let value = share.map_or(String::new(), |share| format!("{:.1}%", 100.0 * share));
    LegendRow { swatch, name: shortened(name), value }
}

/// Draws the keypoints that score at least `least_score` in `color`, and the skeleton of a body or a hand.
/// Each of `all` is an x, a y and a score.
pub fn keypoints(canvas: &mut Canvas, all: &[[f32; 3]], least_score: f32, color: Color) {
    let visible = |index: usize| -> Option<Point> {
        let [x, y, score] = all[index];
        (score >= least_score).then_some([x, y])
    };
    let points: Vec<Point> = (0..all.len()).filter_map(visible).collect();
    let [left, top, right, bottom] = crate::detect::around(&points);
    // Lines of the usual width would hide a small object.
    let extent = (right - left).max(bottom - top);
    let width = (extent / 50.0).clamp(0.6 * canvas.stroke(), 1.4 * canvas.stroke());
    if all.len() > MOST_JOINTS {
        points.iter().for_each(|&point| canvas.disc(point, 0.4 * width, color));
        return;
    }
    let skeleton = match all.len() {
        17 => BODY,
        21 => HAND,
        _ => &[],
    };
    let mut limbs = Vec::new();
    for &(chain, color) in skeleton {
        limbs.extend(
            chain.windows(2).filter_map(|ends| Some(([visible(ends[0])?, visible(ends[1])?], color))),
        );
    }
    canvas.edged_lines(&limbs, width);
    // With no lines to lead the eye to them, the dots need to be larger.
    let radius = if skeleton.is_empty() { 0.6 * (width + canvas.stroke()) } else { 0.9 * width };
    for point in points {
        canvas.disc(point, radius + 0.5 * canvas.stroke(), color);
        canvas.disc(point, radius, [255; 4]);
    }
}
