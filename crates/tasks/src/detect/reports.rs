//! A run's detections in other tools' forms: COCO's results, and YOLO's text.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use report::Result;
use serde_json::{Value, json};

use super::Detections;
use super::detection::corners;
use super::score::classes::ModelClasses;
use super::score::coco_file::CocoFile;
use super::score::is_yolo;
use super::{Detection, Detector, coco_classes, polygon};
use crate::Answer;
use crate::files::{Report, ReportKind};
use crate::truth::Known;

pub const COCO: ReportKind = ReportKind {
    name: "coco",
    value_name: "OUT.json",
    help: "Write all detections here, as COCO's results",
    start: |decoder, path, pictures, truth| coco(decoder.downcast(), path, pictures, truth),
};
pub const YOLO: ReportKind = ReportKind {
    name: "yolo",
    value_name: "DIR",
    help: "Write NAME.txt for each picture here, as YOLO's labels",
    start: |_, path, pictures, _| Ok(yolo(path, pictures)),
};

/// Starts a report that writes a YOLO label file in `folder` for each of `pictures`.
fn yolo(folder: &Path, pictures: &[Known]) -> Box<dyn Report> {
    let file = |picture: &Known| {
        let mut name = folder.join(&picture.output_name).into_os_string();
        name.push(".txt");
        name.into()
    };
    Box::new(Yolo { paths: pictures.iter().map(file).collect(), texts: Mutex::default() })
}

/// Starts a report that writes COCO's results to `path`.
/// The IDs of images and categories come from `truth`, if that is a COCO file.
/// Otherwise an image's ID is its picture's name, and a category's is COCO's own or else the class's number.
fn coco(
    detector: &Detector,
    path: &Path,
    pictures: &[Known],
    truth: Option<&Path>,
) -> Result<Box<dyn Report>> {
    let labels = &detector.recipe.labels;
    let truth = truth.filter(|path| !is_yolo(path)).map(|path| CocoFile::open(path, pictures)).transpose()?;
    let image = |(index, picture): (usize, &Known)| {
        let name = picture.output_name.to_string_lossy();
        let id_from_name = || name.parse::<u64>().map_or_else(|_| name.as_ref().into(), Value::from);
        truth.as_ref().and_then(|file| file.image_id(index).cloned()).unwrap_or_else(id_from_name)
    };
    let images = pictures.iter().enumerate().map(image).collect();
    let categories = match truth {
        Some(file) => {
            let mut categories = vec![None; labels.len()];
            for (category, class) in ModelClasses::of(detector).pair_named(&file.categories)?.classes {
                categories[class] = Some(category);
            }
            categories
        }
        None if coco_classes::all().map(|(_, name)| name).eq(labels) => {
            coco_classes::all().map(|(id, _)| Some(id as i64)).collect()
        }
        None => (0..labels.len() as i64).map(Some).collect(),
    };
    Ok(Box::new(Coco { path: path.to_owned(), images, categories, results: Mutex::default() }))
}

/// A report in COCO's results format.
struct Coco {
    path: PathBuf,
    /// Each picture's image ID.
    images: Vec<Value>,
    /// Each class's category ID. The detections of a class that has none are left out.
    categories: Vec<Option<i64>>,
    /// The JSON text of each detection, by its picture's index.
    results: Mutex<BTreeMap<usize, Vec<String>>>,
}

impl Report for Coco {
    fn paths(&self) -> Vec<PathBuf> {
        vec![self.path.clone()]
    }

    fn add(&self, index: usize, answer: &dyn Answer) {
        let result = |detection: &Detection| {
            let category = self.categories[detection.id]?;
            let [x1, y1, x2, y2] = detection.bounds;
            let mut result = json!({"image_id": self.images[index], "category_id": category, "bbox": [x1, y1, x2 - x1, y2 - y1], "score": detection.score});
            if let Some(mask) = &detection.mask {
                result["segmentation"] = json!(mask);
            }
            if !detection.keypoints.is_empty() {
                result["keypoints"] = json!(detection.keypoints.as_flattened());
            }
            Some(result.to_string())
        };
        let results = answer.downcast::<Detections>().all.iter().filter_map(result).collect();
        report::locked(&self.results).insert(index, results);
    }

    fn finish(&self) -> Result<Vec<(PathBuf, Vec<u8>)>> {
        let results = std::mem::take(&mut *report::locked(&self.results));
        let text = format!("[{}]\n", results.into_values().flatten().collect::<Vec<_>>().join(",\n"));
        Ok(vec![(self.path.clone(), text.into_bytes())])
    }
}

/// A report in YOLO's label format: each picture's file, and that file's text by the picture's index.
struct Yolo {
    paths: Vec<PathBuf>,
    texts: Mutex<BTreeMap<usize, String>>,
}

/// A detection's line in a YOLO label file: its polygon, its four corners, or its box with any keypoints.
/// Coordinates are divided by `size`, the picture's width and height.
fn line(detection: &Detection, size: [usize; 2]) -> String {
    let pair = |[x, y]: [f32; 2]| format!(" {:.6} {:.6}", x / size[0] as f32, y / size[1] as f32);
    let [x1, y1, x2, y2] = detection.bounds;
    let points = match (&detection.mask, detection.oriented) {
        (Some(mask), _) => {
            polygon::outline(mask).into_iter().map(|corner| corner.map(|at| at as f32)).collect()
        }
        (_, Some(oriented)) => corners(oriented).to_vec(),
        _ => vec![[0.5 * (x1 + x2), 0.5 * (y1 + y2)], [x2 - x1, y2 - y1]],
    };
    // A keypoint ends in its visibility flag: 2 for visible, 0 for absent.
    let keypoints = detection
        .keypoints
        .iter()
        .map(|&[x, y, score]| pair([x, y]) + if score >= 0.5 { " 2" } else { " 0" });
    format!("{}{}\n", detection.id, points.into_iter().map(pair).chain(keypoints).collect::<String>())
}

impl Report for Yolo {
    fn paths(&self) -> Vec<PathBuf> {
        self.paths.clone()
    }

    fn add(&self, index: usize, answer: &dyn Answer) {
        let answer = answer.downcast::<Detections>();
        let text = answer.all.iter().map(|detection| line(detection, answer.size)).collect();
        report::locked(&self.texts).insert(index, text);
    }

    fn finish(&self) -> Result<Vec<(PathBuf, Vec<u8>)>> {
        let texts = std::mem::take(&mut *report::locked(&self.texts));
        Ok(texts.into_iter().map(|(index, text)| (self.paths[index].clone(), text.into_bytes())).collect())
    }
}
