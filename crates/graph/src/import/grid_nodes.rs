//! The nodes that broadcast or rearrange constant indices, whose results stay a [`Grid`].

use std::rc::Rc;

use report::Result;

use super::call::{self, Call, Handler, Item};
use super::grid::{Grid, with_rank};
use crate::op::broadcast;
use crate::tensor::checked_len;
use crate::{Element, Tensor};

/// The fewest elements of a result that is kept as a grid. A smaller one is stored densely at once.
const LEAST_LEN: usize = 1024;

/// The most terms of one grid.
const MOST_TERMS: usize = 32;

/// The node's input `index` as a grid, if it is a constant of integers.
pub(super) fn input(call: &mut Call, index: usize) -> Result<Option<Grid>> {
    let item = call.item(index)?;
    let shape = call.shape_of(&item);
    let is_exact = |id| call.b.whole(id).is_some_and(|bounds| bounds.fit(Element::Int64));
    let terms = match item {
        Item::Grid(grid) => grid.terms.clone(),
        Item::Integers(tensor, _) => vec![Tensor::clone(&tensor)],
        Item::Value(id, Element::Int64) if call.b.constant(id).is_some() && is_exact(id) => {
            vec![call.constant(index, "indices")?.map(|&number| number as i64)]
        }
        _ => return Ok(None),
    };
    call.b.spend(terms.iter().map(|term| 2 * term.data.len() as u64).sum())?;
    Ok(Some(Grid { shape, terms }))
}

/// Translates the node: into a grid if its result can stay one, and otherwise with its `handler`.
pub(super) fn handle(call: &mut Call, handler: Handler) -> Result<Vec<Item>> {
    match intercept(call)? {
        Some(grid) => Ok(vec![grid]),
        None => handler(call),
    }
}

/// The node's result as a grid, if it broadcasts constant indices or rearranges a grid.
/// Otherwise the grids among its inputs are expanded, unless its handler reads grids.
fn intercept(call: &mut Call) -> Result<Option<Item>> {
    let has_grid = (0..call.arity()).any(|index| matches!(call.item(index), Ok(Item::Grid(_))));
    let result = match call.node.op_type.as_str() {
        "Add" if call.arity() == 2 => sum(call)?,
        "Expand" | "Tile" => repeated(call)?,
        "Unsqueeze" if has_grid => unsqueezed(call)?,
        "Concat" if has_grid => joined(call)?,
        "Shape" | "Size" | "Identity" => return Ok(None),
        _ => None,
    };
    if let Some(grid) = result.filter(|grid| grid.terms.len() <= MOST_TERMS) {
        return Ok(Some(Item::Grid(Rc::new(grid))));
    }
    let reads_grids =
        matches!(call.node.op_type.as_str(), "ScatterND" | "ScatterElements" | "Scatter" | "GatherElements");
    for index in (0..call.arity()).filter(|&index| !(reads_grids && index == 1)) {
        call.write_out(index)?;
    }
    Ok(None)
}

/// Whether a result of `shape` is worth keeping as a grid.
/// It must be large, and each of the first `count` inputs must be of int64,
/// and either a grid or smaller than the result.
fn is_worth_it(call: &Call, shape: &[usize], count: usize) -> Result<bool> {
    let len = checked_len(shape)?;
    let is_smaller =
        |item: &Item| matches!(item, Item::Grid(_)) || call.shape_of(item).iter().product::<usize>() < len;
    let items = (0..count).map(|index| call.item(index)).collect::<Result<Vec<_>>>()?;
    Ok(len >= LEAST_LEN && items.iter().all(|item| item.element() == Element::Int64 && is_smaller(item)))
}

/// Translates a sum of two grids. `None` if an input is no grid, or the result is not worth keeping as one.
fn sum(call: &mut Call) -> Result<Option<Grid>> {
    let [left, right] = [call.shape(0)?, call.shape(1)?];
    let rank = left.len().max(right.len());
    let shape = broadcast(&[&with_rank(&left, rank), &with_rank(&right, rank)])?;
    if !is_worth_it(call, &shape, 2)? {
        return Ok(None);
    }
    let Some((left, right)) = input(call, 0)?.zip(input(call, 1)?) else { return Ok(None) };
    let terms = [left.terms, right.terms].concat();
    Ok(Some(Grid::broadcasting(shape, terms)))
}

/// Translates an `Expand` or a `Tile`. `None` unless it only broadcasts a grid, to a size worth keeping as one.
fn repeated(call: &mut Call) -> Result<Option<Grid>> {
    let input_shape = call.shape(0)?;
    let is_tile = call.node.op_type == "Tile";
    let asked = call::lengths(&call.required_list(1, if is_tile { "repeats" } else { "shape" })?)?;
    let only_broadcasts =
        input_shape.len() == asked.len() && input_shape.iter().zip(&asked).all(|(a, b)| *a == 1 || *b == 1);
    if is_tile && !only_broadcasts {
        return Ok(None);
    }
    let rank = input_shape.len().max(asked.len());
    let shape = broadcast(&[&with_rank(&input_shape, rank), &with_rank(&asked, rank)])?;
    if !is_worth_it(call, &shape, 1)? {
        return Ok(None);
    }
    Ok(input(call, 0)?.map(|grid| Grid::broadcasting(shape, grid.terms)))
}

/// Translates an `Unsqueeze`. `None` if its input is no grid.
fn unsqueezed(call: &mut Call) -> Result<Option<Grid>> {
    let Some(mut grid) = input(call, 0)? else { return Ok(None) };
    for axis in super::shape::added_axes(call, grid.shape.len())? {
        grid.shape.insert(axis, 1);
        grid.terms.iter_mut().for_each(|term| term.shape.insert(axis, 1));
    }
    checked_len(&grid.shape)?;
    Ok(Some(grid))
}

/// Translates a `Concat` that joins coordinates into tuples along the last axis. `None` for any other `Concat`.
/// Each term of an input becomes a term of tuples that are 0 in all other coordinates.
fn joined(call: &mut Call) -> Result<Option<Grid>> {
    let mut shape = call.shape(0)?;
    let count = call.arity();
    let are_alike = (1..count).all(|index| call.shape(index).is_ok_and(|other| other == shape));
    let axis = call.axis(1, shape.len())?;
    if !are_alike || shape[axis..] != [1] || count > MOST_TERMS {
        return Ok(None);
    }
    shape[axis] = count;
    checked_len(&shape)?;
    let mut terms = Vec::new();
    for index in 0..count {
        let Some(coordinate) = input(call, index)? else { return Ok(None) };
        for mut term in coordinate.terms {
            call.b.spend((2 * count * term.data.len()) as u64)?;
            term.shape[axis] = count;
            let tuple = |number: i64| (0..count).map(move |at| if at == index { number } else { 0 });
            terms.push(Tensor::new(term.shape, term.data.into_iter().flat_map(tuple).collect()));
        }
    }
    Ok(Some(Grid { shape, terms }))
}
