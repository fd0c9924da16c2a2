//! Holds each of a network's outputs to the host's.

use graph::{Port, Tensor};
use report::{Result, ensure};
use tasks::check::{Agreement, OutputAgreement, Tolerance, relative_error, tensor_error};
use tasks::{Interface, Recipe};
use vision::card::Scores;

/// Notes in `agreement` how near each output is, and says whether all are near enough.
pub fn compare_outputs(
    interface: &Interface,
    actual: &[Tensor],
    expected: &[Tensor],
    limits: Tolerance,
    agreement: &mut Agreement,
) -> Result<bool> {
    let holds_ids = interface.recipe.as_ref().is_some_and(|recipe| recipe.output.scores == Scores::Ids);
    let mut near = true;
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
        // The task's own comparison covers class IDs. A quantised score is a whole number, but no choice.
        let is_score = !interface.task.takes_tensors && index == 0;
        if is_score && holds_ids || !interface.decoder.compares_outputs() {
            continue;
        } else if element.is_float() || is_score {
            let measure = if is_score { relative_error } else { tensor_error };
            near &= *output.error.insert(measure(&actual.data, &expected.data)) <= limits.error;
        } else {
            let equal = pairs().filter(|(actual, expected)| actual == expected).count() as f64;
            let share = if expected.data.is_empty() { 1.0 } else { equal / expected.data.len() as f64 };
            near &= *output.equal.insert(share) >= limits.equal;
        }
        if index == 0 {
            agreement.error = output.error;
        }
        if !is_score {
            agreement.outputs.push(output);
        }
    }
    Ok(near)
}
