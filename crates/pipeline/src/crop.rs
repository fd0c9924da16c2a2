//! Which detections a later stage runs on, and the region of the frame that each gives it.

use std::f64::consts::FRAC_PI_2;

use report::{Error, Kind, Result, count, error};
use tasks::detect::{Detection, Detector, Turn, classes_named, corners};
use tasks::{Interface, Task, embed};
use vision::Region;
use vision::card::Size;
use vision::region::Point;

use crate::Skip;
use crate::file::{CropKind, Direction, Place, StageKeys};

/// The side of the square that ArcFace's template is defined in.
const FACE_SIDE: f64 = 112.0;
/// ArcFace's template: the positions of the eyes, the nose and the mouth's corners.
const FACE_POINTS: [Point; 5] =
    [[38.2946, 51.6963], [73.5318, 51.5014], [56.0252, 71.7366], [41.5493, 92.3655], [70.7299, 92.2041]];

/// The geometry of the region that is cut out for a detection.
#[derive(Clone, Copy, Debug)]
enum Shape {
    /// The detection's upright box.
    Box,
    /// The box, grown to the aspect of the model's input.
    WideBox,
    /// The detection's oriented box.
    Oriented,
    /// A square that is rotated along the line between two keypoints.
    Turned(Turn),
    /// A face, with its five keypoints fitted to [`FACE_POINTS`].
    Aligned,
    /// The area within the detection's four keypoints.
    Corners,
}

/// How one stage takes its pictures from the detections of another.
#[derive(Clone, Debug)]
pub(crate) struct Cropper {
    /// The index of the stage whose detections are cropped.
    pub source: usize,
    /// Whether the stage runs on each of the detector's classes.
    classes: Vec<bool>,
    shape: Shape,
    /// The factor by which each region is enlarged about its centre.
    scale: f64,
    /// A detection whose box has a side of fewer pixels than this is skipped.
    min_size: f32,
    /// The size of the stage's input.
    input: Size,
}

/// The crop shape that a stage's `keys` choose for the detections of `detector`.
/// An error comes with the name of the key at fault, so that the caller can add that key's line number.
fn shape(keys: &StageKeys, detector: &Detector) -> Result<Shape, (&'static str, Error)> {
    let from = keys.from.as_deref().unwrap_or_default();
    let points = detector.keypoints();
    let lacks = |needed: &str| {
        let error =
            error!(Input, "this crop needs {needed}, and `{from}` gives {}", count(points, "keypoint"));
        ("crop", error.hint("use `crop = \"box\"`, or another detector"))
    };
    match keys.crop.unwrap_or_default() {
        CropKind::Box if keys.widen == Some(true) => Ok(Shape::WideBox),
        CropKind::Box => Ok(Shape::Box),
        CropKind::Align if points == FACE_POINTS.len() => Ok(Shape::Aligned),
        CropKind::Align => Err(lacks("a face's five keypoints")),
        CropKind::Corners if points == 4 => Ok(Shape::Corners),
        CropKind::Corners | CropKind::Turn if detector.is_oriented() => Ok(Shape::Oriented),
        CropKind::Corners => Err(lacks("four corners or an oriented box")),
        CropKind::Turn if points < 2 => Err(lacks("two keypoints or an oriented box")),
        CropKind::Turn => {
            let named = keys.turn_by.map(|points| Turn { points, points_up: false, shift: [0.0; 2] });
            let Some(turn) = named.or(detector.turn()) else {
                let error = error!(Input, "nothing says which keypoints of `{from}` turn the crop");
                return Err(("crop", error.hint("name two, as in `turn_by = [0, 1]`, and say where their line points with `direction`")));
            };
            if turn.points[0] == turn.points[1] || turn.points.iter().any(|&point| point >= points) {
                return Err((
                    "turn_by",
                    error!(Input, "`turn_by` takes two different keypoints, from 0 to {}", points - 1),
                ));
            }
            let points_up = keys.direction.map_or(turn.points_up, |direction| direction == Direction::Up);
            Ok(Shape::Turned(Turn { points_up, shift: keys.shift.unwrap_or(turn.shift), ..turn }))
        }
    }
}

/// Fails for a key that is out of range, or that has no effect on `shape` or on `model`.
fn validate_keys(keys: &StageKeys, place: &Place, shape: Shape, model: &Interface) -> Result<()> {
    let is_turned = matches!(shape, Shape::Turned(_));
    let turned = "is for a crop that keypoints turn";
    // Each rule is a key, whether its value is acceptable, and the end of the error message if it is not.
    let rules = [
        ("scale", keys.scale.is_none_or(|scale| (0.1..=10.0).contains(&scale)), "must be from 0.1 to 10"),
        ("shift", keys.shift.iter().flatten().all(|shift| shift.abs() <= 10.0), "must be from -10 to 10"),
        (
            "min_size",
            keys.min_size.is_none_or(|size| (0.0..1e6).contains(&size)),
            "must be a number of pixels",
        ),
        ("max_crops", keys.max_crops != Some(0), "must be 1 or more"),
        ("classes", keys.classes.as_ref().is_none_or(|classes| !classes.is_empty()), "must name a class"),
        ("widen", matches!(shape, Shape::Box | Shape::WideBox), "is for `crop = \"box\"`"),
        ("turn_by", is_turned, turned),
        ("direction", is_turned, turned),
        ("shift", is_turned, turned),
        ("until_settled", model.task.has_label, "is for a stage that gives a class or a text"),
        ("same_above", model.task == Task::new(&embed::TASK), "is for a stage that gives embeddings"),
        (
            "same_above",
            keys.same_above.is_none_or(|cosine| (0.0..=1.0).contains(&cosine)),
            "must be from 0 to 1",
        ),
    ];
    match rules.into_iter().find(|(key, holds, _)| place.has(key) && !holds) {
        Some((key, _, rule)) => Err(place.at(key, error!(Input, "`{key}` {rule}"))),
        None => Ok(()),
    }
}

impl Cropper {
    /// The cropper that `keys` describe for a stage that runs `model`.
    /// It crops the detections of the stage with the index `source`, whose model is `from`.
    pub fn new(
        keys: &StageKeys,
        place: &Place,
        source: usize,
        from: &Interface,
        model: &Interface,
    ) -> Result<Self> {
        let name = keys.from.as_deref().unwrap_or_default();
        let Some(detector) = from.decoder.get::<Detector>() else {
            let error = error!(Input, "`{name}` gives no detections to run on: its task is `{}`", from.task);
            return Err(place.at("from", error.hint("name a detector's stage")));
        };
        model.admit_regions("on crops").map_err(|error| place.at("from", error))?;
        let shape = shape(keys, detector).map_err(|(key, error)| place.at(key, error))?;
        validate_keys(keys, place, shape, model)?;
        let classes = classes_named(&from.pictures()?.labels, keys.classes.as_deref()).map_err(|error| {
            place.at("classes", Error { kind: Kind::Input, ..error }.within(format!("stage `{name}`")))
        })?;
        let scale = keys.scale.unwrap_or(1.0);
        let min_size = keys.min_size.unwrap_or(0.0);
        Ok(Self { source, classes, shape, scale, min_size, input: model.pictures()?.input.size })
    }

    /// The region for `detection`, or why it has none.
    pub fn region(&self, detection: &Detection) -> Result<Region, Skip> {
        let [left, top, right, bottom] = detection.bounds;
        if !self.classes[detection.id] {
            return Err(Skip::Class);
        } else if (right - left).min(bottom - top) < self.min_size {
            return Err(Skip::Size);
        }
        self.crop_region(detection).ok_or(Skip::Shape)
    }

    /// The region of the frame that `self.shape` gives for `detection`; `None` if it has no area.
    fn crop_region(&self, detection: &Detection) -> Option<Region> {
        let [left, top, right, bottom] = detection.bounds.map(f64::from);
        let centre = [(left + right) / 2.0, (top + bottom) / 2.0];
        let [width, height] = [right - left, bottom - top];
        let point = |index: usize| [0, 1].map(|axis| f64::from(detection.keypoints[index][axis]));
        let rectangle = |centre, sides: [f64; 2], angle| {
            Region::turned(centre, sides.map(|side| side * self.scale), angle)
        };
        let input = [self.input.width as f64, self.input.height as f64];
        let region = match self.shape {
            Shape::Box => return rectangle(centre, [width, height], 0.0),
            Shape::WideBox => {
                let zoom = (width / input[0]).max(height / input[1]);
                return rectangle(centre, input.map(|side| side * zoom), 0.0);
            }
            Shape::Turned(Turn { points, points_up, shift }) => {
                let [from, to] = points.map(point);
                let angle =
                    (to[1] - from[1]).atan2(to[0] - from[0]) + if points_up { FRAC_PI_2 } else { 0.0 };
                let (sin, cos) = angle.sin_cos();
                let [along, across] = [shift[0] * width, shift[1] * height];
                let moved = [centre[0] + along * cos - across * sin, centre[1] + along * sin + across * cos];
                return rectangle(moved, [width.max(height); 2], angle);
            }
            Shape::Oriented => {
                Region::of_corners(corners(detection.oriented?).map(|corner| corner.map(f64::from)))
            }
            Shape::Corners => Region::of_corners([0, 1, 2, 3].map(point)),
            Shape::Aligned => {
                // A narrower input, such as SphereFace's 96x112, is the middle of the square.
                let zoom = input[1] / FACE_SIDE;
                let template = FACE_POINTS.map(|[x, y]| [x * zoom + (input[0] - input[1]) / 2.0, y * zoom]);
                // The template has pixel centres at whole coordinates, and a region has them at halves.
                Region::aligned(
                    &[0, 1, 2, 3, 4].map(point),
                    &template.map(|at| at.map(|x| x + 0.5)),
                    self.input,
                )
            }
        };
        if self.scale == 1.0 { region } else { region?.scaled(self.scale) }
    }
}
