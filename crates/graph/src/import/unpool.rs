//! The positions that `MaxPool` gives, and their use to unpool, as in SegNet and ENet.
//!
//! No backend has a scatter to computed positions.
//! So for each window we compute only which of its elements is the maximum.
//! Unpooling then compares that index with each output pixel's own index within its window.

use std::rc::Rc;

use report::{Result, bail, ensure};

use super::call::{Call, Item, ONLY_UNPOOL, Peaks, zero};
use super::window;
use crate::{Binary, Builder, Element, Op, Resize, Tensor, ValueId, Window};

const SAME_SIZE: &str = "it must unpool to the size that its MaxPool read";

/// The second result of a `MaxPool` of `x`, which holds the positions of the maxima.
/// `None` unless the pool is 2-D and row-major, and its windows tile the input, with at most 64 elements each.
pub(super) fn positions(call: &mut Call, x: ValueId, window: Window) -> Result<Option<Item>> {
    let kernel = window.kernel;
    let (_, input) = window::planar(call)?;
    let tiles = window == Window { strides: kernel, ..Window::dense(kernel) } && kernel[0] * kernel[1] <= 64;
    if !tiles || call.flag("storage_order", false) || call.shape(0)? != input {
        return Ok(None);
    }
    if kernel == [1, 1] {
        let len: usize = input.iter().product();
        call.b.spend(2 * len as u64)?;
        return Ok(Some(Item::integers(Tensor::new(input, (0..len as i64).collect()), Element::Int64)));
    }
    let b = &mut *call.b;
    let shape = vec![input[0], input[1], input[2] / kernel[0], input[3] / kernel[1]];
    let tap = |b: &mut Builder, tap: usize| {
        let starts = vec![0, 0, tap / kernel[1], tap % kernel[1]];
        let steps = [[1, 1], kernel].concat();
        b.push(Op::Slice { starts, steps, shape: shape.clone() }, &[x])
    };
    // The largest element of each window so far, and its index within the window.
    let mut best = tap(b, 0)?;
    let mut taps = b.scalar(0.0);
    for index in 1..kernel[0] * kernel[1] {
        let next = tap(b, index)?;
        let inputs = [b.binary(Binary::Greater, next, best)?, b.scalar(index as f32), taps];
        best = b.binary(Binary::Max, best, next)?;
        taps = b.pointwise(Op::Select, &inputs)?;
    }
    Ok(Some(Item::Peaks(Rc::new(Peaks { taps, kernel, input, shape, offset: zero() }))))
}

/// ONNX's `MaxUnpool`.
pub(super) fn unpool(call: &mut Call) -> Result<Vec<Item>> {
    let Item::Peaks(peaks) = call.item(1)? else {
        bail!(Unsupported, "its positions must come from a MaxPool in the model")
    };
    let (x, pooled) = window::planar(call)?;
    let kernel = window::attribute(call, "kernel_shape", 1)?;
    let (window, _) = window::declared(call, kernel.unwrap_or(peaks.kernel))?;
    let len = |axis: usize| {
        let full = (pooled[2 + axis] - 1) * window.strides[axis] + window.kernel[axis];
        full as i64 - (window.before[axis] + window.after[axis]) as i64
    };
    let asked =
        call.list(2, "output_shape")?.unwrap_or(vec![pooled[0] as i64, pooled[1] as i64, len(0), len(1)]);
    ensure!(asked == peaks.input.map(|len| len as i64), Unsupported, "{SAME_SIZE}");
    let y = unpooled(call.b, &peaks, x, 0.0)?;
    call.done(y)
}

/// A scatter into a flat tensor at `peaks`, which is how PyTorch writes `max_unpool2d`.
pub(super) fn scatter(call: &mut Call, peaks: &Peaks) -> Result<Item> {
    ensure!(call.shape(0)? == [peaks.input.iter().product::<usize>()], Unsupported, "{SAME_SIZE}");
    let data = call.constant(0, "data")?.data;
    let updates = call.value(2)?;
    ensure!(data.iter().all(|&x| x == data[0]), Unsupported, "{ONLY_UNPOOL}");
    let y = unpooled(call.b, peaks, updates, data[0])?;
    Ok(Item::Value(call.b.reshape(y, [data.len()])?, call.item(0)?.element()))
}

/// Builds a tensor with the shape of the pool's input, with `values` at `peaks` and `fill` elsewhere.
fn unpooled(b: &mut Builder, peaks: &Peaks, values: ValueId, fill: f32) -> Result<ValueId> {
    ensure!(!peaks.is_shifted(), Unsupported, "{SAME_SIZE}");
    let pooled = b.shape(peaks.taps).to_vec();
    let [rows, columns] = peaks.kernel;
    let size = [pooled[2] * rows, pooled[3] * columns];
    b.spend((size[0] * size[1]) as u64)?;
    // For each pixel of the result, its index within its pooling window. `peaks.taps` has the index of each maximum.
    let window_indices =
        (0..size[0] * size[1]).map(|at| (at / size[1] % rows * columns + at % columns) as f32);
    let window_indices = b.tensor(Tensor::new(size, window_indices.collect()));
    let values = b.reshape(values, pooled)?;
    let enlarge = Op::Resize { size, mode: Resize::Repeat };
    let taps = b.push(enlarge.clone(), &[peaks.taps])?;
    let inputs =
        [b.binary(Binary::Equal, taps, window_indices)?, b.push(enlarge, &[values])?, b.scalar(fill)];
    let y = b.pointwise(Op::Select, &inputs)?;
    let after = vec![0, 0, peaks.input[2] - size[0], peaks.input[3] - size[1]];
    b.push(Op::Pad { before: vec![0; 4], after, value: fill }, &[y])
}
