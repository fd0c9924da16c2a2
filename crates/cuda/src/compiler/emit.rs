//! Writes the default kernel for a single step that is not a convolution.

use graph::{Op, Reduction};

use super::attention::Blocking;
use super::ir::{Head, Step};
use super::produce::producer;
use super::writer::{Action, Writer};
use super::{Target, inlining, linear_attention, lines, products, upsampling};

/// Detects a transposing step: the result is dense along a long `axis`, and the input along another.
/// Returns the input's dense axis, and how many elements a thread reads along it.
/// Each thread then reads a vector, while neighbouring threads still write adjacent elements.
fn transposing_vector(step: &Step, axis: usize) -> Option<(usize, usize)> {
    let x = &step.inputs[0];
    let along = x.strides.iter().position(|&stride| stride == 1).filter(|&along| along != axis)?;
    let suits = matches!((&step.head, along), (Head::Copy, _) | (Head::Other(Op::Resize { .. }), 1));
    let length = x.shape[along];
    let width = [8, 4, 7, 6, 5, length].into_iter().find(|&width| length.is_multiple_of(width))?;
    let is_long = step.out.shape[axis] >= 64;
    // A thread holds `width` values of each extra input, and all of them must fit in its registers.
    let fits_registers = width * step.epilogue.extras.len().max(1) <= 32;
    (suits && is_long && fits_registers).then_some((along, width))
}

/// The kernel for any step but a convolution.
pub(super) fn action(step: &Step, target: &Target) -> Action {
    if let Some(action) = upsampling::action(step, target) {
        return action;
    }
    let mut writer = Writer::with_inlined(step, inlining::describe);
    match &step.head {
        Head::Other(Op::Reduce { axes, reduction }) => lines::reduce(writer, axes, *reduction, None, target),
        Head::Other(Op::Length { axes, mean, epsilon }) => {
            let reduction = if *mean { Reduction::Mean } else { Reduction::Sum };
            lines::reduce(writer, axes, reduction, Some(*epsilon), target)
        }
        Head::Other(Op::Norm { axes, centre, epsilon }) => {
            lines::norm(writer, axes, *centre, *epsilon, target)
        }
        Head::Other(Op::Softmax { axis }) => lines::softmax(writer, *axis, target),
        Head::Other(Op::TopK { axis, k }) => lines::top_k(writer, *axis, *k, target),
        Head::MatMul { narrow } => products::matmul(step, *narrow, target),
        Head::LinearAttention { epsilon, rectifies } => linear_attention::action(step, *epsilon, *rectifies),
        Head::Other(Op::Attention { .. }) => Blocking::plain(step).action(step, target),
        _ => {
            let axis = step.out.axes_by_speed().first().copied().unwrap_or(0);
            let (produce, vectorised) = producer(&mut writer, axis);
            if let Some((along, width)) = transposing_vector(step, axis) {
                return writer.map_by(produce, along, width, true);
            }
            // Strided results are stored one by one, so each thread takes one element and the warp's stores stay close.
            let max_width = match step.out.strides.get(axis) {
                Some(2..) => 1,
                _ if vectorised && step.out.element_size() < 4 => 8,
                _ => 4,
            };
            writer.map(produce, axis, max_width, vectorised, target)
        }
    }
}
