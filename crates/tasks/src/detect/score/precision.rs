//! Matches one class's detections with its known objects, and averages their precision as COCO does.

use super::Object;
use super::similarity::Measure;
use crate::detect::Detection;

/// The number of IoU or OKS thresholds: 0.50 to 0.95.
const THRESHOLDS: usize = 10;
/// The number of recalls at which precision is sampled: 0 to 1.
const RECALLS: usize = 101;

/// The true and false positives among one class's detections, in one picture or in several.
#[derive(Default)]
pub struct Tally {
    /// The number of known objects that count, which excludes crowds.
    pub objects: usize,
    /// Each detection's score, and at each threshold whether it is a true positive; `None` if it is ignored.
    detections: Vec<(f32, [Option<bool>; THRESHOLDS])>,
}

impl Tally {
    /// Matches one picture's `detections`, which come best first, greedily with its known `objects`.
    pub fn of(measure: Measure, detections: &[&Detection], mut objects: Vec<&Object>) -> Self {
        // The objects that count come first. The others, such as crowds, are matched only if none of those fits.
        objects.sort_by_key(|object| !measure.counts(object));
        let counted = objects.iter().filter(|object| measure.counts(object)).count();
        // Whether each object has been matched, at each threshold.
        let mut taken = vec![[false; THRESHOLDS]; objects.len()];
        let judge = |detection: &&Detection| {
            let similarities: Vec<f64> =
                objects.iter().map(|object| measure.similarity(detection, object)).collect();
            let outcome = |threshold: usize| {
                let is_free = |&at: &usize| {
                    (!taken[at][threshold] || objects[at].is_crowd)
                        && similarities[at] >= 0.5 + 0.05 * threshold as f64
                };
                let best = |range: std::ops::Range<usize>| {
                    range.filter(is_free).max_by(|&a, &b| similarities[a].total_cmp(&similarities[b]))
                };
                let Some(at) = best(0..counted).or_else(|| best(counted..objects.len())) else {
                    return Some(false);
                };
                taken[at][threshold] = true;
                (at < counted).then_some(true)
            };
            (detection.score, std::array::from_fn(outcome))
        };
        Self { objects: counted, detections: detections.iter().take(measure.most()).map(judge).collect() }
    }

    /// Adds the tally of another picture.
    pub fn extend(&mut self, other: &Self) {
        self.objects += other.objects;
        self.detections.extend(&other.detections);
    }

    /// AP over all thresholds, and AP50. `None` if the class has no objects.
    pub fn average_precisions(&self) -> Option<[f64; 2]> {
        let mut ranked = self.detections.clone();
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        let at_threshold = |threshold: usize| {
            // The recall and the precision at each true positive.
            let outcomes = (1..).zip(ranked.iter().filter_map(|(_, outcomes)| outcomes[threshold]));
            let hits = (1..).zip(outcomes.filter(|(_, is_right)| *is_right));
            let mut curve: Vec<[f64; 2]> = hits
                .map(|(right, (all, _)): (u32, (u32, _))| {
                    [self.objects as f64, all.into()].map(|whole| f64::from(right) / whole)
                })
                .collect();
            // Each precision is raised to the best at any higher recall.
            for at in (1..curve.len()).rev() {
                curve[at - 1][1] = curve[at - 1][1].max(curve[at][1]);
            }
            let at_recall = |step: usize| {
                curve
                    .get(curve.partition_point(|[recall, _]| *recall < step as f64 * 0.01))
                    .map_or(0.0, |[_, precision]| *precision)
            };
            (0..RECALLS).map(at_recall).sum::<f64>() / RECALLS as f64
        };
        (self.objects > 0)
            .then(|| [(0..THRESHOLDS).map(at_threshold).sum::<f64>() / THRESHOLDS as f64, at_threshold(0)])
    }
}
