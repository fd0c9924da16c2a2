//! Tiles: a large picture goes through the detector in overlapping parts, and once whole for its large objects.

use report::{Result, error};
use vision::Region;
use vision::card::Size;

use super::overlap::iou;
use super::{Detection, Detections, Detector};
use crate::{Answer, InParts, Part, Query};

/// Neighbouring tiles share at least this much of their side.
const OVERLAP: f64 = 0.2;
const MOST_TILES: usize = 1024;
/// A box that ends this near to a tile's inner edge, in shares of the tile's side, is cut by that edge.
const NEAR_EDGE: f32 = 0.005;
/// Two boxes are one object if they overlap by more than this, within the area that both their tiles see.
const SAME_OBJECT: f32 = 0.5;
/// Among the boxes of one object, a cut one ranks with this share of its score.
const CUT_RANK: f32 = 0.7;
/// A cut box is completed only by one that has at least this share of its score.
const COMPLETES: f32 = 0.3;

/// Where the tiles of so many pixels start along a `side`. They are spread evenly, and all are whole.
fn starts(side: usize, tile: usize) -> Vec<usize> {
    let room = side.saturating_sub(tile);
    let gaps = (room as f64 / (tile as f64 * (1.0 - OVERLAP))).ceil() as usize;
    (0..=gaps).map(|index| index * room / gaps.max(1)).collect()
}

/// A detection in the picture's pixels, and what its part of the picture saw.
struct Piece {
    detection: Detection,
    /// The numbers of the parts that it has been put together from.
    parts: Vec<usize>,
    /// The left, top, right and bottom of what those parts saw.
    seen: [f32; 4],
    /// Whether a tile's edge cuts each of its four sides.
    is_cut: [bool; 4],
}

/// The outer of two positions of the side number `side`, where left and top come first.
fn outer(side: usize, a: f32, b: f32) -> f32 {
    if side < 2 { a.min(b) } else { a.max(b) }
}

impl Piece {
    fn new(detection: Detection, part: usize, seen: [f32; 4], picture: [f32; 4]) -> Self {
        let is_cut = |side: usize| {
            let reach = NEAR_EDGE * (seen[side % 2 + 2] - seen[side % 2]);
            seen[side] != picture[side] && (detection.bounds[side] - seen[side]).abs() <= reach
        };
        Self { is_cut: std::array::from_fn(is_cut), detection, parts: vec![part], seen }
    }

    fn rank(&self) -> f32 {
        self.detection.score * if self.is_cut.contains(&true) { CUT_RANK } else { 1.0 }
    }

    /// The overlap with `other`, within the area that both have seen.
    fn overlap(&self, other: &Self) -> f32 {
        let clipped = |bounds: [f32; 4]| {
            std::array::from_fn(|side| {
                outer(side ^ 2, bounds[side], outer(side ^ 2, self.seen[side], other.seen[side]))
            })
        };
        iou(clipped(self.detection.bounds), clipped(other.detection.bounds))
    }

    /// Takes in `other`, which is the same object, and grows where this one is cut and that one goes on.
    fn absorb(&mut self, other: Self) {
        let own = &mut self.detection;
        let is_trusted = other.detection.score >= COMPLETES * own.score && own.oriented.is_none();
        let mut has_grown = false;
        for side in 0..4 {
            let sees_further = outer(side, self.seen[side], other.seen[side]) != self.seen[side];
            if is_trusted && self.is_cut[side] && sees_further {
                own.bounds[side] = outer(side, own.bounds[side], other.detection.bounds[side]);
                self.seen[side] = other.seen[side];
                self.is_cut[side] = other.is_cut[side];
                has_grown = true;
            }
        }
        if let (Some(mask), Some(rest), true) = (&mut own.mask, &other.detection.mask, has_grown) {
            *mask = mask.union(rest);
        }
        own.score = own.score.max(other.detection.score);
        self.parts.extend(other.parts);
    }
}

/// One detection for each object among `pieces`, best first.
fn merge(mut pieces: Vec<Piece>, across_classes: bool) -> Vec<Detection> {
    let class = |piece: &Piece| if across_classes { 0 } else { piece.detection.id };
    pieces.sort_by(|a, b| class(a).cmp(&class(b)).then(b.rank().total_cmp(&a.rank())));
    let mut objects: Vec<Piece> = Vec::new();
    for piece in pieces {
        // The detector has told apart the objects of one part already.
        let rivals = objects.iter_mut().rev().take_while(|object| class(object) == class(&piece));
        let rivals = rivals.filter(|object| !object.parts.contains(&piece.parts[0]));
        let matches =
            rivals.map(|object| (object.overlap(&piece), object)).filter(|(own, _)| *own > SAME_OBJECT);
        match matches.max_by(|a, b| a.0.total_cmp(&b.0)) {
            Some((_, object)) => object.absorb(piece),
            None => objects.push(piece),
        }
    }
    let mut all: Vec<Detection> = objects.into_iter().map(|object| object.detection).collect();
    all.sort_by(|a, b| b.score.total_cmp(&a.score));
    all
}

impl InParts for Detector {
    fn split(&self, size: Size) -> Result<Vec<Option<Region>>> {
        let tile = self.tile.unwrap_or(size);
        let tile = Size { width: tile.width.min(size.width), height: tile.height.min(size.height) };
        if tile == size {
            return Ok(vec![None]);
        }
        let columns = starts(size.width, tile.width);
        let rows = starts(size.height, tile.height);
        let count = columns.len() * rows.len();
        if count > MOST_TILES {
            return Err(error!(
                Input,
                "a picture of {size} has {count} tiles of {tile}, and the limit is {MOST_TILES}"
            )
            .hint("raise `--tile-size`"));
        }
        let tiles = rows.iter().flat_map(|&y| columns.iter().map(move |&x| Some(Region::at([x, y], tile))));
        Ok([None].into_iter().chain(tiles).collect())
    }

    fn join(&self, parts: Vec<Part>, query: Query) -> Result<Box<dyn Answer>> {
        let picture = [0, 0, query.size.width, query.size.height].map(|side| side as f32);
        let mut pieces = Vec::new();
        let mut is_truncated = false;
        for (number, Part { region, answer }) in parts.into_iter().enumerate() {
            let mut seen = picture;
            if let Some(region) = region {
                answer.place(&region, query.size);
                seen = super::detection::around(&region.corners().map(|corner| corner.map(|at| at as f32)));
            }
            let own = answer.get_mut::<Detections>().expect("a detector gives detections");
            is_truncated |= own.is_truncated;
            pieces.extend(own.all.drain(..).map(|detection| Piece::new(detection, number, seen, picture)));
        }
        let mut answer = self.answer(query, merge(pieces, self.filter(query.parameters)?.across_classes))?;
        answer.is_truncated |= is_truncated;
        Ok(Box::new(answer))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The boxes that are left of these, each from the tile that spans some columns of a picture of 300x100.
    fn merged(boxes: &[([f32; 2], [f32; 2], f32)]) -> Vec<[f32; 2]> {
        let piece = |&([from, to], [left, right], score): &([f32; 2], [f32; 2], f32)| {
            let detection = Detection { bounds: [left, 20.0, right, 60.0], score, ..Detection::default() };
            Piece::new(detection, (from + to) as usize, [from, 0.0, to, 100.0], [0.0, 0.0, 300.0, 100.0])
        };
        let all = merge(boxes.iter().map(piece).collect(), false);
        all.iter().map(|detection| [detection.bounds[0], detection.bounds[2]]).collect()
    }

    const TILES: [[f32; 2]; 3] = [[0.0, 120.0], [90.0, 210.0], [180.0, 300.0]];

    #[test]
    fn an_object_across_three_tiles_is_one_box() {
        let [a, b, c] = TILES;
        let boxes = [(a, [50.0, 120.0], 0.8), (b, [90.0, 210.0], 0.9), (c, [180.0, 260.0], 0.7)];
        assert_eq!(merged(&boxes), [[50.0, 260.0]]);
    }

    #[test]
    fn a_sliver_yields_to_the_whole_object() {
        let [a, b, _] = TILES;
        assert_eq!(merged(&[(a, [110.0, 120.0], 0.9), (b, [111.0, 170.0], 0.8)]), [[111.0, 170.0]]);
    }

    #[test]
    fn a_small_object_in_front_of_a_large_one_stays() {
        let boxes = [([0.0, 300.0], [20.0, 280.0], 0.9), (TILES[1], [140.0, 160.0], 0.8)];
        assert_eq!(merged(&boxes), [[20.0, 280.0], [140.0, 160.0]]);
    }

    #[test]
    fn tiles_cover_a_side_and_overlap_by_a_fifth() {
        assert_eq!(starts(640, 640), [0]);
        assert_eq!(starts(641, 640), [0, 1]);
        assert_eq!(starts(2160, 640), [0, 506, 1013, 1520]);
    }
}
