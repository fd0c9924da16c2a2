//! One detection, in the picture's pixels.

use serde::Serialize;
use vision::Region;
use vision::card::Size;
use vision::geometry::spans;

use super::outputs::Extra;
use super::{Detector, InstanceMask};
use crate::Array;
use crate::stages::Stages;

/// One object that a detector found. Coordinates are the picture's, and (0, 0) is its top left corner.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Detection {
    /// Its class.
    pub id: usize,
    /// That class's name.
    pub label: String,
    /// How sure the model is, from 0 to 1.
    pub score: f32,
    /// Its left, top, right and bottom, within the picture.
    #[serde(rename = "box")]
    pub bounds: [f32; 4],
    /// Its pixels.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mask: Option<InstanceMask>,
    /// Each keypoint's x, y and score. A model that scores no points gives 1.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub keypoints: Vec<[f32; 3]>,
    /// Its oriented box: the centre's x and y, the width, the height, and the clockwise turn in radians.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oriented: Option<[f32; 5]>,
    /// The number that it keeps from frame to frame.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub track: Option<u64>,
    /// In a pipeline, the answers of the later stages that ran on it.
    #[serde(skip_serializing_if = "Stages::is_empty")]
    pub stages: Stages,
}

impl Detection {
    /// Takes it from `region` to the frame, which has this size.
    pub(super) fn place(&mut self, region: &Region, frame: Size) {
        let sides = [frame.width as f32, frame.height as f32];
        let [x1, y1, x2, y2] = self.bounds;
        let outline = self.oriented.map_or([[x1, y1], [x2, y1], [x2, y2], [x1, y2]], corners);
        let [a, b, c, d] = outline.map(|corner| region.to_frame(corner));
        let bounds = around(&[a, b, c, d]);
        self.bounds = std::array::from_fn(|at| bounds[at].clamp(0.0, sides[at % 2]));
        if self.oriented.is_some() {
            let centre = [0, 1].map(|axis| (a[axis] + b[axis] + c[axis] + d[axis]) / 4.0);
            let along = [0, 1].map(|axis| (b[axis] - a[axis] + c[axis] - d[axis]) / 2.0);
            let across = [0, 1].map(|axis| (d[axis] - a[axis] + c[axis] - b[axis]) / 2.0);
            let [width, height] = [along, across].map(|[x, y]| x.hypot(y));
            self.oriented = Some([centre[0], centre[1], width, height, along[1].atan2(along[0])]);
        }
        for [x, y, _] in &mut self.keypoints {
            let placed = region.to_frame([*x, *y]);
            *x = placed[0].clamp(0.0, sides[0]);
            *y = placed[1].clamp(0.0, sides[1]);
        }
        self.mask = self.mask.as_ref().map(|mask| mask.placed(region, frame, self.bounds));
    }
}

/// For each later stage, which detections it ran on, and a row of its answer for each.
fn later_arrays(all: &[Detection]) -> Vec<Array<'static>> {
    let mut names: Vec<&str> = all.iter().flat_map(|one| one.stages.iter().map(|(name, _)| name)).collect();
    names.sort_unstable();
    names.dedup();
    let mut arrays = Vec::new();
    for name in names {
        let rows = || all.iter().zip(0..).filter_map(|(one, row)| Some((row, one.stages.get(name)?)));
        let labels = || rows().map(|(_, later)| later.answer().label().unwrap_or(("", f32::NAN)));
        let count = rows().count();
        let points = rows().flat_map(|(_, later)| later.points().unwrap_or_default().as_flattened());
        let embeddings = rows().flat_map(|(_, later)| later.embedding().unwrap_or_default());
        let own = [
            Array::integers("rows", rows().map(|(row, _)| row)),
            Array::texts("labels", labels().map(|(label, _)| label)),
            Array::table("scores", count, labels().map(|(_, score)| score)),
            Array::table("keypoints", count, points.copied()),
            Array::table("embedding", count, embeddings.copied()),
        ];
        arrays.extend(own.map(|array| array.within(name)));
    }
    arrays
}

/// The arrays of docs/protocol.md. Those that no detection has numbers for have no columns.
pub fn arrays(all: &[Detection]) -> Vec<Array<'static>> {
    let runs = || all.iter().map(|one| one.mask.as_ref().map_or(&[][..], InstanceMask::runs));
    let mut arrays = Array::classes(all.iter().map(|one| (one.id, &*one.label, one.score)));
    arrays.extend([
        Array::table("boxes", all.len(), all.iter().flat_map(|one| one.bounds)),
        Array::table(
            "keypoints",
            all.len(),
            all.iter().flat_map(|one| one.keypoints.as_flattened()).copied(),
        ),
        Array::table("oriented", all.len(), all.iter().filter_map(|one| one.oriented).flatten()),
        Array::integers("tracks", all.iter().map(|one| one.track.map_or(-1, |track| track as i64))),
        Array::integers("run_counts", runs().map(|runs| runs.len() as i64)),
        Array::integers("runs", runs().flatten().flatten().map(|&at| at.into())),
    ]);
    arrays.extend(later_arrays(all));
    arrays
}

/// The corners of an oriented box, in order around it.
pub fn corners([x, y, width, height, angle]: [f32; 5]) -> [[f32; 2]; 4] {
    let (sin, cos) = angle.sin_cos();
    [[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]].map(|[along, across]: [f32; 2]| {
        [x + along * width * cos - across * height * sin, y + along * width * sin + across * height * cos]
    })
}

/// The upright box around `points`.
pub fn around(points: &[[f32; 2]]) -> [f32; 4] {
    let start = [f32::INFINITY, f32::INFINITY, f32::NEG_INFINITY, f32::NEG_INFINITY];
    points.iter().fold(start, |[x1, y1, x2, y2], &[x, y]| [x1.min(x), y1.min(y), x2.max(x), y2.max(y)])
}

/// A candidate that was kept, in the model's pixels.
pub struct Kept {
    pub class: usize,
    pub score: f32,
    /// Left, top, right and bottom.
    pub bounds: [f32; 4],
    /// The numbers of its keypoints, or its angle.
    pub extras: Vec<f32>,
}

/// Takes coordinates from the model's input to one picture.
pub struct Placement {
    /// The scale and the shift along each axis.
    pub lines: [[f32; 2]; 2],
    size: [f32; 2],
}

impl Placement {
    pub fn new(detector: &Detector, size: Size) -> Self {
        let lines = spans(&detector.recipe.input, size).map(|span| span.to_picture());
        Self { lines, size: [size.width as f32, size.height as f32] }
    }

    fn place(&self, axis: usize, at: f32) -> f32 {
        at * self.lines[axis][0] + self.lines[axis][1]
    }

    fn clipped(&self, axis: usize, at: f32) -> f32 {
        self.place(axis, at).clamp(0.0, self.size[axis])
    }

    /// `kept` as a detection, with no mask yet.
    pub fn detection(&self, detector: &Detector, kept: &Kept) -> Detection {
        let mut detection = Detection {
            id: kept.class,
            label: detector.recipe.labels[kept.class].clone(),
            score: kept.score,
            bounds: std::array::from_fn(|at| self.clipped(at % 2, kept.bounds[at])),
            ..Detection::default()
        };
        match detector.outputs.extra {
            Extra::Keypoints { numbers, .. } => {
                let point = |own: &[f32]| {
                    [self.clipped(0, own[0]), self.clipped(1, own[1]), *own.get(2).unwrap_or(&1.0)]
                };
                detection.keypoints = kept.extras.chunks_exact(numbers).map(point).collect();
            }
            Extra::Angle => {
                let [x1, y1, x2, y2] = kept.bounds;
                // A stretch turns each side, and changes its length, by its own amount.
                let ((sin, cos), [across, down]) =
                    (kept.extras[0].sin_cos(), self.lines.map(|[scale, _]| scale));
                let turn = ((down - across) * sin * cos).atan2(across * cos * cos + down * sin * sin);
                let oriented = [
                    self.place(0, 0.5 * (x1 + x2)),
                    self.place(1, 0.5 * (y1 + y2)),
                    (x2 - x1) * (across * cos).hypot(down * sin),
                    (y2 - y1) * (across * sin).hypot(down * cos),
                    kept.extras[0] + turn,
                ];
                let bounds = around(&corners(oriented));
                detection.bounds = std::array::from_fn(|at| bounds[at].clamp(0.0, self.size[at % 2]));
                detection.oriented = Some(oriented);
            }
            Extra::None | Extra::Mask { .. } => {}
        }
        detection
    }
}
