//! Ultralytics' YOLOs without objectness: v8 to 26, and v5u.
//!
//! A candidate has a box, the classes' scores, and then mask coefficients, keypoints or an angle. Most
//! exports join them in one table, and some give each as an output of its own.

use graph::{Builder, Unary};
use report::Result;
use vision::card::{Anchor, Preset};

use super::decoded::{Decoded, live_scores, starts_with_ones};
use super::{Family, Rules, letterboxed, yolo_nas};
use crate::detect::columns::{Columns, Unit};
use crate::detect::export::Export;
use crate::detect::outputs::{Head, Part};

pub const PLAIN: Family = Family {
    name: "ultralytics",
    about: "Ultralytics' YOLOs from v8 on",
    read: |export, b| if export.is_named || !is_end_to_end(export) { read(export, b) } else { Ok(None) },
    has_signature: |export| export.ultralytics("task").is_some(),
    rules: Rules::suppressing(0.25, 0.7),
    ..Family::PLAIN
};

pub const END_TO_END: Family = Family {
    name: "ultralytics-end2end",
    about: "YOLOv10 and YOLO26 with their end-to-end head",
    read: |export, b| if export.is_named || is_end_to_end(export) { read(export, b) } else { Ok(None) },
    rules: Rules::ranking(0.25),
    ..PLAIN
};

/// Whether the export is of a model that needs no NMS.
/// Its own postprocessing then always gives the same number of boxes. If it has none, its metadata must say so.
fn is_end_to_end(export: &Export) -> bool {
    export.tail.map_or(export.ultralytics("end2end") == Some("True"), |tail| !tail.filters)
}

/// Adds the nodes that decode an Ultralytics YOLO to `b`. `None` if the export is something else.
/// It first looks for one table of boxes and scores, and then for separate outputs.
fn read(export: &Export, b: &mut Builder) -> Result<Option<Head>> {
    for table in export.joined() {
        let Some(boxes) = Decoded::around_cells(export, &table, is_end_to_end(export)) else { continue };
        let [_, rest] = table.split(4);
        let classes = match (declared_extras(export), rest.leading_scores()) {
            (Some(extras), _) => rest.len().saturating_sub(extras),
            (None, 0) if export.is_named => rest.len(),
            (None, shown) => shown,
        };
        let [scores, extras] = rest.split(classes);
        let are_scores = scores.leading_scores() == classes && !starts_with_ones(&rest);
        if classes > 0 && (are_scores || export.is_named) {
            return head(export, b, &boxes, &scores, (extras.len() > 0).then_some(extras));
        }
    }
    let Some([boxes, scores]) = export.apart() else { return Ok(None) };
    let decoded = Decoded::around_cells(export, &boxes, is_end_to_end(export));
    let is_ultralytics =
        export.is_named || (PLAIN.has_signature)(export) || !yolo_nas::is_its_head(export, &boxes);
    if !is_ultralytics {
        return Ok(None);
    }
    let Some(decoded) = decoded else { return Ok(None) };
    let is_third = |other: &Columns| {
        other.candidates == boxes.candidates && ![boxes.value, scores.value].contains(&other.value)
    };
    let extras = export.outputs().filter_map(|(value, _)| Columns::of(export, value)).find(is_third);
    head(export, b, &decoded, &scores, extras.filter(|extras| Some(extras.len()) == declared_extras(export)))
}

/// How many keypoints the metadata gives each candidate, and how many numbers each has.
fn declared_points(export: &Export) -> Option<[usize; 2]> {
    let shape: [usize; 2] = serde_json::from_str(export.ultralytics("kpt_shape")?).ok()?;
    matches!(shape, [1..=4096, 2 | 3]).then_some(shape)
}

/// How many numbers follow each candidate's scores, if the mask prototypes or the metadata tell.
fn declared_extras(export: &Export) -> Option<usize> {
    let coefficients = export.prototypes().map(|(_, count)| count);
    let points = declared_points(export).map(|[count, numbers]| count * numbers);
    coefficients.or(points).or((export.ultralytics("task") == Some("obb")).then_some(1))
}

/// Adds nodes to `b` that give the `boxes`, the `scores` and any `extras` in the form that all detectors share.
/// `None` if the extras are neither mask coefficients, nor keypoints, nor an angle.
fn head(
    export: &Export,
    b: &mut Builder,
    boxes: &Decoded,
    scores: &Columns,
    extras: Option<Columns>,
) -> Result<Option<Head>> {
    let mut part = None;
    if let Some(extras) = extras {
        let table = extras.table(b)?;
        let shown = boxes.stride.and_then(|stride| extras.point_form(stride));
        let declared = declared_points(export).map(|[_, numbers]| (numbers, Unit::PIXELS));
        let is_turned =
            export.ultralytics("task") == Some("obb") || export.decodes_with(boxes.columns.value, Unary::Cos);
        part = Some(match (export.prototypes(), shown.or(declared)) {
            (Some((prototypes, _)), _) => Part::Mask(table, prototypes),
            (None, Some((numbers, unit))) => Part::Keypoints(unit.in_pixels(b, table, numbers)?, numbers),
            (None, None) if is_turned && extras.len() == 1 => Part::Angle(table),
            (None, None) => return Ok(None),
        });
    }
    let settings = letterboxed(Preset::Unit, Anchor::Center, 114);
    Ok(Some(Head { scores: live_scores(b, scores)?, boxes: boxes.boxes(b)?, part, settings }))
}
