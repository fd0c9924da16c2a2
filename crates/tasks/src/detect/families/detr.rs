//! Detection transformers (DETRs). Each query gives a box from 0 to 1 and a row of scores, and no NMS is needed.
//!
//! `Export::is_named` means that the user has named the family, so that the right shapes are enough.

use graph::{Binary, Builder, Node, Op, Tensor, Unary, ValueId};
use report::{Result, error};
use serde_json::Value;
use vision::Settings;
use vision::card::{Listing, Preset, Resample};

use super::{Family, Rules, stretched};
use crate::detect::export::{Export, chooses_queries};
use crate::detect::outputs::{Boxes, Head, Part};
use crate::detect::table::Table;
use crate::evidence::{LastLayer, last_layer};

pub const PLAIN: Family = Family {
    name: "detr",
    about: "DETR and YOLOS, whose scores are a softmax",
    read: |export, b| {
        if !export.is_named && is_deformable(export) {
            return Ok(None);
        }
        let Some((boxes, logits, slots @ 2..)) = logits(export) else { return Ok(None) };
        let last = b.shape(logits).len() - 1;
        let shares = b.push(Op::Softmax { axis: last }, &[logits])?;
        // The last slot stands for no object.
        let scores = Table::by_candidate(b, shares, slots)?.take(b, 0..slots - 1)?;
        head(export, b, boxes, scores, by_pillow(Preset::Imagenet))
    },
    rules: Rules { every_class: false, validation: (0.001, 1.0, false), ..Rules::ranking(0.5) },
    ..Family::PLAIN
};

pub const DEFORMABLE: Family = Family {
    name: "deformable-detr",
    about: "Deformable, Conditional and DAB-DETR, whose scores are sigmoids",
    read: |export, b| {
        // A DETR whose scores are a softmax has 100 queries, and this family has 300.
        let has_many = export.matrices().any(|(_, [queries, _])| queries >= 300);
        let fits = if is_deformable(export) { !chooses_queries(export.graph) } else { has_many };
        of_logits(export, b, fits, by_pillow(Preset::Imagenet))
    },
    rules: Rules::ranking(0.5),
    ..Family::PLAIN
};

pub const REAL_TIME: Family =
    Family { name: "rt-detr", about: "RT-DETR, D-FINE and DEIM", read: read_real_time, ..DEFORMABLE };

pub const ROBOFLOW: Family = Family {
    name: "rf-detr",
    about: "RF-DETR",
    read: read_roboflow,
    has_signature: |export| export.named("dets").is_some() && export.named("labels").is_some(),
    ..DEFORMABLE
};

pub const ULTRALYTICS: Family = Family {
    name: "ultralytics-rtdetr",
    about: "Ultralytics' RT-DETR",
    read: read_ultralytics,
    has_signature: |export| export.ultralytics("task").is_some(),
    rules: Rules::ranking(0.25),
    ..Family::PLAIN
};

/// The settings for a picture that is stretched by Pillow's bilinear filter.
fn by_pillow(preset: Preset) -> Settings {
    Settings { resample: Some(Resample::Bilinear), ..stretched(preset) }
}

/// Whether the export uses deformable attention, which shows as `GridSample` nodes.
fn is_deformable(export: &Export) -> bool {
    export.has(|op| matches!(op, Op::GridSample { .. }))
}

/// Whether `boxes` are made by multiplying offsets with the size of each query's reference box.
/// D-FINE and RF-DETR do that, so no sigmoid keeps their boxes from 0 to 1.
fn scales_references(export: &Export, boxes: ValueId) -> bool {
    let is_product = |node: &&Node| {
        node.op == Op::Binary(Binary::Mul)
            && node.inputs.iter().all(|&id| export.graph.constant(id).is_none())
    };
    is_deformable(export) && chooses_queries(export.graph) && export.decoding(&[boxes]).iter().any(is_product)
}

/// Whether the export computes its boxes' sizes with an exponential, as only RF-DETR does.
fn has_exponential_sizes(export: &Export) -> bool {
    logits(export).is_some_and(|(boxes, ..)| export.decodes_with(boxes, Unary::Exp))
}

/// Finds a DETR's outputs: the boxes, the logits, and the number of logits for each query.
/// `None` unless the export has attention, an output of boxes, and just one output that can be the logits.
fn logits(export: &Export) -> Option<(ValueId, ValueId, usize)> {
    let attends = export.has(|op| matches!(op, Op::Attention { .. } | Op::Softmax { .. })) || export.is_named;
    if !attends || export.tail.is_some() {
        return None;
    }
    let lists = export.matrices().filter(|(_, [_, numbers])| *numbers == 4);
    let is_softmax = |value| export.source(value).is_some_and(|node| matches!(node.op, Op::Softmax { .. }));
    let is_boxes = |value| {
        export.is_probability(value) && !is_softmax(value)
            || export.named("dets") == Some(value)
            || scales_references(export, value)
    };
    let (boxes, [queries, _]) = lists.into_iter().find(|&(value, _)| is_boxes(value))?;
    let rest = export
        .matrices()
        .filter(|&(value, [rows, _])| value != boxes && rows == queries && !export.is_probability(value));
    // An export may give hidden states too, which come straight from a normalisation.
    let is_logits = |value| match export.named("logits") {
        Some(named) => named == value,
        None => last_layer(export.graph, value) != LastLayer::Normalisation,
    };
    let rest: Vec<_> = rest.filter(|(value, _)| is_logits(*value)).collect();
    if let [(logits, [_, slots])] = rest[..] { Some((boxes, logits, slots)) } else { None }
}

/// The decoded outputs, from `scores` and from `centres`, which holds each box's centre and size from 0 to 1.
fn head(
    export: &Export,
    b: &mut Builder,
    centres: ValueId,
    scores: Table,
    settings: Settings,
) -> Result<Option<Head>> {
    let boxes = Boxes::Centres(Table::by_candidate(b, centres, 4)?.in_pixels(b, export.size)?);
    Ok(Some(Head { scores, boxes, part: None, settings }))
}

/// Decodes a DETR whose scores are the sigmoids of its logits. `None` if the export lacks a DETR's outputs.
/// `fits` says whether the graph has the calling family's traits. If not, the user must have named the family.
fn of_logits(export: &Export, b: &mut Builder, fits: bool, settings: Settings) -> Result<Option<Head>> {
    if !fits && !export.is_named {
        return Ok(None);
    }
    let Some((boxes, logits, classes)) = logits(export) else { return Ok(None) };
    let scores = Table::by_candidate(b, logits, classes)?.map(b, Unary::Sigmoid)?;
    head(export, b, boxes, scores, settings)
}

/// Decodes RT-DETR, D-FINE or DEIM, with or without their own postprocessing. `None` for any other export.
fn read_real_time(export: &Export, b: &mut Builder) -> Result<Option<Head>> {
    // A model whose backbone is a vision transformer keeps that backbone's ImageNet normalisation.
    // Such a backbone shows as a convolution with a large stride, which cuts the picture into patches.
    let has_patches = export.has(|op| matches!(op, Op::Conv { window, .. } if window.strides[0] >= 8));
    let settings = by_pillow(if has_patches { Preset::Imagenet } else { Preset::Unit });
    let fits = is_deformable(export) && chooses_queries(export.graph) && !has_exponential_sizes(export);
    // An export with its own postprocessing takes the picture's size, and has made corners and scores already.
    let is_postprocessed = export.had_size_input && (fits || export.is_named);
    let lists = if is_postprocessed { export.boxes_and_scores() } else { None };
    let Some(lists) = lists else {
        return of_logits(export, b, fits, settings);
    };
    let [boxes, scores] = lists.tables(b)?;
    Ok(Some(Head {
        scores,
        boxes: Boxes::Corners(boxes.in_pixels(b, export.size)?),
        part: None,
        settings: Settings { threshold: Some(0.4), ..settings },
    }))
}

/// Decodes RF-DETR, with its labels and its instance masks if it has them. `None` for any other export.
fn read_roboflow(export: &Export, b: &mut Builder) -> Result<Option<Head>> {
    let fits = (ROBOFLOW.has_signature)(export) || is_deformable(export) && has_exponential_sizes(export);
    let Some(mut head) = of_logits(export, b, fits, stretched(Preset::Imagenet))? else {
        return Ok(None);
    };
    let Table { rows: slots, candidates: queries, .. } = head.scores;
    if let Some(by_id) = export.rf_detr["class_id_to_name"].as_object() {
        let name = |id: usize| by_id.get(&id.to_string()).and_then(Value::as_str).unwrap_or("N/A").to_owned();
        head.settings.labels = Some(Listing::Inline((0..slots).map(name).collect()));
    }
    if export.labels == Some(slots - 1) {
        return Err(error!(Input, "there are {} labels, but RF-DETR has one more slot than it has classes", slots - 1).hint(
            "if the first class had the ID 0 in training, the spare slot is the last: end the labels with a line \
             `N/A`. Each name's line must be its ID in training, counted from 0",
        ));
    }
    // Each query has its own mask. That becomes a prototype, and the coefficients are the identity matrix.
    if let Some(masks) =
        export.named("masks").filter(|&masks| matches!(*b.shape(masks), [1, count, _, _] if count == queries))
    {
        let identity = (0..queries * queries).map(|at| f32::from(at / queries == at % queries)).collect();
        let weights = b.tensor(Tensor::new([1, queries, queries], identity));
        head.part = Some(Part::Mask(Table::of(b, weights), masks));
    }
    Ok(Some(head))
}

/// Decodes Ultralytics' RT-DETR. `None` for any other export.
fn read_ultralytics(export: &Export, b: &mut Builder) -> Result<Option<Head>> {
    if !(export.is_named || is_deformable(export) && (ULTRALYTICS.has_signature)(export)) {
        return Ok(None);
    }
    let settings = stretched(Preset::Unit);
    if let Some(lists) = export.boxes_and_scores().filter(|lists| export.is_probability(lists.boxes)) {
        let scores = lists.tables(b)?[1];
        return head(export, b, lists.boxes, scores, settings);
    }
    // Older files give each query's box and scores in one row.
    let row = export
        .matrices()
        .find(|&(value, [_, rows])| rows > 4 && export.tail.is_none() && export.is_probability(value));
    let Some((value, [_, rows])) = row else { return Ok(None) };
    let table = Table::by_candidate(b, value, rows)?;
    let boxes = Boxes::Centres(table.take(b, 0..4)?.in_pixels(b, export.size)?);
    Ok(Some(Head { scores: table.take(b, 4..rows)?, boxes, part: None, settings }))
}
