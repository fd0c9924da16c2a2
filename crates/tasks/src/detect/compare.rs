//! Compares a board's detections with the host's.
//!
//! Rounding can move a score across the threshold, or change which of two near duplicates survives NMS.
//! So the two lists need not be equal.
//! Each of the board's detections must match one of the host's candidates, whether the host kept that or not.
//! No detection that is clearly above the threshold on the host may be missing.

use graph::Tensor;
use report::{Result, count};

use super::outputs::Extra;
use super::overlap::{area, iou};
use super::placement::{Kept, Placement};
use super::{Detection, Detections, Detector};
use crate::Comparison;
use crate::check::Agreement;

/// Two scores may always differ by this much, however tight the tolerance is.
const LEAST_SLACK: f32 = 0.005;

/// How far apart two boxes are: the greatest distance between matching sides, relative to the larger box's size.
/// `pixel` is the size of an input pixel in the picture. 20 of those are added to the size, to be fair to small boxes.
fn distance(a: [f32; 4], b: [f32; 4], pixel: f32) -> f32 {
    (0..4).map(|side| (a[side] - b[side]).abs()).fold(0.0, f32::max)
        / (area(a).max(area(b)).sqrt() + 20.0 * pixel)
}

/// Whether the board's detections agree with the host's. The details are written to `agreement`.
pub fn compare(detector: &Detector, answers: Comparison, agreement: &mut Agreement) -> Result<bool> {
    let Comparison { outputs, query, limits, .. } = answers;
    let [actual, expected] = [answers.actual, answers.expected].map(|answer| answer.downcast::<Detections>());
    let shapes = &detector.outputs;
    let filter = detector.filter(query.parameters)?;
    let placement = Placement::new(detector, query.size);
    let slack = (limits.error as f32).max(LEAST_SLACK);
    // The size of one input pixel in the picture's pixels.
    let pixel = placement.lines[0][0].max(placement.lines[1][0]);
    // If the network picks its queries by TopK, rounding changes which take part, and so the others' results too.
    let slack = if detector.keeps_order { slack } else { 3.0 * slack };

    // Whether `outputs` hold a candidate with nearly the class score, the box and the keypoints of `detection`.
    let is_candidate = |detection: &Detection, outputs: &[Tensor]| {
        let scores =
            outputs[0].data[detection.id * shapes.candidates..][..shapes.candidates].iter().enumerate();
        scores.filter(|(_, score)| (**score - detection.score).abs() <= slack).any(|(candidate, &score)| {
            let extras = outputs
                .get(2)
                .into_iter()
                .flat_map(|output| shapes.column(output, candidate))
                .take(shapes.extra.numbers());
            let kept = Kept {
                class: detection.id,
                score,
                bounds: shapes.bounds(&outputs[1], candidate),
                extras: extras.collect(),
            };
            let decoded = placement.detection(detector, &kept);
            let reach = slack * (area(decoded.bounds).sqrt() + 20.0 * pixel);
            let mut points = decoded.keypoints.iter().zip(&detection.keypoints);
            distance(decoded.bounds, detection.bounds, pixel) <= slack
                && points.all(|(a, b)| (a[0] - b[0]).hypot(a[1] - b[1]) <= 2.0 * reach)
        })
    };
    // The score that a detection needs to be in the board's answer: the threshold, or the last one's if it is full.
    let floor =
        if actual.all.len() == filter.most { actual.all[filter.most - 1].score } else { filter.threshold };
    let is_clear = |detection: &&Detection| detection.score > floor + slack;
    // With a TopK, weak queries come and go, so only detections that are clearly above the floor must match.
    let counts = |detection: &&Detection| detector.keeps_order || is_clear(detection);
    let unmatched =
        actual.all.iter().filter(counts).filter(|on_board| !is_candidate(on_board, outputs[1])).count();

    let is_same_box =
        |a: &Detection, b: &Detection| a.id == b.id && distance(a.bounds, b.bounds, pixel) <= slack;
    // A detection of the host's is not missing if the board has it, or has one that could have suppressed it.
    let covers = |on_board: &Detection, on_host: &Detection| {
        let overlap = if shapes.extra == Extra::Angle { 0.1 } else { 0.5 * filter.iou.unwrap_or(1.0) };
        on_board.score >= on_host.score - slack
            && (is_same_box(on_board, on_host) || iou(on_board.bounds, on_host.bounds) > overlap)
    };
    let missing = expected
        .all
        .iter()
        .filter(is_clear)
        .filter(|on_host| !actual.all.iter().any(|on_board| covers(on_board, on_host)))
        .count();
    // Far more detections than the host's fail the check, since duplicates would pass the tests above.
    let too_many = actual.all.len() > 2 * expected.all.len() + 2
        && actual.all.iter().filter(is_clear).count() > 2 * expected.all.len();

    // For each mask of the host's: its best IoU with a mask of the same box on the board, and its area as a weight.
    let masks = expected.all.iter().filter_map(|on_host| {
        let same_boxes = actual.all.iter().filter(|on_board| is_same_box(on_board, on_host));
        let mask = on_host.mask.as_ref()?;
        let overlaps = same_boxes.filter_map(|on_board| Some(on_board.mask.as_ref()?.iou(mask)));
        Some((overlaps.reduce(f64::max)?, mask.area() as f64))
    });
    let [shared, total] =
        masks.fold([0.0; 2], |[shared, total], (iou, area)| [shared + iou * area, total + area]);
    let mask_iou = (total > 0.0).then(|| shared / total);

    let mut text =
        format!("{} where the host has {}", count(actual.all.len(), "detection"), expected.all.len());
    text.extend((unmatched > 0).then(|| format!(", {unmatched} of them unlike any of its candidates")));
    text.extend((missing > 0).then(|| format!(", and {missing} of its own missing")));
    text.extend(mask_iou.map(|iou| format!(", masks' IoU {iou:.3}")));
    agreement.answer = Some(text);
    Ok(unmatched + missing == 0
        && !too_many
        && mask_iou.is_none_or(|iou| iou >= 1.0 - 4.0 * f64::from(slack)))
}
