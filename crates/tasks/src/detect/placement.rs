//! From a candidate in the model's pixels to a detection in the picture's.

use vision::card::Size;
use vision::geometry::spans;

use super::detection::{around, corners};
use super::outputs::Extra;
use super::{Detection, Detector};

/// A box of the network's that has passed the threshold and NMS, in the pixels of the model's input.
pub struct Kept {
    pub class: usize,
    pub score: f32,
    /// Left, top, right and bottom.
    pub bounds: [f32; 4],
    /// The numbers of its keypoints, or its angle.
    pub extras: Vec<f32>,
}

/// Maps coordinates from the model's input to one picture, which undoes the resize and any padding.
pub struct Placement {
    /// The scale and the shift along x, and along y.
    pub lines: [[f32; 2]; 2],
    /// The picture's width and height.
    size: [f32; 2],
}

impl Placement {
    /// The mapping for a picture of `size`.
    pub fn new(detector: &Detector, size: Size) -> Self {
        let lines = spans(&detector.recipe.input, size).map(|span| span.to_picture());
        Self { lines, size: [size.width as f32, size.height as f32] }
    }

    /// Maps the coordinate `at` along `axis` (0 for x, 1 for y) from the model's input to the picture.
    fn place(&self, axis: usize, at: f32) -> f32 {
        at * self.lines[axis][0] + self.lines[axis][1]
    }

    /// Maps a coordinate as `place` does, and clamps it to the picture.
    fn clipped(&self, axis: usize, at: f32) -> f32 {
        self.place(axis, at).clamp(0.0, self.size[axis])
    }

    /// Makes a detection in the picture's pixels from `kept`. The caller adds any mask.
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
                let point = |values: &[f32]| {
                    [self.clipped(0, values[0]), self.clipped(1, values[1]), *values.get(2).unwrap_or(&1.0)]
                };
                detection.keypoints = kept.extras.chunks_exact(numbers).map(point).collect();
            }
            Extra::Angle => {
                let [x1, y1, x2, y2] = kept.bounds;
                // Unequal scales along x and y change the angle and the length of each side.
                let (sin, cos) = kept.extras[0].sin_cos();
                let [across, down] = self.lines.map(|[scale, _]| scale);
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
