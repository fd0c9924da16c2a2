//! Moves the quantisation of an INT8 layer's input into the kernels that compute that input.
//!
//! Fusion does that where the layer is the only reader. A residual, a split or a concatenation leaves the
//! rounding as a step of its own, which would read and write the whole tensor again.

use std::ops::Range;

use graph::{Element, Op};

use super::epilogue::Rounded;
use super::ir::{Head, Memory, Schedule, Step};
use super::view::{Place, View};

/// The most adjacent channels that any kernel stores at once.
const WIDEST: usize = 8;

/// The most copies of one kernel's result. Its other operands take the remaining pointers.
const MOST_COPIES: usize = 2;

/// The range of channels that `view` covers, if it has the same pixels and strides as `like`.
fn channels(view: &View, like: &View) -> Option<Range<usize>> {
    let (&[batch, count, height, width], &[n, _, h, w]) = (&view.shape[..], &like.shape[..]) else {
        return None;
    };
    let pitch = view.strides.iter().copied().filter(|&stride| stride > 1).min().unwrap_or(usize::MAX);
    let is_alike = view.strides == like.strides && [batch, height, width] == [n, h, w];
    (is_alike && view.strides[1] == 1 && view.offset + count <= pitch)
        .then_some(view.offset..view.offset + count)
}

fn intersection(a: &Range<usize>, b: &Range<usize>) -> Range<usize> {
    a.start.max(b.start)..a.end.min(b.end)
}

/// If `step` only quantises, returns the INT8 copies that can replace it, each with the index of the step to store it.
/// `None` also if some step that writes the input cannot store such a copy.
fn copies(schedule: &Schedule, step: &Step) -> Option<Vec<(usize, Rounded)>> {
    let x = &step.inputs[0];
    let factor = step.epilogue.rounding_factor()?;
    let Place::Buffer(buffer) = x.place else { return None };
    let is_temporary = matches!(schedule.memory[buffer], Memory::Temporary(_));
    if !(matches!(step.head, Head::Copy) && step.out.element == Element::Int8 && is_temporary) {
        return None;
    }
    let wanted = channels(x, x)?;
    let mut copies = Vec::new();
    for (index, writer) in schedule.steps.iter().enumerate().filter(|(_, other)| other.out.place == x.place) {
        let written = channels(&writer.out, x)?;
        let part = intersection(&written, &wanted);
        if part.is_empty() {
            continue;
        }
        let is_plain = matches!(
            writer.head,
            Head::Conv(_) | Head::Copy | Head::Other(Op::Pool { .. } | Op::Resize { .. })
        );
        let first = part.start - written.start;
        let is_aligned = first.is_multiple_of(WIDEST) && part.len().is_multiple_of(WIDEST);
        if !(is_plain && is_aligned && writer.epilogue.copies.len() < MOST_COPIES) {
            return None;
        }
        let shape = [x.shape[0], part.len(), x.shape[2], x.shape[3]];
        copies.push((
            index,
            Rounded { view: step.out.part(1, part.start - wanted.start, &shape), first, factor },
        ));
    }
    Some(copies)
}

/// Whether any step may read some of `out`. A view of the same buffer counts unless its channels are known to differ.
fn is_read(schedule: &Schedule, out: &View) -> bool {
    let overlaps = |view: &View| {
        let both = channels(view, out).zip(channels(out, out));
        view.place == out.place
            && both.is_none_or(|(read, written)| !intersection(&read, &written).is_empty())
    };
    schedule.steps.iter().any(|step| step.inputs.iter().chain(&step.epilogue.extras).any(overlaps))
}

/// Removes the steps that only quantise, and has their producers store INT8 copies instead.
pub(super) fn absorb(schedule: &mut Schedule) {
    for index in (0..schedule.steps.len()).rev() {
        let step = &schedule.steps[index];
        if step.epilogue.copies.is_empty()
            && let Some(copies) = copies(schedule, step)
        {
            copies.into_iter().for_each(|(writer, copy)| schedule.steps[writer].epilogue.copies.push(copy));
            schedule.steps.remove(index);
        }
    }
    // Where nothing reads the floats any more, the one copy becomes the result.
    for index in 0..schedule.steps.len() {
        let step = &schedule.steps[index];
        if matches!(&step.epilogue.copies[..], [copy] if copy.view.shape == step.out.shape)
            && !is_read(schedule, &step.out)
        {
            let step = &mut schedule.steps[index];
            let copy = step.epilogue.copies.remove(0);
            step.epilogue.round(copy.factor);
            step.out = copy.view;
        }
    }
}
