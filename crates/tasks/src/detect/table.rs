//! Helpers for building the graph nodes that decode a detector's outputs.
//!
//! A candidate is one box that the network proposes. Most detectors give one or more for each cell of several grids.
//! A grid's stride is the side of its cells, in the input's pixels.

use std::ops::Range;

use graph::{Binary, Builder, Op, Tensor, Unary, ValueId};
use report::Result;
use vision::card::Size;

/// A graph value of the shape 1 x rows x candidates, which holds `rows` numbers for each candidate.
#[derive(Clone, Copy)]
pub struct Table {
    pub value: ValueId,
    pub rows: usize,
    pub candidates: usize,
}

impl Table {
    /// The table that `value` holds. Its shape must be 1 x rows x candidates.
    pub fn of(b: &Builder, value: ValueId) -> Self {
        Self { value, rows: b.shape(value)[1], candidates: b.shape(value)[2] }
    }

    /// Makes a table by transposing `value`, in which each candidate's `rows` numbers lie together.
    /// If `value` is itself a transposed table, that table is used and no node is added.
    pub fn by_candidate(b: &mut Builder, value: ValueId, rows: usize) -> Result<Self> {
        let candidates = b.shape(value).iter().product::<usize>() / rows;
        let turned = match b.producer(value) {
            Some(node)
                if node.op == (Op::Transpose { perm: vec![0, 2, 1] })
                    && b.shape(value) == [1, candidates, rows] =>
            {
                node.inputs[0]
            }
            _ => b.reshape(value, [1, candidates, rows]).and_then(|lines| b.transpose(lines, [0, 2, 1]))?,
        };
        Ok(Self::of(b, turned))
    }

    /// Concatenates `tables`: their rows if `axis` is 1, or their candidates if it is 2.
    pub fn join(b: &mut Builder, tables: &[Self], axis: usize) -> Result<Self> {
        let values: Vec<ValueId> = tables.iter().map(|table| table.value).collect();
        b.push(Op::Concat { axis }, &values).map(|value| Self::of(b, value))
    }

    /// A range of the table's rows. If they are one input of a concatenation, that input is used, so nothing is copied.
    pub fn take(self, b: &mut Builder, rows: Range<usize>) -> Result<Self> {
        let joined = b.producer(self.value).filter(|node| node.op == Op::Concat { axis: 1 });
        let mut start = 0;
        for &part in joined.iter().flat_map(|node| &node.inputs) {
            if rows == (start..start + b.shape(part)[1]) {
                return Ok(Self::of(b, part));
            }
            start += b.shape(part)[1];
        }
        let slice = Op::Slice {
            starts: vec![0, rows.start, 0],
            steps: vec![1; 3],
            shape: vec![1, rows.len(), self.candidates],
        };
        b.push(slice, &[self.value]).map(|value| Self::of(b, value))
    }

    /// Applies `function` to each element.
    pub fn map(self, b: &mut Builder, function: Unary) -> Result<Self> {
        b.unary(function, self.value).map(|value| Self::of(b, value))
    }

    /// Multiplies each row of the table by the one row of `factor`.
    pub fn times(self, b: &mut Builder, factor: Self) -> Result<Self> {
        b.binary(Binary::Mul, self.value, factor.value).map(|value| Self::of(b, value))
    }

    /// Applies `function` to each element and a constant, which `number` gives for that row and candidate.
    pub fn with(
        self,
        b: &mut Builder,
        function: Binary,
        number: impl Fn(usize, usize) -> f32,
    ) -> Result<Self> {
        let all =
            || (0..self.rows).flat_map(|row| (0..self.candidates).map(move |candidate| (row, candidate)));
        // The constant is broadcast along an axis where it does not vary.
        let rows = if all().all(|(row, at)| number(row, at) == number(0, at)) { 1 } else { self.rows };
        let columns =
            if all().all(|(row, at)| number(row, at) == number(row, 0)) { 1 } else { self.candidates };
        let data = (0..rows * columns).map(|at| number(at / columns, at % columns)).collect();
        let constant = b.tensor(Tensor::new([1, rows, columns], data));
        b.binary(function, self.value, constant).map(|value| Self::of(b, value))
    }

    /// Converts pairs of x and y from 0 to 1 into the pixels of an input of `size`.
    pub fn in_pixels(self, b: &mut Builder, size: Size) -> Result<Self> {
        self.with(b, Binary::Mul, |row, _| [size.width, size.height][row % 2] as f32)
    }

    /// Converts pairs of x and y, in cells from each candidate's own cell, into the input's pixels.
    pub fn on_grid(self, b: &mut Builder, cells: &[Cell]) -> Result<Self> {
        self.with(b, Binary::Add, |row, at| cells[at].position[row % 2])?.by_stride(b, cells)
    }

    /// Converts lengths in cells into the input's pixels.
    pub fn by_stride(self, b: &mut Builder, cells: &[Cell]) -> Result<Self> {
        self.with(b, Binary::Mul, |_, at| cells[at].stride)
    }
}

/// A candidate's place on its grid.
#[derive(Clone, Copy)]
pub struct Cell {
    /// Its column and row.
    pub position: [f32; 2],
    /// The side of a cell, in the input's pixels.
    pub stride: f32,
}

/// The cells of the grids with these `strides` on an input of `size`: grid by grid, and row by row within a grid.
pub fn cells(size: Size, strides: &[usize]) -> Vec<Cell> {
    let level = |&stride: &usize| {
        let columns = size.width.div_ceil(stride);
        let rows = size.height.div_ceil(stride);
        (0..columns * rows).map(move |at| Cell {
            position: [at % columns, at / columns].map(|n| n as f32),
            stride: stride as f32,
        })
    };
    strides.iter().flat_map(level).collect()
}

/// Infers a detector's strides from its number of `candidates`, given that each cell has `per_cell` of them.
/// It tries every run of two or more powers of two from 4 to 128. `None` if no run gives that number.
pub fn strides(size: Size, candidates: usize, per_cell: usize) -> Option<&'static [usize]> {
    const ALL: &[usize] = &[4, 8, 16, 32, 64, 128];
    let count = |stride: &usize| per_cell * size.width.div_ceil(*stride) * size.height.div_ceil(*stride);
    let mut runs = (0..ALL.len()).flat_map(|first| (first + 2..=ALL.len()).map(move |end| &ALL[first..end]));
    runs.find(|run| run.iter().map(count).sum::<usize>() == candidates)
}
