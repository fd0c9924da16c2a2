//! The outputs that every detector gives, once the end of its graph has been rewritten for its architecture.
//!
//! A candidate is one box that the network proposes. With A candidates and C classes, the outputs are:
//! - `class_scores`, 1 x C x A, from 0 to 1;
//! - the boxes, 1 x 4 x A, in the input's pixels;
//! - any keypoints, angles or masks, as [`Extra`] describes them.
//!
//! Deployed models are stored with these outputs' names, so the names must not change.

use std::fmt;

use graph::{Builder, Element, Graph, Port, ValueId, rewrite};
use report::Result;
use vision::Settings;
use vision::card::Size;

use super::table::Table;

pub const SCORES: &str = "class_scores";
const CORNERS: &str = "boxes_xyxy";
const CENTRES: &str = "boxes_cxcywh";
const KEYPOINTS: &str = "keypoints";
const ANGLES: &str = "angles";
const COEFFICIENTS: &str = "mask_coefficients";
const PROTOTYPES: &str = "mask_prototypes";

/// Four numbers for each candidate, in the input's pixels.
#[derive(Clone, Copy)]
pub enum Boxes {
    /// Left, top, right and bottom.
    Corners(Table),
    /// The centre's x and y, the width and the height.
    Centres(Table),
}

/// What a candidate has besides its box and scores.
#[derive(Clone, Copy)]
pub enum Part {
    /// Keypoints, and how many numbers each has: x and y in the input's pixels, and perhaps a score.
    Keypoints(Table, usize),
    /// A clockwise turn in radians.
    Angle(Table),
    /// Each candidate's M mask coefficients, and the prototypes that they weight, 1 x M x height x width.
    Mask(Table, ValueId),
}

/// A detector's decoded scores, boxes and extras, as values of the graph that is being built.
pub struct Head {
    pub scores: Table,
    pub boxes: Boxes,
    pub part: Option<Part>,
    /// The settings that are usual for the model's architecture, such as its preprocessing and its labels.
    pub settings: Settings,
}

impl Head {
    /// The graph values of the scores, the boxes and the extras.
    pub fn values(&self) -> Vec<ValueId> {
        let (Boxes::Corners(boxes) | Boxes::Centres(boxes)) = self.boxes;
        let mut values = vec![self.scores.value, boxes.value];
        match self.part {
            Some(Part::Keypoints(table, _) | Part::Angle(table)) => values.push(table.value),
            Some(Part::Mask(table, prototypes)) => values.extend([table.value, prototypes]),
            None => {}
        }
        values
    }

    /// Finishes the graph in `b`, which holds this head's nodes.
    /// Its outputs are those that this module describes, and then the `states` that the model carries between frames.
    pub fn finish(&self, mut b: Builder, states: &[(Port, ValueId)]) -> Result<Graph> {
        let mut outputs = vec![(SCORES, self.scores.value)];
        outputs.push(match self.boxes {
            Boxes::Corners(table) => (CORNERS, table.value),
            Boxes::Centres(table) => (CENTRES, table.value),
        });
        match self.part {
            Some(Part::Keypoints(table, numbers)) => {
                outputs.push((
                    KEYPOINTS,
                    b.reshape(table.value, [1, table.rows / numbers, numbers, table.candidates])?,
                ));
            }
            Some(Part::Angle(table)) => outputs.push((ANGLES, table.value)),
            Some(Part::Mask(table, prototypes)) => {
                outputs.extend([(COEFFICIENTS, table.value), (PROTOTYPES, prototypes)])
            }
            None => {}
        }
        outputs.into_iter().for_each(|(name, value)| b.output(name, Element::Float32, value));
        states.iter().for_each(|(port, value)| b.output(&port.name, port.element, *value));
        rewrite::simplify(&b.finish())
    }
}

/// What a detector's third output holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Extra {
    None,
    /// 1 x points x numbers x A.
    Keypoints {
        points: usize,
        numbers: usize,
    },
    /// 1 x 1 x A.
    Angle,
    /// 1 x prototypes x A. The prototypes follow as a fourth output, each of this size.
    Mask {
        prototypes: usize,
        size: Size,
    },
}

impl Extra {
    /// How many numbers of each candidate are copied into its detection.
    pub fn numbers(self) -> usize {
        match self {
            Self::Keypoints { points, numbers } => points * numbers,
            Self::Angle => 1,
            Self::None | Self::Mask { .. } => 0,
        }
    }
}

impl fmt::Display for Extra {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::None => Ok(()),
            Self::Keypoints { points, .. } => write!(f, " with {}", report::count(points, "keypoint")),
            Self::Angle => f.write_str(" with oriented boxes"),
            Self::Mask { .. } => f.write_str(" with masks"),
        }
    }
}

/// The shapes of the outputs that this module describes.
#[derive(Clone, Copy, Debug)]
pub struct Outputs {
    pub classes: usize,
    pub candidates: usize,
    /// Whether a box is two corners, and not a centre and a size.
    pub has_corners: bool,
    pub extra: Extra,
}

impl Outputs {
    /// The shapes of `ports`, if they have the names and shapes that this module describes.
    pub fn of(ports: &[Port]) -> Option<Self> {
        let ports: Vec<(&str, &[usize])> = ports.iter().map(|port| (&*port.name, &*port.shape)).collect();
        let [
            (SCORES, &[1, classes, candidates]),
            (boxes @ (CORNERS | CENTRES), &[1, 4, box_candidates]),
            ref rest @ ..,
        ] = ports[..]
        else {
            return None;
        };
        let (extra, extra_candidates) = match *rest {
            [] => (Extra::None, candidates),
            [(KEYPOINTS, &[1, points, numbers @ (2 | 3), extra_candidates])] => {
                (Extra::Keypoints { points, numbers }, extra_candidates)
            }
            [(ANGLES, &[1, 1, extra_candidates])] => (Extra::Angle, extra_candidates),
            [
                (COEFFICIENTS, &[1, weights, extra_candidates]),
                (PROTOTYPES, &[1, prototypes, height, width]),
            ] if weights == prototypes => {
                (Extra::Mask { prototypes, size: Size { width, height } }, extra_candidates)
            }
            _ => return None,
        };
        ([box_candidates, extra_candidates] == [candidates; 2]).then_some(Self {
            classes,
            candidates,
            has_corners: boxes == CORNERS,
            extra,
        })
    }

    /// How many output tensors the detector has.
    pub fn count(&self) -> usize {
        match self.extra {
            Extra::None => 2,
            Extra::Keypoints { .. } | Extra::Angle => 3,
            Extra::Mask { .. } => 4,
        }
    }

    /// The numbers of one candidate in an output.
    pub fn column<'a>(
        &self,
        output: &'a graph::Tensor,
        candidate: usize,
    ) -> impl Iterator<Item = f32> + use<'a> {
        output.data[candidate..].iter().step_by(self.candidates).copied()
    }

    /// A candidate's left, top, right and bottom in the input's pixels, from the output `boxes`.
    pub fn bounds(&self, boxes: &graph::Tensor, candidate: usize) -> [f32; 4] {
        let [a, b, c, d] = [0, 1, 2, 3].map(|row| boxes.data[row * self.candidates + candidate]);
        if self.has_corners { [a, b, c, d] } else { [a - 0.5 * c, b - 0.5 * d, a + 0.5 * c, b + 0.5 * d] }
    }
}
