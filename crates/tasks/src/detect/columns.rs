//! The numbers that an export gives for each candidate, and what its graph shows them to be.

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

/// What coordinates are multiplied by to give the input's pixels: along x, and along y.
#[derive(Clone, Copy, PartialEq)]
pub struct Unit([f32; 2]);

impl Unit {
    pub const PIXELS: Self = Self([1.0; 2]);

    /// `table` in pixels. Its rows come in groups of `numbers`, of which the first two are x and y.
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
    /// All numbers of `value`, if it is a table. Its longer axis is taken for the candidates.
    pub fn of(export: &'a Export<'a>, value: ValueId) -> Option<Self> {
        let &[1, first, second] = export.graph.shape(value) else { return None };
        Some(Self::along(export, value, first > second))
    }

    /// All numbers of `value`, which has three axes.
    pub fn along(export: &'a Export<'a>, value: ValueId, is_by_candidate: bool) -> Self {
        let shape = export.graph.shape(value);
        let [candidates, numbers] = if is_by_candidate { [shape[1], shape[2]] } else { [shape[2], shape[1]] };
        Self { export, value, is_by_candidate, candidates, range: 0..numbers }
    }

    pub fn len(&self) -> usize {
        self.range.len()
    }

    pub fn part(&self, range: Range<usize>) -> Self {
        Self { range: self.range.start + range.start..self.range.start + range.end, ..self.clone() }
    }

    /// The first `count` columns, and the rest.
    pub fn split(&self, count: usize) -> [Self; 2] {
        [self.part(0..count), self.part(count..self.len())]
    }

    pub fn table(&self, b: &mut Builder) -> Result<Table> {
        let whole = match self.is_by_candidate {
            true => Table::by_candidate(b, self.value, b.shape(self.value)[2])?,
            false => Table::of(b, self.value),
        };
        whole.take(b, self.range.clone())
    }

    fn element(&self, column: usize, candidate: usize, leaf: &dyn Fn(ValueId) -> Bounds) -> Bounds {
        let column = self.range.start + column;
        let position = if self.is_by_candidate { [0, candidate, column] } else { [0, column, candidate] };
        bounds::of_element(self.export.graph, self.value, &position, leaf)
    }

    /// Whether the graph keeps a column within `limits`, on the finest grid and on the coarsest.
    pub fn is_within(&self, column: usize, limits: Bounds) -> bool {
        let bounds = |candidate| self.element(column, candidate, &|value| self.export.bounds(value));
        [0, self.candidates - 1].into_iter().all(|candidate| bounds(candidate).is_within(limits))
    }

    /// How many columns, from the first, are kept from 0 to 1. No other column is a score.
    pub fn leading_scores(&self) -> usize {
        (0..self.len()).take_while(|&column| self.is_within(column, PROBABILITY)).count()
    }

    /// A column's value if the last layers output 1 everywhere. For a coordinate, that reveals the grid position.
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
        let factor = |axis: usize| {
            let step = self.growth_per_cell(column + axis, axis, stride);
            let error = |factor: &usize| (step * *factor as f64 / stride as f64 - 1.0).abs();
            let nearest =
                [1, size.width, size.height].into_iter().min_by(|a, b| error(a).total_cmp(&error(b)))?;
            (error(&nearest) < 0.1).then_some(nearest as f32)
        };
        Some(Unit([factor(0)?, factor(1)?]))
    }

    /// The form of the first four columns, if they are boxes on grids whose first has cells of `stride` pixels.
    pub fn box_form(&self, stride: usize) -> Option<BoxForm> {
        let unit = self.unit(0, stride)?;
        let has_corners = self.unit(2, stride) == Some(unit);
        let [x, third] =
            [0, 2].map(|column| self.value_for_ones(column, 0) * f64::from(unit.0[0]) / stride as f64);
        let is_size = (self.growth_per_cell(2, 0, stride) * f64::from(unit.0[0])).abs() < 0.1 * stride as f64;
        let centre = if has_corners { 0.5 * (x + third) } else { x };
        // The tolerance is wide, since a quantisation step may be a large part of a cell.
        let is_around_cell = (centre - 0.5).abs() < 0.25;
        (has_corners || is_size).then_some(BoxForm { unit, has_corners, is_around_cell })
    }

    /// If all columns are keypoints on grids that start at `stride`: the numbers of each point, and their unit.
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
