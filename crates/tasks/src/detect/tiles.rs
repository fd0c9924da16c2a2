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
/// When the boxes of one object are ranked, the score of one that a tile's edge cuts is multiplied by this.
const CUT_RANK: f32 = 0.7;
/// A box that a tile's edge cuts is extended only by a box that has at least this share of its score.
const COMPLETES: f32 = 0.3;

/// The offsets of tiles of `tile` pixels along a `side`. They are spread evenly, and none sticks out.
fn starts(side: usize, tile: usize) -> Vec<usize> {
    let room = side.saturating_sub(tile);
    let gaps = (room as f64 / (tile as f64 * (1.0 - OVERLAP))).ceil() as usize;
    (0..=gaps).map(|index| index * room / gaps.max(1)).collect()
}

/// A detection from one or more tiles, in the picture's pixels.
struct Piece {
    detection: Detection,
    /// The indices of the tiles that it has been merged from.
    parts: Vec<usize>,
    /// The left, top, right and bottom of the area that those tiles cover.
    coverage: [f32; 4],
    /// Whether a tile's edge cuts each of its four sides.
    is_cut: [bool; 4],
}

/// Of two positions of a box's `side`, the one further out. Sides 0 to 3 are left, top, right and bottom.
fn outer(side: usize, a: f32, b: f32) -> f32 {
    if side < 2 { a.min(b) } else { a.max(b) }
}

impl Piece {
    /// A detection from the tile with index `part`.
    /// `coverage` and `picture` are the left, top, right and bottom of that tile and of the whole picture.
    fn new(detection: Detection, part: usize, coverage: [f32; 4], picture: [f32; 4]) -> Self {
        let is_cut = |side: usize| {
            let reach = NEAR_EDGE * (coverage[side % 2 + 2] - coverage[side % 2]);
            coverage[side] != picture[side] && (detection.bounds[side] - coverage[side]).abs() <= reach
        };
        Self { is_cut: std::array::from_fn(is_cut), detection, parts: vec![part], coverage }
    }

    /// The score by which pieces are ordered for merging. It is lowered for a box that a tile's edge cuts.
    fn rank(&self) -> f32 {
        self.detection.score * if self.is_cut.contains(&true) { CUT_RANK } else { 1.0 }
    }

    /// The IoU with `other`, within the area that the tiles of both cover.
    fn overlap(&self, other: &Self) -> f32 {
        // `side ^ 2` is the opposite side, so `outer` picks the position that is further in.
        let clipped = |bounds: [f32; 4]| {
            std::array::from_fn(|side| {
                outer(side ^ 2, bounds[side], outer(side ^ 2, self.coverage[side], other.coverage[side]))
            })
        };
        iou(clipped(self.detection.bounds), clipped(other.detection.bounds))
    }

    /// Merges in `other`, which is the same object.
    /// The box grows at each side that its own tile cuts, if the other's tile reaches further there.
    fn absorb(&mut self, other: Self) {
        let detection = &mut self.detection;
        let is_trusted = other.detection.score >= COMPLETES * detection.score && detection.oriented.is_none();
        let mut has_grown = false;
        for side in 0..4 {
            let sees_further = outer(side, self.coverage[side], other.coverage[side]) != self.coverage[side];
            if is_trusted && self.is_cut[side] && sees_further {
                detection.bounds[side] = outer(side, detection.bounds[side], other.detection.bounds[side]);
                self.coverage[side] = other.coverage[side];
                self.is_cut[side] = other.is_cut[side];
                has_grown = true;
            }
        }
        if let (Some(mask), Some(rest), true) = (&mut detection.mask, &other.detection.mask, has_grown) {
            *mask = mask.union(rest);
        }
        detection.score = detection.score.max(other.detection.score);
        self.parts.extend(other.parts);
    }
}

/// Merges the `pieces` that show the same object, and returns one detection for each object, best first.
/// With `across_classes`, pieces of different classes can be merged too.
fn merge(mut pieces: Vec<Piece>, across_classes: bool) -> Vec<Detection> {
    let class = |piece: &Piece| if across_classes { 0 } else { piece.detection.id };
    pieces.sort_by(|a, b| class(a).cmp(&class(b)).then(b.rank().total_cmp(&a.rank())));
    let mut objects: Vec<Piece> = Vec::new();
    for piece in pieces {
        // Two detections from one tile are different objects, since NMS has run on that tile.
        let rivals = objects.iter_mut().rev().take_while(|object| class(object) == class(&piece));
        let rivals = rivals.filter(|object| !object.parts.contains(&piece.parts[0]));
        let matches = rivals
            .map(|object| (object.overlap(&piece), object))
            .filter(|(overlap, _)| *overlap > SAME_OBJECT);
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
            let mut coverage = picture;
            if let Some(region) = region {
                answer.place(&region, query.size);
                coverage =
                    super::detection::around(&region.corners().map(|corner| corner.map(|at| at as f32)));
            }
            let detections = answer.get_mut::<Detections>().expect("a detector gives detections");
            is_truncated |= detections.is_truncated;
            pieces.extend(
                detections.all.drain(..).map(|detection| Piece::new(detection, number, coverage, picture)),
            );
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
