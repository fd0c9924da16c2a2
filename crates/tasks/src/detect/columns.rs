//! Works out from a detector's graph what the columns of its output table are: boxes, scores or keypoints.
//!
//! A candidate is one box that the network proposes. Most detectors give one or more for each cell of several grids.
//! The grids come finest first, and a grid's stride is the side of its cells in the input's pixels.
//! A tail is the thresholding and NMS at the end of a model, which has been cut off if there was one.

use std::ops::Range;

use graph::bounds::{self, Bounds};
use graph::{Binary, Builder, Node, Op, ValueId};
use report::Result;

use super::export::Lists;
use super::export::{Export, PROBABILITY};
use super::table::Table;

/// A range of columns of a table of candidates: a graph value of three axes, with some numbers for each candidate.
#[derive(Clone)]
pub struct Columns<'a> {
    export: &'a Export<'a>,
    pub value: ValueId,
    /// Whether the value is 1 x candidates x numbers, and not 1 x numbers x candidates.
    is_by_candidate: bool,
    pub candidates: usize,
    range: Range<usize>,
}

/// The factors that turn a model's coordinates into the input's pixels: one for x, and one for y.
#[derive(Clone, Copy, PartialEq)]
pub struct Unit([f32; 2]);

impl Unit {
    pub const PIXELS: Self = Self([1.0; 2]);

    /// Scales the coordinates in `table` to the input's pixels.
    /// Its rows come in groups of `numbers`. The first two of a group are x and y, and any other is left alone.
    pub fn in_pixels(self, b: &mut Builder, table: Table, numbers: usize) -> Result<Table> {
        if self == Self::PIXELS {
            return Ok(table);
        }
        table.with(b, Binary::Mul, |row, _| self.0.get(row % numbers).copied().unwrap_or(1.0))
    }
}

/// The format of boxes that the graph has decoded, by adding their grid cell's position.
#[derive(Clone, Copy)]
pub struct BoxForm {
    pub unit: Unit,
    /// Whether they are two corners, and not a centre and a size.
    pub has_corners: bool,
    /// Whether a box whose four sides are equally far out is centred on the middle of its cell.
    pub is_around_cell: bool,
}

impl<'a> Columns<'a> {
    /// All columns of `value`, whose longer axis is taken for the candidates. `None` unless its shape is 1 x A x B.
    pub fn of(export: &'a Export<'a>, value: ValueId) -> Option<Self> {
        let &[1, first, second] = export.graph.shape(value) else { return None };
        Some(Self::along(export, value, first > second))
    }

    /// All columns of `value`: 1 x candidates x numbers if `is_by_candidate`, or else 1 x numbers x candidates.
    pub fn along(export: &'a Export<'a>, value: ValueId, is_by_candidate: bool) -> Self {
        let shape = export.graph.shape(value);
        let [candidates, numbers] = if is_by_candidate { [shape[1], shape[2]] } else { [shape[2], shape[1]] };
        Self { export, value, is_by_candidate, candidates, range: 0..numbers }
    }

    /// The number of columns.
    pub fn len(&self) -> usize {
        self.range.len()
    }

    /// The columns in `range`, which counts from the first of these columns.
    pub fn part(&self, range: Range<usize>) -> Self {
        Self { range: self.range.start + range.start..self.range.start + range.end, ..self.clone() }
    }

    /// The first `count` columns, and the rest.
    pub fn split(&self, count: usize) -> [Self; 2] {
        [self.part(0..count), self.part(count..self.len())]
    }

    /// Adds nodes to `b` that extract these columns as a table of 1 x columns x candidates.
    pub fn table(&self, b: &mut Builder) -> Result<Table> {
        let whole = match self.is_by_candidate {
            true => Table::by_candidate(b, self.value, b.shape(self.value)[2])?,
            false => Table::of(b, self.value),
        };
        whole.take(b, self.range.clone())
    }

    /// The bounds of one candidate's number in `column`. `leaf` gives the bounds of the last layers' outputs.
    fn element(&self, column: usize, candidate: usize, leaf: &dyn Fn(ValueId) -> Bounds) -> Bounds {
        let column = self.range.start + column;
        let position = if self.is_by_candidate { [0, candidate, column] } else { [0, column, candidate] };
        bounds::of_element(self.export.graph, self.value, &position, leaf)
    }

    /// Whether the graph keeps a column within `limits`.
    /// Only the first and the last candidate are tested, which lie on the finest grid and on the coarsest.
    pub fn is_within(&self, column: usize, limits: Bounds) -> bool {
        let bounds = |candidate| self.element(column, candidate, &|value| self.export.bounds(value));
        [0, self.candidates - 1].into_iter().all(|candidate| bounds(candidate).is_within(limits))
    }

    /// How many columns in a row, from the first, the graph keeps from 0 to 1. Only such a column can be a score.
    pub fn leading_scores(&self) -> usize {
        (0..self.len()).take_while(|&column| self.is_within(column, PROBABILITY)).count()
    }

    /// A candidate's number in `column` if the last layers were to output 1 everywhere.
    /// For a coordinate, that reveals the grid position which the graph adds.
    fn value_for_ones(&self, column: usize, candidate: usize) -> f64 {
        let Bounds { min, max } = self.element(column, candidate, &|_| Bounds::new(1.0, 1.0));
        0.5 * (min + max)
    }

    /// How much a column grows from cell to cell along `axis` of the first grid, whose cells are `stride` pixels.
    fn growth_per_cell(&self, column: usize, axis: usize, stride: usize) -> f64 {
        let cells = [self.export.size.width, self.export.size.height].map(|side| side.div_ceil(stride));
        let last = cells[axis] - 1;
        let candidate = if axis == 0 { last } else { last * cells[0] };
        (self.value_for_ones(column, candidate) - self.value_for_ones(column, 0)) / last as f64
    }

    /// The unit of the x and y that start at `column`, if the graph has added their cell's position to them.
    fn unit(&self, column: usize, stride: usize) -> Option<Unit> {
        let size = self.export.size;
        // In pixels, a coordinate grows by `stride` from cell to cell. Take the factor that gives that, within 10%.
        let factor = |axis: usize| {
            let step = self.growth_per_cell(column + axis, axis, stride);
            let error = |factor: &usize| (step * *factor as f64 / stride as f64 - 1.0).abs();
            let nearest =
                [1, size.width, size.height].into_iter().min_by(|a, b| error(a).total_cmp(&error(b)))?;
            (error(&nearest) < 0.1).then_some(nearest as f32)
        };
        Some(Unit([factor(0)?, factor(1)?]))
    }

    /// The format of the first four columns, if they are decoded boxes. `stride` is that of the first grid.
    pub fn box_form(&self, stride: usize) -> Option<BoxForm> {
        let unit = self.unit(0, stride)?;
        // A second corner moves with its cell as the first does, while a size does not.
        let has_corners = self.unit(2, stride) == Some(unit);
        // The first and the third column of the first candidate, in cells.
        let [x, third] =
            [0, 2].map(|column| self.value_for_ones(column, 0) * f64::from(unit.0[0]) / stride as f64);
        let is_size = (self.growth_per_cell(2, 0, stride) * f64::from(unit.0[0])).abs() < 0.1 * stride as f64;
        let centre = if has_corners { 0.5 * (x + third) } else { x };
        // The tolerance is wide, since a quantisation step may be a large part of a cell.
        let is_around_cell = (centre - 0.5).abs() < 0.25;
        (has_corners || is_size).then_some(BoxForm { unit, has_corners, is_around_cell })
    }

    /// If all columns are decoded keypoints: how many numbers each point has (2, or 3 with a score), and their unit.
    /// `stride` is that of the first grid.
    pub fn point_form(&self, stride: usize) -> Option<(usize, Unit)> {
        let unit = if self.len() < 2 { None } else { self.unit(0, stride) }?;
        let fits = |&numbers: &usize| {
            self.len().is_multiple_of(numbers)
                && (0..self.len()).step_by(numbers).all(|column| self.unit(column, stride) == Some(unit))
                && (numbers == 2
                    || (2..self.len()).step_by(3).all(|column| self.is_within(column, PROBABILITY)))
        };
        [2, 3].into_iter().find(fits).map(|numbers| (numbers, unit))
    }
}

impl<'a> Export<'a> {
    /// The tables that may hold both boxes and scores.
    /// Those are the outputs or, if a tail was cut off, every concatenation before the cut, the latest first.
    pub fn joined(&'a self) -> Vec<Columns<'a>> {
        let values: Vec<ValueId> = match self.tail {
            None => self.graph.output_values().to_vec(),
            Some(_) => {
                let decoding = self.decoding(self.graph.output_values()).into_iter();
                decoding.filter(|node| matches!(node.op, Op::Concat { .. })).map(Node::output).collect()
            }
        };
        let either_way =
            |value| [false, true].map(|is_by_candidate| Columns::along(self, value, is_by_candidate));
        let matrices = values.into_iter().filter(|&value| matches!(self.graph.shape(value), [1, _, _]));
        let mut tables: Vec<Columns> =
            matrices.flat_map(either_way).filter(|table| table.len() > 4).collect();
        // Each value was read both ways round. The readings with more candidates than columns are likelier.
        tables.sort_by_key(|table| table.candidates < table.len());
        tables
    }

    /// The boxes and the scores for all classes, if the export has them as two separate tables.
    pub fn apart(&'a self) -> Option<[Columns<'a>; 2]> {
        let with_candidates = |value: ValueId, candidates: usize| match *self.graph.shape(value) {
            [1, first, second] if [first, second].contains(&candidates) => {
                Some(Columns::along(self, value, first == candidates))
            }
            _ => None,
        };
        if self.tail.is_some() {
            let Lists { boxes, scores, .. } = self.boxes_and_scores()?;
            let boxes = Columns::of(self, boxes)?;
            let scores = with_candidates(scores, boxes.candidates)?;
            // The scores that were found may be only one factor of the tail's.
            return (!self.multiplies_scores(scores.value)).then_some([boxes, scores]);
        }
        let values = || self.graph.output_values().iter().copied();
        let mut tables = values().filter_map(|value| Columns::of(self, value));
        let boxes = tables.find(|table| table.len() == 4 && !self.is_probability(table.value))?;
        let mut scores = values().filter(|&value| self.is_probability(value));
        let scores = scores.find_map(|value| with_candidates(value, boxes.candidates))?;
        Some([boxes, scores])
    }
}
