//! BlazeFace, as it is exported with its decoding and NMS: top, left, bottom and right, then six points.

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

/// Two anchors on each cell of a 16x16 grid, and six on an 8x8 one.
const CANDIDATES: usize = 896;

fn read(export: &Export, b: &mut Builder) -> Result<Option<Head>> {
    let rows = export.matrices().find(|(_, shape)| *shape == [CANDIDATES, 16]);
    let Some(((rows, _), lists @ Lists { classes: 1, .. })) = rows.zip(export.boxes_and_scores()) else {
        return Ok(None);
    };
    let table = Table::by_candidate(b, rows, 16)?;
    let corners = b.gather(table.value, 1, [1, 0, 3, 2])?;
    Ok(Some(Head {
        scores: lists.tables(b)?[1],
        boxes: Boxes::Corners(Table::of(b, corners).in_pixels(b, export.size)?),
        part: Some(Part::Keypoints(table.take(b, 4..16)?.in_pixels(b, export.size)?, 2)),
        settings: labelled(&["face"], stretched(Preset::Tf)),
    }))
}
