//! Makes one copy of a run of copies, such as those that cut a picture into patches.

use graph::{Element, MAX_RANK};

use super::ir::{Head, Schedule, Step};
use super::view::View;

/// Whether `step` only copies, with no element-wise operator and no extra INT8 result.
fn is_plain_copy(step: &Step) -> bool {
    matches!(step.head, Head::Copy) && step.epilogue.ops.is_empty() && step.epilogue.copies.is_empty()
}

/// Whether `view` addresses the first `elements` elements of its buffer, each exactly once.
pub(super) fn covers(view: &View, elements: usize) -> bool {
    let in_order = view
        .axes_by_speed()
        .into_iter()
        .try_fold(1, |stride, axis| (view.strides[axis] == stride).then_some(stride * view.shape[axis]));
    view.offset == 0 && in_order == Some(elements)
}

/// One copy that does the work of the copy `first` and then the copy `second`.
/// `None` unless `second` reads exactly what `first` writes, and the two can be given one shape.
fn composed(first: &Step, second: &Step) -> Option<Step> {
    let written = &first.out;
    let read = &second.inputs[0];
    if written.element == Element::Int8
        || !covers(written, read.elements())
        || !covers(read, written.elements())
    {
        return None;
    }
    // With their axes in the intermediate buffer's order, both copies visit the same elements in the same order.
    let slowest_first = |view: &View, like: &View| {
        view.transposed(&like.axes_by_speed().into_iter().rev().collect::<Vec<_>>())
    };
    let from = slowest_first(&first.inputs[0], written);
    let to = slowest_first(&second.out, read);
    let (from, out) = in_one_shape(&from, &to)?;
    Some(Step { inputs: vec![from], out, ..second.clone() })
}

/// Reshapes two views with equal element counts to a common shape, if neither then needs a copy.
pub(super) fn in_one_shape(from: &View, to: &View) -> Option<(View, View)> {
    // Wherever either view's stride pattern breaks, the common shape must start a new axis.
    let mut breaks = vec![1];
    for view in [from, to] {
        breaks.extend(view.runs().into_iter().scan(1, |inner, (length, _)| {
            *inner *= length;
            Some(*inner)
        }));
    }
    breaks.sort_unstable();
    breaks.dedup();
    let length = |pair: &[usize]| pair[1].is_multiple_of(pair[0]).then_some(pair[1] / pair[0]);
    let shape: Vec<usize> = breaks.windows(2).rev().map(length).collect::<Option<_>>()?;
    if !(1..=MAX_RANK).contains(&shape.len()) {
        return None;
    }
    from.reshaped(&shape).zip(to.reshaped(&shape))
}

/// Merges each plain copy with the plain copy that writes its input.
pub(super) fn merge(schedule: &mut Schedule) {
    let mut position = 0;
    while let Some(second) = schedule.steps.get(position) {
        let writers = if is_plain_copy(second) { schedule.writers(&second.inputs[0], 1) } else { None };
        if let Some(&[earlier]) = writers.as_deref()
            && is_plain_copy(&schedule.steps[earlier])
            && let Some(both) = composed(&schedule.steps[earlier], second)
        {
            schedule.steps[position] = both;
            schedule.steps.remove(earlier);
        } else {
            position += 1;
        }
    }
}
