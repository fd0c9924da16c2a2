//! Operators that pick, join or pad elements.

use report::{Result, bail, ensure, error};

use super::call::{self, Call, Handler, Item};
use crate::{Element, Op, Tensor};

/// The handler of the ONNX `operator`, if this file translates it.
pub(super) fn find(operator: &str) -> Option<Handler> {
    Some(match operator {
        "Concat" => concat,
        "Split" => split,
        "Slice" => slice,
        "Gather" => gather,
        "Tile" => tile,
        "Pad" => pad,
        _ => return None,
    })
}

/// Takes `len` elements of `item` along `axis`, of which element `i` comes from `position(i)`.
/// That is a `Slice` if the positions rise evenly, and else a `Gather`.
pub(super) fn take(
    call: &mut Call,
    item: Item,
    axis: usize,
    len: usize,
    position: impl Fn(usize) -> usize,
) -> Result<Item> {
    call.b.spend((len as u64).saturating_mul(2))?;
    let indices: Vec<usize> = (0..len).map(position).collect();
    let step = if len > 1 { indices[1].saturating_sub(indices[0]).max(1) } else { 1 };
    if indices.windows(2).any(|pair| pair[0] + step != pair[1]) {
        let indices = Tensor::new([len], indices.into_iter().map(|index| index as i64).collect());
        return call.moved(Op::Gather { axis }, &[item, Item::integers(indices, Element::Int64)]);
    }
    let mut shape = call.shape_of(&item);
    let mut starts = vec![0; shape.len()];
    let mut steps = vec![1; shape.len()];
    starts[axis] = indices.first().copied().unwrap_or(0);
    steps[axis] = step;
    shape[axis] = len;
    call.moved(Op::Slice { starts, steps, shape }, &[item])
}

/// Translates `Concat`. Inputs that have no elements are left out.
fn concat(call: &mut Call) -> Result<Vec<Item>> {
    let mut items = call.items()?;
    let first = items[0].clone();
    items.retain(|item| !call.shape_of(item).contains(&0));
    let axis = call.axis(1, call.shape_of(items.first().unwrap_or(&first)).len())?;
    Ok(vec![if items.is_empty() { first } else { call.moved(Op::Concat { axis }, &items)? }])
}

/// Translates `Split`, into the lengths that it lists, or else into equal parts of which the last may be shorter.
fn split(call: &mut Call) -> Result<Vec<Item>> {
    let shape = call.shape(0)?;
    let axis = call.axis(0, shape.len())?;
    let parts = call.node.output.len();
    ensure!(call.positive("num_outputs", parts as i64)? == parts, Input, "`num_outputs` is not {parts}");
    let even = shape[axis].div_ceil(parts);
    let lengths: Vec<usize> = match call.list(1, "split")? {
        Some(list) => list.iter().map(|&len| Ok(call::lengths(&[len])?[0])).collect::<Result<_>>()?,
        None => (0..parts).map(|part| shape[axis].saturating_sub(part * even).min(even)).collect(),
    };
    ensure!(
        lengths.iter().sum::<usize>() == shape[axis],
        Input,
        "its parts do not add up to {}",
        shape[axis]
    );
    cut(call, axis, lengths)
}

/// Cuts the node's first input along `axis` into parts of the given `lengths`, which must add up to that axis's length.
pub(super) fn cut(call: &mut Call, axis: usize, lengths: Vec<usize>) -> Result<Vec<Item>> {
    let mut end = 0;
    let part = |len: usize| {
        end += len;
        take(call, call.item(0)?, axis, len, |i| end - len + i)
    };
    lengths.into_iter().map(part).collect()
}

/// Translates `Slice`, one axis at a time. Starts and ends may count from the end, and are clamped to the axis.
fn slice(call: &mut Call) -> Result<Vec<Item>> {
    let mut item = call.item(0)?;
    let shape = call.shape(0)?;
    let starts = call.required_list(1, "starts")?;
    let ends = call.required_list(2, "ends")?;
    let axes = call::axes(&call.list(3, "axes")?.unwrap_or((0..starts.len() as i64).collect()), shape.len())?;
    let steps = call.list(4, "steps")?.unwrap_or(vec![1; starts.len()]);
    let whole = [ends.len(), axes.len(), steps.len()] == [starts.len(); 3] && !steps.contains(&0);
    ensure!(whole, Input, "its starts, ends, axes and steps do not match");
    for (i, axis) in axes.into_iter().enumerate() {
        let len = shape[axis] as i64;
        let step = steps[i].clamp(-len - 1, len + 1);
        let [start, end] = [starts[i], ends[i]].map(|at| if at < 0 { at + len } else { at });
        let (start, distance) = if step > 0 {
            (start.clamp(0, len), end.clamp(0, len) - start.clamp(0, len))
        } else {
            (start.max(0).min(len - 1), start.max(0).min(len - 1) - end.clamp(-1, len))
        };
        let count = (distance.max(0) as usize).div_ceil(step.unsigned_abs() as usize);
        item = take(call, item, axis, count, |i| (start + i as i64 * step) as usize)?;
    }
    Ok(vec![item])
}

/// Translates `Gather`, with constant or computed indices of any rank.
fn gather(call: &mut Call) -> Result<Vec<Item>> {
    let shape = call.shape(0)?;
    let axis = call.axis(0, shape.len())?;
    let item = if let Some(indices) = call.computed_indices(1)? {
        let vector = call.b.reshape(indices, [call.b.shape(indices).iter().product()])?;
        call.moved(Op::Gather { axis }, &[call.item(0)?, Item::Value(vector, Element::Int64)])?
    } else {
        let indices = call.required_list(1, "indices")?;
        let positions =
            indices.iter().map(|&index| call::position(index, shape[axis])).collect::<Result<Vec<_>>>()?;
        take(call, call.item(0)?, axis, positions.len(), |i| positions[i])?
    };
    let shape = [&shape[..axis], &call.shape(1)?, &shape[axis + 1..]].concat();
    Ok(vec![call.reshaped(item, shape)?])
}

/// Translates `Tile`, one axis at a time.
fn tile(call: &mut Call) -> Result<Vec<Item>> {
    let mut item = call.item(0)?;
    let shape = call.shape(0)?;
    let repeats = call::lengths(&call.required_list(1, "repeats")?)?;
    ensure!(repeats.len() == shape.len(), Input, "it needs one repeat count for each axis");
    for (axis, (len, times)) in shape.into_iter().zip(repeats).enumerate() {
        item = if len == 1 && times > 1 {
            let mut shape = call.shape_of(&item);
            shape[axis] = times;
            call.moved(Op::Expand { shape }, &[item])?
        } else {
            take(call, item, axis, len * times, |i| i % len)?
        };
    }
    Ok(vec![item])
}

/// Translates `Pad`. Constant padding becomes [`Op::Pad`], and the other modes become gathers.
fn pad(call: &mut Call) -> Result<Vec<Item>> {
    let mut item = call.item(0)?;
    let shape = call.shape(0)?;
    let pads = call.required_list(1, "pads")?;
    let mode = call.text("mode", "constant");
    let value = call.scalar(2, "padding value")?.unwrap_or(call.number("value", 0.0));
    let axes = call::axes(&call.list(3, "axes")?.unwrap_or((0..shape.len() as i64).collect()), shape.len())?;
    let sane = pads.len() == 2 * axes.len() && pads.iter().all(|pad| pad.unsigned_abs() < 1 << 24);
    ensure!(sane, Input, "it needs two sane pads for each axis");
    let mut before = vec![0; shape.len()];
    let mut after = vec![0; shape.len()];
    for (i, &axis) in axes.iter().enumerate() {
        // A negative pad cuts elements off, and does so before any padding is added.
        let head = pads[i];
        let tail = pads[axes.len() + i];
        let len = Some(shape[axis] as i64 + head.min(0) + tail.min(0)).filter(|&len| len > 0);
        let len = len.ok_or_else(|| error!(Unsupported, "it leaves no elements"))?;
        before[axis] = head.max(0) as usize;
        after[axis] = tail.max(0) as usize;
        // Maps a position, which may lie in the padding, to the position that it copies within an axis of `len`.
        let fold: fn(i64, i64) -> i64 = match mode.as_str() {
            "constant" => {
                item = take(call, item, axis, len as usize, |i| i + (-head).max(0) as usize)?;
                continue;
            }
            "edge" => |at, len| at.clamp(0, len - 1),
            "wrap" => i64::rem_euclid,
            "reflect" => |at, len| len - 1 - (at.rem_euclid((2 * len - 2).max(1)) - (len - 1)).abs(),
            other => bail!(Unsupported, "the mode `{other}` is not supported"),
        };
        let total = before[axis] + len as usize + after[axis];
        item = take(call, item, axis, total, |i| (fold(i as i64 - head.max(0), len) - head.min(0)) as usize)?;
    }
    Ok(vec![if mode == "constant" { call.moved(Op::Pad { before, after, value }, &[item])? } else { item }])
}
