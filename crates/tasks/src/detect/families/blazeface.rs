//! BlazeFace, as it is exported with its own decoding and NMS.
//!
//! Each candidate has 16 numbers from 0 to 1: its top, left, bottom and right, and then six keypoints' x and y.

use graph::Builder;
use report::Result;
use vision::card::Preset;

use super::{Family, Rules, labelled, stretched};
use crate::detect::export::{Export, Lists};
use crate::detect::outputs::{Boxes, Head, Part};
use crate::detect::table::Table;

pub const FAMILY: Family = Family {
    name: "blazeface",
    about: "BlazeFace with its NMS",
    read,
    rules: Rules::suppressing(0.5, 0.3),
    turn: |_| Some(super::Turn::LEVEL_EYES),
    ..Family::PLAIN
};

/// The number of anchors: two in each cell of a 16x16 grid, and six in each cell of an 8x8 grid.
const CANDIDATES: usize = 896;

/// Adds the nodes that decode a BlazeFace export to `b`. `None` if the export is something else.
fn read(export: &Export, b: &mut Builder) -> Result<Option<Head>> {
    let rows = export.matrices().find(|(_, shape)| *shape == [CANDIDATES, 16]);
    let Some(((rows, _), lists @ Lists { classes: 1, .. })) = rows.zip(export.boxes_and_scores()) else {
        return Ok(None);
    };
    let table = Table::by_candidate(b, rows, 16)?;
    // The model gives y before x, so each pair is swapped.
    let corners = b.gather(table.value, 1, [1, 0, 3, 2])?;
    Ok(Some(Head {
        scores: lists.tables(b)?[1],
        boxes: Boxes::Corners(Table::of(b, corners).in_pixels(b, export.size)?),
        part: Some(Part::Keypoints(table.take(b, 4..16)?.in_pixels(b, export.size)?, 2)),
        settings: labelled(&["face"], stretched(Preset::Tf)),
    }))
}
