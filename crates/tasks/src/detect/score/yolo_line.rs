//! One line of YOLO's labels: a class, then a box, a box with keypoints, or a polygon.
//!
//! A line does not say which of those it is, so the form is settled once for the whole dataset.

use report::{Error, Result, ensure, error};

use crate::detect::outputs::Extra;

/// The coordinates that are accepted, as shares of the picture's side. They may lie half a side outside it.
const RANGE: std::ops::RangeInclusive<f32> = -0.5..=1.5;
/// The range of a score, which a detector may have written after a box.
const SCORES: std::ops::RangeInclusive<f32> = 0.0..=1.0;
/// How many numbers a box has: the centre's x and y, the width and the height.
const BOX: usize = 4;
/// The visibility flag of a keypoint that can be seen. A hidden one has 1, and one that is not annotated has 0.
const VISIBLE: f32 = 2.0;

/// One parsed line: the class number, and the numbers that follow it.
pub struct Line {
    pub class: i64,
    pub numbers: Vec<f32>,
}

/// The keypoints that follow each box of a dataset.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct KeypointShape {
    pub points: usize,
    /// How many numbers a point has: x, y and perhaps its visibility.
    pub numbers: usize,
}

/// What a line shows, in shares of the picture's sides.
pub enum Shape {
    /// The centre's x and y, the width and the height; and each keypoint's x, y and visibility.
    Box([f32; BOX], Vec<[f32; 3]>),
    Polygon(Vec<[f32; 2]>),
}

/// The error for a line that is not a class number followed by at least four numbers.
fn unreadable() -> Error {
    error!(Input, "it is no object").hint(
        "write a class's number, then the centre's x and y, the width and the height, or a polygon, \
         with spaces between the numbers and points in the decimals",
    )
}

impl Line {
    /// Splits `text` into a class and its numbers. Fails if they cannot be an object.
    pub fn parse(text: &str) -> Result<Self> {
        let number = |word: &str| word.parse().ok().filter(|number: &f32| number.is_finite());
        let numbers: Option<Vec<f32>> = text.split_whitespace().map(number).collect();
        match numbers.as_deref() {
            Some(&[_, _, _, _, _, last]) if !SCORES.contains(&last) => {
                Err(error!(Input, "its box is followed by {last}, which is no score")
                    .hint("take that number off; write a turned box as its four corners"))
            }
            Some([class, numbers @ ..]) if numbers.len() >= BOX && *class >= 0.0 && class.fract() == 0.0 => {
                Ok(Self { class: *class as i64, numbers: numbers.to_vec() })
            }
            _ => Err(unreadable()),
        }
    }

    /// The numbers after the box.
    fn rest(&self) -> &[f32] {
        &self.numbers[BOX..]
    }

    /// Whether nothing follows the box but what a detector adds: a score, and then a track's number.
    fn is_plain_box(&self) -> bool {
        match *self.rest() {
            [] | [_] => true,
            // A triangle has six numbers too, but its last one is whole only on the picture's bottom edge.
            // And the first four numbers of such a triangle seldom make a box within the picture.
            [score, track] => {
                SCORES.contains(&score) && track.fract() == 0.0 && track >= 1.0 && self.box_is_inside()
            }
            _ => false,
        }
    }

    /// Whether the first four numbers, read as a centre and a size, make a box within the picture.
    fn box_is_inside(&self) -> bool {
        (0..2).all(|axis| (self.numbers[axis] - 0.5).abs() + 0.5 * self.numbers[axis + 2] <= 0.501)
    }

    /// Whether the line has the length of a box with such `keypoints`, with or without a score at its end.
    fn fits(&self, keypoints: KeypointShape) -> bool {
        matches!(self.rest().len().checked_sub(keypoints.points * keypoints.numbers), Some(0 | 1))
    }

    /// The keypoints' visibility flags, which are every third number after the box. `None` unless each is 0, 1 or 2.
    fn visibilities(&self) -> Option<Vec<f32>> {
        let (points, score) = self.rest().as_chunks::<3>();
        let flags: Vec<f32> = points.iter().map(|point| point[2]).collect();
        (score.len() < 2 && flags.iter().all(|flag| [0.0, 1.0, VISIBLE].contains(flag))).then_some(flags)
    }

    /// Whether each pair of numbers after the box lies in or near that box, or is (0, 0).
    /// Keypoints with no visibility flags look like that.
    fn has_pairs_in_its_box(&self) -> bool {
        let is_inside = |point: &[f32; 2]| {
            (0..2).all(|axis| (point[axis] - self.numbers[axis]).abs() <= 0.6 * self.numbers[axis + 2])
        };
        self.rest().as_chunks().0.iter().all(|point| is_inside(point) || *point == [0.0; 2])
    }

    /// Whether the line makes an unlikely polygon, since its second corner would lie far from its first.
    /// That happens when the second pair of numbers is really a box's size.
    fn has_a_stray_corner(&self) -> bool {
        (0..2).any(|axis| (self.numbers[axis + 2] - self.numbers[axis]).abs() > self.numbers[axis + 2])
    }

    /// The line's shape, in a dataset with these `keypoints`, for a model that gives `extra`.
    pub fn shape(&self, keypoints: Option<KeypointShape>, extra: Extra) -> Result<Shape> {
        let keypoints = keypoints.filter(|&keypoints| self.fits(keypoints));
        if keypoints.is_some() || self.is_plain_box() {
            return self.as_box(keypoints);
        }
        let (corners, score) = self.numbers.as_chunks();
        if !score.is_empty() && !matches!(extra, Extra::Mask { .. } | Extra::Angle) {
            return Err(error!(
                Input,
                "its {} numbers could be a box with keypoints, or a polygon with a score",
                self.numbers.len()
            )
            .hint("give the keypoints' `kpt_shape` in a `data.yaml`, or take the score off"));
        }
        check_range(corners.as_flattened())?;
        Ok(Shape::Polygon(corners.to_vec()))
    }

    /// Reads the line as a box, followed by such `keypoints` if any are given. Fails if the box is out of range.
    fn as_box(&self, keypoints: Option<KeypointShape>) -> Result<Shape> {
        let bounds = std::array::from_fn(|at| self.numbers[at]);
        check_range(&bounds)?;
        ensure!(bounds[2] >= 0.0 && bounds[3] >= 0.0, Input, "its width or height is below 0");
        let Some(KeypointShape { points, numbers }) = keypoints else {
            return Ok(Shape::Box(bounds, Vec::new()));
        };
        let keypoint = |values: &[f32]| {
            let is_marked = values != [0.0; 2];
            [values[0], values[1], values.get(2).copied().unwrap_or(f32::from(is_marked))]
        };
        Ok(Shape::Box(bounds, self.rest().chunks_exact(numbers).take(points).map(keypoint).collect()))
    }
}

/// Fails unless all coordinates could be shares of the picture's sides. That catches labels in pixels.
fn check_range(shares: &[f32]) -> Result<()> {
    if shares.iter().all(|share| RANGE.contains(share)) {
        return Ok(());
    }
    Err(error!(Input, "its coordinates are not from 0 to 1")
        .hint("divide them by the picture's width and height"))
}

impl KeypointShape {
    /// Infers how many keypoints each object has, and how many numbers each, from all `lines` of a dataset.
    /// `None` if the lines hold only boxes or polygons.
    ///
    /// `extra` is what the model gives besides boxes, which settles lines that could be read in several ways.
    /// Keypoints with no visibility look like polygons. With `may_be_bare`, lines that could be either are an error.
    pub fn shown_by(lines: &[&Line], extra: Extra, may_be_bare: bool) -> Result<Option<Self>> {
        let long: Vec<&Line> = lines.iter().copied().filter(|line| !line.is_plain_box()).collect();
        let Some(first) = long.first() else { return Ok(None) };
        let all_fit = |shape: &Self| long.iter().all(|line| line.fits(*shape));

        let flagged = Self { points: first.rest().len() / 3, numbers: 3 };
        let flags: Option<Vec<Vec<f32>>> = long.iter().map(|line| line.visibilities()).collect();
        if let Some(flags) = flags.filter(|_| all_fit(&flagged)) {
            // A polygon that is cut off at the picture's edge has a few zeros and ones too.
            let flags = flags.concat();
            if flags.contains(&VISIBLE) || flags.len() >= 4 {
                return Ok(Some(flagged));
            }
        }
        if let Extra::Keypoints { points, .. } = extra
            && let Some(shape) = [3, 2].map(|numbers| Self { points, numbers }).into_iter().find(all_fit)
        {
            return Ok(Some(shape));
        }
        let bare = Self { points: first.rest().len() / 2, numbers: 2 };
        let looks_bare = all_fit(&bare)
            && long.iter().all(|line| line.has_pairs_in_its_box())
            && long.iter().any(|line| line.has_a_stray_corner());
        if looks_bare && may_be_bare && !matches!(extra, Extra::Mask { .. } | Extra::Angle) {
            return Err(error!(
                Input,
                "its lines could be polygons, or boxes with {} keypoints", bare.points
            )
            .hint(format!(
                "give it a `data.yaml` with `names`, and for keypoints with `kpt_shape: [{}, 2]`",
                bare.points
            )));
        }
        Ok(None)
    }
}
