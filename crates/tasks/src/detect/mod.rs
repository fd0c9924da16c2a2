//! `detect`: boxes, with instance masks, keypoints, angles and tracks where they apply.
//!
//! A [family](families) rewrites the end of a detector's graph to give [the same outputs](outputs) as any
//! other, so one decoder on the CPU and one set of kernels serve them all.

pub(crate) mod coco_classes;
mod columns;
mod compare;
mod detection;
mod deviation;
mod export;
mod families;
mod filter;
mod gpu;
mod mask;
mod network;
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
use vision::card::{Layout, Scores, Size, Suppress};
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
    presence: Some(presence),
    ..Definition::PLAIN
};

/// How many detections people are shown in a list.
const MOST_ROWS: usize = 20;

/// The best score of any of `classes`.
fn presence(prediction: &Prediction, classes: &[usize]) -> f32 {
    let best = prediction.detected().all.iter().find(|detection| classes.contains(&detection.id));
    best.map_or(0.0, |detection| detection.score)
}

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
    for (key, limit) in
        [("max_detections", settings.max_detections), ("max_per_class", settings.max_per_class)]
    {
        let is_usable = limit.is_none_or(|limit| (1..=filter::MOST).contains(&limit));
        ensure!(is_usable, Input, "the card's `{key}` must be from 1 to {}", filter::MOST);
    }
    let rules = Rules {
        suppression: match settings.suppress {
            Some(Suppress::ByClass) => Suppression::ByClass,
            Some(Suppress::AcrossClasses) => Suppression::AcrossClasses,
            None => family.rules.suppression,
        },
        every_class: settings.every_class.unwrap_or(family.rules.every_class),
        most: settings.max_detections.unwrap_or(family.rules.most),
        most_per_class: settings.max_per_class,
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
    if json["truncated"] == true {
        rows.push(Row::new("cut at the limit; raise `--max-detections` for the rest", ""));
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
    /// Whether there were more than the limit allows.
    is_truncated: bool,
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

    /// The answer that has `all` picked detections, but those past a limit and those whose mask is empty.
    fn answer(&self, query: Query, mut all: Vec<Detection>) -> Result<Detections> {
        let filter = self.filter(query.parameters)?;
        // A tracker is given weak detections too, but those are no part of the answer.
        let is_truncated =
            all.get(filter.most).is_some_and(|next| next.score > filter.tracks_above.unwrap_or(0.0));
        all.truncate(filter.most);
        if let Some(limit) = self.rules.most_per_class {
            let mut counts = vec![0; self.outputs.classes];
            all.retain(|detection| {
                counts[detection.id] += 1;
                counts[detection.id] <= limit
            });
        }
        all.retain(|detection| detection.mask.as_ref().is_none_or(|mask| mask.area() > 0));
        let Size { width, height } = query.size;
        let drawn_above = if query.parameters.scoring { self.rules.threshold as f32 } else { 0.0 };
        Ok(Detections { size: [width, height], all, is_truncated, drawn_above })
    }
}

impl Decoder for Detector {
    type Answer = Detections;

    fn decode(&self, outputs: Vec<Tensor>, query: Query, answer: &mut Detections) -> Result<()> {
        *answer = self.answer(query, select::detections(self, &outputs, query)?)?;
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
        let detections: Vec<Value> = answer.all.iter().map(each).collect();
        let mut json = json!({"width": width, "height": height, "detections": detections});
        if answer.is_truncated {
            json["truncated"] = true.into();
        }
        json
    }

    fn outputs(&self) -> usize {
        self.outputs.count()
    }

    fn recipe(&self) -> Option<&Recipe> {
        Some(&self.recipe)
    }

    fn summary(&self) -> Option<String> {
        let Rules { threshold, iou, suppression, .. } = self.rules;
        let nms = match suppression {
            Suppression::None => "no NMS".into(),
            Suppression::ByClass => format!("NMS at IoU {iou}"),
            Suppression::AcrossClasses => format!("NMS at IoU {iou} across classes"),
        };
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
        let Rules { threshold, iou, suppression, every_class, most, most_per_class, .. } = self.rules;
        let usual = self.family.rules;
        let iou = (suppression != Suppression::None).then_some(iou);
        let suppress = if suppression == Suppression::AcrossClasses {
            Suppress::AcrossClasses
        } else {
            Suppress::ByClass
        };
        Settings {
            suppress: (suppression != usual.suppression).then_some(suppress),
            every_class: (every_class != usual.every_class).then_some(every_class),
            max_detections: (most != usual.most).then_some(most),
            max_per_class: most_per_class,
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
