//! YOLOv6: one candidate to a cell, with a decoded box, an objectness that is always 1, and the classes' scores.

use graph::Builder;
use report::Result;
use vision::card::{Anchor, Preset};

use super::decoded::{Decoded, live_scores, starts_with_ones};
use super::{Family, Rules, letterboxed};
use crate::detect::export::Export;
use crate::detect::outputs::Head;

pub const FAMILY: Family = Family {
    name: "yolov6",
    about: "YOLOv6",
    read,
    rules: Rules { validation: (0.001, 0.65, true), ..Rules::suppressing(0.4, 0.45) },
    ..Family::PLAIN
};

/// Adds the nodes that decode a YOLOv6 export to `b`. `None` if the export is something else.
fn read(export: &Export, b: &mut Builder) -> Result<Option<Head>> {
    for table in export.joined().into_iter().filter(|table| table.len() > 5) {
        let [_, rest] = table.split(4);
        let [_, scores] = rest.split(1);
        if let Some(boxes) = Decoded::around_cells(export, &table, false)
            && starts_with_ones(&rest)
            && scores.leading_scores() == scores.len()
        {
            let settings = letterboxed(Preset::Unit, Anchor::Center, 114);
            return Ok(Some(Head {
                scores: live_scores(b, &scores)?,
                boxes: boxes.boxes(b)?,
                part: None,
                settings,
            }));
        }
    }
    Ok(None)
}
