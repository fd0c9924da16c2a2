//! Compares each of a network's outputs with the host's.

use graph::{Port, Tensor};
use report::{Result, ensure};
use tasks::check::{Agreement, OutputAgreement, Tolerance, relative_error, tensor_error};
use tasks::{Interface, Recipe};
use vision::card::Scores;

/// Records each output's error in `agreement`, and gives whether all are within `limits`.
pub fn compare_outputs(
    interface: &Interface,
    actual: &[Tensor],
    expected: &[Tensor],
    limits: Tolerance,
    agreement: &mut Agreement,
) -> Result<bool> {
    let holds_ids = interface.recipe.as_ref().is_some_and(|recipe| recipe.output.scores == Scores::Ids);
    let mut is_close = true;
    for (index, (port, (actual, expected))) in
        interface.outputs.iter().zip(actual.iter().zip(expected)).enumerate()
    {
        let Port { name, element, .. } = port;
        ensure!(
            actual.shape == expected.shape,
            Failed,
            "`{name}` has shape {:?}, not {:?}",
            actual.shape,
            expected.shape
        );
        let pairs = || actual.data.iter().zip(&expected.data);
        if pairs().any(|(actual, expected)| expected.is_finite() && !actual.is_finite()) {
            return Err(Recipe::not_finite());
        }
        let mut output = OutputAgreement { name: name.clone(), error: None, equal: None };
        // The task compares class IDs itself. Quantised scores are integers too, but are compared as magnitudes.
        let is_score = !interface.task.takes_tensors && index == 0;
        if is_score && holds_ids || !interface.decoder.compares_outputs() {
            continue;
        } else if element.is_float() || is_score {
            let measure = if is_score { relative_error } else { tensor_error };
            let error = measure(&actual.data, &expected.data);
            output.error = Some(error);
            is_close &= error <= limits.error;
        } else {
            let equal = pairs().filter(|(actual, expected)| actual == expected).count() as f64;
            let share = if expected.data.is_empty() { 1.0 } else { equal / expected.data.len() as f64 };
            output.equal = Some(share);
            is_close &= share >= limits.equal;
        }
        if index == 0 {
            agreement.error = output.error;
        }
        if !is_score {
            agreement.outputs.push(output);
        }
    }
    Ok(is_close)
}
