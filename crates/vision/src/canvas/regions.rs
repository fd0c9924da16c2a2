//! Tints and outlines the regions of a map of IDs, such as a mask's classes.

use super::Canvas;
use super::paint::Paint;
use crate::labels::Color;

/// The IDs that are compared in one step, which lets the compiler use vector instructions.
const BLOCK: usize = 16;

/// How many of `ids` equal `id`, from the first on.
fn run_length<Id: Copy + Eq>(ids: &[Id], id: Id) -> usize {
    let same = [id; BLOCK];
    let in_blocks = BLOCK * ids.as_chunks().0.iter().take_while(|block| **block == same).count();
    in_blocks + ids[in_blocks..].iter().take_while(|other| **other == id).count()
}

/// Gives `color` to each of `pixels` whose entry in `neighbours` is not `id`.
fn outline<Id: Copy + Eq>(pixels: &mut [[u8; 3]], neighbours: &[Id], id: Id, color: [u8; 3]) {
    let mut x = run_length(neighbours, id);
    while x < pixels.len() {
        pixels[x] = color;
        x += 1 + run_length(&neighbours[x + 1..], id);
    }
}

impl Canvas {
    /// Tints each region of a label map in the colour of its ID, and outlines it in that colour at full opacity.
    ///
    /// `ids` has one ID for each pixel, in rows of `width`. Its first pixel lies at `corner` of the picture.
    /// An ID is an index into `colors`. An ID with no colour, or with a transparent one, is not drawn.
    pub fn regions<Id>(&mut self, corner: [usize; 2], width: usize, ids: &[Id], colors: &[Color])
    where
        Id: Copy + Eq + Into<usize>,
    {
        // A pixel is part of the outline if another region is this near.
        let reach = (self.stroke() as usize).div_ceil(2);
        let paints: Vec<Paint> = colors.iter().copied().map(Paint::new).collect();
        let [left, top] = corner.map(|at| at as i32);
        let row = |y: usize| &ids[y * width..][..width];
        let height = ids.len() / width.max(1);
        for y in 0..height {
            let [above, current, below] = [y.saturating_sub(reach), y, (y + reach).min(height - 1)].map(row);
            let pixels = self.span(top + y as i32, left, left + width as i32);
            let mut end = 0;
            while end < pixels.len() {
                let start = end;
                let id = current[start];
                end += run_length(&current[start..pixels.len()], id);
                let Some(&[red, green, blue, 1..=255]) = colors.get(id.into()) else { continue };
                let run = &mut pixels[start..end];
                paints[id.into()].fill(run);
                outline(run, &above[start..end], id, [red, green, blue]);
                outline(run, &below[start..end], id, [red, green, blue]);
                // Only the pixels near the run's ends can have another region beside them.
                let inner_start = (start + reach).min(end);
                let inner_end = end.saturating_sub(reach).max(inner_start);
                for x in (start..inner_start).chain(inner_end..end) {
                    if current[x.saturating_sub(reach)] != id || current[(x + reach).min(width - 1)] != id {
                        pixels[x] = [red, green, blue];
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Picture, blend};

    #[test]
    fn each_pixel_is_tinted_or_outlined_as_its_four_neighbours_say() {
        let [width, height] = [1100, 700];
        // Rings that grow ever thinner give runs of every length. The ID 3 has no colour.
        let id_at = |x: usize, y: usize| ((x * x + y * y).pow(2) / 3_000_000_000 % 4) as u8;
        let ids: Vec<u8> = (0..width * height).map(|at| id_at(at % width, at / width)).collect();
        let colors = [[9, 9, 9, 0], [250, 0, 30, 110], [0, 200, 90, 255]];
        let mut canvas = Canvas::new(Picture::new(width, height, vec![77; 3 * width * height]).unwrap());
        let reach = (canvas.stroke() as usize).div_ceil(2);
        assert_eq!(reach, 2);
        canvas.regions([0, 0], width, &ids, &colors);
        for (at, pixel) in canvas.pixels_mut().iter().enumerate() {
            let [x, y] = [at % width, at / width];
            let neighbours = [
                id_at(x.saturating_sub(reach), y),
                id_at((x + reach).min(width - 1), y),
                id_at(x, y.saturating_sub(reach)),
                id_at(x, (y + reach).min(height - 1)),
            ];
            let mut expected = [77; 3];
            if let 1 | 2 = ids[at] {
                let [red, green, blue, opacity] = colors[usize::from(ids[at])];
                let is_outline = neighbours != [ids[at]; 4];
                blend(&mut expected, [red, green, blue, if is_outline { 255 } else { opacity }]);
            }
            assert_eq!(*pixel, expected, "at {x}, {y}");
        }
    }
}
