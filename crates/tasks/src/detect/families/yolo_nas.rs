//! YOLO-NAS: decoded corners and the classes' scores, as two tables.

use graph::{Builder, Op};
use report::Result;
use vision::card::{Anchor, Preset};

use super::decoded::{Decoded, live_scores};
use super::{Family, Rules, letterboxed};
use crate::detect::columns::Columns;
use crate::detect::export::Export;
use crate::detect::outputs::Head;

pub const FAMILY: Family = Family {
    name: "yolo-nas",
    about: "YOLO-NAS",
    read,
    rules: Rules::suppressing(0.25, 0.7),
    ..Family::PLAIN
};

/// YOLO-NAS gives the distance to a box's side as a distribution over this many bins. Ultralytics' YOLOs have 16.
const BINS: usize = 17;

/// Whether `boxes` come from YOLO-NAS, and not from an Ultralytics YOLO whose outputs were split.
/// The length of the last softmax before the boxes tells. With no softmax, a model with no NMS of its own counts.
pub fn is_its_head(export: &Export, boxes: &Columns) -> bool {
    let graph = export.graph;
    let bins = graph.nodes().iter().rev().find_map(|node| match node.op {
        Op::Softmax { axis } if node.output() < boxes.value => Some(graph.shape(node.output())[axis]),
        _ => None,
    });
    bins.map_or(export.tail.is_none(), |bins| bins == BINS)
}

/// Adds the nodes that decode a YOLO-NAS export to `b`. `None` if the export is something else.
fn read(export: &Export, b: &mut Builder) -> Result<Option<Head>> {
    let Some([boxes, scores]) = export.apart() else { return Ok(None) };
    let Some(decoded) = Decoded::around_cells(export, &boxes, true) else { return Ok(None) };
    if !export.is_named && !is_its_head(export, &boxes) {
        return Ok(None);
    }
    let settings = letterboxed(Preset::Unit, Anchor::Center, 114);
    Ok(Some(Head { scores: live_scores(b, &scores)?, boxes: decoded.boxes(b)?, part: None, settings }))
}
