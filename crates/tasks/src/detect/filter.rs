//! What the user can say about which detections are kept.

use report::{Result, error};

use super::families::{Rules, Suppression};
use crate::parameters::{Parameter, Parameters, Value};

/// What the help gives as the default of a parameter whose default depends on the model.
const FROM_THE_MODEL: &str = "the model's";
/// The most detections that can be asked for.
pub const MOST: usize = 10_000;
/// A tracker uses detections down to this score to carry on its tracks.
const WEAKEST_TRACKED: f32 = 0.1;

/// The score that a detection must pass.
pub const THRESHOLD: Parameter = Parameter {
    name: "threshold",
    value_name: "T",
    help: "Keep detections whose score is over this",
    default: FROM_THE_MODEL,
    parse: |text| {
        let share = text.parse().ok().filter(|share| (0.0..=1.0).contains(share));
        share.map(Value::Share).ok_or("write a number from 0 to 1")
    },
};
/// The IoU above which NMS drops the weaker of two boxes.
pub const IOU: Parameter =
    Parameter { name: "iou", help: "Drop a box that overlaps a better one by more than this", ..THRESHOLD };
/// The most detections in a picture.
pub const MAX_DETECTIONS: Parameter = Parameter {
    name: "max-detections",
    value_name: "N",
    help: "Keep at most so many detections in a picture",
    default: FROM_THE_MODEL,
    parse: |text| {
        let count = text.parse().ok().filter(|count| (1..=MOST).contains(count));
        count.map(Value::Count).ok_or("write a whole number from 1 to 10000")
    },
};
/// The classes to keep.
pub const CLASSES: Parameter = Parameter {
    name: "classes",
    value_name: "A,B",
    help: "Keep only these classes, by name or number",
    default: "all",
    parse: |text| Ok(Value::Words(text.split(',').map(|word| word.trim().to_owned()).collect())),
};
/// Whether objects are followed from frame to frame.
pub const TRACK: Parameter = Parameter {
    name: "track",
    value_name: "",
    help: "Follow objects from frame to frame, and give each a number",
    default: "",
    parse: |_| Ok(Value::On),
};

/// Parameters that set only the threshold.
pub fn with_threshold(threshold: f64) -> Parameters {
    Parameters::default().with(&THRESHOLD, Value::Share(threshold as f32))
}

/// For each of `labels`, whether one of `words` is its name or its number. With `None`, every class is chosen.
/// Fails if a word names no class.
pub fn classes_named(labels: &[String], words: Option<&[String]>) -> Result<Vec<bool>> {
    let mut wanted = vec![words.is_none(); labels.len()];
    for word in words.into_iter().flatten() {
        let named: Vec<usize> =
            (0..labels.len()).filter(|&id| labels[id].eq_ignore_ascii_case(word)).collect();
        let numbered = word.parse().ok().filter(|id| named.is_empty() && *id < labels.len());
        if named.is_empty() && numbered.is_none() {
            let some = labels[..labels.len().min(8)].join(", ");
            return Err(error!(Usage, "the model has no class `{word}`")
                .hint(format!("give numbers up to {}, or names such as: {some}", labels.len() - 1)));
        }
        named.into_iter().chain(numbered).for_each(|id| wanted[id] = true);
    }
    Ok(wanted)
}

/// The rules that pick the detections of one answer: the detector's own, with the user's parameters over them.
pub struct Filter {
    /// The score that a detection must pass. With tracking it is lowered, since weak detections continue tracks.
    pub threshold: f32,
    /// The IoU above which the weaker box is suppressed; `None` for no NMS.
    pub iou: Option<f32>,
    /// Whether a box can be suppressed by one of another class.
    pub across_classes: bool,
    /// The most detections in a picture.
    pub most: usize,
    /// Whether a candidate box counts once for each class, and not only for its best.
    pub every_class: bool,
    /// Whether each class is kept.
    pub wanted: Vec<bool>,
    /// With tracking, the score that starts a track.
    pub tracks_above: Option<f32>,
}

impl Filter {
    /// How many detections are picked: one more than the limit, so that an extra one shows that the answer is cut.
    pub fn picked(&self) -> usize {
        self.most + 1
    }

    /// Combines `rules` and `parameters`. Fails if `--classes` names a class that `labels` lacks.
    pub fn new(rules: &Rules, labels: &[String], parameters: &Parameters) -> Result<Self> {
        let (threshold, iou, every_class) = if parameters.scoring {
            rules.validation
        } else {
            (rules.threshold, rules.iou, rules.every_class)
        };
        let threshold = parameters.share(&THRESHOLD).unwrap_or(threshold as f32);
        let tracks_above = parameters.given(&TRACK).map(|_| threshold);
        Ok(Self {
            threshold: tracks_above.map_or(threshold, |_| threshold.min(WEAKEST_TRACKED)),
            iou: parameters.share(&IOU).or((rules.suppression != Suppression::None).then_some(iou as f32)),
            across_classes: rules.suppression == Suppression::AcrossClasses
                && !(parameters.scoring && rules.is_scored_by_class),
            most: parameters.count(&MAX_DETECTIONS).unwrap_or(rules.most),
            every_class,
            wanted: classes_named(labels, parameters.words(&CLASSES))?,
            tracks_above,
        })
    }
}
