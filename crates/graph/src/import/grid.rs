//! Large tables of constant indices, held as the few small ones that they are broadcast from.
//!
//! For an assignment to a slice, PyTorch's TorchScript exporter builds the coordinates of every element.
//! Written out, those of one cost volume would take gigabytes.

use std::ops::Range;
use std::rc::Rc;

use report::{Result, error};

use super::call::{self, Call, Item};
use crate::op::broadcast;
use crate::reference::{Operand, generate, offset, zip_broadcast};
use crate::tensor::checked_len;
use crate::{Builder, Element, Tensor};

/// The fewest elements that are worth not writing out.
const LEAST_LEN: usize = 1024;

/// The most terms of one grid.
const MOST_TERMS: usize = 32;

/// A constant of 64-bit integers: the sum of its terms, each broadcast to its shape.
pub(super) struct Grid {
    pub shape: Vec<usize>,
    /// Each has as many axes as the grid.
    terms: Vec<Tensor<i64>>,
}

/// The result of the node as a grid, if it broadcasts constant indices or rearranges a grid.
/// Otherwise the node's own grids are written out, unless its handler reads them as they are.
pub(super) fn intercept(call: &mut Call) -> Result<Option<Item>> {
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

/// Whether a result of `shape` is large, and larger than the first `count` inputs as they are held.
fn is_worth_it(call: &Call, shape: &[usize], count: usize) -> Result<bool> {
    let len = checked_len(shape)?;
    let is_smaller =
        |item: &Item| matches!(item, Item::Grid(_)) || call.shape_of(item).iter().product::<usize>() < len;
    let items = (0..count).map(|index| call.item(index)).collect::<Result<Vec<_>>>()?;
    Ok(len >= LEAST_LEN && items.iter().all(|item| item.element() == Element::Int64 && is_smaller(item)))
}

fn with_rank(shape: &[usize], rank: usize) -> Vec<usize> {
    [&vec![1; rank - shape.len()], shape].concat()
}

fn sum(call: &mut Call) -> Result<Option<Grid>> {
    let [left, right] = [call.shape(0)?, call.shape(1)?];
    let rank = left.len().max(right.len());
    let shape = broadcast(&[&with_rank(&left, rank), &with_rank(&right, rank)])?;
    if !is_worth_it(call, &shape, 2)? {
        return Ok(None);
    }
    let Some((left, right)) = Grid::of(call, 0)?.zip(Grid::of(call, 1)?) else { return Ok(None) };
    let terms = [left.terms, right.terms].concat();
    Ok(Some(Grid::broadcasting(shape, terms)))
}

fn repeated(call: &mut Call) -> Result<Option<Grid>> {
    let own = call.shape(0)?;
    let is_tile = call.node.op_type == "Tile";
    let asked = call::lengths(&call.required_list(1, if is_tile { "repeats" } else { "shape" })?)?;
    let only_broadcasts = own.len() == asked.len() && own.iter().zip(&asked).all(|(a, b)| *a == 1 || *b == 1);
    if is_tile && !only_broadcasts {
        return Ok(None);
    }
    let rank = own.len().max(asked.len());
    let shape = broadcast(&[&with_rank(&own, rank), &with_rank(&asked, rank)])?;
    if !is_worth_it(call, &shape, 1)? {
        return Ok(None);
    }
    Ok(Grid::of(call, 0)?.map(|grid| Grid::broadcasting(shape, grid.terms)))
}

fn unsqueezed(call: &mut Call) -> Result<Option<Grid>> {
    let Some(mut grid) = Grid::of(call, 0)? else { return Ok(None) };
    for axis in super::shape::added_axes(call, grid.shape.len())? {
        grid.shape.insert(axis, 1);
        grid.terms.iter_mut().for_each(|term| term.shape.insert(axis, 1));
    }
    checked_len(&grid.shape)?;
    Ok(Some(grid))
}

/// Coordinates that are joined into tuples along a last axis. Each term is 0 outside its own coordinate.
fn joined(call: &mut Call) -> Result<Option<Grid>> {
    let mut shape = call.shape(0)?;
    let count = call.arity();
    let are_alike = (1..count).all(|index| call.shape(index).is_ok_and(|own| own == shape));
    let axis = call.axis(1, shape.len())?;
    if !are_alike || shape[axis..] != [1] || count > MOST_TERMS {
        return Ok(None);
    }
    shape[axis] = count;
    checked_len(&shape)?;
    let mut terms = Vec::new();
    for index in 0..count {
        let Some(coordinate) = Grid::of(call, index)? else { return Ok(None) };
        for mut term in coordinate.terms {
            call.b.spend((2 * count * term.data.len()) as u64)?;
            term.shape[axis] = count;
            let tuple = |number: i64| (0..count).map(move |at| if at == index { number } else { 0 });
            terms.push(Tensor::new(term.shape, term.data.into_iter().flat_map(tuple).collect()));
        }
    }
    Ok(Some(Grid { shape, terms }))
}

impl Grid {
    fn broadcasting(shape: Vec<usize>, mut terms: Vec<Tensor<i64>>) -> Self {
        terms.iter_mut().for_each(|term| term.shape = with_rank(&term.shape, shape.len()));
        Self { shape, terms }
    }

    /// The node's input `index`, if it is a constant of integers.
    pub fn of(call: &mut Call, index: usize) -> Result<Option<Self>> {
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
        Ok(Some(Self { shape, terms }))
    }

    /// Its elements, with a length of 1 along each axis that they are only repeated along.
    pub fn compact(&self, b: &mut Builder) -> Result<Tensor<i64>> {
        self.sum(b, broadcast(&self.terms.iter().map(|term| &term.shape[..]).collect::<Vec<_>>())?)
    }

    /// All its elements.
    pub fn written_out(&self, b: &mut Builder) -> Result<Item> {
        Ok(Item::integers(self.sum(b, self.shape.clone())?, Element::Int64))
    }

    fn sum(&self, b: &mut Builder, shape: Vec<usize>) -> Result<Tensor<i64>> {
        b.spend((checked_len(&shape)? * (1 + self.terms.len())) as u64)?;
        let terms: Vec<_> =
            self.terms.iter().map(|term| Operand { shape: &term.shape, data: &term.data }).collect();
        let mut overflows = false;
        let sums = zip_broadcast(&terms, &shape, |numbers| {
            let sum = numbers.iter().copied().try_fold(0, i64::checked_add);
            overflows |= sum.is_none();
            sum.unwrap_or(0)
        });
        if overflows {
            Err(error!(Input, "its integer constants overflow"))
        } else {
            Ok(Tensor::new(shape, sums))
        }
    }

    /// If its last axis holds the coordinates of each element of one block, in order: the block's range along
    /// each axis of a tensor of shape `data`.
    pub fn block(&self, data: &[usize]) -> Option<Vec<Range<usize>>> {
        let (&depth, rows) = self.shape.split_last()?;
        if !(1..=data.len()).contains(&depth) || rows.contains(&0) {
            return None;
        }
        let mut long_axes = (0..rows.len()).filter(|&axis| rows[axis] > 1).peekable();
        let mut ranges = Vec::new();
        for (coordinate, &len) in data[..depth].iter().enumerate() {
            let (start, steps) = self.line(coordinate)?;
            let along = long_axes.next_if(|&axis| steps[axis] != 0);
            if (0..rows.len()).any(|axis| steps[axis] != i128::from(Some(axis) == along)) {
                return None;
            }
            let start = call::position(start.try_into().ok()?, len).ok()?;
            let end = Some(start + along.map_or(1, |axis| rows[axis])).filter(|&end| end <= len)?;
            ranges.push(start..end);
        }
        ranges.extend(data[depth..].iter().map(|&len| 0..len));
        long_axes.next().is_none().then_some(ranges)
    }

    /// If it counts up by one along `axis`, and is the same along all others: the range of the block that it
    /// names in a tensor of shape `data`, along each axis.
    pub fn run(mut self, axis: usize, data: &[usize]) -> Option<Vec<Range<usize>>> {
        let mut ranges: Vec<_> = self.shape.iter().map(|&len| 0..len).collect();
        if ranges.len() != data.len() || self.shape.contains(&0) {
            return None;
        }
        self.shape.push(1);
        self.terms.iter_mut().for_each(|term| term.shape.push(1));
        let (start, steps) = self.line(0)?;
        let start = call::position(start.try_into().ok()?, data[axis]).ok()?;
        ranges[axis] = start..start + self.shape[axis];
        let fits = |at: usize| {
            ranges[at].end <= data[at] && steps[at] == i128::from(at == axis && self.shape[at] > 1)
        };
        (0..data.len()).all(fits).then_some(ranges)
    }

    /// The first value of one `coordinate` and its step along each other axis, if it rises evenly along all.
    fn line(&self, coordinate: usize) -> Option<(i128, Vec<i128>)> {
        let rank = self.shape.len() - 1;
        let mut start = 0;
        let mut steps = vec![0; rank];
        for term in &self.terms {
            let rows = &term.shape[..rank];
            let depth = term.shape[rank];
            let at = |row: &[usize]| i128::from(term.data[offset(rows, row) * depth + coordinate % depth]);
            let first = at(&vec![0; rank]);
            let step =
                |axis: usize| at(&(0..rank).map(|other| (other == axis).into()).collect::<Vec<_>>()) - first;
            let own: Vec<i128> = (0..rank).map(step).collect();
            let rise = |row: &[usize]| row.iter().zip(&own).map(|(&i, step)| i as i128 * step).sum::<i128>();
            if generate(rows, |row| at(row) == first + rise(row)).contains(&false) {
                return None;
            }
            start += first;
            steps.iter_mut().zip(own).for_each(|(step, own)| *step += own);
        }
        Some((start, steps))
    }
}
