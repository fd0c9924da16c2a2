//! YOLOv5 and v7: three anchors to a cell, each with a decoded box, an objectness and the classes' scores.
//!
//! Derived models add keypoints before or after the classes, mask coefficients, or the bins of an angle.

use std::f32::consts::PI;

use graph::{Binary, Builder, DType, Op};
use report::Result;
use vision::card::{Anchor, Preset};

use super::decoded::{Decoded, live_scores};
use super::{Family, Rules, letterboxed};
use crate::detect::columns::Columns;
use crate::detect::export::{Export, PROBABILITY};
use crate::detect::outputs::{Head, Part};
use crate::detect::table::Table;

pub const PLAIN: Family = Family {
    name: "yolov5",
    about: "YOLOv5 and v7",
    read: |export, b| read(export, b, 0),
    has_signature: |export| export.metadata.contains_key("stride") && !export.metadata.contains_key("task"),
    rules: Rules { validation: (0.001, 0.6, true), ..Rules::suppressing(0.25, 0.45) },
    ..Family::PLAIN
};

pub const ORIENTED: Family = Family {
    name: "yolov5-obb",
    about: "YOLOv5 and v7 whose last 180 scores are the bins of an angle",
    read: |export, b| read(export, b, ANGLE_BINS),
    ..PLAIN
};

/// The number of bins of an oriented box's angle: one for each degree, anticlockwise from -90.
const ANGLE_BINS: usize = 180;

/// Adds the nodes that decode a YOLOv5 or v7 export to `b`. `None` if the export is something else.
/// The last `bins` scores of each candidate are the bins of an angle. For upright boxes, `bins` is 0.
fn read(export: &Export, b: &mut Builder, bins: usize) -> Result<Option<Head>> {
    // A candidate has four numbers for its box, its objectness in column 4, and then the rest.
    let fitting = export.joined().into_iter().filter(|table| table.len() > 5).find_map(|table| {
        let boxes = Decoded::of(export, &table, 3, false)?;
        (export.is_named || table.is_within(4, PROBABILITY)).then_some((table, boxes))
    });
    let Some((table, boxes)) = fitting else { return Ok(None) };
    let Some((scores, mut part)) = after_objectness(export, b, &table.split(5)[1], boxes.stride)? else {
        return Ok(None);
    };
    // The graph cannot tell angle bins from classes, so the upright and the oriented family both fit.
    // If the labels are as many as the classes that the other family would find, this family is ruled out.
    let other_reading = if bins == 0 { scores.len().checked_sub(ANGLE_BINS) } else { Some(scores.len()) };
    let is_refuted = !export.is_named && export.labels.is_some() && export.labels == other_reading;
    if scores.len() <= bins || bins > 0 && part.is_some() || is_refuted {
        return Ok(None);
    }
    let [classes, angle] = scores.split(scores.len() - bins);
    if bins > 0 {
        part = Some(Part::Angle(best_angle(b, &angle)?));
    }
    let objectness = live_scores(b, &table.part(4..5))?;
    // With one class, neither YOLOv5 nor v7 trains the class's score.
    // YOLOv5 still multiplies the objectness by that score, which starts near 1. YOLOv7 ignores it.
    let uses_class = match export.tail {
        _ if classes.len() > 1 => true,
        Some(_) => export.multiplies_scores(table.value),
        None => (PLAIN.has_signature)(export),
    };
    Ok(Some(Head {
        scores: if uses_class { classes.table(b)?.times(b, objectness)? } else { objectness },
        boxes: boxes.boxes(b)?,
        part,
        settings: letterboxed(Preset::Unit, Anchor::Center, 114),
    }))
}

/// Splits the columns after the objectness into class scores and extras. `None` if the extras are of no known kind.
fn after_objectness<'a>(
    export: &Export,
    b: &mut Builder,
    rest: &Columns<'a>,
    stride: Option<usize>,
) -> Result<Option<(Columns<'a>, Option<Part>)>> {
    let are_scores = |columns: &Columns| {
        columns.len() > 0 && (export.is_named || columns.leading_scores() == columns.len())
    };
    if let Some((prototypes, count)) = export.prototypes().filter(|&(_, count)| count < rest.len()) {
        let [scores, coefficients] = rest.split(rest.len() - count);
        let part = Part::Mask(coefficients.table(b)?, prototypes);
        return Ok(are_scores(&scores).then_some((scores, Some(part))));
    }
    // Keypoints may follow the scores or come before them.
    let [scores, points] = match rest.leading_scores() {
        0 => {
            let is_score = |column: &usize| rest.is_within(*column, PROBABILITY);
            let trailing = (0..rest.len()).rev().take_while(is_score).count();
            let [points, scores] = rest.split(rest.len() - trailing);
            [scores, points]
        }
        leading => rest.split(leading),
    };
    match stride.and_then(|stride| points.point_form(stride)) {
        Some((numbers, unit)) if scores.len() > 0 => {
            let table = points.table(b)?;
            Ok(Some((scores, Some(Part::Keypoints(unit.in_pixels(b, table, numbers)?, numbers)))))
        }
        _ if points.len() == 0 => Ok(Some((scores, None))),
        // The graph bounds no column, so nothing contradicts the family that the user named.
        _ if export.is_named && scores.len() == 0 => Ok(Some((rest.clone(), None))),
        _ => Ok(None),
    }
}

/// Adds nodes to `b` that give each candidate's angle from its highest bin, clockwise and in radians.
fn best_angle(b: &mut Builder, bins: &Columns) -> Result<Table> {
    let table = bins.table(b)?;
    let best = b.push(Op::ArgMax { axis: 1 }, &[table.value])?;
    let degrees = b.cast(best, DType::Float);
    Table::of(b, degrees).with(b, Binary::Mul, |_, _| -PI / 180.0)?.with(b, Binary::Add, |_, _| PI / 2.0)
}
