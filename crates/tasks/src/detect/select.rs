//! Picks the detections from a network's outputs, on the CPU.

use graph::Tensor;
use report::{Result, error};
use vision::geometry::{Between, spans};

use super::filter::Filter;
use super::outputs::Extra;
use super::overlap::{iou, probiou};
use super::placement::{Kept, Placement};
use super::{Detection, Detector, InstanceMask};
use crate::Query;

/// The highest score that can still be a probability, with room for quantisation error.
pub const HIGHEST_SCORE: f32 = 1.05;

/// One of the network's candidate boxes with one class, and its score for that class.
#[derive(Clone, Copy)]
struct Pair {
    candidate: usize,
    class: usize,
    score: f32,
}

/// The pairs in `scores` (1 x classes x candidates) that pass the threshold and the classes of `filter`, best first.
/// Equal scores are ordered by candidate, and then by class.
fn ranked(scores: &Tensor, filter: &Filter) -> Vec<Pair> {
    let candidates = scores.shape[2];
    let mut pairs = Vec::new();
    // Each candidate's best pair. The list is empty if a candidate counts for every class.
    let mut best =
        vec![Pair { candidate: 0, class: 0, score: 0.0 }; if filter.every_class { 0 } else { candidates }];
    for (class, row) in scores.data.chunks_exact(candidates).enumerate() {
        for (candidate, &score) in row.iter().enumerate().filter(|(_, score)| **score > filter.threshold) {
            let pair = Pair { candidate, class, score };
            match best.get_mut(candidate) {
                Some(best) if score > best.score => *best = pair,
                Some(_) => {}
                None => pairs.push(pair),
            }
        }
    }
    pairs.extend(best.into_iter().filter(|pair| pair.score > 0.0));
    pairs.retain(|pair| filter.wanted[pair.class]);
    pairs.sort_unstable_by(|a, b| {
        b.score.total_cmp(&a.score).then((a.candidate, a.class).cmp(&(b.candidate, b.class)))
    });
    pairs
}

/// Picks the detections in `outputs` by threshold and NMS, and maps them to the picture. The best comes first.
/// The outputs are the scores, the boxes, any extras, and any mask prototypes.
pub fn detections(detector: &Detector, outputs: &[Tensor], query: Query) -> Result<Vec<Detection>> {
    let shapes = &detector.outputs;
    let filter = detector.filter(query.parameters)?;
    let pairs = ranked(&outputs[0], &filter);
    if let Some(best) = pairs.first().filter(|best| best.score > HIGHEST_SCORE) {
        return Err(error!(
            Input,
            "the model gives a score of {}, so it is not one of {}", best.score, detector.family.about
        )
        .hint("name its family with `--head`, or take its tensors as they are with `--task raw`"));
    }
    let bounds = |pair: &Pair| shapes.bounds(&outputs[1], pair.candidate);
    let turned = |pair: &Pair| (bounds(pair), outputs[2].data[pair.candidate]);
    let mut kept: Vec<Pair> = Vec::new();
    for (rank, pair) in pairs.iter().enumerate() {
        let is_rival = |other: &&Pair| filter.across_classes || other.class == pair.class;
        let is_suppressed = filter.iou.is_some_and(|limit| match shapes.extra {
            // An oriented box is suppressed even by one that has itself been suppressed.
            Extra::Angle => pairs[..rank]
                .iter()
                .filter(is_rival)
                .any(|other| probiou(turned(pair), turned(other)) > limit),
            _ => kept.iter().filter(is_rival).any(|other| iou(bounds(pair), bounds(other)) > limit),
        });
        if !is_suppressed {
            kept.push(*pair);
        }
        if kept.len() == filter.picked() {
            break;
        }
    }
    let placement = Placement::new(detector, query.size);
    let detection = |pair: &Pair| {
        let extras: Vec<f32> =
            outputs.get(2).into_iter().flat_map(|output| shapes.column(output, pair.candidate)).collect();
        let kept = Kept { class: pair.class, score: pair.score, bounds: bounds(pair), extras };
        let mut detection = placement.detection(detector, &kept);
        detection.mask = outputs
            .get(3)
            .map(|prototypes| mask(detector, &kept.extras, prototypes, detection.bounds, query));
        detection
    };
    Ok(kept.iter().map(detection).collect())
}

/// The pixels within `bounds` where the sum of the weighted prototypes, enlarged bilinearly, is above 0.
fn mask(
    detector: &Detector,
    weights: &[f32],
    prototypes: &Tensor,
    bounds: [f32; 4],
    query: Query,
) -> InstanceMask {
    let height = prototypes.shape[2];
    let width = prototypes.shape[3];
    let spans = spans(&detector.recipe.input, query.size);
    let [left, top, right, bottom] = bounds.map(|at| at.ceil() as usize);
    let rows: Vec<Option<Between>> = (top..bottom).map(|y| spans[1].inverse(y, height, false)).collect();
    let mut logits = vec![0.0; width * height];
    let first = rows.iter().flatten().next();
    let last = rows.iter().flatten().next_back();
    // Only the rows of the prototypes that the box touches are summed.
    let band = first.map_or(0, |row| row.low * width)..last.map_or(0, |row| (row.high + 1) * width);
    for (weight, prototype) in weights.iter().zip(prototypes.data.chunks_exact(width * height)) {
        logits[band.clone()]
            .iter_mut()
            .zip(&prototype[band.clone()])
            .for_each(|(sum, value)| *sum += weight * value);
    }
    let mut mask = InstanceMask::empty(query.size);
    for (x, column) in (left..right).filter_map(|x| Some((x, spans[0].inverse(x, width, false)?))) {
        let mix = |low: f32, high: f32, fraction: f32| low + (high - low) * fraction;
        let across = |row: usize| {
            mix(logits[row * width + column.low], logits[row * width + column.high], column.fraction)
        };
        for (y, row) in (top..).zip(&rows) {
            if row.is_some_and(|row| mix(across(row.low), across(row.high), row.fraction) > 0.0) {
                mask.add(x, y, 1);
            }
        }
    }
    mask
}
