//! `detect`: boxes, with instance masks, keypoints, angles and tracks where they apply.
//!
//! A [family](families) rewrites the end of a detector's graph to give [the same outputs](outputs) as any
//! other, so one decoder on the CPU and one set of kernels serve them all.

mod answer;
pub(crate) mod coco_classes;
mod columns;
mod compare;
mod decoder;
mod detection;
mod detector;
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
mod placement;
mod polygon;
mod recognise;
mod reports;
mod score;
mod select;
mod table;
mod text_lines;
mod tiles;
mod track;

use std::sync::Arc;

use serde_json::Value;

use crate::Stages;
use crate::truth::TruthFlag;
use crate::{Answer, Definition, Row};
pub use answer::Detections;
pub(crate) use detection::around;
pub use detection::{Detection, corners};
pub use detector::Detector;
pub use families::Turn;
pub use filter::{CLASSES, IOU, MAX_DETECTIONS, THRESHOLD, TRACK, classes_named};
pub use mask::InstanceMask;
pub use track::Tracker;
pub use track::score::is_mot;

/// The task.
pub static TASK: Definition = Definition {
    name: "detect",
    command: "detect",
    about: "Find objects: gives boxes, and masks, keypoints or angles if the model has them",
    adopt: recognise::adopt,
    open: |evidence| Ok(Arc::new(Detector::open(evidence)?)),
    rows,
    reports: &[reports::COCO, reports::YOLO],
    draws: true,
    parameters: &[THRESHOLD, IOU, MAX_DETECTIONS, CLASSES, TRACK],
    truth: Some(TruthFlag {
        value_name: "PATH",
        help: "Report mAP against a COCO JSON file, or a folder or data.yaml of YOLO labels; or MOTA and IDF1 against MOT's gt.txt",
        scorer: |decoder, path, pictures, parameters| {
            if is_mot(path) {
                return Ok(Box::new(track::score::TrackScores::new(path, parameters)?));
            }
            Ok(Box::new(score::MeanAp::new(decoder.downcast(), path, pictures, parameters)?))
        },
    }),
    measure: Some(deviation::MEASURE),
    presence: Some(presence),
    ..Definition::PLAIN
};

/// The most detections that the terminal or the web page lists for one picture.
const MOST_ROWS: usize = 20;

/// The best score of any of `classes`.
fn presence(answer: &dyn Answer, classes: &[usize]) -> f32 {
    let best = answer.downcast::<Detections>().all.iter().find(|detection| classes.contains(&detection.id));
    best.map_or(0.0, |detection| detection.score)
}

/// A row of text for each of the best detections in an answer's JSON: its class, track, box and score.
/// In a pipeline, the row also gives the best result of each later model that ran on the detection.
fn rows(json: &Value) -> Vec<Row> {
    let all = json["detections"].as_array().map_or(&[][..], Vec::as_slice);
    let mut rows = Row::of_classes(&all[..all.len().min(MOST_ROWS)].into(), "score");
    for (row, detection) in rows.iter_mut().zip(all) {
        row.label.extend(detection["track"].as_u64().map(|track| format!(" #{track}")));
        let [x1, y1, x2, y2] = [0, 1, 2, 3].map(|at| detection["box"][at].as_f64().unwrap_or(0.0));
        row.label += &format!(" at {x1:.0},{y1:.0} to {x2:.0},{y2:.0}");
        for (stage, stage_rows) in Stages::rows(&detection["stages"]) {
            let best = stage_rows.into_iter().next().unwrap_or_default();
            row.label += &format!(", {stage}: {}", Row::line(&[Row { id: None, ..best }]));
        }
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
