//! The settings of one line or zone, and the box of an object that they are applied to.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::geometry::Point;

/// How far an object must be past a line or border to count as past it, as a fraction of the size of its box.
/// This hysteresis keeps a jittering box from causing events.
pub const BAND: f64 = 0.12;

/// What can happen to a track.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EventKind {
    /// The object has crossed a line.
    Cross,
    /// The object has come into a zone.
    Enter,
    /// The object has stayed in a zone for the zone's `dwell` time.
    Dwell,
    /// The object has gone out of a zone, or vanished in it.
    Leave,
}

/// The point of a box that stands for its object.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Anchor {
    /// The middle of the box's lower edge, where the object stands on the ground.
    #[default]
    Bottom,
    /// The box's centre, for a camera that looks straight down.
    #[serde(alias = "centre")]
    Center,
}

/// A number or a name, of a class or a source.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(untagged, expecting = "expected a name or a number")]
pub enum Named {
    Number(usize),
    Name(String),
}

impl Named {
    /// Whether this refers to the class or source with this `number` and `name`.
    /// Names ignore case, and a name that is all digits also matches that number.
    pub fn is(&self, number: usize, name: &str) -> bool {
        match self {
            Self::Number(wanted) => *wanted == number,
            Self::Name(wanted) => wanted.eq_ignore_ascii_case(name) || wanted.parse() == Ok(number),
        }
    }
}

impl std::fmt::Display for Named {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}

/// A line or a zone.
#[derive(Clone, Debug)]
pub struct Rule {
    /// The name by which events and counts refer to the rule.
    pub name: String,
    /// The points, as fractions of the frame's width and height. A line has two, and a zone has more.
    pub(crate) points: Vec<Point>,
    /// The classes that the rule applies to; `None` for all.
    pub(crate) classes: Option<Vec<Named>>,
    /// The source that the rule applies to; `None` for all.
    pub(crate) source: Option<Named>,
    pub(crate) anchor: Anchor,
    /// How long an object must stay on the other side of the line or border before that counts.
    pub(crate) wait: Duration,
    /// How long an object must stay in the zone to cause a `Dwell` event, if the zone has such events.
    pub(crate) dwell: Option<Duration>,
    /// The kinds of event that the rule reports; `None` for all.
    pub(crate) events: Option<Vec<EventKind>>,
    /// Whether the rule's events have a snapshot.
    pub snapshot: bool,
    /// How much video a clip holds before and after an event; `None` if the rule's events have no clips.
    pub clip: Option<[Duration; 2]>,
    /// The line number of the rule's key `classes` in the rules file, for errors.
    pub(crate) classes_line: usize,
    /// The line number of the rule's key `source` in the rules file, for errors.
    pub(crate) source_line: usize,
}

impl Rule {
    pub(crate) fn is_line(&self) -> bool {
        self.points.len() == 2
    }

    /// Whether the rule applies to objects of this class.
    pub(crate) fn takes(&self, class: usize, label: &str) -> bool {
        self.classes.as_ref().is_none_or(|classes| classes.iter().any(|wanted| wanted.is(class, label)))
    }

    /// The rule's points in the pixels of a `frame` of this width and height.
    pub(crate) fn in_pixels(&self, frame: Point) -> Vec<Point> {
        self.points.iter().map(|point| [point[0] * frame[0], point[1] * frame[1]]).collect()
    }
}

/// An object's box in one frame.
#[derive(Clone, Copy, Debug)]
pub struct Sighting {
    /// The frame's time.
    pub moment: Duration,
    /// Left, top, right and bottom.
    pub bounds: [f64; 4],
    /// The frame's width and height.
    pub frame: Point,
}

impl Sighting {
    /// The point of the box that stands for the object, in pixels.
    pub fn anchor(&self, anchor: Anchor) -> Point {
        let [left, top, right, bottom] = self.bounds;
        [(left + right) / 2.0, if matches!(anchor, Anchor::Bottom) { bottom } else { (top + bottom) / 2.0 }]
    }

    /// The box's width and height.
    pub fn sides(&self) -> Point {
        [self.bounds[2] - self.bounds[0], self.bounds[3] - self.bounds[1]]
    }

    /// Each edge of the frame that the box touches, as an axis (0 for x, 1 for y) and a coordinate on that axis.
    pub fn edges(&self) -> impl Iterator<Item = (usize, f64)> {
        /// A box touches an edge that is within this fraction of the frame's width or height.
        const TOUCHING: f64 = 0.02;
        let edge = |side: usize| (side % 2, if side < 2 { 0.0 } else { self.frame[side % 2] });
        let touches =
            move |side: &usize| (self.bounds[*side] - edge(*side).1).abs() <= TOUCHING * self.frame[side % 2];
        (0..4).filter(touches).map(edge)
    }

    /// The intersection of the two boxes over their union.
    pub fn overlap(&self, other: &Self) -> f64 {
        let [a, b] = [self.bounds, other.bounds];
        let shared: f64 =
            (0..2).map(|axis| (a[axis + 2].min(b[axis + 2]) - a[axis].max(b[axis])).max(0.0)).product();
        shared / (self.sides().iter().product::<f64>() + other.sides().iter().product::<f64>() - shared)
    }
}

/// How a track has ended.
#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    /// The video went on without the object.
    Vanished,
    /// The video ended while the object was in sight.
    CutOff,
}
