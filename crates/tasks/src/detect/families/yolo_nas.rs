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

/// A side's distance is a distribution over this many bins. Ultralytics' heads have 16.
const BINS: usize = 17;

/// Whether `boxes` come from a YOLO-NAS head, and not from one of Ultralytics' whose outputs were split.
pub fn is_its_head(export: &Export, boxes: &Columns) -> bool {
    let graph = export.graph;
    let bins = graph.nodes().iter().rev().find_map(|node| match node.op {
        Op::Softmax { axis } if node.output() < boxes.value => Some(graph.shape(node.output())[axis]),
        _ => None,
    });
    bins.map_or(export.tail.is_none(), |bins| bins == BINS)
}

fn read(export: &Export, b: &mut Builder) -> Result<Option<Head>> {
    let Some([boxes, scores]) = export.apart() else { return Ok(None) };
    let decoded = Decoded::around_cells(export, &boxes, true);
    let Some(decoded) = decoded.filter(|_| export.is_named || is_its_head(export, &boxes)) else {
        return Ok(None);
    };
    let settings = letterboxed(Preset::Unit, Anchor::Center, 114);
    Ok(Some(Head { scores: live_scores(b, &scores)?, boxes: decoded.boxes(b)?, part: None, settings }))
}
