//! `detect`: boxes, with instance masks, keypoints, angles and tracks where they apply.
//!
//! A [family](families) rewrites the end of a detector's graph to give [the same outputs](outputs) as any
//! other, so one decoder on the CPU and one set of kernels serve them all.

mod coco_classes;
mod compare;
mod detection;
mod deviation;
mod export;
mod families;
mod filter;
mod gpu;
mod mask;
mod outputs;
mod overlap;
mod overlay;
mod polygon;
mod recognise;
mod reports;
mod score;
mod select;
mod table;
mod track;

use std::path::Path;

use graph::Tensor;
use report::{Result, count, ensure, error};
use serde_json::{Value, json};
use vision::card::{Layout, Scores, Size};
use vision::{Picture, Settings, labels};

use crate::check::Agreement;
use crate::evidence::{Evidence, or_raw};
use crate::files::{Report, ReportKind};
use crate::parameters::Parameters;
use crate::truth::{Known, Scorer, TruthFlag};
use crate::{
    Array, Comparison, Decoder, Decoding, Definition, Follow, GpuDecoder, Output, Prediction, Query, Recipe,
    Row, Task,
};
pub use detection::Detection;
use families::{Family, Rules, Suppression};
use filter::Filter;
pub use mask::InstanceMask;
use outputs::Outputs;

/// The task.
pub static TASK: Definition = Definition {
    name: "detect",
    command: "detect",
    about: "Find objects: gives boxes, and masks, keypoints or angles if the model has them",
    adopt: recognise::adopt,
    open,
    rows,
    reports: &[reports::COCO, reports::YOLO],
    draws: true,
    parameters: &filter::PARAMETERS,
    truth: Some(TruthFlag {
        value_name: "PATH",
        help: "Report COCO's mAP against this COCO JSON file, or this folder or data.yaml of YOLO labels",
    }),
    measure: Some(deviation::MEASURE),
    ..Definition::PLAIN
};

/// How many detections people are shown in a list.
const MOST_ROWS: usize = 20;

fn open(evidence: &Evidence) -> Result<Decoding> {
    let settings = evidence.settings;
    let Some((outputs, head)) = Outputs::of(evidence.outputs).zip(settings.head.as_deref()) else {
        return Err(or_raw(error!(Unsupported, "the model is no detector of a family that we know")));
    };
    let family = families::named(head)?;
    for (key, value) in [("threshold", settings.threshold), ("iou", settings.iou)] {
        ensure!(
            value.is_none_or(|value| (0.0..=1.0).contains(&value)),
            Input,
            "the card's `{key}` must be from 0 to 1"
        );
    }
    let rules = Rules {
        threshold: settings.threshold.unwrap_or(family.rules.threshold),
        iou: settings.iou.unwrap_or(family.rules.iou),
        ..family.rules
    };
    let labels = labels::names(settings.labels.as_ref(), Some(outputs.classes), false)?;
    // The first of the usual colours is a background's black.
    let colors = match &settings.colors {
        Some(listing) => labels::colors(Some(listing), &labels)?,
        None => labels::colors(None, &vec![String::new(); labels.len() + 1])?.split_off(1),
    };
    let mut output = Output::new(Task::new(&TASK), Layout::Nchw, outputs.classes, Output::POINT);
    output.scores = Scores::Probabilities;
    let recipe = Recipe { labels, colors, ..evidence.recipe(output)? };
    let keeps_order = evidence.graph.is_none_or(|graph| !export::chooses_queries(graph));
    Ok(Decoding::by(Detector { recipe, outputs, family, rules, keeps_order }))
}

fn rows(json: &Value) -> Vec<Row> {
    let all = json["detections"].as_array().map_or(&[][..], Vec::as_slice);
    let mut rows = Row::of_classes(&all[..all.len().min(MOST_ROWS)].into(), "score");
    for (row, detection) in rows.iter_mut().zip(all) {
        row.label.extend(detection["track"].as_u64().map(|track| format!(" #{track}")));
        let [x1, y1, x2, y2] = [0, 1, 2, 3].map(|at| detection["box"][at].as_f64().unwrap_or(0.0));
        row.label += &format!(" at {x1:.0},{y1:.0} to {x2:.0},{y2:.0}");
    }
    match all.len() {
        0 => rows.push(Row::new("no detection", "")),
        more if more > MOST_ROWS => rows.push(Row::new(format!("and {} more", more - MOST_ROWS), "")),
        _ => {}
    }
    rows
}

/// A detector's answer.
#[derive(Default)]
pub(crate) struct Detections {
    /// The picture's width and height.
    size: [usize; 2],
    /// Best first.
    all: Vec<Detection>,
    /// The score above which a detection is drawn. Scoring asks for far weaker ones.
    drawn_above: f32,
}

impl Prediction {
    /// A detector's detections, best first.
    pub fn detections(&self) -> Option<&[Detection]> {
        self.get::<Detections>().map(|answer| &answer.all[..])
    }

    fn detected(&self) -> &Detections {
        self.get().expect("it is a detector's")
    }
}

struct Detector {
    recipe: Recipe,
    outputs: Outputs,
    family: &'static Family,
    rules: Rules,
    keeps_order: bool,
}

impl Detector {
    fn filter(&self, parameters: &Parameters) -> Result<Filter> {
        Filter::new(&self.rules, &self.recipe.labels, parameters)
    }

    /// The answer that has `all` detections but those whose mask is empty.
    fn answer(&self, query: Query, mut all: Vec<Detection>) -> Detections {
        all.retain(|detection| detection.mask.as_ref().is_none_or(|mask| mask.area() > 0));
        let (Size { width, height }, scoring) = (query.size, query.parameters.scoring);
        Detections {
            size: [width, height],
            all,
            drawn_above: if scoring { self.rules.threshold as f32 } else { 0.0 },
        }
    }
}

impl Decoder for Detector {
    type Answer = Detections;

    fn decode(&self, outputs: Vec<Tensor>, query: Query, answer: &mut Detections) -> Result<()> {
        *answer = self.answer(query, select::detections(self, &outputs, query)?);
        Ok(())
    }

    fn arrays<'a>(&self, answer: &'a Detections) -> Vec<Array<'a>> {
        detection::arrays(&answer.all)
    }

    fn json(&self, answer: &Detections, page: bool) -> Value {
        let each = |detection: &Detection| {
            let mut json = json!(detection);
            if page {
                json["color"] = json!(self.recipe.colors[detection.id]);
            }
            json
        };
        let [width, height] = answer.size;
        json!({"width": width, "height": height, "detections": answer.all.iter().map(each).collect::<Vec<_>>()})
    }

    fn outputs(&self) -> usize {
        self.outputs.count()
    }

    fn recipe(&self) -> Option<&Recipe> {
        Some(&self.recipe)
    }

    fn summary(&self) -> Option<String> {
        let Rules { threshold, iou, suppression, .. } = self.rules;
        let nms =
            if suppression == Suppression::None { "no NMS".into() } else { format!("NMS at IoU {iou}") };
        let classes = count(self.outputs.classes, "class");
        Some(format!(
            "{classes}{}, head `{}`, scores over {threshold}, {nms}",
            self.outputs.extra, self.family.name
        ))
    }

    fn on_gpu(&self) -> Option<&dyn GpuDecoder<Detections>> {
        Some(self)
    }

    fn settings(&self) -> Settings {
        let Rules { threshold, iou, suppression, .. } = self.rules;
        let iou = (suppression != Suppression::None).then_some(iou);
        Settings {
            head: Some(self.family.name.into()),
            threshold: Some(threshold),
            iou,
            ..Settings::default()
        }
    }

    fn admit(&self, parameters: &Parameters) -> Result<()> {
        self.filter(parameters).map(drop)
    }

    fn follower(&self, parameters: &Parameters, numbers: crate::TrackNumbers) -> Option<Follow<Detections>> {
        let mut tracker = track::Tracker::new(self.filter(parameters).ok()?.tracks_above?, numbers);
        Some(Box::new(move |moment, answer| tracker.update(moment, answer.size, &mut answer.all)))
    }

    fn keeps_order(&self) -> bool {
        self.keeps_order
    }

    fn parameters_for_check(&self, outputs: &[Tensor]) -> Parameters {
        // Whatever the picture shows, its best candidates are decoded.
        let best = outputs[0].data.iter().copied().fold(0.0, f32::max);
        filter::with_threshold(self.rules.threshold.min(0.5 * f64::from(best)))
    }

    fn compare(&self, answers: Comparison<Detections>, agreement: &mut Agreement) -> Result<bool> {
        compare::compare(self, &answers, agreement)
    }

    fn blindness(&self, answer: &Detections) -> Option<&'static str> {
        answer.all.is_empty().then_some("no detection at any score")
    }

    fn draw(&self, answer: &Detections, picture: Picture, _legend: bool) -> Picture {
        overlay::draw(answer, &self.recipe.colors, picture)
    }

    fn scorer(&self, path: &Path, pictures: &[Known], parameters: &Parameters) -> Result<Box<dyn Scorer>> {
        Ok(Box::new(score::MeanAp::new(self, path, pictures, parameters)?))
    }

    fn report(
        &self,
        kind: ReportKind,
        path: &Path,
        pictures: &[Known],
        truth: Option<&Path>,
    ) -> Result<Box<dyn Report>> {
        reports::new(kind, path, pictures, truth, self)
    }
}
