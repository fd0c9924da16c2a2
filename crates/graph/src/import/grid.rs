//! Large tables of constant indices, held as the few small tensors that they are broadcast from.
//!
//! For an assignment to a slice, PyTorch's TorchScript exporter builds the coordinates of every element.
//! With every element stored, the coordinates for a stereo network's cost volume would take gigabytes.

use std::ops::Range;

use report::{Result, error};

use super::position::position;
use crate::op::broadcast;
use crate::reference::{Operand, generate, offset, zip_broadcast};
use crate::tensor::checked_len;
use crate::{Builder, Tensor};

/// A constant of 64-bit integers: the sum of its terms, each broadcast to its shape.
pub(super) struct Grid {
    pub shape: Vec<usize>,
    /// The small tensors that are summed. Each has as many axes as the grid.
    pub terms: Vec<Tensor<i64>>,
}

/// `shape` with leading axes of length 1, up to `rank`.
pub(super) fn with_rank(shape: &[usize], rank: usize) -> Vec<usize> {
    [&vec![1; rank - shape.len()], shape].concat()
}

impl Grid {
    /// The grid of `shape` that is the sum of `terms`, which may have fewer axes.
    pub fn broadcasting(shape: Vec<usize>, mut terms: Vec<Tensor<i64>>) -> Self {
        terms.iter_mut().for_each(|term| term.shape = with_rank(&term.shape, shape.len()));
        Self { shape, terms }
    }

    /// The grid's elements, with a length of 1 along each axis along which they only repeat.
    pub fn compact(&self, b: &mut Builder) -> Result<Tensor<i64>> {
        self.sum(b, broadcast(&self.terms.iter().map(|term| &term.shape[..]).collect::<Vec<_>>())?)
    }

    /// The grid as a dense tensor, with all its elements stored.
    pub fn written_out(&self, b: &mut Builder) -> Result<Tensor<i64>> {
        self.sum(b, self.shape.clone())
    }

    /// The sum of the terms, broadcast to `shape`. The work is taken from the budget of `b`.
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

    /// Recognises `ScatterND` indices that name one block of a tensor of shape `data`, element by element in order.
    /// Returns the block's range along each axis, or `None` for any other indices.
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
            let start = position(start.try_into().ok()?, len).ok()?;
            let end = start + along.map_or(1, |axis| rows[axis]);
            if end > len {
                return None;
            }
            ranges.push(start..end);
        }
        ranges.extend(data[depth..].iter().map(|&len| 0..len));
        long_axes.next().is_none().then_some(ranges)
    }

    /// Recognises `ScatterElements` indices that count up by one along `axis`, and are the same along all other axes.
    /// Returns the range along each axis of the block that they name in a tensor of shape `data`.
    pub fn run(mut self, axis: usize, data: &[usize]) -> Option<Vec<Range<usize>>> {
        let mut ranges: Vec<_> = self.shape.iter().map(|&len| 0..len).collect();
        if ranges.len() != data.len() || self.shape.contains(&0) {
            return None;
        }
        self.shape.push(1);
        self.terms.iter_mut().for_each(|term| term.shape.push(1));
        let (start, steps) = self.line(0)?;
        let start = position(start.try_into().ok()?, data[axis]).ok()?;
        ranges[axis] = start..start + self.shape[axis];
        let fits = |at: usize| {
            ranges[at].end <= data[at] && steps[at] == i128::from(at == axis && self.shape[at] > 1)
        };
        (0..data.len()).all(fits).then_some(ranges)
    }

    /// Reads the grid as tuples along its last axis, and describes entry number `coordinate` of those tuples.
    /// Returns that entry in the first tuple, and how much it grows with each step along each other axis.
    /// `None` unless it grows by constant steps.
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
            let term_steps: Vec<i128> = (0..rank).map(step).collect();
            let rise =
                |row: &[usize]| row.iter().zip(&term_steps).map(|(&i, step)| i as i128 * step).sum::<i128>();
            if generate(rows, |row| at(row) == first + rise(row)).contains(&false) {
                return None;
            }
            start += first;
            steps.iter_mut().zip(term_steps).for_each(|(step, added)| *step += added);
        }
        Some((start, steps))
    }
}
