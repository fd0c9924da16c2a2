//! The range that some numbers lie in, and arithmetic on such ranges.

use crate::{DType, Element};

/// The least and the greatest that some numbers can be. Either may be infinite.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bounds {
    /// No element is less.
    pub min: f64,
    /// No element is greater.
    pub max: f64,
}

impl Bounds {
    /// Nothing is known.
    pub const ANY: Self = Self::new(f64::NEG_INFINITY, f64::INFINITY);
    /// From 0 to 1, as probabilities are.
    pub const UNIT: Self = Self::new(0.0, 1.0);
    /// Never negative.
    pub const NOT_NEGATIVE: Self = Self::new(0.0, f64::INFINITY);

    /// From `min` to `max`.
    pub const fn new(min: f64, max: f64) -> Self {
        Self { min, max }
    }

    /// Whether this interval lies within `other`.
    pub fn is_within(self, other: Self) -> bool {
        other.min <= self.min && self.max <= other.max
    }

    /// Whether `number` lies in this interval.
    pub fn holds(self, number: f64) -> bool {
        (self.min..=self.max).contains(&number)
    }

    /// The greatest distance from 0.
    pub fn magnitude(self) -> f64 {
        self.max.max(-self.min)
    }

    /// The range of an element type. Floats and integers of more than 16 bits count as unbounded.
    pub(crate) fn of_element(element: Element) -> Self {
        match element {
            Element::Uint8 => Self::new(0.0, 255.0),
            Element::Int8 => Self::new(-128.0, 127.0),
            Element::Uint16 => Self::new(0.0, 65535.0),
            Element::Int16 => Self::new(-32768.0, 32767.0),
            _ if DType::from(element) == DType::Bool => Self::UNIT,
            _ => Self::ANY,
        }
    }

    /// The tightest bounds that hold `numbers`. A NaN, as from infinity less infinity, could be anything.
    pub(crate) fn around(numbers: impl IntoIterator<Item = f64>) -> Self {
        let widen = |Self { min, max }, x: f64| match x.is_nan() {
            true => Self::ANY,
            false => Self::new(min.min(x), max.max(x)),
        };
        numbers.into_iter().fold(Self::new(f64::INFINITY, f64::NEG_INFINITY), widen)
    }

    /// The smallest interval that contains both intervals.
    pub(crate) fn union(self, other: Self) -> Self {
        Self::new(self.min.min(other.min), self.max.max(other.max))
    }

    /// The bounds of a monotonic `function` over this interval.
    pub(crate) fn map(self, function: impl Fn(f64) -> f64) -> Self {
        Self::around([self.min, self.max].map(function))
    }

    /// The bounds of a `function` that is monotonic on each side of 0.
    pub(crate) fn map_sides(self, function: impl Fn(f64) -> f64) -> Self {
        Self::around([self.min, 0_f64.max(self.min).min(self.max), self.max].map(function))
    }

    /// The bounds of `function(a, b)` for `a` in this interval and `b` in `other`.
    /// The function must reach its extremes where both arguments are at an end of their interval.
    pub(crate) fn combine(self, other: Self, function: impl Fn(f64, f64) -> f64) -> Self {
        other.map(|b| function(self.min, b)).union(other.map(|b| function(self.max, b)))
    }

    /// This interval with each end clamped to `limits`.
    pub(crate) fn clamp_to(self, limits: Self) -> Self {
        self.map(|x| x.max(limits.min).min(limits.max))
    }
}
