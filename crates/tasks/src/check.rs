//! The limits and the results of the check, which compares a board's answers with those of the host's CPU.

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
    /// The value of [`Self::equal`] for a network that is not quantised.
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

/// How well one of the board's output tensors matched the host's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OutputAgreement {
    /// The output's name.
    pub name: String,
    /// The relative error; `None` for an output of whole numbers.
    pub error: Option<f64>,
    /// The share of elements that are equal; `None` for an output of floats.
    pub equal: Option<f64>,
}

/// How well a board's answer matched the host's.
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
    /// How well each output matched, except the one that the task decodes.
    pub outputs: Vec<OutputAgreement>,
    /// Why the answer proves little, if the answers for all check inputs are degenerate.
    #[serde(rename = "blind")]
    pub degeneracy: Option<String>,
    /// If `degeneracy` is set: the error of the worst channel of the scores that the answer is made from.
    pub scores: Option<f64>,
}

/// A relative error as "identical", or as "within 1.2e-4".
fn closeness(error: f64) -> String {
    if error == 0.0 { "identical".into() } else { format!("within {error:.1e}") }
}

/// A relative error as a percentage, rounded up.
pub(crate) fn percent(error: f64) -> String {
    format!("{:.2}%", (1e4 * error).ceil() / 100.0)
}

impl Agreement {
    /// Phrases that say how the decoded answer matched, such as "same top class (285)".
    fn of_the_answer(&self) -> Vec<String> {
        let mask = self.mask.map(|mask| format!("{:.2}% of mask pixels equal", 100.0 * mask));
        let top = self.top.map(|[got, want]| match got == want {
            true => format!("same top class ({got})"),
            false => format!("top class {got} where the host has {want}"),
        });
        [mask, top, self.answer.clone()].into_iter().flatten().collect()
    }

    /// Phrases that give the worst error of any output, and the least share of equal whole numbers in any.
    fn of_the_outputs(&self) -> Vec<String> {
        let errors = self.outputs.iter().filter_map(|output| output.error).chain(self.error);
        let error = errors.reduce(f64::max).map(|worst| match worst {
            0.0 => "identical outputs".to_owned(),
            _ => format!("outputs within {}", percent(worst)),
        });
        let equal = self.outputs.iter().filter_map(|output| output.equal).reduce(f64::min);
        let equal = equal.map(|share| format!("{:.2}% of whole numbers equal", 100.0 * share));
        error.into_iter().chain(equal).collect()
    }

    /// How well the answer matched, in a few plain words. `Display` gives every figure.
    pub fn summary(&self) -> String {
        let mut parts = self.of_the_answer();
        if parts.is_empty() {
            parts = self.of_the_outputs();
        }
        let doubt = self.degeneracy.as_ref().map(|why| format!("; {why}"));
        parts.join(", ") + &doubt.unwrap_or_default()
    }
}

impl fmt::Display for OutputAgreement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.error, self.equal) {
            (Some(error), _) => write!(f, "`{}` {}", self.name, closeness(error)),
            (None, equal) => write!(f, "{:.2}% of `{}` equal", 100.0 * equal.unwrap_or(0.0), self.name),
        }
    }
}

impl fmt::Display for Agreement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // If only raw outputs were compared, the list of outputs already gives the first one's error.
        let is_listed = self.outputs.first().is_some_and(|first| first.error == self.error)
            && self.mask.is_none()
            && self.top.is_none()
            && self.answer.is_none();
        let error = match self.error {
            _ if is_listed => None,
            Some(0.0) => Some("relative error 0".to_owned()),
            other => other.map(|error| format!("relative error {error:.1e}")),
        };
        let outputs = self.outputs.iter().map(ToString::to_string);
        let parts: Vec<String> = error.into_iter().chain(self.of_the_answer()).chain(outputs).collect();
        f.write_str(&parts.join(", "))?;
        self.degeneracy.iter().try_for_each(|why| write!(f, "; {why}"))?;
        self.scores
            .iter()
            .try_for_each(|error| write!(f, ", so each channel's scores: {}", closeness(*error)))
    }
}

/// The L2 norm of `actual - expected`, divided by the L2 norm of `expected`.
/// Where either holds NaN or infinity, the other must hold the same, or the error is infinite.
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

/// The error of a tensor: its [`relative_error`], or a tenth of its worst element's error if that is more.
/// The element's error is taken relative to the greatest expected magnitude.
/// In a large tensor, the norm alone would hide one wrong value.
pub fn tensor_error(actual: &[f32], expected: &[f32]) -> f64 {
    let finite = actual.iter().zip(expected).filter(|(_, expected)| expected.is_finite());
    let [worst, peak] = finite.fold([0.0_f32; 2], |[worst, peak], (actual, expected)| {
        [worst.max((actual - expected).abs()), peak.max(expected.abs())]
    });
    relative_error(actual, expected).max(0.1 * f64::from(worst) / f64::from(peak).max(1e-12))
}
