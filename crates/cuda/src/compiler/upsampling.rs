//! Bilinear interpolation to a larger picture, `upsampling.cu`.

use graph::{Op, Resize};

use super::Target;
use super::ir::{Head, Step};
use super::produce::producer;
use super::view::power_of_two_factor;
use super::writer::{Action, Writer};

const THREADS: usize = 128;

/// The output rows that one thread computes.
const ROWS_PER_THREAD: usize = 8;

/// The kernel for `step`, if it is a bilinear resize by a factor of at least 1.5 in height, and fills the GPU.
pub(super) fn action(step: &Step, target: &Target) -> Option<Action> {
    let Head::Other(Op::Resize { mode: Resize::Linear(_), .. }) = step.head else { return None };
    let out = &step.out;
    let axis = if out.strides[3] == 1 { 3 } else { 1 };
    let width = power_of_two_factor(out.shape[axis], 16 / out.element_size().max(2));
    let mut runs = out.shape.clone();
    runs[2] = runs[2].div_ceil(ROWS_PER_THREAD);
    let fills_the_gpu = runs.iter().product::<usize>() / width >= 2 * THREADS * target.multiprocessors;
    if 2 * out.shape[2] < 3 * step.inputs[0].shape[2] || !fills_the_gpu {
        return None;
    }
    let mut writer = Writer::new(step);
    // This writes the resize's constants. Its `produce` function is not needed here.
    producer(&mut writer, 1);
    let items = writer.locator("locate", &runs, &out.axes_by_speed(), (axis, width));
    writer.text.ints(&[("ITEMS", items), ("AXIS", axis), ("V", width), ("ROWS_PER_THREAD", ROWS_PER_THREAD)]);
    Some(writer.finish(
        include_str!("../../kernels/upsampling.cu"),
        [items.div_ceil(THREADS), 1, 1],
        THREADS,
        0,
    ))
}
