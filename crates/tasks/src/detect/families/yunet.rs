//! YuNet: for each stride a class score, an objectness, a box as YOLOX's, and the points of a face.

use std::cmp::Reverse;

use graph::{Builder, Unary};
use report::Result;
use vision::card::{Anchor, Preset};

use super::{Family, Rules, in_bgr, labelled, letterboxed, yolox};
use crate::detect::export::Export;
use crate::detect::outputs::{Head, Part};
use crate::detect::table::{Table, cells, strides};

pub const FAMILY: Family = Family {
    name: "yunet",
    about: "YuNet",
    read,
    rules: Rules::suppressing(0.6, 0.3),
    turn: |_| Some(super::Turn::LEVEL_EYES),
    ..Family::PLAIN
};

/// Adds the nodes that decode a YuNet export to `b`. `None` if the export is something else.
fn read(export: &Export, b: &mut Builder) -> Result<Option<Head>> {
    // Only the product of the class score and the objectness counts, so they need not be told apart.
    let mut outputs: Vec<_> = export.matrices().collect();
    outputs.sort_by_key(|&(_, [candidates, rows])| (Reverse(candidates), rows));
    let (levels, rest) = outputs.as_chunks::<4>();
    // Each stride has four outputs, with 1, 1, 4 and 10 numbers for a candidate: two scores, a box and five points.
    let is_level = |level: &[(_, [usize; 2]); 4]| {
        level.map(|(_, shape)| shape) == [1, 1, 4, 10].map(|rows| [level[0].1[0], rows])
            && level[..2].iter().all(|(value, _)| export.is_probability(*value))
    };
    let strides = strides(export.size, levels.iter().map(|level| level[0].1[0]).sum(), 1);
    let Some(strides) = strides else { return Ok(None) };
    if !rest.is_empty() || !levels.iter().all(is_level) {
        return Ok(None);
    }
    let mut join = |at: usize| {
        let tables = levels
            .iter()
            .map(|level| Table::by_candidate(b, level[at].0, level[at].1[1]))
            .collect::<Result<Vec<_>>>()?;
        Table::join(b, &tables, 2)
    };
    let [class, objectness, offsets, points] = [join(0)?, join(1)?, join(2)?, join(3)?];
    let cells = cells(export.size, strides);
    Ok(Some(Head {
        scores: class.times(b, objectness)?.map(b, Unary::Sqrt)?,
        boxes: yolox::from_cells(b, offsets, &cells)?,
        part: Some(Part::Keypoints(points.on_grid(b, &cells)?, 2)),
        settings: labelled(&["face"], in_bgr(letterboxed(Preset::Raw, Anchor::TopLeft, 0))),
    }))
}
