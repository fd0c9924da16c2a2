//! Fuses the several steps that exporters write for one operator, such as a linear attention, into one step.

use super::ir::{Head, Schedule, Step};
use super::view::View;
use super::{deformable, linear_attention};

/// Matches a pattern that ends at a step. Returns the fused step, and the positions of the steps that it replaces.
type Pattern = fn(&Schedule, &Step) -> Option<(Step, Vec<usize>)>;

const PATTERNS: [Pattern; 2] = [deformable::joined, linear_attention::joined];

/// If the only reader of the result `out` is a copy of it, that copy's position and where it puts `out`.
fn following_copy(schedule: &Schedule, out: &View) -> Option<(usize, View)> {
    schedule.writers(out, 1).filter(|writers| writers.len() == 1)?;
    let position = schedule.steps.iter().position(|step| step.inputs[0].place == out.place)?;
    let copy = &schedule.steps[position];
    if !matches!(copy.head, Head::Copy) || !copy.epilogue.ops.is_empty() {
        return None;
    }
    let order = copy.inputs[0].order_of(out)?;
    Some((position, copy.out.transposed(&order)))
}

/// Replaces each match of one of the [`PATTERNS`] by its fused step.
pub(super) fn join(schedule: &mut Schedule) {
    let mut is_replaced = vec![false; schedule.steps.len()];
    for index in 0..schedule.steps.len() {
        let found = PATTERNS.iter().find_map(|pattern| pattern(schedule, &schedule.steps[index]));
        let Some((mut step, mut replaced)) = found else { continue };
        // The attention heads' results are usually copied side by side next, so the kernel stores them there directly.
        if let Some((copy, out)) = following_copy(schedule, &step.out) {
            step.out = out;
            replaced.push(copy);
        }
        schedule.steps[index] = step;
        replaced.into_iter().for_each(|position| is_replaced[position] = true);
    }
    schedule.remove_steps(is_replaced);
}
