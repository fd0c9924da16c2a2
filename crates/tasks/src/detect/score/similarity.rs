//! How alike a detection and a known object are, from 0 to 1, by each of COCO's measures.

use super::Object;
use crate::detect::Detection;
use crate::detect::overlap::{area, shared};

/// COCO's sigma for each of its 17 keypoints: how far annotators' marks scatter, as a share of the object's size.
const SIGMAS: [f64; 17] = [
    0.026, 0.025, 0.025, 0.035, 0.035, 0.079, 0.079, 0.072, 0.072, 0.062, 0.062, 0.107, 0.107, 0.087, 0.087,
    0.089, 0.089,
];

/// What is compared between a detection and a known object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Measure {
    Boxes,
    Masks,
    Keypoints,
}

impl Measure {
    /// The most detections of one class that are scored in a picture: COCO's `maxDets`.
    pub fn most(self) -> usize {
        if self == Self::Keypoints { 20 } else { 100 }
    }

    /// Whether finding or missing `object` counts in this measure.
    /// A crowd does not count, nor does an object that lacks the mask or the keypoints to compare.
    pub fn counts(self, object: &Object) -> bool {
        !object.is_crowd
            && match self {
                Self::Boxes => true,
                Self::Masks => object.mask.is_some(),
                Self::Keypoints => object.keypoints.iter().any(|[.., marked]| *marked > 0.0),
            }
    }

    /// How alike `detection` and `object` are, from 0 to 1. For keypoints that is OKS, and otherwise IoU.
    /// For a crowd, the intersection is divided by the detection's own area and not by the union.
    pub fn similarity(self, detection: &Detection, object: &Object) -> f64 {
        let [shared, detection_area, object_area] =
            match (self, detection.mask.as_ref().zip(object.mask.as_ref())) {
                (Self::Keypoints, _) => return keypoints(detection, object),
                (Self::Masks, Some((found, known))) => {
                    [found.shared(known), found.area(), known.area()].map(|area| area as f64)
                }
                _ => [shared(detection.bounds, object.bounds), area(detection.bounds), area(object.bounds)]
                    .map(f64::from),
            };
        if shared > 0.0 {
            shared / if object.is_crowd { detection_area } else { detection_area + object_area - shared }
        } else {
            0.0
        }
    }
}

/// COCO's object keypoint similarity (OKS).
fn keypoints(detection: &Detection, object: &Object) -> f64 {
    let count = detection.keypoints.len();
    let is_marked = |at: usize| object.keypoints.get(at).is_some_and(|[.., marked]| *marked > 0.0);
    let has_marks = (0..count).any(is_marked);
    let terms = detection.keypoints.iter().enumerate().filter(|(at, _)| is_marked(*at) || !has_marks).map(
        |(at, point)| {
            let miss = |axis: usize| {
                // If no keypoint is marked, the distance is taken to the box, grown by its own size on each side.
                let low = object.bounds[axis];
                let high = object.bounds[axis + 2];
                let outside = (2.0 * low - high - point[axis]).max(point[axis] - (2.0 * high - low)).max(0.0);
                f64::from(if has_marks { point[axis] - object.keypoints[at][axis] } else { outside })
            };
            // Other skeletons have no published sigmas, so each point gets the same one.
            let sigma = if count == SIGMAS.len() { SIGMAS[at] } else { 1.0 / count as f64 };
            (-(miss(0).powi(2) + miss(1).powi(2)) / (8.0 * sigma * sigma * (object.area + f64::EPSILON)))
                .exp()
        },
    );
    terms.clone().sum::<f64>() / terms.count() as f64
}
