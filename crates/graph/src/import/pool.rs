//! Translates the pools.
//! Ceil mode, dilation and uncounted padding become simpler operators here, so no backend needs them.

use report::{Result, bail, ensure};

use super::call::{Call, Handler, Item};
use super::{unpool, window};
use crate::{Binary, Builder, Op, Pooling, Reduction, Tensor, Unary, ValueId, Window};

/// The handler of the ONNX `operator`, if this file translates it.
pub(super) fn find(operator: &str) -> Option<Handler> {
    Some(match operator {
        "MaxPool" | "AveragePool" | "LpPool" => pool,
        "GlobalAveragePool" => |call| global(call, Reduction::Mean),
        "GlobalMaxPool" => |call| global(call, Reduction::Max),
        "MaxUnpool" => unpool::unpool,
        _ => return None,
    })
}

/// Translates a global pool, as a `reduction` over all axes after the channels.
fn global(call: &mut Call, reduction: Reduction) -> Result<Vec<Item>> {
    let x = call.float(0)?;
    let axes: Vec<usize> = (2..call.b.shape(x).len()).collect();
    let y = call.b.reduce(reduction, x, &axes)?;
    call.done(y)
}

/// Translates a 3-D pool, which PyTorch writes for LRN, as a pool of each plane and then one across the planes.
fn volume(call: &mut Call, [n, c, depth, height, width]: [usize; 5]) -> Result<Vec<Item>> {
    for attribute in call.node.attribute.iter().filter(|attribute| !attribute.ints.is_empty()) {
        let len = if attribute.name == "pads" { 6 } else { 3 };
        ensure!(attribute.ints.len() == len, Input, "`{}` is {:?}", attribute.name, attribute.ints);
    }
    let x = call.float(0)?;
    let planes = call.b.reshape(x, [n, c * depth, height, width])?;
    let planes = call.again(pool, &[planes], |attribute| {
        attribute.ints = attribute.ints.chunks(3).flat_map(|triple| [triple[1], triple[2]]).collect();
    })?;
    let plane = call.b.shape(planes)[2..].to_vec();
    let columns = call.b.reshape(planes, [n, c, depth, plane[0] * plane[1]])?;
    let y = call.again(pool, &[columns], |attribute| {
        let neutral = i64::from(attribute.name != "pads");
        attribute.ints = attribute.ints.chunks(3).flat_map(|triple| [triple[0], neutral]).collect();
    })?;
    let y = call.b.reshape(y, [&call.b.shape(y)[..3], &plane].concat())?;
    call.done(y)
}

/// Translates `MaxPool`, `AveragePool` and `LpPool`.
fn pool(call: &mut Call) -> Result<Vec<Item>> {
    if let Ok(shape) = call.shape(0)?.try_into() {
        return volume(call, shape);
    }
    let (x, shape) = window::planar(call)?;
    let Some(kernel) = window::attribute(call, "kernel_shape", 1)? else {
        bail!(Input, "`kernel_shape` is missing")
    };
    let declared = window::sliding(call, kernel, shape)?;
    let mut window = declared;
    let ceil = call.flag("ceil_mode", false);
    for axis in 0..2 {
        let span = window.span(axis);
        let stride = window.strides[axis];
        ensure!(
            window.before[axis].max(window.after[axis]) < span,
            Input,
            "its padding is as large as its window"
        );
        let start_of_padding = shape[2 + axis] + window.before[axis];
        let padded = start_of_padding + window.after[axis];
        let last = padded.saturating_sub(span).next_multiple_of(stride);
        // Ceil mode adds a last, partial window, unless that would start in the padding.
        // More padding makes room for it.
        if ceil && last < start_of_padding && padded + stride > span {
            window.after[axis] = last + span - start_of_padding;
        }
    }
    let area = (kernel[0] * kernel[1]) as f32;
    let y = match call.node.op_type.as_str() {
        "MaxPool" => slide(call.b, x, window, Pooling::Max)?,
        "AveragePool" => {
            let y = slide(call.b, x, window, Pooling::Mean)?;
            let counted =
                if call.flag("count_include_pad", false) { declared } else { Window::dense(kernel) };
            recount(call.b, y, &window, &counted, shape)?
        }
        _ => {
            let p = call.positive("p", 2)? as f32;
            let size = call.b.unary(Unary::Abs, x)?;
            let powers = call.b.with_number(Binary::Pow, size, p)?;
            let mean = slide(call.b, powers, window, Pooling::Mean)?;
            let sum = call.b.with_number(Binary::Mul, mean, area)?;
            call.b.with_number(Binary::Pow, sum, 1.0 / p)?
        }
    };
    let mut results = window::restore(call, y)?;
    if call.node.op_type == "MaxPool" && call.node.output.len() > 1 {
        results.extend(unpool::positions(call, x, window)?);
    }
    Ok(results)
}

/// Rescales `y`, a mean over whole windows, so that it averages only over the input and the padding that `counted` has.
/// `window` is the one that `y` was pooled with, and `input` is the shape of the pool's input.
fn recount(
    b: &mut Builder,
    mut y: ValueId,
    window: &Window,
    counted: &Window,
    input: [usize; 4],
) -> Result<ValueId> {
    for axis in 0..2 {
        let taps = window.kernel[axis];
        let len = b.shape(y)[2 + axis];
        b.spend((taps * len) as u64)?;
        let inside = window.before[axis] - counted.before[axis]
            ..window.before[axis] + input[2 + axis] + counted.after[axis];
        let factor = |i: usize| {
            let hits = (0..taps)
                .filter(|tap| inside.contains(&(i * window.strides[axis] + tap * window.dilations[axis])));
            taps as f32 / hits.count() as f32
        };
        let factors: Vec<f32> = (0..len).map(factor).collect();
        if factors.iter().any(|&factor| factor != 1.0) {
            let factors = b.tensor(Tensor::new(if axis == 0 { [len, 1] } else { [1, len] }, factors));
            y = b.binary(Binary::Mul, y, factors)?;
        }
    }
    Ok(y)
}

/// Pools `x`. A window that covers the whole input becomes a reduction, and a dilated one becomes slices.
fn slide(b: &mut Builder, x: ValueId, window: Window, pooling: Pooling) -> Result<ValueId> {
    let op = Op::Pool { window, pooling };
    let shape = op.output_shape(&[b.shape(x)])?;
    let is_max = pooling == Pooling::Max;
    if window.dilations == [1, 1] {
        if b.shape(x)[2..] == window.kernel && window.before == [0, 0] && window.after == [0, 0] {
            return b.reduce(if is_max { Reduction::Max } else { Reduction::Mean }, x, &[2, 3]);
        }
        return b.push(op, &[x]);
    }
    // A dilated pool combines one shifted copy of its input for each tap.
    let taps = window.kernel[0] * window.kernel[1];
    ensure!(taps <= 256, Unsupported, "a dilated window of {taps} taps is too large");
    let padded = b.push(window.padding(if is_max { f32::NEG_INFINITY } else { 0.0 }), &[x])?;
    let mut shifted = |tap: usize| {
        let starts = vec![
            0,
            0,
            tap / window.kernel[1] * window.dilations[0],
            tap % window.kernel[1] * window.dilations[1],
        ];
        b.push(
            Op::Slice { starts, steps: [[1, 1], window.strides].concat(), shape: shape.clone() },
            &[padded],
        )
    };
    let copies = (0..taps).map(&mut shifted).collect::<Result<Vec<_>>>()?;
    let function = if is_max { Binary::Max } else { Binary::Add };
    let total = copies[1..].iter().try_fold(copies[0], |total, &copy| b.binary(function, total, copy))?;
    if is_max { Ok(total) } else { b.with_number(Binary::Div, total, taps as f32) }
}
