//! How far one model's answers are from another's, as when a quantised model is compared with its float source.

use std::iter::Sum;

use crate::Answer;
use crate::parameters::Parameters;

/// A task's way to tell how much of an answer has changed.
#[derive(Clone, Copy)]
pub struct Measure {
    /// What the measure compares, such as "detections and their scores".
    pub about: &'static str,
    /// The share of an answer that may change, unless the user sets another limit.
    pub tolerance: f64,
    /// The parameters with which both answers are decoded.
    pub parameters: fn() -> Parameters,
    /// Compares an answer with the expected one.
    pub between: fn(&dyn Answer, &dyn Answer) -> Deviation,
}

/// How much of one or more answers has changed.
/// When deviations are summed, an answer with a larger `total` has more weight.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Deviation {
    /// How much has changed.
    pub changed: f64,
    /// How much the answers hold, in the unit of `changed`; 0 if they hold nothing that could be lost.
    pub total: f64,
}

impl Deviation {
    /// The share that has changed.
    pub fn share(self) -> f64 {
        if self.changed == 0.0 { 0.0 } else { (self.changed / self.total).min(1.0) }
    }

    /// The sum of absolute differences, over the sum of expected magnitudes. Expected NaNs and infinities are skipped.
    pub(crate) fn of_numbers(actual: &[f32], expected: &[f32]) -> Self {
        let of_pair = |(&actual, &expected): (&f32, &f32)| Self {
            changed: if actual.is_finite() { f64::from(actual - expected).abs() } else { f64::INFINITY },
            total: f64::from(expected).abs(),
        };
        actual.iter().zip(expected).filter(|(_, expected)| expected.is_finite()).map(of_pair).sum()
    }
}

impl Sum for Deviation {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |a, b| Self { changed: a.changed + b.changed, total: a.total + b.total })
    }
}
