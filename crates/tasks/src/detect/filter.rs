//! What the user can say about which detections are kept.

use report::{Result, error};

use super::families::{Rules, Suppression};
use crate::parameters::{Parameter, Parameters};

const FROM_THE_MODEL: &str = "the model's";
/// The most detections that can be asked for.
pub const MOST: usize = 10_000;
/// A tracker uses detections down to this score to carry on its tracks.
const WEAKEST_TRACKED: f32 = 0.1;

fn share(text: &str) -> Result<(), &'static str> {
    text.parse()
        .is_ok_and(|share: f32| (0.0..=1.0).contains(&share))
        .then_some(())
        .ok_or("write a number from 0 to 1")
}

const THRESHOLD: Parameter = Parameter {
    name: "threshold",
    value_name: "T",
    help: "Keep detections whose score is over this",
    default: FROM_THE_MODEL,
    check: share,
};
const IOU: Parameter =
    Parameter { name: "iou", help: "Drop a box that overlaps a better one by more than this", ..THRESHOLD };
const MAX_DETECTIONS: Parameter = Parameter {
    name: "max-detections",
    value_name: "N",
    help: "Keep at most so many detections in a picture",
    default: FROM_THE_MODEL,
    check: |text| {
        text.parse()
            .is_ok_and(|count| (1..=MOST).contains(&count))
            .then_some(())
            .ok_or("write a whole number from 1 to 10000")
    },
};
const CLASSES: Parameter = Parameter {
    name: "classes",
    value_name: "A,B",
    help: "Keep only these classes, by name or number",
    default: "all",
    check: |_| Ok(()),
};
const TRACK: Parameter = Parameter {
    name: "track",
    value_name: "",
    help: "Follow objects from frame to frame, and give each a number",
    default: "",
    check: |_| Ok(()),
};

pub const PARAMETERS: [Parameter; 5] = [THRESHOLD, IOU, MAX_DETECTIONS, CLASSES, TRACK];

/// Parameters that set only the threshold, which must be from 0 to 1.
pub fn with_threshold(threshold: f64) -> Parameters {
    let mut parameters = Parameters::default();
    parameters.set(&THRESHOLD, &threshold.to_string()).expect("it is from 0 to 1");
    parameters
}

/// A family's rules, with the user's choices over them.
pub struct Filter {
    pub threshold: f32,
    /// The overlap above which a box goes, if any does.
    pub iou: Option<f32>,
    /// Whether a box yields to one of another class.
    pub across_classes: bool,
    pub most: usize,
    pub every_class: bool,
    /// Whether each class is kept.
    pub wanted: Vec<bool>,
    /// With tracking, the score that starts a track.
    pub tracks_above: Option<f32>,
}

impl Filter {
    /// How many detections are picked. The one past the limit shows that the answer is cut.
    pub fn picked(&self) -> usize {
        self.most + 1
    }

    pub fn new(rules: &Rules, labels: &[String], parameters: &Parameters) -> Result<Self> {
        let (threshold, iou, every_class) = if parameters.scoring {
            rules.validation
        } else {
            (rules.threshold, rules.iou, rules.every_class)
        };
        let share = |parameter| parameters.given(parameter).map(|_| parameters.get::<f32>(parameter));
        let threshold = share(&THRESHOLD).unwrap_or(threshold as f32);
        let tracks_above = parameters.given(&TRACK).map(|_| threshold);
        let mut wanted = vec![parameters.given(&CLASSES).is_none(); labels.len()];
        for word in parameters.given(&CLASSES).into_iter().flat_map(|list| list.split(',')).map(str::trim) {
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
        Ok(Self {
            threshold: tracks_above.map_or(threshold, |_| threshold.min(WEAKEST_TRACKED)),
            iou: share(&IOU).or((rules.suppression != Suppression::None).then_some(iou as f32)),
            across_classes: rules.suppression == Suppression::AcrossClasses
                && !(parameters.scoring && rules.is_scored_by_class),
            most: parameters.given(&MAX_DETECTIONS).map_or(rules.most, |_| parameters.get(&MAX_DETECTIONS)),
            every_class,
            wanted,
            tracks_above,
        })
    }
}
