//! Compares a backend's answer for a picture with the expected output from the host.

use std::fmt;

use graph::Tensor;
use report::{Result, ensure, error};
use serde::{Deserialize, Serialize};
use vision::card::Scores;
use vision::{Mask, Picture, Recipe, Task};

use crate::{Backend, Precision};

/// The least part of a mask's pixels that must have the expected class.
const MASK_AGREEMENT: f64 = 0.99;
/// Two classes whose expected probabilities are this close may swap places.
const TIE: f32 = 0.02;

/// How far an answer may be from the expected one.
#[derive(Clone, Copy, Debug)]
pub struct Tolerance {
    error: f64,
    mask: f64,
    tie: f32,
}

impl Tolerance {
    /// The limits for `precision`. In a `quantised` network the last bit of a sum decides whole
    /// steps, so that no two correct backends agree closely.
    pub fn new(precision: Precision, quantised: bool) -> Self {
        match precision {
            _ if quantised => Self { error: 0.25, mask: 0.95, tie: 5.0 * TIE },
            Precision::Fp16 => Self { error: 0.05, mask: MASK_AGREEMENT, tie: TIE },
            Precision::Fp32 => Self { error: 1e-3, mask: MASK_AGREEMENT, tie: TIE },
        }
    }
}

/// How well an answer matched.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Agreement {
    /// The norm of the difference over the norm of the expected output; `None` for class IDs.
    pub error: Option<f64>,
    /// A segmenter's part of pixels with the expected class.
    pub mask: Option<f64>,
    /// A classifier's top class, and the expected one.
    pub top: Option<[usize; 2]>,
}

impl fmt::Display for Agreement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let error = self.error.map(|error| format!("relative error {error:.1e}"));
        let mask = self.mask.map(|mask| format!("{:.2}% of mask pixels equal", 100.0 * mask));
        let top = self.top.map(|[got, want]| match got == want {
            true => format!("same top class ({got})"),
            false => format!("top class {got} where the host has {want}"),
        });
        f.write_str(&[error, mask, top].into_iter().flatten().collect::<Vec<_>>().join(", "))
    }
}

/// The norm of the difference over the norm of `expected`.
pub fn relative_error(actual: &[f32], expected: &[f32]) -> f64 {
    let norm =
        |values: &mut dyn Iterator<Item = f32>| values.map(|x| f64::from(x).powi(2)).sum::<f64>().sqrt();
    norm(&mut actual.iter().zip(expected).map(|(a, b)| a - b))
        / norm(&mut expected.iter().copied()).max(1e-12)
}

/// Runs `picture` through the same calls that answer users, and fails unless the result matches.
pub fn check(
    backend: &mut dyn Backend,
    recipe: &Recipe,
    picture: &Picture,
    expected: &Tensor,
    limits: Tolerance,
) -> Result<Agreement> {
    let actual = backend.scores(recipe, picture)?;
    ensure!(
        actual.shape == expected.shape,
        Failed,
        "the output has shape {:?}, not {:?}",
        actual.shape,
        expected.shape
    );
    if !actual.data.iter().all(|score| score.is_finite()) {
        return Err(Recipe::not_finite());
    }
    let error = (recipe.output.scores != Scores::Ids).then(|| relative_error(&actual.data, &expected.data));
    let mut agreement = Agreement { error, mask: None, top: None };
    let same_answer = match recipe.output.task() {
        Task::Classify => {
            let got = vision::top(recipe, &actual.data, 1)?[0].id;
            let want = vision::top(recipe, &expected.data, usize::MAX)?;
            agreement.top = Some([got, want[0].id]);
            let probability = |class: &vision::Ranked| class.probability.unwrap_or(1.0);
            want.iter()
                .any(|class| class.id == got && probability(&want[0]) - probability(class) <= limits.tie)
        }
        Task::Segment => {
            let (mut got, mut want) = (Mask::default(), Mask::default());
            backend.segment(recipe, picture, &mut got)?;
            want.fill(recipe, &expected.data, picture.size())?;
            let equal = got.ids().zip(want.ids()).filter(|(a, b)| a == b).count();
            *agreement.mask.insert(equal as f64 / want.ids().count() as f64) >= limits.mask
        }
    };
    if same_answer && error.is_none_or(|error| error <= limits.error) {
        return Ok(agreement);
    }
    let mask = agreement.mask.map_or(String::new(), |_| format!(" and {:.0}%", 100.0 * limits.mask));
    Err(error!(
        Failed,
        "its answer differs from the host's: {agreement} (the limits are {}{mask})", limits.error
    ))
}
