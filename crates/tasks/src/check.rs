//! How far an answer may be from the host's, and the record of how far it was.

use std::fmt;

use engine::Precision;
use serde::{Deserialize, Serialize};

/// How far an answer may be from the expected one.
#[derive(Clone, Copy, Debug)]
pub struct Tolerance {
    /// The greatest relative error.
    pub error: f64,
    /// The least share of pixels, or of whole numbers, that must be equal.
    pub equal: f64,
    /// Two classes whose expected probabilities are this close may swap places.
    pub tie: f32,
}

impl Tolerance {
    /// [`Self::equal`], for a network that is not quantised.
    pub const EQUAL: f64 = 0.99;

    /// The limits for `precision`.
    /// In a `quantised` network, the last bit of a sum can change a result by a whole quantisation step.
    /// So no two correct backends agree closely there.
    pub fn new(precision: Precision, quantised: bool) -> Self {
        match precision {
            _ if quantised => Self { error: 0.25, equal: 0.95, tie: 0.1 },
            Precision::Fp16 | Precision::Int8 => Self { error: 0.05, equal: Self::EQUAL, tie: 0.02 },
            Precision::Fp32 => Self { error: 1e-3, equal: Self::EQUAL, tie: 0.02 },
        }
    }
}

/// How well one output matched.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OutputAgreement {
    /// The output's name.
    pub name: String,
    /// The relative error of floats.
    pub error: Option<f64>,
    /// The share of whole numbers that are equal.
    pub equal: Option<f64>,
}

/// How well an answer matched.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Agreement {
    /// The first output's relative error; `None` for whole numbers.
    pub error: Option<f64>,
    /// A segmenter's share of pixels with the expected class.
    pub mask: Option<f64>,
    /// A classifier's top class, and the expected one.
    pub top: Option<[usize; 2]>,
    /// How the answer of another task matched, in words.
    pub answer: Option<String>,
    /// Each output but the one that the task decodes.
    pub outputs: Vec<OutputAgreement>,
    /// Why the answer proves little, if the answers for all check inputs are degenerate.
    pub blind: Option<String>,
    /// If `blind` is set: the error of the worst channel of the scores that the answer is made from.
    pub scores: Option<f64>,
}

impl fmt::Display for OutputAgreement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.error, self.equal) {
            (Some(error), _) => write!(f, "`{}` within {error:.1e}", self.name),
            (None, equal) => write!(f, "{:.2}% of `{}` equal", 100.0 * equal.unwrap_or(0.0), self.name),
        }
    }
}

impl fmt::Display for Agreement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_listed = self.outputs.first().is_some_and(|first| first.error == self.error)
            && self.mask.is_none()
            && self.top.is_none()
            && self.answer.is_none();
        let error = self.error.filter(|_| !is_listed).map(|error| format!("relative error {error:.1e}"));
        let mask = self.mask.map(|mask| format!("{:.2}% of mask pixels equal", 100.0 * mask));
        let top = self.top.map(|[got, want]| match got == want {
            true => format!("same top class ({got})"),
            false => format!("top class {got} where the host has {want}"),
        });
        let outputs = self.outputs.iter().map(ToString::to_string);
        let parts: Vec<String> =
            [error, mask, top, self.answer.clone()].into_iter().flatten().chain(outputs).collect();
        f.write_str(&parts.join(", "))?;
        self.blind.iter().try_for_each(|why| write!(f, "; {why}"))?;
        self.scores.iter().try_for_each(|error| write!(f, ", so each channel's scores: within {error:.1e}"))
    }
}

/// The L2 norm of the difference over that of `expected`. Where `expected` is NaN or infinite, `actual` must match.
pub fn relative_error(actual: &[f32], expected: &[f32]) -> f64 {
    let mut difference = 0.0;
    let mut size = 0.0;
    for (&actual, &expected) in actual.iter().zip(expected) {
        if actual.is_finite() && expected.is_finite() {
            difference += (f64::from(actual) - f64::from(expected)).powi(2);
            size += f64::from(expected).powi(2);
        } else if actual != expected && !(actual.is_nan() && expected.is_nan()) {
            return f64::INFINITY;
        }
    }
    difference.sqrt() / size.sqrt().max(1e-12)
}

/// [`relative_error`], or a tenth of the worst element's error over the greatest expected magnitude if
/// that is more. In a large tensor, the norm alone would hide one wrong value.
pub fn tensor_error(actual: &[f32], expected: &[f32]) -> f64 {
    let finite = actual.iter().zip(expected).filter(|(_, expected)| expected.is_finite());
    let [worst, peak] = finite.fold([0.0_f32; 2], |[worst, peak], (actual, expected)| {
        [worst.max((actual - expected).abs()), peak.max(expected.abs())]
    });
    relative_error(actual, expected).max(0.1 * f64::from(worst) / f64::from(peak).max(1e-12))
}
