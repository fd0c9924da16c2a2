//! YOLOX: one candidate to a cell, with a box, an objectness and the classes' scores.

use graph::{Builder, Node, Op, Unary};
use report::Result;
use vision::Settings;
use vision::card::{Anchor, Preset, Suppress};

use super::decoded::{Decoded, live_scores};
use super::{Family, Rules, in_bgr, letterboxed};
use crate::detect::columns::Columns;
use crate::detect::export::Export;
use crate::detect::outputs::{Boxes, Head};
use crate::detect::table::{Cell, Table, cells, strides};

pub const FAMILY: Family = Family {
    name: "yolox",
    about: "YOLOX",
    read,
    rules: Rules {
        validation: (0.001, 0.65, false),
        is_scored_by_class: true,
        ..Rules::suppressing(0.25, 0.45)
    },
    ..Family::PLAIN
};

/// Adds nodes to `b` that decode boxes into a centre and a size in the input's pixels.
/// The rows of `offsets` are the centre's x and y within its cell, then the logarithms of the size in cells.
pub(super) fn from_cells(b: &mut Builder, offsets: Table, cells: &[Cell]) -> Result<Boxes> {
    let centres = offsets.take(b, 0..2)?.on_grid(b, cells)?;
    let sizes = offsets.take(b, 2..4)?.map(b, Unary::Exp)?.by_stride(b, cells)?;
    Table::join(b, &[centres, sizes], 1).map(Boxes::Centres)
}

/// Adds the nodes that decode a YOLOX export to `b`. `None` if the export is something else.
fn read(export: &Export, b: &mut Builder) -> Result<Option<Head>> {
    for table in export.joined().into_iter().filter(|table| table.len() > 5) {
        let Some(strides) = strides(export.size, table.candidates, 1) else { continue };
        if !export.is_named && levels(export, &table) != strides.len() {
            continue;
        }
        // An exponential shows that the graph decodes the boxes itself. Otherwise they are still raw offsets.
        let boxes = match Decoded::of(export, &table, 1, false) {
            Some(decoded) if export.decodes_with(table.value, Unary::Exp) => decoded.boxes(b)?,
            _ if export.decodes_with(table.value, Unary::Exp) => continue,
            _ => {
                let offsets = table.part(0..4).table(b)?;
                from_cells(b, offsets, &cells(export.size, strides))?
            }
        };
        let objectness = table.part(4..5).table(b)?;
        let preprocessing = in_bgr(letterboxed(Preset::Raw, Anchor::TopLeft, 114));
        // YOLOX's demos suppress across classes. If the model has an NMS of its own, that takes precedence.
        let tail_has_nms = export.tail.is_some_and(|tail| tail.suppression.is_some());
        return Ok(Some(Head {
            scores: live_scores(b, &table.split(5)[1])?.times(b, objectness)?,
            boxes,
            part: None,
            settings: Settings {
                suppress: (!tail_has_nms).then_some(Suppress::AcrossClasses),
                ..preprocessing
            },
        }));
    }
    Ok(None)
}

/// Counts the feature levels in front of `table` that have YOLOX's structure.
/// Such a level concatenates a box that comes straight from a convolution, an objectness, and the classes' scores.
fn levels(export: &Export, table: &Columns) -> usize {
    let is_level = |node: &&Node| match (&node.op, &node.inputs[..]) {
        (&Op::Concat { axis }, &[offsets, objectness, scores]) => {
            export.graph.shape(node.output())[axis] == table.len()
                && export.source(offsets).is_some_and(|node| matches!(node.op, Op::Conv { .. }))
                && [objectness, scores].into_iter().all(|part| export.is_probability(part))
        }
        _ => false,
    };
    export.decoding(&[table.value]).into_iter().filter(is_level).count()
}
