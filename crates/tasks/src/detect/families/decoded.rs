//! What is shared by the YOLO families whose graphs decode their boxes.

use graph::Builder;
use graph::bounds::Bounds;
use report::{Result, error};

use crate::detect::columns::{BoxForm, Columns, Unit};
use crate::detect::export::Export;
use crate::detect::outputs::Boxes;
use crate::detect::table::{Table, strides};

/// Boxes that the graph has decoded.
pub struct Decoded<'a> {
    pub columns: Columns<'a>,
    pub form: BoxForm,
    /// The side of a cell of the first grid, if the candidates lie on grids.
    pub stride: Option<usize>,
}

impl<'a> Decoded<'a> {
    /// The first four of `columns` as boxes, if the graph shows that they lie on grids with `per_cell` boxes to a cell.
    /// If it does not show that but the user has named the family, the boxes are assumed to be in pixels.
    /// `has_corners` then says whether they are two corners, and not a centre and a size.
    pub fn of(export: &Export, columns: &Columns<'a>, per_cell: usize, has_corners: bool) -> Option<Self> {
        let stride = strides(export.size, columns.candidates, per_cell).map(|strides| strides[0]);
        let as_named = BoxForm { unit: Unit::PIXELS, has_corners, is_around_cell: true };
        let may_assume = export.is_named && (stride.is_some() || columns.candidates > columns.len());
        let form = match stride.and_then(|stride| columns.box_form(stride)) {
            Some(shown) => shown,
            None if may_assume => as_named,
            None => return None,
        };
        Some(Self { columns: columns.part(0..4), form, stride })
    }

    /// The first four of `columns` as anchor-free boxes: one to a cell, decoded from distances to the cell's middle.
    /// `None` if they are not. `has_corners` is as in [`Self::of`].
    pub fn around_cells(export: &Export, columns: &Columns<'a>, has_corners: bool) -> Option<Self> {
        Self::of(export, columns, 1, has_corners).filter(|boxes| boxes.form.is_around_cell || export.is_named)
    }

    /// Adds nodes to `b` that give the boxes in the input's pixels.
    pub fn boxes(&self, b: &mut Builder) -> Result<Boxes> {
        let table = self.columns.table(b)?;
        let table = self.form.unit.in_pixels(b, table, 2)?;
        Ok(if self.form.has_corners { Boxes::Corners(table) } else { Boxes::Centres(table) })
    }
}

/// Whether the first of `columns` is always 1. YOLOv6 writes such a column in place of an objectness.
pub fn starts_with_ones(columns: &Columns) -> bool {
    columns.is_within(0, Bounds::new(0.98, 1.02))
}

/// Adds nodes to `b` that extract `scores` as a table.
/// Fails if the graph can only give 0 for them, as when boxes and scores were quantised with one scale.
pub fn live_scores(b: &mut Builder, scores: &Columns) -> Result<Table> {
    if (0..scores.len()).all(|class| scores.is_within(class, Bounds::new(0.0, 0.0))) {
        return Err(error!(Input, "the detector can never find anything: it rounds boxes and scores by one step, which makes every score 0")
            .hint("push its float source with `--precision int8 --calibrate DIR`, which keeps the two apart"));
    }
    scores.table(b)
}
