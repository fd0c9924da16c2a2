//! How far one model's detections are from another's.
//!
//! A detection's weight is its score less a low threshold, so one that just crosses the threshold matters little.
//! A matched pair keeps the lesser of its weights, times the similarity of its shapes.
//! All other weight counts as changed.

use super::Detections;
use super::overlap::{area, iou, probiou};
use super::{Detection, filter};
use crate::{Answer, Deviation, Measure};

/// Both models' detections are taken down to this score.
const THRESHOLD: f64 = 0.1;
/// A keypoint's similarity falls linearly, and reaches 0 at this share of its box's size.
/// That is about the rate at which a shift changes COCO's OKS against the truth.
/// OKS itself is flat around zero, so between two models it would hide the small shifts that rounding causes.
const KEYPOINT_REACH: f32 = 0.25;

/// How a quantised detector is compared with its float source.
pub const MEASURE: Measure = Measure {
    about: "the detections and their scores",
    tolerance: 0.1,
    parameters: || filter::with_threshold(THRESHOLD),
    between: |actual, expected| deviation(detections(actual), detections(expected)),
};

fn detections(answer: &dyn Answer) -> &[Detection] {
    &answer.downcast::<Detections>().all
}

/// How much a detection counts: its score less the threshold.
fn weight(detection: &Detection) -> f64 {
    (f64::from(detection.score) - THRESHOLD).max(0.0)
}

/// How alike two detections are, from 0 to 1: the least of their boxes' IoU, masks' IoU and keypoint similarity.
fn similarity(actual: &Detection, expected: &Detection) -> f64 {
    let turned = |[x, y, width, height, angle]: [f32; 5]| {
        ([x - 0.5 * width, y - 0.5 * height, x + 0.5 * width, y + 0.5 * height], angle)
    };
    let boxes = match actual.oriented.zip(expected.oriented) {
        Some((a, b)) => probiou(turned(a), turned(b)),
        None if actual.bounds == expected.bounds => 1.0,
        None => iou(actual.bounds, expected.bounds),
    };
    let masks = if boxes > 0.0 { actual.mask.as_ref().zip(expected.mask.as_ref()) } else { None };
    let reach = KEYPOINT_REACH * area(expected.bounds).max(1.0).sqrt();
    // The keypoints' similarities are averaged, each weighted by its expected score.
    let [near, seen] =
        actual.keypoints.iter().zip(&expected.keypoints).fold([0.0; 2], |[near, seen], (a, b)| {
            let distance = (a[0] - b[0]).hypot(a[1] - b[1]);
            [near + b[2] * (1.0 - distance / reach).max(0.0), seen + b[2]]
        });
    let keypoints = if seen > 0.0 { near / seen } else { 1.0 };
    f64::from(boxes.min(keypoints)).min(masks.map_or(1.0, |(a, b)| a.iou(b)))
}

/// Pairs each `expected` detection greedily with the most alike of its class in `actual`, and sums the lost weight.
fn deviation(actual: &[Detection], expected: &[Detection]) -> Deviation {
    let total: f64 = actual.iter().chain(expected).map(weight).sum();
    let mut unpaired: Vec<&Detection> = actual.iter().collect();
    let mut kept = 0.0_f64;
    for wanted in expected {
        let same_class = unpaired.iter().enumerate().filter(|(_, found)| found.id == wanted.id);
        let pairs =
            same_class.map(|(at, found)| (at, weight(found).min(weight(wanted)) * similarity(found, wanted)));
        if let Some((at, shared)) = pairs.max_by(|a, b| a.1.total_cmp(&b.1)).filter(|pair| pair.1 > 0.0) {
            unpaired.swap_remove(at);
            kept += 2.0 * shared;
        }
    }
    Deviation { changed: (total - kept).max(0.0), total }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lower_score_a_moved_box_another_class_and_moved_keypoints_each_count() {
        let one = Detection {
            score: 0.9,
            bounds: [0.0, 0.0, 100.0, 100.0],
            keypoints: vec![[50.0, 50.0, 1.0], [0.0, 0.0, 0.0]],
            ..Detection::default()
        };
        let expected = [one.clone()];
        let moved = |by: f32| {
            vec![Detection { keypoints: vec![[50.0 + by, 50.0, 1.0], [99.0, 99.0, 0.0]], ..one.clone() }]
        };
        let changes = [
            (vec![one.clone()], 0.0),
            (vec![], 1.0),
            (vec![one.clone(), one.clone()], 1.0 / 3.0),
            (vec![Detection { score: 0.5, ..one.clone() }], 1.0 / 3.0),
            (vec![Detection { id: 1, ..one.clone() }], 1.0),
            (vec![Detection { bounds: [0.0, 0.0, 100.0, 80.0], ..one.clone() }], 0.2),
            (moved(2.0), 0.08),
            (moved(10.0), 0.4),
            (moved(40.0), 1.0),
        ];
        for (actual, share) in changes {
            assert!((deviation(&actual, &expected).share() - share).abs() < 1e-4, "{actual:?}");
        }
    }
}
