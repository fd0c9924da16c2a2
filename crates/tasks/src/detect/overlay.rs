//! Draws detections on their picture.

use vision::labels::Color;
use vision::{Canvas, Picture, blend};

use super::Detection;
use super::detection::corners;

const GLYPH: usize = Canvas::GLYPH;
const MOST_LETTERS: usize = 24;
const MASK_OPACITY: u8 = 110;
/// A keypoint with a lower score is hidden.
const VISIBLE: f32 = 0.5;
/// The limbs between COCO's 17 keypoints: the face, the arms, the trunk and the legs.
const LIMBS: [[usize; 2]; 16] = [
    [0, 1],
    [0, 2],
    [1, 3],
    [2, 4],
    [5, 7],
    [7, 9],
    [6, 8],
    [8, 10],
    [5, 6],
    [5, 11],
    [6, 12],
    [11, 12],
    [11, 13],
    [13, 15],
    [12, 14],
    [14, 16],
];

/// Draws the masks, what later stages found, the outlines and points, and the labels, each with the best detection on top.
pub fn draw(detections: &[&Detection], colors: &[Color], mut picture: Picture) -> Picture {
    let shown = || detections.iter().rev().copied();
    let color = |detection: &Detection, opacity| {
        let [red, green, blue, _] = colors[detection.id];
        [red, green, blue, opacity]
    };
    let size = picture.size();
    let pixels = picture.pixels_mut().as_chunks_mut().0;
    for (detection, mask) in shown()
        .filter_map(|detection| Some((detection, detection.mask.as_ref()?)))
        .filter(|(_, mask)| mask.size() == size)
    {
        mask.pixels()
            .for_each(|[x, y]| blend(&mut pixels[y * size.width + x], color(detection, MASK_OPACITY)));
    }
    for (_, later) in shown().flat_map(|detection| detection.stages.iter()) {
        picture = later.draw(picture, false);
    }
    let mut canvas = Canvas::new(picture);
    shown().for_each(|detection| outline(&mut canvas, detection, color(detection, 255)));
    shown().for_each(|detection| label(&mut canvas, detection, color(detection, 255)));
    canvas.picture
}

/// The corners of a detection's box, oriented or not.
fn shape(detection: &Detection) -> [[f32; 2]; 4] {
    let [x1, y1, x2, y2] = detection.bounds;
    detection.oriented.map_or([[x1, y1], [x2, y1], [x2, y2], [x1, y2]], corners)
}

fn outline(canvas: &mut Canvas, detection: &Detection, color: Color) {
    let corners = shape(detection);
    (0..4).for_each(|at| canvas.line(corners[at], corners[(at + 1) % 4], color));
    let point = |at: usize| {
        Some(detection.keypoints[at]).filter(|[.., score]| *score >= VISIBLE).map(|[x, y, _]| [x, y])
    };
    for [from, to] in LIMBS.into_iter().filter(|_| detection.keypoints.len() == 17) {
        point(from).zip(point(to)).into_iter().for_each(|(from, to)| canvas.line(from, to, color));
    }
    for centre in (0..detection.keypoints.len()).filter_map(point) {
        let dots = centre.map(|at| at as usize / canvas.dot);
        canvas.fill(dots.map(|at| at.saturating_sub(3)), [6, 6], color);
        canvas.fill(dots.map(|at| at.saturating_sub(2)), [4, 4], [255; 4]);
    }
}

/// Writes the track, the class, the score and what later stages say above the box, or inside it at the picture's edge.
fn label(canvas: &mut Canvas, detection: &Detection, color: Color) {
    let name: String = detection.label.chars().take(MOST_LETTERS).collect();
    let track = detection.track.map_or(String::new(), |track| format!("#{track} "));
    let mut text = format!("{track}{name} {:.0}%", 100.0 * detection.score);
    for (label, _) in detection.stages.iter().filter_map(|(_, later)| later.answer().label()) {
        text.extend(" ".chars().chain(label.chars().take(MOST_LETTERS)));
    }
    let extent = [text.chars().count() * GLYPH + 4, GLYPH + 4];
    let highest = shape(detection).into_iter().min_by(|a, b| a[1].total_cmp(&b[1])).unwrap_or_default();
    let [x, y] = highest.map(|at| at as usize / canvas.dot);
    let room = (canvas.picture.size().width / canvas.dot).saturating_sub(extent[0]);
    let corner = [x.saturating_sub(1).min(room), y.checked_sub(extent[1]).unwrap_or(y)];
    let is_bright = 3 * usize::from(color[0]) + 6 * usize::from(color[1]) + usize::from(color[2]) > 1300;
    canvas.fill(corner, extent, color);
    canvas.text_in(corner.map(|at| at + 2), &text, if is_bright { [0, 0, 0, 255] } else { [255; 4] });
}
