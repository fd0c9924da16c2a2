//! Draws one scene again and again, for `drawing_time.py` to count the processor time.
//!
//! usage: drawing boxes|zone|classes WIDTH HEIGHT ROUNDS

use jdeploy_vision::{Canvas, Label, Picture, Point, with_opacity};

const COLOR: [u8; 4] = [255, 214, 0, 255];
const BOXES: usize = 20;
/// The zone's corners, as shares of the picture.
const ZONE: [Point; 4] = [[0.3, 0.1], [0.9, 0.2], [0.9, 0.95], [0.2, 0.95]];

fn draw_boxes(canvas: &mut Canvas, [width, height]: [f32; 2]) {
    for number in 0..BOXES {
        let left = (0.02 + 0.2 * (number % 5) as f32) * width;
        let top = (0.05 + 0.24 * (number / 5) as f32) * height;
        let bounds = [left, top, left + 0.12 * width, top + 0.18 * height];
        canvas.outline_box(bounds, COLOR);
        canvas.label(Label { texts: vec!["person 90%".into()], beside: bounds, color: COLOR });
    }
}

fn draw_zone(canvas: &mut Canvas, [width, height]: [f32; 2]) {
    let corners = ZONE.map(|[x, y]| [x * width, y * height]);
    canvas.fill_polygon(&corners, with_opacity(COLOR, 36));
    let sides = [0, 1, 2, 3].map(|side| ([corners[side], corners[(side + 1) % 4]], COLOR));
    canvas.edged_lines(&sides, canvas.stroke());
}

fn main() {
    let words: Vec<String> = std::env::args().collect();
    let [width, height, rounds] = [2, 3, 4].map(|at| words[at].parse::<usize>().expect("a number"));
    let mut picture = Picture::new(width, height, vec![90; 3 * width * height]).expect("a picture's size");
    // Four classes in rings around the top left corner.
    let class = |at: usize| ((at % width).pow(2) + (at / width).pow(2)).isqrt() * 10 / width % 4;
    let classes: Vec<u8> = (0..width * height).map(|at| class(at) as u8).collect();
    let colors = [[0; 4], [255, 0, 0, 128], [0, 255, 0, 128], [0, 0, 255, 128]];
    for _ in 0..rounds {
        let mut canvas = Canvas::new(picture);
        match &*words[1] {
            "boxes" => draw_boxes(&mut canvas, [width as f32, height as f32]),
            "zone" => draw_zone(&mut canvas, [width as f32, height as f32]),
            "classes" => canvas.regions([0, 0], width, &classes, &colors),
            other => panic!("`{other}` is no scene"),
        }
        picture = canvas.finish();
    }
    assert!(picture.pixels().iter().any(|&level| level != 90), "nothing was drawn");
}
