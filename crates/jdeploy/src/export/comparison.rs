//! A library's own answer for one picture, and how near ours must be to it.
//!
//! Both come from fp32 on the host. The limits leave room only for two libraries' ways to resize a picture or a map.

use std::path::Path;

use graph::npy;
use report::{Result, count};
use serde::Deserialize;
use tasks::Prediction;
use tasks::check::relative_error;
use tasks::classify::TOP;
use tasks::detect::{Detection, InstanceMask, MAX_DETECTIONS, THRESHOLD, corners};
use tasks::parameters::{Parameters, Value};
use vision::card::Size;

/// The greatest relative error of probabilities, of an embedding and of a depth map.
const MOST_ERROR: f64 = 0.05;
/// A relative error that rounding alone can give.
const ROUNDING: f64 = 1e-4;
/// The least share of a mask's pixels that are the same.
const LEAST_EQUAL: f64 = 0.97;
/// How many of each side's best detections are looked for among all of the other's.
const BEST: usize = 20;
/// Among the [`BEST`] detections, each with at least this score must have a match on the other side.
/// Weaker ones may lack a match, up to a quarter of the list.
const CLEAR: f32 = 0.25;
/// The least score that the exporter asks a library for.
const LEAST_SCORE: f32 = 1e-7;
/// How far the logits of two scores may be apart.
const SCORE_SLACK: f32 = 0.25;
/// How far a corner or a keypoint may be from its match, as a share of the box's diagonal.
const PLACE_SLACK: f32 = 0.03;
/// The least share of the pixels in the matched detections' boxes on which their masks agree.
/// IoU is not used: a weak detection's mask is scattered pixels, whose IoU depends on the library's interpolation.
const LEAST_EQUAL_IN_BOXES: f32 = 0.93;

/// How two answers compare.
pub struct Outcome {
    pub agrees: bool,
    pub text: String,
}

/// The `answer.json` that the exporter writes. An answer that is not a list of detections is a .npy file beside it.
#[derive(Deserialize)]
pub struct LibraryAnswer {
    /// The library's name and version.
    pub library: String,
    /// Whether the picture was cropped to the input's proportions first.
    #[serde(default)]
    pub cropped: bool,
    #[serde(default)]
    detections: Vec<LibraryDetection>,
}

/// One detection by the library. `id` is its class, and `bounds` is left, top, right and bottom in pixels.
#[derive(Deserialize)]
struct LibraryDetection {
    id: usize,
    score: f32,
    #[serde(rename = "box")]
    bounds: [f32; 4],
    /// The corners of its oriented box.
    #[serde(default)]
    corners: Vec<[f32; 2]>,
    #[serde(default)]
    keypoints: Vec<[f32; 2]>,
    /// The pixels at which its mask turns on and off, counted row by row.
    mask: Option<Vec<usize>>,
}

/// Parameters that give every class, and detections of any score.
pub fn parameters() -> Parameters {
    Parameters::default()
        .with(&TOP, Value::Count(usize::MAX))
        .with(&THRESHOLD, Value::Share(LEAST_SCORE))
        .with(&MAX_DETECTIONS, Value::Count(100))
}

/// Compares two arrays by their relative error. `what` names the values in the outcome's text.
fn numbers(what: &str, actual: &[f32], expected: &[f32]) -> Outcome {
    let error = if actual.len() == expected.len() { relative_error(actual, expected) } else { f64::INFINITY };
    Outcome { agrees: error <= MOST_ERROR, text: format!("the {what} have a relative error of {error:.1e}") }
}

/// Compares depth maps. A nearly flat map is close to any map of the same mean.
/// So our error must also be at most a quarter of the error that a constant map would have.
fn depths(actual: &[f32], expected: &[f32]) -> Outcome {
    let Outcome { agrees, text } = numbers("depths", actual, expected);
    let mean = expected.iter().map(|&depth| f64::from(depth)).sum::<f64>() / expected.len() as f64;
    let of_flat_map = relative_error(&vec![mean as f32; expected.len()], expected);
    let has_its_relief = || relative_error(actual, expected) <= (of_flat_map / 4.0).max(ROUNDING);
    let text = format!("{text}, where a flat map has {of_flat_map:.1e}");
    Outcome { agrees: agrees && has_its_relief(), text }
}

impl LibraryAnswer {
    /// Compares `actual`, which is for a picture of this `size`, with the answer in `folder`.
    pub fn compare(&self, actual: &Prediction, size: Size, folder: &Path) -> Result<Outcome> {
        let read = |name: &str| npy::read(&folder.join(format!("{name}.npy"))).map(|tensor| tensor.data);
        if let Some(ranked) = actual.top() {
            let mut by_class = ranked.to_vec();
            by_class.sort_by_key(|class| class.id);
            let probabilities: Vec<f32> = by_class.iter().filter_map(|class| class.probability).collect();
            return Ok(numbers("probabilities", &probabilities, &read("probabilities")?));
        }
        if let Some(embedding) = actual.embedding() {
            return Ok(numbers("embeddings", embedding, &read("embedding")?));
        }
        if let Some(map) = actual.depth() {
            return Ok(depths(map.values(), &read("depth")?));
        }
        if let Some(mask) = actual.mask() {
            let equal =
                mask.ids().zip(read("classes")?).filter(|&(ours, theirs)| ours as f32 == theirs).count();
            let share = equal as f64 / (size.width * size.height) as f64;
            let text = format!("{:.1}% of the pixels have the same class", 100.0 * share);
            return Ok(Outcome { agrees: share >= LEAST_EQUAL, text });
        }
        Ok(match actual.detections() {
            Some(detections) => self.compare_detections(detections, size),
            None => Outcome { agrees: false, text: format!("we take its task to be `{}`", actual.task()) },
        })
    }

    /// Compares `ours` with the library's detections for a picture of this `size`.
    /// They agree if each side has the other's best detections, and the matched masks are nearly equal.
    fn compare_detections(&self, ours: &[Detection], size: Size) -> Outcome {
        let mut theirs: Vec<&LibraryDetection> = self.detections.iter().collect();
        theirs.sort_by(|a, b| b.score.total_cmp(&a.score));
        let match_of =
            |other: &LibraryDetection| ours.iter().find(|detection| other.is_match(detection, size));
        let has_match = |detection: &Detection| theirs.iter().any(|other| other.is_match(detection, size));
        // For each side's best detections: the score, and whether the other side has it.
        let found_by_us: Vec<_> =
            theirs.iter().take(BEST).map(|other| (other.score, match_of(other).is_some())).collect();
        let found_by_them: Vec<_> = ours
            .iter()
            .take(BEST)
            .filter(|detection| !is_speck(detection))
            .map(|detection| (detection.score, has_match(detection)))
            .collect();
        let missed = |best: &[(f32, bool)]| best.iter().filter(|(_, is_found)| !is_found).count();
        let is_enough = |best: &[(f32, bool)]| {
            4 * missed(best) <= best.len() && best.iter().all(|&(score, is_found)| is_found || score < CLEAR)
        };

        let mut unequal = 0;
        let mut in_boxes = 0.0;
        for other in theirs.iter().take(BEST) {
            if let Some((detection, mask)) = match_of(other).zip(other.mask.as_ref()) {
                unequal += unequal_pixels(detection.mask.as_ref(), mask);
                in_boxes += area(detection);
            }
        }
        let equal_in_boxes = (in_boxes > 0.0).then(|| 1.0 - unequal as f32 / in_boxes);

        let matched = found_by_us.len() - missed(&found_by_us);
        let mut text = format!("we have {matched} of its best {}", count(found_by_us.len(), "detection"));
        if missed(&found_by_them) > 0 {
            text += &format!(" but {} that it lacks", missed(&found_by_them));
        }
        text.extend(equal_in_boxes.map(|share| format!(", whose masks are {:.1}% equal", 100.0 * share)));
        let do_masks_agree = equal_in_boxes.is_none_or(|share| share >= LEAST_EQUAL_IN_BOXES);
        Outcome { agrees: is_enough(&found_by_us) && is_enough(&found_by_them) && do_masks_agree, text }
    }
}

/// The area of the detection's box, in pixels.
fn area(detection: &Detection) -> f32 {
    let [left, top, right, bottom] = detection.bounds;
    (right - left) * (bottom - top)
}

/// Whether the detection's mask covers under 1% of its box.
/// A library drops a detection whose mask is empty, so such a detection need not have a match.
fn is_speck(detection: &Detection) -> bool {
    detection.mask.as_ref().is_some_and(|mask| (mask.area() as f32) < 0.01 * area(detection))
}

/// The number of pixels that are in only one of two masks.
/// `theirs` lists the row-major pixel indices at which the library's mask turns on and off.
fn unequal_pixels(ours: Option<&InstanceMask>, theirs: &[usize]) -> usize {
    let runs = theirs.as_chunks::<2>().0;
    let area: usize = runs.iter().map(|[start, end]| end - start).sum();
    let Some(ours) = ours else { return area };
    let is_theirs =
        |[x, y]: &[usize; 2]| theirs.partition_point(|&turn| turn <= y * ours.size().width + x) % 2 == 1;
    let shared = ours.pixels().filter(is_theirs).count();
    area + ours.area() - 2 * shared
}

impl LibraryDetection {
    /// Whether `detection` is the same detection, in a picture of this `size`.
    fn is_match(&self, detection: &Detection, size: Size) -> bool {
        let logit = |score: f32| (score.min(0.99) / (1.0 - score.min(0.99))).ln();
        // Some libraries leave points outside the picture.
        let inside = |[x, y]: [f32; 2]| [x.clamp(0.0, size.width as f32), y.clamp(0.0, size.height as f32)];
        let [left, top, right, bottom] = self.bounds;
        let reach = 1.0 + PLACE_SLACK * (right - left).hypot(bottom - top);
        let is_near = |a: [f32; 2], b: [f32; 2]| {
            let [a, b] = [a, b].map(inside);
            (a[0] - b[0]).hypot(a[1] - b[1]) <= reach
        };
        let [x1, y1, x2, y2] = detection.bounds;
        let our_corners = detection.oriented.map(corners);
        let has_corner =
            |&corner: &[f32; 2]| our_corners.iter().flatten().any(|&other| is_near(other, corner));
        let mut keypoints = self.keypoints.iter().zip(&detection.keypoints);
        self.id == detection.id
            && (logit(self.score) - logit(detection.score)).abs() <= SCORE_SLACK
            && is_near([left, top], [x1, y1])
            && is_near([right, bottom], [x2, y2])
            && self.corners.iter().all(has_corner)
            && self.keypoints.len() == detection.keypoints.len()
            && keypoints.all(|(&point, &[x, y, _])| is_near(point, [x, y]))
    }
}
