//! SCRFD: for each stride a score, the distances to a box's four sides, and perhaps the five points of a face.

use std::cmp::Reverse;

use graph::{Binary, Builder};
use report::Result;
use vision::Settings;
use vision::card::{Anchor, Preset};

use super::{Family, Rules, Turn, labelled, letterboxed};
use crate::detect::export::Export;
use crate::detect::outputs::{Boxes, Head, Part};
use crate::detect::table::{Cell, Table, cells, strides};

pub const FAMILY: Family = Family {
    name: "scrfd",
    about: "SCRFD",
    read,
    rules: Rules::suppressing(0.5, 0.4),
    turn: |points| (points > 0).then_some(Turn::LEVEL_EYES),
    ..Family::PLAIN
};

/// Adds the nodes that decode an SCRFD export to `b`. `None` if the export is something else.
fn read(export: &Export, b: &mut Builder) -> Result<Option<Head>> {
    let list = |(value, shape): (_, &[usize])| match *shape {
        [candidates, numbers] | [1, candidates, numbers] => Some((value, candidates, numbers)),
        _ => None,
    };
    let Some(mut outputs) = export.outputs().map(list).collect::<Option<Vec<_>>>() else { return Ok(None) };
    // Files order their outputs by kind or by stride. Sort them into levels, which each hold one stride's outputs.
    outputs.sort_by_key(|&(_, candidates, numbers)| (Reverse(candidates), numbers));
    let levels: Vec<_> = outputs.chunk_by(|a, b| a.1 == b.1).collect();
    // The numbers for a candidate in each output of a level: a score, four distances, and perhaps five points.
    let kinds = &[1, 4, 10][..levels[0].len().clamp(2, 3)];
    let is_level = |level: &&[(_, usize, usize)]| {
        level.iter().map(|output| &output.2).eq(kinds) && export.is_probability(level[0].0)
    };
    // The models of three strides have two anchors to a cell, and those of five have one.
    let anchors_per_cell = if levels.len() == 3 { 2 } else { 1 };
    let strides = strides(export.size, levels.iter().map(|level| level[0].1).sum(), anchors_per_cell);
    let fits =
        |strides: &&[usize]| strides[0] == 8 && strides.len() == levels.len() && levels.iter().all(is_level);
    let Some(strides) = strides.filter(fits) else { return Ok(None) };
    let cells: Vec<Cell> =
        cells(export.size, strides).into_iter().flat_map(|cell| vec![cell; anchors_per_cell]).collect();
    let mut tables = Vec::new();
    for (kind, &numbers) in kinds.iter().enumerate() {
        let level_tables = levels.iter().map(|level| Table::by_candidate(b, level[kind].0, numbers));
        let level_tables = level_tables.collect::<Result<Vec<_>>>()?;
        tables.push(Table::join(b, &level_tables, 2)?);
    }
    // The distances to the left and the top become negative offsets.
    let sides = tables[1].with(b, Binary::Mul, |row, _| if row < 2 { -1.0 } else { 1.0 })?;
    let points = tables.get(2).map(|table| table.on_grid(b, &cells)).transpose()?;
    let pixels = Settings { std: Some(vec![128.0]), ..letterboxed(Preset::Tf, Anchor::TopLeft, 0) };
    Ok(Some(Head {
        scores: tables[0],
        boxes: Boxes::Corners(sides.on_grid(b, &cells)?),
        part: points.map(|table| Part::Keypoints(table, 2)),
        settings: labelled(&["face"], pixels),
    }))
}
