//! Operators that read or write at given positions. PyTorch writes them for indexing, for
//! assignment to a slice, and for pools and resizes that have no operator of their own.

use std::rc::Rc;

use report::{Result, bail, ensure};

use super::call::{Call, Handler, Item, position};
use super::canvas::Canvas;
use super::select::take;
use super::tuples::Tuples;
use super::{computed, grid_nodes, unpool};
use crate::reference::{generate, offset};
use crate::rewrite::inverse;
use crate::tensor::checked_len;
use crate::{Binary, Builder, DType, Element, Op, Tensor, strides};

/// The handler of the ONNX `operator`, if this file translates it.
pub(super) fn find(operator: &str) -> Option<Handler> {
    Some(match operator {
        "GatherND" => |call| match call.computed_indices(1)? {
            Some(indices) => computed::gather_tuples(call, indices),
            None => tuples(call).and_then(|places| gather(call, places)),
        },
        "GatherElements" => gather_elements,
        "OneHot" => one_hot,
        "ScatterND" | "ScatterElements" | "Scatter" => scatter,
        "Trilu" => triangle,
        "EyeLike" => eye,
        _ => return None,
    })
}

/// The elements that constant indices name, as positions along the middle axis of the data reshaped to three axes.
struct Places {
    /// The data's shape as three axes: all that lies before the indexed axis, that axis, and all that lies after it.
    view: [usize; 3],
    positions: Vec<usize>,
    /// The shape of what is read or written there.
    shape: Vec<usize>,
}

/// The places that the constant indices of a `GatherND` or `ScatterND` name.
fn tuples(call: &mut Call) -> Result<Places> {
    let Tuples { batch, named, block, rows } = Tuples::read(call)?;
    let indices = call.required_list(1, "indices")?;
    let rows_per_batch: usize = rows[batch..].iter().product();
    let flat = |(row, tuple): (usize, &[i64])| {
        let step = |at: usize, (&index, &len): (&i64, &usize)| Ok(at * len + position(index, len)?);
        tuple.iter().zip(&named[batch..]).try_fold(row / rows_per_batch, step)
    };
    Ok(Places {
        view: [1, named.iter().product(), block.iter().product()],
        positions: indices.chunks(named.len() - batch).enumerate().map(flat).collect::<Result<_>>()?,
        shape: [rows, block].concat(),
    })
}

/// The places that the constant indices of a `GatherElements` or `ScatterElements` name.
/// Each index names one element, by its position along `axis`.
fn elements(call: &mut Call) -> Result<Places> {
    let data_shape = call.shape(0)?;
    let shape = call.shape(1)?;
    let indices = call.required_list(1, "indices")?;
    let axis = call.axis(0, data_shape.len())?;
    let others = || (0..data_shape.len()).filter(|&other| other != axis);
    let fits = shape.len() == data_shape.len() && others().all(|other| shape[other] <= data_shape[other]);
    ensure!(fits, Input, "indices of shape {shape:?} do not fit shape {data_shape:?}");
    call.b.spend((indices.len() * data_shape.len()) as u64)?;
    let along = indices.iter().map(|&index| position(index, data_shape[axis])).collect::<Result<Vec<_>>>()?;
    let index_strides = strides(&shape);
    let data_strides = strides(&data_shape);
    let coordinate = |at: usize, axis: usize| at / index_strides[axis] % shape[axis];

    // If the indices vary only along `axis`, they name whole planes, so one position for each plane is enough.
    let planes = (0..along.len()).all(|at| along[at] == along[coordinate(at, axis) * index_strides[axis]]);
    if planes && others().all(|other| shape[other] == data_shape[other]) && !along.is_empty() {
        let positions = along.into_iter().step_by(index_strides[axis]).take(shape[axis]).collect();
        return Ok(Places {
            view: [data_shape[..axis].iter().product(), data_shape[axis], index_strides[axis]],
            positions,
            shape,
        });
    }
    let flat = |at: usize| {
        along[at] * data_strides[axis]
            + others().map(|other| coordinate(at, other) * data_strides[other]).sum::<usize>()
    };
    let positions = (0..along.len()).map(flat).collect();
    Ok(Places { view: [1, data_shape.iter().product(), 1], positions, shape })
}

/// Reads the given places from the node's data.
fn gather(call: &mut Call, Places { view, positions, shape }: Places) -> Result<Vec<Item>> {
    let data = call.reshaped(call.item(0)?, view.to_vec())?;
    let picked = take(call, data, 1, positions.len(), |i| positions[i])?;
    Ok(vec![call.reshaped(picked, shape)?])
}

/// Translates `GatherElements`, with constant or computed indices.
fn gather_elements(call: &mut Call) -> Result<Vec<Item>> {
    if let Some(picked) = gather_by_grid(call)? {
        return Ok(vec![picked]);
    }
    let Some(indices) = call.computed_indices(1)? else {
        call.write_out(1)?;
        return elements(call).and_then(|places| gather(call, places));
    };
    let data = call.shape(0)?;
    let axis = call.axis(0, data.len())?;
    // Along the other axes, the indices may cover only the start of the data.
    let mut item = call.item(0)?;
    for (other, (len, covered)) in data.into_iter().zip(call.shape(1)?).enumerate() {
        if other != axis && covered < len {
            item = take(call, item, other, covered, |i| i)?;
        }
    }
    Ok(vec![call.moved(Op::GatherElements { axis }, &[item, Item::Value(indices, Element::Int64)])?])
}

/// Translates a `GatherElements` whose constant indices repeat along some axes, as one `Gather` along the other axes.
/// `None` unless the indices are a grid that covers the data along every axis but the indexed one.
fn gather_by_grid(call: &mut Call) -> Result<Option<Item>> {
    let (Item::Grid(grid), Item::Value(mut data, element)) = (call.item(1)?, call.item(0)?) else {
        return Ok(None);
    };
    let rank = call.b.shape(data).len();
    let axis = call.axis(0, rank)?;
    let is_covered = |other: usize| other == axis || grid.shape[other] == call.b.shape(data)[other];
    if grid.shape.len() != rank || !(0..rank).all(is_covered) {
        return Ok(None);
    }
    let len = call.b.shape(data)[axis];
    let indices = grid.compact(call.b)?;
    let b = &mut *call.b;
    // If the model expands the data to match the indices, the gather reads the data from before the `Expand`.
    while let Some(node) = b.producer(data).filter(|node| matches!(node.op, Op::Expand { .. })) {
        data = node.inputs[0];
    }
    let (mut varying, others): (Vec<usize>, Vec<usize>) =
        (0..rank).filter(|&other| other != axis).partition(|&other| indices.shape[other] > 1);
    varying.push(axis);
    let lengths = |shape: &[usize], axes: &[usize]| axes.iter().map(|&axis| shape[axis]).collect::<Vec<_>>();
    let kept = lengths(b.shape(data), &others);
    let searched = lengths(b.shape(data), &varying);
    let found = lengths(&indices.shape, &varying);

    b.spend(4 * indices.data.len() as u64)?;
    let positions = generate(&found, |at| {
        let mut index = vec![0; rank];
        varying.iter().zip(at).for_each(|(&axis, &at)| index[axis] = at);
        let along = position(indices.data[offset(&indices.shape, &index)], len)?;
        Ok(offset(&searched, &[&at[..at.len() - 1], &[along]].concat()))
    });
    let order = [others, varying].concat();
    let lines = b.transpose(data, order.clone())?;
    let lines = b.reshape(lines, [&kept[..], &[searched.iter().product()]].concat())?;
    let picked = b.gather(lines, kept.len(), positions.into_iter().collect::<Result<Vec<_>>>()?)?;
    let picked = b.reshape(picked, [kept, found].concat())?;
    let picked = b.transpose(picked, inverse(&order))?;
    Ok(Some(Item::Value(b.push(Op::Expand { shape: grid.shape.clone() }, &[picked])?, element)))
}

/// Translates `OneHot` by comparing each index with every position along a new axis.
fn one_hot(call: &mut Call) -> Result<Vec<Item>> {
    let depth = call.required_list(1, "depth")?.first().copied().unwrap_or(0);
    ensure!((1..=1 << 24).contains(&depth), Input, "its depth is {depth}");
    ensure!(call.shape(2)? == [2], Input, "it needs two values, for off and on");
    let mut shape = call.shape(0)?;
    let axis = call.axis(-1, shape.len() + 1)?;
    shape.insert(axis, 1);
    let indices = call.value(0)?;
    let indices = super::math::truncated(call.b, indices)?;
    let indices = call.b.reshape(indices, shape.clone())?;

    shape.fill(1);
    shape[axis] = depth as usize;
    let mut equals_positions_from = |first: i64| {
        call.b.spend(depth as u64)?;
        let positions = Tensor::new(&*shape, (first..first + depth).map(|at| at as f32).collect());
        let positions = call.b.typed(positions, DType::Int);
        call.b.binary(Binary::Equal, indices, positions)
    };
    let from_start = equals_positions_from(0)?;
    let from_end = equals_positions_from(-depth)?;
    let may_be_negative = call.b.whole(indices).is_none_or(|bounds| bounds.min < 0.0);
    let is_hot = if may_be_negative { call.b.binary(Binary::Max, from_start, from_end)? } else { from_start };
    let off = take(call, call.item(2)?, 0, 1, |_| 0)?;
    let on = take(call, call.item(2)?, 0, 1, |_| 1)?;
    super::math::choose(call, [Item::Value(is_hot, Element::Bool), on, off])
}

/// Translates `ScatterND`, `ScatterElements` and the latter's old name `Scatter`.
fn scatter(call: &mut Call) -> Result<Vec<Item>> {
    let reduction = call.text("reduction", "none");
    ensure!(reduction == "none", Unsupported, "the reduction `{reduction}` is not supported");
    if let Item::Peaks(peaks) = call.item(1)? {
        return Ok(vec![unpool::scatter(call, &peaks)?]);
    }
    let has_tuples = call.node.op_type == "ScatterND";
    if let Some(indices) = call.computed_indices(1)? {
        return if has_tuples {
            computed::scatter_tuples(call, indices)
        } else {
            computed::scatter_elements(call, indices)
        };
    }
    if let Some(canvas) = write_block(call, has_tuples)? {
        return Ok(vec![canvas]);
    }
    call.write_out(1)?;
    let places = if has_tuples { tuples(call)? } else { elements(call)? };
    write_places(call, places)
}

/// The floats of `item` as a canvas, to which blocks can be written.
fn as_canvas(b: &mut Builder, item: &Item) -> Result<Canvas> {
    if let Item::Canvas(canvas, _) = item {
        return Ok(canvas.unjoined());
    }
    let value = item.value(b)?;
    Canvas::of(b, value)
}

/// The result of a scatter into floats, as a canvas. `None` unless its constant indices name one block.
/// `has_tuples` is true for a `ScatterND`, and false for a `ScatterElements`.
fn write_block(call: &mut Call, has_tuples: bool) -> Result<Option<Item>> {
    let data = call.item(0)?;
    let shape = call.shape(0)?;
    if !data.element().is_float() || shape.contains(&0) {
        return Ok(None);
    }
    let Some(grid) = grid_nodes::input(call, 1)? else { return Ok(None) };
    let ranges = if has_tuples {
        Tuples::read(call)?.check_updates(call)?;
        grid.block(&shape)
    } else {
        ensure!(call.shape(2)? == grid.shape, Input, "its updates must have shape {:?}", grid.shape);
        grid.run(call.axis(0, shape.len())?, &shape)
    };
    let Some(ranges) = ranges else { return Ok(None) };
    let updates = call.reshaped(call.item(2)?, ranges.iter().map(|range| range.len()).collect())?;
    let updates = as_canvas(call.b, &updates)?;
    let written = as_canvas(call.b, &data)?.written(call.b, &ranges, &updates)?;
    Ok(Some(Item::Canvas(Rc::new(written), data.element())))
}

/// Translates a scatter to constant `places`.
/// It concatenates the data and the updates, and gathers each position from whichever holds its new value.
fn write_places(call: &mut Call, places: Places) -> Result<Vec<Item>> {
    let Places { view: [outer, len, inner], positions, shape } = places;
    ensure!(call.shape(2)? == shape, Input, "its updates must have shape {shape:?}");
    if shape.contains(&0) {
        return Ok(vec![call.item(0)?]);
    }
    call.b.spend(2 * len as u64)?;
    let mut sources: Vec<usize> = (0..len).collect();
    positions.iter().enumerate().for_each(|(update, &at)| sources[at] = len + update);
    let data = call.reshaped(call.item(0)?, vec![outer, len, inner])?;
    let updates = call.reshaped(call.item(2)?, vec![outer, positions.len(), inner])?;
    let both = call.moved(Op::Concat { axis: 1 }, &[data, updates])?;
    let result = take(call, both, 1, len, |i| sources[i])?;
    Ok(vec![call.reshaped(result, call.shape(0)?)?])
}

/// A constant matrix with the shape of the first input's last two axes: 1 where `holds(column - row)`, and else 0.
fn diagonals(call: &mut Call, element: Element, holds: impl Fn(i64) -> bool) -> Result<Item> {
    let [.., rows, columns] = call.shape(0)?[..] else { bail!(Input, "its input is no matrix") };
    let len = checked_len(&[rows, columns])?;
    call.b.spend(4 * len as u64)?;
    let ones = (0..len).map(|at| holds((at % columns) as i64 - (at / columns) as i64).into());
    let item = Item::integers(Tensor::new([rows, columns], ones.collect()), element);
    Ok(if element.is_float() { Item::Value(item.value(call.b)?, element) } else { item })
}

/// Translates `Trilu`, which keeps the upper or lower triangle of each matrix and sets the rest to 0.
fn triangle(call: &mut Call) -> Result<Vec<Item>> {
    let k = call.list(1, "k")?.and_then(|k| k.first().copied()).unwrap_or(0);
    let upper = call.flag("upper", true);
    let kept = diagonals(call, Element::Bool, |diagonal| if upper { diagonal >= k } else { diagonal <= k })?;
    let zero = Item::integers(Tensor::new([], vec![0]), Element::Int64);
    super::math::choose(call, [kept, call.item(0)?, zero])
}

/// Translates `EyeLike`: a matrix of the input's shape with ones on diagonal `k`.
fn eye(call: &mut Call) -> Result<Vec<Item>> {
    ensure!(call.shape(0)?.len() == 2, Input, "its input is no matrix");
    let k = call.int("k", 0);
    let input_type = call.item(0)?.element().onnx();
    let element = Element::from_onnx(call.int("dtype", input_type.into()))?;
    Ok(vec![diagonals(call, element, |diagonal| diagonal == k)?])
}
