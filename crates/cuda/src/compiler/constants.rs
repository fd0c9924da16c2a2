//! Stores each constant that an epilogue reads in the order of that step's result, such as a transformer's
//! table of positions. Neighbouring threads then read neighbouring elements.

use graph::Constant;

use super::ir::{Memory, Schedule};
use super::view::{Place, View};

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
                && let Memory::Constant(data) = &mut schedule.memory[buffer]
                && readers[buffer] == 1
                && extra.strides[axis] > 1
                && extra.elements() <= data.len()
            {
                (*data, *extra) = with_dense_axis(data, extra, axis);
            }
        }
    }
}
