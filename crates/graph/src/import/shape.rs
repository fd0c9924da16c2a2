//! Operators that make constants, or give the same elements another shape or order.

use std::rc::Rc;

use report::{Result, bail, ensure};

use super::call::{self, Call, Handler, Item};
use super::canvas::Canvas;
use super::constant;
use crate::tensor::checked_len;
use crate::{Element, Op, Tensor};

/// The handler of the ONNX `operator`, if this file translates it.
pub(super) fn find(operator: &str) -> Option<Handler> {
    Some(match operator {
        "Identity" => |call| Ok(vec![call.item(0)?]),
        "Dropout" => dropout,
        "Constant" => literal,
        "ConstantOfShape" => filled,
        "Range" => range,
        "Shape" => shape,
        "Size" => |call| Ok(vec![integers(vec![], vec![call.shape(0)?.iter().product::<usize>() as i64])]),
        "Reshape" | "Flatten" | "Squeeze" | "Unsqueeze" => reshape,
        "Transpose" => transpose,
        "Expand" => |call| {
            let shape = call::lengths(&call.required_list(1, "shape")?)?;
            Ok(vec![expand(call, call.item(0)?, &shape)?])
        },
        "DepthToSpace" | "SpaceToDepth" => blocks,
        _ => return None,
    })
}

/// A constant of int64.
fn integers(shape: Vec<usize>, data: Vec<i64>) -> Item {
    Item::integers(Tensor::new(shape, data), Element::Int64)
}

/// Adds a constant of float32 to the graph.
fn floats(call: &mut Call, shape: Vec<usize>, data: Vec<f32>) -> Item {
    Item::Value(call.b.tensor(Tensor::new(shape, data)), Element::Float32)
}

/// Translates `Dropout`, which changes nothing in inference. It is refused in training mode.
fn dropout(call: &mut Call) -> Result<Vec<Item>> {
    let training = call.scalar(2, "training mode")?.is_some_and(|mode| mode != 0.0);
    ensure!(!training, Unsupported, "it is in training mode; call `model.eval()` before the export");
    Ok(vec![call.item(0)?])
}

/// `Constant`.
fn literal(call: &mut Call) -> Result<Vec<Item>> {
    let Some(attribute) = call.node.attribute.first().and_then(|first| call.attribute(&first.name)) else {
        bail!(Input, "it has no value");
    };
    Ok(vec![match (attribute.name.as_str(), &attribute.t) {
        ("value", Some(tensor)) => constant::read(tensor, call.source, call.b)?,
        ("value_float", _) => floats(call, vec![], vec![attribute.f.unwrap_or(0.0)]),
        ("value_floats", _) => floats(call, vec![attribute.floats.len()], attribute.floats.clone()),
        ("value_int", _) => integers(vec![], vec![attribute.i.unwrap_or(0)]),
        ("value_ints", _) => integers(vec![attribute.ints.len()], attribute.ints.clone()),
        (other, _) => bail!(Unsupported, "the attribute `{other}` is not supported"),
    }])
}

/// `ConstantOfShape`.
fn filled(call: &mut Call) -> Result<Vec<Item>> {
    let shape = call::lengths(&call.required_list(0, "shape")?)?;
    let value = match call.attribute("value").and_then(|attribute| attribute.t.as_ref()) {
        Some(tensor) => constant::read(tensor, call.source, call.b)?,
        None => floats(call, vec![], vec![0.0]),
    };
    let value = call.reshaped(value, vec![])?;
    Ok(vec![expand(call, value, &shape)?])
}

/// Broadcasts `item` against `shape`, as `Expand` does.
/// A single constant float becomes a blank canvas, so that its copies take no memory.
fn expand(call: &mut Call, item: Item, shape: &[usize]) -> Result<Item> {
    let from = call.shape_of(&item);
    let rank = from.len().max(shape.len());
    let [from, shape] = [&from, shape].map(|shape| [&vec![1; rank - shape.len()], shape].concat());
    let shape = crate::op::broadcast(&[&from, &shape])?;
    if let Item::Value(id, element) = item
        && element.is_float()
        && checked_len(&shape).is_ok_and(|len| len > 1)
        && let Some(fill) = call.b.number(id)
    {
        return Ok(Item::Canvas(Rc::new(Canvas::blank(shape, fill)), element));
    }
    let item = call.reshaped(item, from)?;
    call.moved(Op::Expand { shape }, &[item])
}

/// Translates `Range` into a constant. Its start, end and step must be constants.
fn range(call: &mut Call) -> Result<Vec<Item>> {
    let element = call.item(0)?.element();
    let mut limits = [0.0; 3];
    for (index, limit) in limits.iter_mut().enumerate() {
        let exact =
            if element.is_float() { None } else { call.required_list(index, "limit")?.first().copied() };
        *limit = exact.map(|n| n as f64).or(call.scalar(index, "limit")?.map(f64::from)).unwrap_or(f64::NAN);
    }
    let [start, end, step] = limits;
    let steps = ((end - start) / step).ceil();
    ensure!(steps.is_finite(), Input, "it has no end");
    let len = checked_len(&[steps as usize])?;
    call.b.spend(4 * len as u64)?;
    let values = Tensor::new([len], (0..len).map(|i| start + i as f64 * step).collect());
    Ok(vec![match element.is_float() {
        true => Item::Value(call.b.tensor(values.map(|&x| x as f32)), element),
        false => Item::integers(values.map(|&x| x as i64), element),
    }])
}

/// Translates `Shape` into a constant, since all shapes are fixed.
fn shape(call: &mut Call) -> Result<Vec<Item>> {
    let shape = call.shape(0)?;
    let rank = shape.len() as i64;
    let [start, end] = [call.int("start", 0), call.int("end", rank)]
        .map(|at| if at < 0 { at + rank } else { at }.clamp(0, rank) as usize);
    let lengths: Vec<i64> = shape[start..end.max(start)].iter().map(|&len| len as i64).collect();
    Ok(vec![integers(vec![lengths.len()], lengths)])
}

/// `Reshape`, `Flatten`, `Squeeze` and `Unsqueeze`.
fn reshape(call: &mut Call) -> Result<Vec<Item>> {
    let from = call.shape(0)?;
    let shape = match call.node.op_type.as_str() {
        "Reshape" => target(call, &from)?,
        "Flatten" => {
            let axis =
                if call.int("axis", 1) == from.len() as i64 { from.len() } else { call.axis(1, from.len())? };
            vec![from[..axis].iter().product(), from[axis..].iter().product()]
        }
        "Squeeze" => {
            let axes = call::axes(&call.list(1, "axes")?.unwrap_or_default(), from.len())?;
            let is_dropped =
                |axis: &usize| if axes.is_empty() { from[*axis] == 1 } else { axes.contains(axis) };
            (0..from.len()).filter(|axis| !is_dropped(axis)).map(|axis| from[axis]).collect()
        }
        _ => {
            let axes = added_axes(call, from.len())?;
            let mut shape = from;
            axes.into_iter().for_each(|axis| shape.insert(axis, 1));
            shape
        }
    };
    Ok(vec![call.reshaped(call.item(0)?, shape)?])
}

/// The axes that `Unsqueeze` adds to a tensor of `rank` axes, in rising order.
pub(super) fn added_axes(call: &mut Call, rank: usize) -> Result<Vec<usize>> {
    let added = call.required_list(1, "axes")?;
    ensure!(added.len() <= 32, Unsupported, "it adds {} axes", added.len());
    let mut axes = call::axes(&added, rank + added.len())?;
    axes.sort_unstable();
    Ok(axes)
}

/// The shape that `Reshape` asks for, given an input of shape `from`.
/// A length of 0 copies the input's length, unless `allowzero` is set, and a length of -1 takes what is left.
fn target(call: &mut Call, from: &[usize]) -> Result<Vec<usize>> {
    let mut asked = call.required_list(1, "shape")?;
    if !call.flag("allowzero", false) {
        asked.iter_mut().zip(from).filter(|(len, _)| **len == 0).for_each(|(len, &kept)| *len = kept as i64);
    }
    let open = asked.iter().position(|&len| len == -1);
    if let Some(axis) = open {
        asked[axis] = 1;
    }
    let mut shape = call::lengths(&asked)?;
    if let Some(axis) = open {
        shape[axis] = from.iter().product::<usize>() / shape.iter().product::<usize>().max(1);
    }
    Ok(shape)
}

/// Translates `Transpose`, which reverses the axes unless it has a `perm`.
fn transpose(call: &mut Call) -> Result<Vec<Item>> {
    let rank = call.shape(0)?.len();
    let perm = match call.ints("perm") {
        Some(perm) => call::axes(&perm, rank)?,
        None => (0..rank).rev().collect(),
    };
    Ok(vec![call.moved(Op::Transpose { perm }, &[call.item(0)?])?])
}

/// `DepthToSpace` and `SpaceToDepth`.
fn blocks(call: &mut Call) -> Result<Vec<Item>> {
    let input_shape = call.shape(0)?;
    let size = call.positive("blocksize", 0)?;
    let [n, c, h, w] = input_shape[..] else {
        bail!(Input, "its input must have four axes");
    };
    ensure!(size < 1 << 12, Input, "`blocksize` is {size}");
    let area = size * size;
    let enlarged = vec![n, c / area, h * size, w * size];
    let (split, perm, shape) = match (call.node.op_type.as_str(), call.text("mode", "DCR").as_str()) {
        ("SpaceToDepth", "DCR") => (
            [n, c, h / size, size, w / size, size],
            [0, 3, 5, 1, 2, 4],
            vec![n, c * area, h / size, w / size],
        ),
        ("DepthToSpace", "DCR") => ([n, size, size, c / area, h, w], [0, 3, 4, 1, 5, 2], enlarged),
        ("DepthToSpace", "CRD") => ([n, c / area, size, size, h, w], [0, 1, 4, 2, 5, 3], enlarged),
        (_, other) => bail!(Unsupported, "the mode `{other}` is not supported"),
    };
    let item = call.reshaped(call.item(0)?, split.to_vec())?;
    let item = call.moved(Op::Transpose { perm: perm.to_vec() }, &[item])?;
    Ok(vec![call.reshaped(item, shape)?])
}
