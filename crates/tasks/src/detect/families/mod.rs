//! The families of detectors. A family is a group of architectures whose outputs are decoded in the same way.
//!
//! Each family recognises its ONNX exports, and knows their preprocessing and their rules for picking detections.
//! A candidate is one box that the network proposes. A head is the decoded scores, boxes and extras of all candidates.

mod blazeface;
pub(super) mod dbnet;
mod decoded;
mod detectnet;
mod detr;
mod mediapipe;
mod nanodet;
mod retinanet;
mod scrfd;
mod ssd;
mod ultralytics;
mod yolo_nas;
mod yolov5;
mod yolov6;
mod yolox;
mod yunet;

use graph::Builder;
use report::{Result, error};
use vision::Settings;
use vision::card::{Anchor, Channels, Fit, Listing, Preset, Resample};

use super::export::Export;
use super::outputs::Head;

/// Every family.
pub const FAMILIES: &[&Family] = &[
    &ultralytics::PLAIN,
    &ultralytics::END_TO_END,
    &yolov5::PLAIN,
    &yolov5::ORIENTED,
    &yolov6::FAMILY,
    &yolo_nas::FAMILY,
    &yolox::FAMILY,
    &nanodet::NANODET,
    &nanodet::PICODET,
    &yunet::FAMILY,
    &scrfd::FAMILY,
    &blazeface::FAMILY,
    &mediapipe::FAMILY,
    &ssd::PLAIN,
    &ssd::ULTRAFACE,
    &ssd::TORCHVISION,
    &retinanet::FAMILY,
    &detr::PLAIN,
    &detr::DEFORMABLE,
    &detr::REAL_TIME,
    &detr::ROBOFLOW,
    &detr::ULTRALYTICS,
    &detectnet::FAMILY,
    &dbnet::FAMILY,
];

/// Detectors whose outputs are decoded in the same way.
pub struct Family {
    /// Its name in `--head` and in cards.
    pub name: &'static str,
    /// The names of the architectures in the family, for messages.
    pub about: &'static str,
    /// Recognises an export of this family, and adds the nodes that decode it to the builder, which holds its graph.
    /// Gives `None` if the export lacks the family's structure.
    pub read: fn(&Export, &mut Builder) -> Result<Option<Head>>,
    /// Whether the export's metadata or names identify this family. That decides where several families fit.
    pub has_signature: fn(&Export) -> bool,
    /// How the family's authors pick detections.
    pub rules: Rules,
    /// How the family's authors rotate the crop of a detection, given the model's number of keypoints.
    pub turn: fn(usize) -> Option<Turn>,
}

impl Family {
    /// The defaults that a family's definition starts from.
    pub const PLAIN: Self = Self {
        name: "",
        about: "",
        read: |_, _| Ok(None),
        has_signature: |_| false,
        rules: Rules::ranking(0.5),
        turn: |_| None,
    };
}

/// How the square crop around a detection is rotated and shifted, by the line between two of its keypoints.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Turn {
    /// The indices of the keypoints at the start and at the end of the line.
    pub points: [usize; 2],
    /// Whether that line points up in the crop, and not to the right.
    pub points_up: bool,
    /// How far the crop moves to its own right and down, in widths and heights of the box.
    pub shift: [f64; 2],
}

impl Turn {
    /// Rotates a face so that its eyes are level. They are its first two keypoints, from left to right in the picture.
    const LEVEL_EYES: Self = Self { points: [0, 1], points_up: false, shift: [0.0; 2] };
}

/// How detections are picked from the candidates.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    /// A detection's score must be over this.
    pub threshold: f64,
    pub suppression: Suppression,
    /// A box is suppressed if its IoU with a better one is over this.
    pub iou: f64,
    /// The most detections in a picture.
    pub most: usize,
    /// The most detections of one class.
    pub most_per_class: Option<usize>,
    /// Whether a candidate counts once for each class, and not only for its best.
    pub every_class: bool,
    /// The threshold, the IoU and `every_class` with which the family's authors measure mAP.
    pub validation: (f64, f64, bool),
    /// Whether the authors measure mAP with NMS within each class, whatever they use otherwise.
    pub is_scored_by_class: bool,
}

/// What is done about boxes that overlap.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Suppression {
    /// Nothing: the network was trained to give each object once.
    None,
    /// Non-maximum suppression within each class.
    ByClass,
    /// Non-maximum suppression among the boxes of all classes.
    AcrossClasses,
}

impl Rules {
    /// The rules of a detector that needs NMS, with a score `threshold` and an `iou` limit.
    /// NMS runs within each class. A candidate counts only for its best class, except when mAP is measured.
    const fn suppressing(threshold: f64, iou: f64) -> Self {
        Self {
            threshold,
            suppression: Suppression::ByClass,
            iou,
            most: 300,
            most_per_class: None,
            every_class: false,
            validation: (0.001, iou, true),
            is_scored_by_class: false,
        }
    }

    /// The rules of a detector that needs no NMS: the best pairs of candidate and class over `threshold` are kept.
    pub const fn ranking(threshold: f64) -> Self {
        Self { suppression: Suppression::None, every_class: true, ..Self::suppressing(threshold, 1.0) }
    }
}

/// The family of this name.
pub fn named(name: &str) -> Result<&'static Family> {
    FAMILIES.iter().copied().find(|family| family.name == name).ok_or_else(|| {
        let names: Vec<&str> = FAMILIES.iter().map(|family| family.name).collect();
        error!(Usage, "there is no family of detectors `{name}`")
            .hint(format!("use one of: {}", names.join(", ")))
    })
}

/// The settings for a picture that is stretched as OpenCV resizes, with the pixel values of `preset`.
fn stretched(preset: Preset) -> Settings {
    Settings {
        preset: Some(preset),
        fit: Some(Fit::Stretch),
        resample: Some(Resample::Opencv),
        ..Settings::default()
    }
}

/// The settings for a picture that keeps its proportions, is resized as by OpenCV, and is padded with the grey `fill`.
/// `anchor` is where the picture lies in the input, and `preset` gives the pixel values.
pub fn letterboxed(preset: Preset, anchor: Anchor, fill: u8) -> Settings {
    Settings { fit: Some(Fit::Letterbox), anchor: Some(anchor), fill: Some(fill), ..stretched(preset) }
}

/// `settings`, with the channels in the order blue, green, red.
pub fn in_bgr(settings: Settings) -> Settings {
    Settings { channels: Some(Channels::Bgr), ..settings }
}

/// `settings`, with `names` as the classes' labels.
pub fn labelled(names: &[&str], settings: Settings) -> Settings {
    Settings {
        labels: Some(Listing::Inline(names.iter().map(|&name| name.to_owned()).collect())),
        ..settings
    }
}
