//! Inlines gathers and element-wise steps into the step that reads them, so that their results are never stored.
//!
//! An epilogue fuses only what follows one operator in the same shape. Inlining also serves a reduction's input,
//! a second operand, and a value that is reshaped or sliced on the way, as in a stereo network's cost volume.

use graph::{Element, Op};

use super::copies::covers;
use super::ir::{Head, Schedule, Step};
use super::produce::producer;
use super::view::{View, power_of_two_factor};
use super::writer::{Writer, has_pointers_for};

/// A reduction with fewer results runs in too few blocks to take on another step's work.
const FEWEST_REDUCED_RESULTS: usize = 1024;

/// The tensors that `reader` could compute as it loads them.
/// It must load each element once, and along the tensor's dense axis, so that the inlined step's loads coalesce.
fn inlinable_views(reader: &Step) -> Vec<View> {
    let is_not_broadcast = |view: &&View| view.distinct_elements() == view.elements();
    let views: Vec<&View> = match &reader.head {
        Head::Copy => {
            let Some(&axis) = reader.out.axes_by_speed().first() else { return Vec::new() };
            let operands = reader.inputs.iter().chain(&reader.epilogue.extras);
            operands.filter(|view| view.strides[axis] == 1).collect()
        }
        Head::Other(Op::Reduce { .. } | Op::Length { .. })
            if reader.out.elements() >= FEWEST_REDUCED_RESULTS && reader.inputs[0].strides.contains(&1) =>
        {
            vec![&reader.inputs[0]]
        }
        _ => Vec::new(),
    };
    views.into_iter().filter(is_not_broadcast).cloned().collect()
}

/// Whether any element of the result of `step` can be computed from its offset in the buffer.
fn can_be_inlined(step: &Step) -> bool {
    let is_gather = matches!(step.head, Head::Other(Op::Gather { .. } | Op::GatherElements { .. }));
    (is_gather || matches!(step.head, Head::Copy | Head::Lookup(..)))
        && covers(&step.out, step.out.elements())
        // A store as INT8 rounds, which an inlined step would skip.
        && step.out.element != Element::Int8
        && step.epilogue.copies.is_empty()
}

/// `reader` with `source` inlined, if one kernel has enough pointers for both.
fn joined(reader: &Step, source: &Step) -> Option<Step> {
    let mut source = source.clone();
    let mut joined = reader.clone();
    joined.inlined.append(&mut source.inlined);
    joined.inlined.push(source);
    has_pointers_for(&[&joined]).then_some(joined)
}

/// Inlines every step that can be. The steps must be in an order in which they could run.
pub(super) fn inline(schedule: &mut Schedule) {
    let writers = schedule.private_writers();
    let steps = &mut schedule.steps;
    let mut is_inlined = vec![false; steps.len()];
    for reader in 0..steps.len() {
        for view in inlinable_views(&steps[reader]) {
            if let Some(&source) = writers.get(&view.place)
                && can_be_inlined(&steps[source])
                && let Some(joined) = joined(&steps[reader], &steps[source])
            {
                steps[reader] = joined;
                is_inlined[source] = true;
            }
        }
    }
    schedule.remove_steps(is_inlined);
}

/// Writes the constants and the `produce` function of the writer's step, which is inlined, and then `inlined.cu`.
pub(super) fn describe(writer: &mut Writer) {
    let out = &writer.step.out;
    let axes = out.axes_by_speed();
    let axis = axes.first().copied().unwrap_or(0);
    let (produce, is_vectorised) = producer(writer, axis);
    let width = if is_vectorised { power_of_two_factor(out.shape[axis], 8) } else { 1 };
    writer.locator("locate", &out.shape, &axes, (axis, 1));
    writer.text.ints(&[("AXIS", axis), ("V", width)]).line(produce);
    writer.text.line(include_str!("../../kernels/inlined.cu"));
}
