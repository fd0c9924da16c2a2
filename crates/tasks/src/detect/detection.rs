//! One detection, in the picture's pixels.

use serde::Serialize;
use vision::Region;
use vision::card::Size;

use super::InstanceMask;
use crate::Array;
use crate::Stages;

/// One object that a detector found. Coordinates are the picture's, and (0, 0) is its top left corner.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Detection {
    /// Its class.
    pub id: usize,
    /// The name of its class.
    pub label: String,
    /// How sure the model is, from 0 to 1.
    pub score: f32,
    /// Its left, top, right and bottom, within the picture.
    #[serde(rename = "box")]
    pub bounds: [f32; 4],
    /// The object's pixels, if the model gives instance masks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mask: Option<InstanceMask>,
    /// Each keypoint's x, y and score. A model that scores no points gives 1.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub keypoints: Vec<[f32; 3]>,
    /// Its oriented box: the centre's x and y, the width, the height, and the clockwise turn in radians.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oriented: Option<[f32; 5]>,
    /// With tracking, the number that the object keeps from frame to frame.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub track: Option<u64>,
    /// In a pipeline, the answers of the later stages that ran on it.
    #[serde(skip_serializing_if = "Stages::is_empty")]
    pub stages: Stages,
    /// Where its track's centre was in the last frames, oldest first.
    #[serde(skip)]
    pub(crate) trail: Vec<[f32; 2]>,
}

impl Detection {
    /// Maps the detection's coordinates from `region` to the `frame` that it was cut from.
    pub(super) fn place(&mut self, region: &Region, frame: Size) {
        let sides = [frame.width as f32, frame.height as f32];
        let [x1, y1, x2, y2] = self.bounds;
        let outline = self.oriented.map_or([[x1, y1], [x2, y1], [x2, y2], [x1, y2]], corners);
        // The corners in the frame, clockwise from the top left.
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

/// The detections as the arrays that docs/protocol.md lists.
/// An array that no detection has values for, such as `keypoints`, has no columns. A missing track is -1.
pub fn arrays(all: &[Detection]) -> Vec<Array<'static>> {
    let runs = || all.iter().map(|detection| detection.mask.as_ref().map_or(&[][..], InstanceMask::runs));
    let mut arrays =
        Array::classes(all.iter().map(|detection| (detection.id, &*detection.label, detection.score)));
    arrays.extend([
        Array::table("boxes", all.len(), all.iter().flat_map(|detection| detection.bounds)),
        Array::table(
            "keypoints",
            all.len(),
            all.iter().flat_map(|detection| detection.keypoints.as_flattened()).copied(),
        ),
        Array::table("oriented", all.len(), all.iter().filter_map(|detection| detection.oriented).flatten()),
        Array::integers(
            "tracks",
            all.iter().map(|detection| detection.track.map_or(-1, |track| track as i64)),
        ),
        Array::integers("run_counts", runs().map(|runs| runs.len() as i64)),
        Array::integers("runs", runs().flatten().flatten().map(|&at| at.into())),
    ]);
    arrays
}

/// The corners of an oriented box, in order around it.
pub fn corners([x, y, width, height, angle]: [f32; 5]) -> [[f32; 2]; 4] {
    let (sin, cos) = angle.sin_cos();
    [[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]].map(|[along, across]: [f32; 2]| {
        [x + along * width * cos - across * height * sin, y + along * width * sin + across * height * cos]
    })
}

/// The left, top, right and bottom of the smallest upright box around `points`.
pub fn around(points: &[[f32; 2]]) -> [f32; 4] {
    let start = [f32::INFINITY, f32::INFINITY, f32::NEG_INFINITY, f32::NEG_INFINITY];
    points.iter().fold(start, |[x1, y1, x2, y2], &[x, y]| [x1.min(x), y1.min(y), x2.max(x), y2.max(y)])
}
