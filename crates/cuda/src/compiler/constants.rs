//! Chooses the order and the type in which constants are stored, apart from a convolution's weights.

use std::collections::HashSet;

use graph::{Constant, Element};

use super::ir::{Head, Memory, Schedule};
use super::view::{Place, View};

/// A constant operand of a matrix product counts as weights from this many elements on.
/// A smaller one may be a camera's matrix or the like, which needs its precision and costs nothing to read.
const FEWEST_WEIGHTS: usize = 4096;

/// The elements of `view` in row-major order.
fn gathered(data: &[f32], view: &View) -> Vec<f32> {
    let mut positions = vec![view.offset];
    for (&length, &stride) in view.shape.iter().zip(&view.strides) {
        positions =
            positions.iter().flat_map(|start| (0..length).map(move |at| start + at * stride)).collect();
    }
    positions.into_iter().map(|position| data[position]).collect()
}

/// Copies the constant `data` behind the epilogue input `extra` so that `axis` has stride 1.
/// Returns the copy and its view.
fn with_dense_axis(data: &Constant, extra: &View, axis: usize) -> (Constant, View) {
    let mut order: Vec<usize> = (0..extra.shape.len()).filter(|&other| other != axis).collect();
    order.push(axis);
    let data = data.clone();
    let in_order = extra.transposed(&order);
    let transposed = Constant::deferred(extra.elements(), move || gathered(&data.peek(), &in_order));
    (transposed, View { offset: 0, ..extra.dense_along(axis) })
}

/// Reorders each constant that only one epilogue reads, to match the layout of that step's result.
/// Neighbouring threads then read neighbouring elements, such as those of a transformer's table of positions.
pub(super) fn lay_out(schedule: &mut Schedule) {
    let mut readers = vec![0; schedule.memory.len()];
    for view in schedule.steps.iter().flat_map(|step| step.views()) {
        if let Place::Buffer(buffer) = view.place {
            readers[buffer] += 1;
        }
    }
    for step in &mut schedule.steps {
        let Some(&axis) = step.out.axes_by_speed().first() else { continue };
        for extra in &mut step.epilogue.extras {
            if let Place::Buffer(buffer) = extra.place
                && let Memory::Constant(data, _) = &mut schedule.memory[buffer]
                && readers[buffer] == 1
                && extra.strides[axis] > 1
                && extra.elements() <= data.len()
            {
                (*data, *extra) = with_dense_axis(data, extra, axis);
            }
        }
    }
}

/// Stores in fp16 the weights that only fp16 matrix products read, such as a recurrent layer's at every time step.
pub(super) fn store_weights_in_fp16(schedule: &mut Schedule) {
    let mut read_by_others = HashSet::new();
    for step in &schedule.steps {
        let operands = if let Head::MatMul { narrow: true } = step.head { step.inputs.len() } else { 0 };
        read_by_others.extend(step.views().skip(operands).map(|view| view.place));
    }
    for view in schedule.steps.iter_mut().flat_map(|step| &mut step.inputs) {
        if let Place::Buffer(buffer) = view.place
            && let Memory::Constant(data, element) = &mut schedule.memory[buffer]
            && data.len() >= FEWEST_WEIGHTS
            && !read_by_others.contains(&view.place)
        {
            *element = Element::Float16;
            view.element = Element::Float16;
        }
    }
}
