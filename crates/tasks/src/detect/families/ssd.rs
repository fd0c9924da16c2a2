//! SSDs: a softmax whose first class is the background, and decoded corners.

use graph::{Binary, Builder, Op, Unary, ValueId};
use report::Result;
use vision::Settings;
use vision::card::{Preset, Size};

use super::{Family, Rules, labelled, stretched};
use crate::detect::export::Export;
use crate::detect::outputs::{Boxes, Head};
use crate::detect::table::Table;

pub const PLAIN: Family = Family {
    name: "ssd",
    about: "the SSDs of jetson-inference and pytorch-ssd",
    read: |export, b| read(export, b, false),
    rules: Rules { every_class: true, most: 200, ..Rules::suppressing(0.5, 0.45) },
    ..Family::PLAIN
};

pub const ULTRAFACE: Family = Family {
    name: "ultraface",
    about: "UltraFace",
    read: |export, b| read(export, b, true),
    rules: Rules::suppressing(0.7, 0.3),
    ..PLAIN
};

pub const TORCHVISION: Family = Family {
    name: "torchvision-ssd",
    about: "torchvision's SSD and SSDLite",
    read: read_torchvision,
    ..PLAIN
};

/// Whether `scores` come from a softmax, and `boxes` have been decoded from anchors, which takes an exponential.
fn are_ssd_outputs(export: &Export, scores: ValueId, boxes: ValueId) -> bool {
    let is_softmax = export.source(scores).is_some_and(|node| matches!(node.op, Op::Softmax { .. }));
    is_softmax && (export.decodes_with(boxes, Unary::Exp) || export.is_named)
}

/// Sets the background's scores to 0. Its row stays, so that class IDs are the model's own.
fn without_background(b: &mut Builder, scores: Table) -> Result<Table> {
    scores.with(b, Binary::Mul, |class, _| f32::from(class > 0))
}

/// How many anchors UltraFace has for an input of `size`.
fn ultraface_candidates(size: Size) -> usize {
    [(8, 3), (16, 2), (32, 2), (64, 3)]
        .iter()
        .map(|&(stride, per_cell)| per_cell * size.width.div_ceil(stride) * size.height.div_ceil(stride))
        .sum()
}

/// Adds the nodes that decode an SSD with no NMS of its own to `b`. `None` if the export is something else.
/// With `for_faces` it accepts only UltraFace, and otherwise only the other SSDs, unless the user named the family.
fn read(export: &Export, b: &mut Builder, for_faces: bool) -> Result<Option<Head>> {
    if export.tail.is_some() {
        return Ok(None);
    }
    let mut pairs = export.matrices().flat_map(|scores| export.matrices().map(move |boxes| (scores, boxes)));
    let found = pairs.find(|&((scores, [candidates, classes]), (boxes, shape))| {
        let is_ultraface = classes == 2 && candidates == ultraface_candidates(export.size);
        scores != boxes
            && classes > 1
            && shape == [candidates, 4]
            && (is_ultraface == for_faces || export.is_named)
            && are_ssd_outputs(export, scores, boxes)
    });
    let Some(((scores, [_, classes]), (boxes, _))) = found else { return Ok(None) };
    let settings = Settings { mean: Some(vec![127.0]), std: Some(vec![128.0]), ..stretched(Preset::Raw) };
    Ok(Some(Head {
        scores: Table::by_candidate(b, scores, classes).and_then(|scores| without_background(b, scores))?,
        boxes: Boxes::Corners(Table::by_candidate(b, boxes, 4)?.in_pixels(b, export.size)?),
        part: None,
        settings: if for_faces && classes == 2 {
            labelled(&["background", "face"], settings)
        } else {
            settings
        },
    }))
}

/// Decodes torchvision's SSD or SSDLite, whose own NMS has been cut off. `None` for any other export.
fn read_torchvision(export: &Export, b: &mut Builder) -> Result<Option<Head>> {
    let found = export
        .boxes_and_scores()
        .filter(|lists| lists.classes > 1 && are_ssd_outputs(export, lists.scores, lists.boxes));
    let Some((lists, scales)) = found.zip(export.internal_resize_scales()) else { return Ok(None) };
    let [boxes, scores] = lists.tables(b)?;
    Ok(Some(Head {
        scores: without_background(b, scores)?,
        boxes: Boxes::Corners(boxes.with(b, Binary::Mul, |row, _| scales[row % 2])?),
        part: None,
        // The threshold in the model's own postprocessing is meant for measuring mAP, so the family's is used.
        settings: Settings { threshold: Some(PLAIN.rules.threshold), ..stretched(Preset::Unit) },
    }))
}
