//! Draws detections on their picture.

use vision::labels::Color;
use vision::{Canvas, Label, with_opacity};

use super::detection::{around, corners};
use super::{Detection, InstanceMask};
use crate::drawing::{keypoints, shortened};

/// The opacity of an instance mask's tint, out of 255.
const MASK_OPACITY: u8 = 110;
/// A keypoint with a lower score is hidden.
const VISIBLE: f32 = 0.5;
/// The colours of instances and tracks. Neighbours in the list differ most.
const PALETTE: [u32; 16] = [
    0x2f7bff, 0xff4f81, 0x1fd68a, 0xffa726, 0xa259ff, 0x22d3ee, 0xf03e3e, 0xb5e61d, //
    0xf06bf0, 0x0b9a8d, 0xffe066, 0x5b4bdb, 0xff6d1f, 0x9cc9ff, 0x2f9e44, 0xffb3c7,
];

/// The colour of the instance or track with this number.
pub fn numbered_color(number: u64) -> Color {
    let [_, red, green, blue] = PALETTE[(number % PALETTE.len() as u64) as usize].to_be_bytes();
    [red, green, blue, 255]
}

/// Draws detections, which come best first, each in its colour. The best is drawn on top, and places its label first.
pub fn draw(canvas: &mut Canvas, detections: &[(&Detection, Color)]) {
    let worst_first = || detections.iter().rev().copied();
    for &(detection, color) in detections {
        canvas.label(label(detection, color));
    }
    for (detection, color) in worst_first() {
        if let Some(mask) = &detection.mask {
            draw_mask(canvas, mask, color);
        }
    }
    for (detection, color) in worst_first() {
        draw_trail(canvas, &detection.trail, color);
        draw_box(canvas, detection, color);
    }
    for (detection, color) in worst_first() {
        keypoints(canvas, &detection.keypoints, VISIBLE, color);
    }
    for (_, later) in detections.iter().flat_map(|(detection, _)| detection.stages.iter()) {
        later.draw_on(canvas, false);
    }
}

/// Tints and outlines the pixels of `mask` in `color`. A mask of another size than the canvas is not drawn.
fn draw_mask(canvas: &mut Canvas, mask: &InstanceMask, color: Color) {
    let size = canvas.size();
    if mask.size() != size || mask.area() == 0 {
        return;
    }
    let [mut left, mut top, mut right, mut bottom] = [usize::MAX, usize::MAX, 0, 0];
    for (x, rows) in mask.columns() {
        [left, top] = [left.min(x), top.min(rows.start)];
        [right, bottom] = [right.max(x + 1), bottom.max(rows.end)];
    }
    // The map needs a border of other pixels, or the mask would have no outline where it touches the map's edge.
    let [left, top] = [left, top].map(|edge| edge.saturating_sub(1));
    let width = (right + 1).min(size.width) - left;
    let height = (bottom + 1).min(size.height) - top;
    // Each run is marked at its two ends, and an XOR pass down the rows fills it in. That walks memory in order.
    let mut ids = vec![0_u8; width * (height + 1)];
    for (x, rows) in mask.columns() {
        for y in [rows.start, rows.end] {
            ids[(y - top) * width + x - left] ^= 1;
        }
    }
    for y in 1..height {
        let (above, row) = ids[(y - 1) * width..][..2 * width].split_at_mut(width);
        row.iter_mut().zip(above).for_each(|(id, above)| *id ^= *above);
    }
    canvas.regions([left, top], width, &ids[..width * height], &[[0; 4], with_opacity(color, MASK_OPACITY)]);
}

/// Draws a line through the recent centres of a tracked object.
fn draw_trail(canvas: &mut Canvas, trail: &[[f32; 2]], color: Color) {
    let steps: Vec<_> = trail.windows(2).map(|step| ([step[0], step[1]], color)).collect();
    canvas.edged_lines(&steps, 1.25 * canvas.stroke());
}

/// Outlines the detection's oriented box if it has one, or else its upright box.
fn draw_box(canvas: &mut Canvas, detection: &Detection, color: Color) {
    let Some(corners) = detection.oriented.map(corners) else {
        return canvas.outline_box(detection.bounds, color);
    };
    for side in 0..4 {
        canvas.line(corners[side], corners[(side + 1) % 4], canvas.stroke(), color);
    }
}

/// A detection's label: its track, class, score and later stages' results.
/// Where there is no room, the score is dropped first, then the class.
fn label(detection: &Detection, color: Color) -> Label {
    let track = detection.track.map_or(String::new(), |track| format!("#{track} "));
    let name = shortened(&detection.label);
    let later = detection.stages.iter().filter_map(|(_, later)| later.answer().label());
    let later: String = later.map(|(text, _)| format!(" · {}", shortened(text))).collect();
    let mut texts = vec![
        format!("{track}{name} {:.0}%{later}", 100.0 * detection.score),
        format!("{track}{name}{later}"),
    ];
    if detection.track.is_some() || !later.is_empty() {
        texts.push(format!("{}{later}", track.trim_end()).trim_start_matches(" · ").to_owned());
    }
    let beside = detection.oriented.map_or(detection.bounds, |oriented| {
        // The upright box's corners are far from a turned one, so the label goes to its highest side.
        let mut corners = corners(oriented);
        corners.sort_by(|a, b| a[1].total_cmp(&b[1]));
        let is_level = corners[1][1] - corners[0][1] < 0.1 * (corners[1][0] - corners[0][0]).abs();
        around(if is_level { &corners } else { &corners[..1] })
    });
    Label { texts, beside, color }
}

#[cfg(test)]
mod tests {
    use vision::Picture;
    use vision::card::Size;

    use super::*;

    #[test]
    fn a_mask_tints_its_own_pixels_and_is_outlined() {
        let size = Size { width: 12, height: 9 };
        // The first run fills several columns.
        let mask = InstanceMask::of_runs(size, vec![[21, 58], [64, 66], [68, 72], [107, 108]]);
        let mut canvas = Canvas::new(Picture::new(12, 9, vec![0; 3 * 12 * 9]).unwrap());
        draw_mask(&mut canvas, &mask, [255; 4]);
        let levels: Vec<u8> = canvas.pixels_mut().iter().map(|pixel| pixel[0]).collect();
        for (at, level) in levels.iter().enumerate() {
            assert_eq!(*level > 0, mask.contains(at % 12, at / 12), "pixel {at}");
        }
        assert_eq!(levels[5 * 12..][1..5], [0, 255, MASK_OPACITY, MASK_OPACITY]);
    }
}
