//! Finds the boxes that lie near a box, in a time that does not grow with the number of those elsewhere.

use std::collections::BTreeMap;

/// The index of a track or a detection, and its box.
pub type IndexedBox = (usize, [f32; 4]);

/// A spatial index of boxes. It has a grid for each range of box sizes.
/// One large box therefore does not widen the search among all the small ones.
pub struct BoxIndex(Vec<Grid>);

impl BoxIndex {
    /// Indexes `boxes`. Those with no positive, finite area are left out, since they overlap nothing.
    pub fn new(boxes: impl Iterator<Item = IndexedBox>) -> Self {
        let mut classes: BTreeMap<u32, Vec<IndexedBox>> = BTreeMap::new();
        for (id, bounds) in boxes {
            let width = bounds[2] - bounds[0];
            let height = bounds[3] - bounds[1];
            if width > 0.0 && height > 0.0 && (width * height).is_finite() {
                // Within a class, the longer sides differ by a factor of 4 at most.
                let class = (width.max(height) as u32).max(1).ilog(4);
                classes.entry(class).or_default().push((id, bounds));
            }
        }
        Self(classes.values().map(|class| Grid::new(class)).collect())
    }

    /// Calls `visit` with slices that hold each box that overlaps `bounds`, once, along with some that are only near.
    pub fn near(&self, bounds: [f32; 4], mut visit: impl FnMut(&[IndexedBox])) {
        for grid in &self.0 {
            let columns = grid.x.cells_reaching(bounds[0], bounds[2]);
            for row in grid.y.cells_reaching(bounds[1], bounds[3]) {
                let first = row * grid.x.cells;
                visit(&grid.boxes[grid.starts[first + columns.start]..grid.starts[first + columns.end]]);
            }
        }
    }
}

/// Boxes in the order of the cells that hold their top left corners, row by row.
struct Grid {
    x: Axis,
    y: Axis,
    boxes: Vec<IndexedBox>,
    /// Where each cell's boxes start in `boxes`, and then where the last cell's end.
    starts: Vec<usize>,
}

impl Grid {
    /// Sorts `boxes`, of which there must be at least one, into the cells of a new grid.
    fn new(boxes: &[IndexedBox]) -> Self {
        let x = Axis::new(boxes, 0);
        let y = Axis::new(boxes, 1);
        let cell = |bounds: [f32; 4]| y.cell(bounds[1]) * x.cells + x.cell(bounds[0]);
        // A counting sort: each entry of `starts` begins as its cell's end, and falls as the cell is filled.
        let mut starts = vec![0; x.cells * y.cells + 1];
        for &(_, bounds) in boxes {
            starts[cell(bounds)] += 1;
        }
        for at in 1..starts.len() {
            starts[at] += starts[at - 1];
        }
        let mut sorted = boxes.to_vec();
        for &(id, bounds) in boxes.iter().rev() {
            let start = &mut starts[cell(bounds)];
            *start -= 1;
            sorted[*start] = (id, bounds);
        }
        Self { x, y, boxes: sorted, starts }
    }
}

/// How a grid divides one axis.
struct Axis {
    /// The least left or top of any box, where the first cell starts.
    origin: f32,
    cells: usize,
    cells_per_pixel: f32,
    /// The longest side of a box along this axis.
    longest: f32,
}

impl Axis {
    /// Divides `axis` (0 for x, 1 for y) so that the whole grid has about one cell for each of `boxes`.
    fn new(boxes: &[IndexedBox], axis: usize) -> Self {
        let mut origin = f32::INFINITY;
        let mut last = f32::NEG_INFINITY;
        let mut longest = 0.0_f32;
        for (_, bounds) in boxes {
            origin = origin.min(bounds[axis]);
            last = last.max(bounds[axis]);
            longest = longest.max(bounds[axis + 2] - bounds[axis]);
        }
        let cells = boxes.len().isqrt();
        Self { origin, cells, cells_per_pixel: cells as f32 / (last - origin).max(longest), longest }
    }

    /// The index of the cell that holds `position`, or of the nearest cell if it lies outside the grid.
    fn cell(&self, position: f32) -> usize {
        // The cast takes what lies before the origin to 0.
        (((position - self.origin) * self.cells_per_pixel) as usize).min(self.cells - 1)
    }

    /// The cells whose boxes may reach into the stretch from `start` to `end`.
    fn cells_reaching(&self, start: f32, end: f32) -> std::ops::Range<usize> {
        let first = self.cell(start - self.longest);
        first..self.cell(end).max(first) + 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::detect::overlap::shared;

    fn near(index: &BoxIndex, bounds: [f32; 4]) -> Vec<IndexedBox> {
        let mut found = Vec::new();
        index.near(bounds, |boxes| found.extend(boxes));
        found
    }

    #[test]
    fn the_index_finds_what_comparing_every_pair_finds() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut random_box = |id| {
            let side = 2 << random.u8(..7);
            let [x, y, width, height] = [200, 200, side, side].map(|most| f32::from(random.u16(..most)));
            (id, [x, y, x + width, y + height])
        };
        let boxes: Vec<IndexedBox> = (0..400).map(&mut random_box).collect();
        let index = BoxIndex::new(boxes.iter().copied().chain([(400, [f32::NAN; 4])]));
        let mut pairs = 0;
        for (_, bounds) in (0..400).map(&mut random_box) {
            let overlaps = |other: &IndexedBox| shared(bounds, other.1) > 0.0;
            let mut found: Vec<IndexedBox> = near(&index, bounds).into_iter().filter(overlaps).collect();
            found.sort_by_key(|(id, _)| *id);
            assert_eq!(found, boxes.iter().copied().filter(overlaps).collect::<Vec<_>>());
            pairs += found.len();
        }
        assert!(pairs > 1000);
    }

    #[test]
    fn a_search_in_a_crowd_meets_few_boxes_even_beside_a_huge_one() {
        let in_rows = |id: usize| {
            let x = (id % 100 * 10) as f32;
            let y = (id / 100 * 10) as f32;
            (id, [x, y, x + 8.0, y + 8.0])
        };
        let index = BoxIndex::new((0..10_000).map(in_rows).chain([(10_000, [0.0, 0.0, 1e3, 1e3])]));
        for (_, bounds) in (0..10_000).map(in_rows) {
            assert!(near(&index, bounds).len() <= 17);
        }
    }
}
