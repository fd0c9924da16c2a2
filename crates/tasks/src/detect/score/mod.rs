//! COCO's mean average precision, for boxes, masks and keypoints.

pub mod classes;
pub mod coco_file;
mod left_out;
mod precision;
mod similarity;
mod yolo_folder;
mod yolo_line;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use report::{Result, count, ensure, error, note_once, table};
use serde_json::{Value, json};
use vision::card::Size;

use super::Detections;
use super::outputs::Extra;
use super::{Detector, InstanceMask};
use crate::Answer;
use crate::parameters::Parameters;
use crate::truth::{Headline, Known, Scorer, dataset, some_of};
use classes::{Category, Ground, ModelClasses, Pairing};
use coco_file::CocoFile;
use left_out::LeftOut;
use precision::Tally;
use similarity::Measure;
use yolo_folder::YoloFolder;

/// An object that a picture is known to show.
#[derive(Default)]
pub struct Object {
    /// The ID of its category in the dataset.
    category: i64,
    /// Left, top, right and bottom.
    bounds: [f32; 4],
    /// COCO's `iscrowd`: the object stands for a group. A detection that matches it is neither right nor wrong.
    is_crowd: bool,
    /// The object's area in pixels, which scales the keypoint similarity.
    area: f64,
    mask: Option<InstanceMask>,
    /// Each keypoint's x and y, and its visibility flag, which is above 0 if the point is annotated.
    keypoints: Vec<[f32; 3]>,
}

/// The known objects of a run's pictures.
trait Truth: Send + Sync {
    /// The files that the known objects were read from.
    fn sources(&self) -> Vec<PathBuf>;

    /// The dataset's categories in the order of their IDs, if it names them.
    fn categories(&self) -> Option<&[Category]>;

    /// The number of objects of each category that has any.
    fn object_counts(&self) -> BTreeMap<i64, usize>;

    /// The labels and pictures of the dataset that are not scored as usual.
    fn left_out(&self) -> LeftOut;

    /// The objects in picture `index`, which has `size`. Their masks are made only if `with_masks` is set.
    fn objects(&self, index: usize, size: Size, with_masks: bool) -> Result<Vec<Object>>;
}

/// How often each category ID occurs in `categories`.
fn count_each(categories: impl Iterator<Item = i64>) -> BTreeMap<i64, usize> {
    let mut counts = BTreeMap::new();
    categories.for_each(|category| *counts.entry(category).or_default() += 1);
    counts
}

/// Whether `truth` names YOLO's labels, and not a file of COCO's.
pub fn is_yolo(truth: &Path) -> bool {
    truth.is_dir() || dataset::is_yaml(truth)
}

/// Scores a detector's answers by mean average precision.
pub struct MeanAp {
    truth: Box<dyn Truth>,
    /// The class of each category that is scored.
    pairing: Pairing,
    left_out: LeftOut,
    labels: Vec<String>,
    /// What the model gives besides boxes. Masks and keypoints are scored too.
    extra: Extra,
    /// For each picture, the tally of each measure and class.
    pictures: Mutex<BTreeMap<usize, Tallies>>,
}

/// The tally for each measure (boxes, masks or keypoints) and class ID.
type Tallies = BTreeMap<(Measure, usize), Tally>;

impl MeanAp {
    /// Reads the ground truth of `pictures` at `path`, and pairs its categories with the detector's classes.
    /// Tells the user what will not be scored.
    pub(super) fn new(
        detector: &Detector,
        path: &Path,
        pictures: &[Known],
        parameters: &Parameters,
    ) -> Result<Self> {
        let extra = detector.outputs.extra;
        let truth: Box<dyn Truth> = if is_yolo(path) {
            Box::new(YoloFolder::open(path, pictures, extra)?)
        } else {
            Box::new(CocoFile::open(path, pictures)?)
        };
        let labels = detector.recipe.labels.clone();
        let classes = ModelClasses::of(detector);
        let counts = truth.object_counts();
        let within =
            |error: report::Error| error.within(format!("cannot score against `{}`", path.display()));
        let mut pairing = match truth.categories() {
            Some(categories) => classes.pair_named(categories),
            None => classes.pair_numbered(&counts.keys().copied().collect()),
        }
        .map_err(within)?;

        // If the dataset has no names, each category takes the name of its class in the model.
        let as_the_model = |(&id, &class): (&i64, &usize)| Category { id, name: labels[class].clone() };
        let numbered: Vec<Category> = pairing.classes.iter().map(as_the_model).collect();
        let categories = truth.categories().unwrap_or(&numbered);
        let wanted = detector.filter(parameters)?.wanted;
        let left_out = LeftOut {
            categories: classes.left_out(&pairing, categories, &counts, &wanted).map_err(within)?,
            ..truth.left_out()
        };
        if pairing.ground != Ground::Name {
            note_once(describe(&pairing, truth.categories(), &labels));
        }
        left_out.sentences().iter().for_each(note_once);
        pairing.classes.retain(|_, class| wanted[*class]);
        Ok(Self { truth, pairing, left_out, labels, extra, pictures: Mutex::default() })
    }

    /// The objects in picture `index` that are scored, by their classes.
    fn objects(&self, index: usize, size: Size) -> Result<BTreeMap<usize, Vec<Object>>> {
        let mut by_class: BTreeMap<usize, Vec<Object>> = BTreeMap::new();
        for object in self.truth.objects(index, size, matches!(self.extra, Extra::Mask { .. }))? {
            let Some(&class) = self.pairing.classes.get(&object.category) else { continue };
            if let Extra::Keypoints { points, .. } = self.extra
                && ![0, points].contains(&object.keypoints.len())
            {
                let known = count(object.keypoints.len(), "keypoint");
                return Err(error!(
                    Input,
                    "`--truth` gives its objects {known}, and the model gives {points}"
                )
                .hint("use labels with the points that the model was trained on"));
            }
            by_class.entry(class).or_default().push(object);
        }
        Ok(by_class)
    }
}

/// A sentence for the user on which class each category was paired with, for a `pairing` that is not by name.
fn describe(pairing: &Pairing, categories: Option<&[Category]>, labels: &[String]) -> String {
    let pair = |(id, &class): (&i64, &usize)| {
        let named = categories.into_iter().flatten().find(|category| category.id == *id);
        let name = named.map_or(id.to_string(), |category| format!("`{}`", category.name));
        format!("{name} is `{}`", labels[class])
    };
    let pairs: Vec<String> = pairing.classes.iter().map(pair).collect();
    format!("the truth's classes are paired by {}: {}", report::word(pairing.ground), some_of(&pairs))
}

impl Scorer for MeanAp {
    fn sources(&self) -> Vec<PathBuf> {
        self.truth.sources()
    }

    fn headline(&self) -> Result<Headline> {
        Ok(Headline::higher("mAP", &self.summary()?.0["map"]))
    }

    fn add(&self, index: usize, answer: &dyn Answer) -> Result<Value> {
        let answer = answer.downcast::<Detections>();
        let objects = self.objects(index, Size { width: answer.size[0], height: answer.size[1] })?;
        let extra = match self.extra {
            Extra::Mask { .. } => Some(Measure::Masks),
            Extra::Keypoints { .. } => Some(Measure::Keypoints),
            Extra::None | Extra::Angle => None,
        };
        let mut tallies = Tallies::new();
        for class in objects.keys().copied().chain(answer.all.iter().map(|detection| detection.id)) {
            for measure in [Measure::Boxes].into_iter().chain(extra) {
                tallies.entry((measure, class)).or_insert_with(|| {
                    let detections: Vec<_> =
                        answer.all.iter().filter(|detection| detection.id == class).collect();
                    Tally::of(measure, &detections, objects.get(&class).into_iter().flatten().collect())
                });
            }
        }
        report::locked(&self.pictures).insert(index, tallies);
        Ok(Value::Null)
    }

    fn summary(&self) -> Result<(Value, String)> {
        let pictures = report::locked(&self.pictures);
        let mut totals = Tallies::new();
        for (key, tally) in pictures.values().flatten() {
            totals.entry(*key).or_default().extend(tally);
        }
        // The AP and the AP50 of each measure and class that has objects.
        let figures: BTreeMap<_, _> =
            totals.iter().filter_map(|(key, tally)| Some((*key, tally.average_precisions()?))).collect();
        let figures_of = |measure| figures.iter().filter(move |((of_measure, _), _)| *of_measure == measure);
        ensure!(
            figures_of(Measure::Boxes).count() > 0,
            Input,
            "`--truth` has no object of the model's classes in these pictures"
        );

        let mut json = json!({"pictures": pictures.len()});
        let mut headline = Vec::new();
        let mut rows = vec![vec!["class".to_owned(), "objects".into()]];
        let mut classes = Vec::new();
        for (&(_, id), _) in figures_of(Measure::Boxes) {
            let objects = totals[&(Measure::Boxes, id)].objects;
            rows.push(vec![format!("{id} {}", self.labels[id]), objects.to_string()]);
            classes.push(json!({"id": id, "label": self.labels[id], "objects": objects}));
        }
        for (measure, key, name) in [
            (Measure::Boxes, "", ""),
            (Measure::Masks, "mask_", "mask "),
            (Measure::Keypoints, "keypoint_", "keypoint "),
        ] {
            let count = figures_of(measure).count() as f64;
            if figures_of(measure).next().is_none() {
                continue;
            }
            for (at, ending) in ["", "50"].into_iter().enumerate() {
                let mean = figures_of(measure).map(|(_, ap)| ap[at]).sum::<f64>() / count;
                json[format!("{key}map{ending}")] = mean.into();
                headline.push(format!("{name}mAP{ending} {mean:.3}"));
                rows[0].push(format!("{name}AP{ending}"));
                for ((&(_, id), _), (row, class)) in
                    figures_of(Measure::Boxes).zip(rows[1..].iter_mut().zip(&mut classes))
                {
                    let ap = figures.get(&(measure, id)).map(|ap| ap[at]);
                    row.push(ap.map_or(String::new(), |ap| format!("{ap:.3}")));
                    class[format!("{key}ap{ending}")] = ap.into();
                }
            }
        }
        json["classes"] = classes.into();
        json["paired_by"] = json!(self.pairing.ground);
        json["left_out"] = self.left_out.json();
        // Tell the user if only some of the objects have masks or keypoints.
        let mut missing_note = String::new();
        for (measure, key) in [(Measure::Masks, "masks"), (Measure::Keypoints, "keypoints")] {
            let objects = |measure| figures_of(measure).map(|(key, _)| totals[key].objects).sum::<usize>();
            let lacking = objects(Measure::Boxes) - objects(measure);
            if lacking > 0 && objects(measure) > 0 {
                json["left_out"][format!("without_{key}")] = lacking.into();
                missing_note += &format!("; the truth has no {key} for {}", count(lacking, "object"));
            }
        }
        Ok((
            json,
            format!(
                "{}\n{} over {}{missing_note}",
                table(&rows),
                headline.join(", "),
                count(pictures.len(), "picture")
            ),
        ))
    }
}
