//! The usual error metrics of a depth model (AbsRel, RMSE and delta 1), against true maps in the model's own units.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use report::{Result, count, ensure, error};
use serde_json::{Value, json};

use super::DepthMap;
use super::MAP;
use crate::Answer;
use crate::truth::{self, Headline, Known, Scorer};

/// A pixel counts as right if its predicted and its true depth differ by less than this factor.
const DELTA: f64 = 1.25;

/// Scores a depth model.
pub struct Errors {
    /// The file of each picture's true map, if it has one.
    truths: Vec<Option<PathBuf>>,
    /// For each picture: its mean relative error, its RMSE, and its share of right pixels.
    pictures: Mutex<BTreeMap<usize, [f64; 3]>>,
}

impl Errors {
    /// Finds the true map of each of `pictures` in `folder`.
    pub fn new(folder: &Path, pictures: &[Known]) -> Result<Self> {
        Ok(Self {
            truths: truth::in_folder(folder, pictures, MAP.ending, |_| true)?,
            pictures: Mutex::default(),
        })
    }
}

impl Scorer for Errors {
    fn sources(&self) -> Vec<PathBuf> {
        self.truths.iter().flatten().cloned().collect()
    }

    fn add(&self, index: usize, answer: &dyn Answer) -> Result<Value> {
        let path = self.truths[index].as_ref().ok_or_else(|| {
            error!(Input, "`--truth` has no map for it")
                .hint("call its map NAME.npy, NAME.truth.npy or NAME.depth.npy")
        })?;
        let truth = graph::npy::read(path)?;
        let map = answer.downcast::<DepthMap>();
        let sides = |shape: &[usize]| shape.iter().copied().filter(|&side| side != 1).collect::<Vec<_>>();
        ensure!(
            sides(&truth.shape) == sides(&[map.height, map.width]),
            Input,
            "the true map `{}` has shape {:?}, and the picture is {} high and {} wide",
            path.display(),
            truth.shape,
            map.height,
            map.width
        );
        // Sensors mark what they could not measure with 0 or NaN.
        let pairs =
            map.values.iter().zip(&truth.data).map(|(&found, &truth)| (f64::from(found), f64::from(truth)));
        let pairs = pairs.filter(|(found, truth)| !found.is_nan() && truth.is_finite() && *truth > 0.0);
        let mut pixels = 0_u32;
        // The sums of the relative errors and of the squared errors, and the number of right pixels.
        let mut sums = [0.0; 3];
        for (found, truth) in pairs {
            let right = found < DELTA * truth && truth < DELTA * found;
            let terms = [(found - truth).abs() / truth, (found - truth).powi(2), f64::from(u8::from(right))];
            sums = [0, 1, 2].map(|at| sums[at] + terms[at]);
            pixels += 1;
        }
        ensure!(pixels > 0, Input, "the true map `{}` holds no depth above 0", path.display());
        let [relative, square, right] = sums.map(|sum| sum / f64::from(pixels));
        report::locked(&self.pictures).insert(index, [relative, square.sqrt(), right]);
        Ok(Value::Null)
    }

    fn summary(&self) -> Result<(Value, String)> {
        let pictures = report::locked(&self.pictures);
        ensure!(!pictures.is_empty(), Input, "no picture could be scored against `--truth`");
        let [abs_rel, rmse, delta1] = [0, 1, 2]
            .map(|at| pictures.values().map(|errors| errors[at]).sum::<f64>() / pictures.len() as f64);
        let text = format!(
            "AbsRel {abs_rel:.4}, RMSE {rmse:.4}, {:.2}% of pixels within a factor of {DELTA}, over {}",
            100.0 * delta1,
            count(pictures.len(), "picture")
        );
        Ok((json!({"pictures": pictures.len(), "abs_rel": abs_rel, "rmse": rmse, "delta1": delta1}), text))
    }

    fn headline(&self) -> Result<Headline> {
        Ok(Headline::lower("AbsRel", &self.summary()?.0["abs_rel"]))
    }
}
