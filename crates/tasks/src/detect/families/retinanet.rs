//! torchvision's RetinaNet and FCOS.
//!
//! The decoded corners of all feature levels are in one list, and each level has its own vector of scores.

use graph::{Binary, Builder, Op, ValueId};
use report::Result;
use vision::Settings;
use vision::card::{Anchor, Preset};

use super::{Family, Rules, letterboxed};
use crate::detect::export::Export;
use crate::detect::outputs::{Boxes, Head};
use crate::detect::table::Table;
use crate::evidence::ancestors;

/// The model pads with zeros after it has taken away ImageNet's mean, which is about this grey.
const MEAN_GREY: u8 = 114;

pub const FAMILY: Family = Family {
    name: "retinanet",
    about: "torchvision's RetinaNet and FCOS",
    read,
    rules: Rules { every_class: true, ..Rules::suppressing(0.5, 0.5) },
    ..Family::PLAIN
};

/// The scores of each feature level, in the order of the levels.
/// They are the vectors that the model's own postprocessing compares with a threshold.
fn level_scores(export: &Export) -> Vec<ValueId> {
    let compared = export.outputs().filter(|(_, shape)| shape.len() == 1).filter_map(|(value, _)| {
        // With one class, the comparison has moved in front of the reshape.
        let node = ancestors(export.graph, value).find(|node| !matches!(node.op, Op::Reshape { .. }))?;
        (node.op == Op::Binary(Binary::Greater)).then_some(node.inputs[0])
    });
    let mut levels: Vec<ValueId> = compared.filter(|&value| export.is_probability(value)).collect();
    levels.sort_unstable();
    levels
}

/// Adds the nodes that decode RetinaNet or FCOS to `b`. `None` if the export is something else.
fn read(export: &Export, b: &mut Builder) -> Result<Option<Head>> {
    let levels = level_scores(export);
    if export.tail.is_none_or(|tail| tail.suppression.is_none()) {
        return Ok(None);
    }
    // An output is the boxes if it joins levels whose sizes match the scores'. That also gives the number of classes.
    let with_classes = |(boxes, shape): (ValueId, &[usize])| {
        let joined = export.graph.producer(boxes).filter(|node| node.op == Op::Concat { axis: 0 })?;
        let candidates = joined.inputs.iter().map(|&level| export.graph.shape(level)[0]);
        let scores = levels.iter().map(|&level| export.graph.shape(level).iter().product::<usize>());
        let classes = scores.clone().sum::<usize>() / shape[0];
        let fits = shape[1..] == [4] && candidates.map(|count| count * classes).eq(scores);
        fits.then_some((boxes, classes))
    };
    let found = export.outputs().find_map(with_classes);
    let Some(((boxes, classes), scales)) = found.zip(export.internal_resize_scales()) else {
        return Ok(None);
    };
    let table = |&level: &ValueId| Table::by_candidate(b, level, classes);
    let levels = levels.iter().map(table).collect::<Result<Vec<_>>>()?;
    let boxes = Table::by_candidate(b, boxes, 4)?.with(b, Binary::Mul, |row, _| scales[row % 2])?;
    Ok(Some(Head {
        scores: Table::join(b, &levels, 2)?,
        boxes: Boxes::Corners(boxes),
        part: None,
        // The threshold in the model's own postprocessing is meant for measuring mAP, so the family's is used.
        settings: Settings {
            threshold: Some(FAMILY.rules.threshold),
            ..letterboxed(Preset::Unit, Anchor::TopLeft, MEAN_GREY)
        },
    }))
}
