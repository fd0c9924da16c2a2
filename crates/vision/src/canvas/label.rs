//! Labels, each beside its object and clear of the others.

use super::{Canvas, Rect, Text};
use crate::labels::Color;

/// A crowded label moves up or down by at most this many of its own heights.
const MOST_STEPS: i32 = 4;

/// A line of text about an object.
pub struct Label {
    /// The text, and then shorter versions of it. The first that fits is drawn. If none fits, the label is left out.
    pub texts: Vec<String>,
    /// The object's left, top, right and bottom.
    pub beside: [f32; 4],
    /// The colour behind the text.
    pub color: Color,
}

/// Black or white, whichever is easier to read on `background`.
fn ink([red, green, blue, _]: Color) -> Color {
    // This is about ten times the brightness, so the threshold is a grey level of 140.
    let luma = 3 * u32::from(red) + 6 * u32::from(green) + u32::from(blue);
    if luma > 1400 { [0, 0, 0, 255] } else { [255; 4] }
}

/// The best place in `frame` for a label of this size beside `object`; `None` if each place overlaps one `taken`.
fn find_place(object: Rect, [width, height]: [i32; 2], frame: Rect, taken: &[Rect]) -> Option<Rect> {
    let above = object.top - height;
    let lefts = [object.left, object.right - width];
    // First come the places that touch the object. A label inside a small object would hide it.
    let is_small = object.bottom - object.top < 3 * height;
    let touching =
        if is_small { [above, object.bottom, object.top] } else { [above, object.top, object.bottom] };
    let further = (1..=MOST_STEPS).flat_map(|step| [above - step * height, touching[1] + step * height]);
    let tops = touching.into_iter().chain(further).filter(|top| *top >= 0);
    let place = |left: i32, top: i32| {
        let corner = [left.min(frame.right - width).max(0), top.min(frame.bottom - height).max(0)];
        Rect::at(corner, [width, height])
    };
    let mut places = tops.flat_map(|top| lefts.map(|left| place(left, top)));
    places.find(|place| !taken.iter().any(|other| other.overlaps(*place)))
}

impl Canvas {
    /// Paints `labels` so that they overlap neither each other nor the rectangles in `taken`.
    pub(super) fn paint_labels(&mut self, labels: &[Label], mut taken: Vec<Rect>) {
        let frame = self.frame();
        let mut placed = Vec::new();
        for label in labels {
            let object = Rect::rounded(label.beside).grown(self.stroke() as i32 / 2);
            let object = Rect { top: object.top.max(0), ..object };
            let fit = |(index, text): (usize, &String)| {
                let text = Text::new(text, self.font_size);
                let size = [text.width() + 2 * self.padding(), self.line_height()];
                if size[0] > frame.right && index + 1 < label.texts.len() {
                    return None;
                }
                Some((find_place(object, size, frame, &taken)?, text))
            };
            let Some((place, text)) = label.texts.iter().enumerate().find_map(fit) else { continue };
            if !place.grown(1).overlaps(object) {
                // A leader line ties a label that had to move away to its object.
                let x = (place.left.max(object.left) + place.right.min(object.right)) as f32 / 2.0;
                let end = place.top.max(object.top).min(object.bottom);
                self.line(
                    [x, place.top as f32 + self.stroke()],
                    [x, end as f32],
                    self.stroke() * 0.6,
                    label.color,
                );
            }
            taken.push(place);
            placed.push((place, text, label.color));
        }
        for (place, text, color) in placed {
            self.fill_rounded(place, color);
            self.write([place.left + self.padding(), place.top], &text, ink(color));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_of_one_object_take_places_in_the_frame_that_do_not_overlap_until_none_is_left() {
        let frame = Rect::at([0, 0], [640, 480]);
        for corner in [[300, 200], [0, 0], [630, 470]] {
            let object = Rect::at(corner, [10, 10]);
            let mut taken: Vec<Rect> = Vec::new();
            while let Some(place) = find_place(object, [80, 18], frame, &taken) {
                assert!(place.left >= 0 && place.top >= 0 && place.right <= 640 && place.bottom <= 480);
                assert!(taken.iter().all(|other| !other.overlaps(place)));
                taken.push(place);
            }
            assert!(taken.len() >= 5 && taken[0].grown(1).overlaps(object), "{taken:?}");
        }
    }
}
