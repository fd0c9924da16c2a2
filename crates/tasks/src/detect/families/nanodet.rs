//! NanoDet and PicoDet: scores, and for each side of a box a distribution over its distance in cells.

use std::cmp::Reverse;

use graph::{Binary, Builder, Op, Reduction, Tensor, ValueId};
use report::Result;
use vision::Settings;
use vision::card::Preset;

use super::{Family, Rules, in_bgr, stretched};
use crate::detect::export::Export;
use crate::detect::outputs::{Boxes, Head};
use crate::detect::table::{Table, cells, strides};

pub const NANODET: Family = Family {
    name: "nanodet",
    about: "NanoDet and NanoDet-Plus",
    read: |export, b| {
        // ImageNet's mean and deviation, from 0 to 255 and in BGR order.
        let [mean, std] =
            [[103.53, 116.28, 123.675], [57.375, 57.12, 58.395]].map(|numbers| Some(numbers.to_vec()));
        let settings = Settings { mean, std, ..in_bgr(stretched(Preset::Raw)) };
        match (by_level(export, b)?, joined(export, b)?) {
            (Some(tables), _) => decode(export, b, tables, 0.5, settings),
            (_, Some(tables)) => decode(export, b, tables, 0.0, settings),
            _ => Ok(None),
        }
    },
    rules: Rules { most: 100, ..Rules::suppressing(0.4, 0.6) },
    ..Family::PLAIN
};

pub const PICODET: Family = Family {
    name: "picodet",
    about: "PicoDet",
    read: read_picodet,
    has_signature: |export| export.producer.contains("paddle"),
    ..NANODET
};

/// Decodes PicoDet, with or without its own postprocessing. `None` for any other export.
fn read_picodet(export: &Export, b: &mut Builder) -> Result<Option<Head>> {
    let settings = stretched(Preset::Imagenet);
    let has_four_levels = |candidates| strides(export.size, candidates, 1) == Some(&[8, 16, 32, 64]);
    if export.had_size_input
        && let Some(lists) = export.boxes_and_scores()
    {
        let [boxes, scores] = lists.tables(b)?;
        let head = Head { scores, boxes: Boxes::Corners(boxes), part: None, settings };
        return Ok((has_four_levels(boxes.candidates) || export.is_named).then_some(head));
    }
    match by_level(export, b)? {
        Some(tables)
            if has_four_levels(tables[0].candidates)
                || export.is_named
                || (PICODET.has_signature)(export) =>
        {
            decode(export, b, tables, 0.5, settings)
        }
        _ => Ok(None),
    }
}

/// An output, with its number of candidates and how many numbers each candidate has.
type Matrix = (ValueId, [usize; 2]);

/// Whether `rows` numbers for each candidate can be a distribution for each of a box's 4 sides, of at least 4 bins.
fn is_distribution(rows: usize) -> bool {
    rows >= 16 && rows.is_multiple_of(4)
}

/// The scores and the distributions of an export that has a pair of outputs for each stride. `None` for any other.
fn by_level(export: &Export, b: &mut Builder) -> Result<Option<[Table; 2]>> {
    let mut outputs: Vec<Matrix> = export.matrices().collect();
    if outputs.len() < 4 || outputs.len() != export.outputs().count() {
        return Ok(None);
    }
    outputs.sort_by_key(|(_, [candidates, _])| Reverse(*candidates));
    let (scores, sides): (Vec<_>, Vec<_>) =
        outputs.into_iter().partition(|(value, _)| export.is_probability(*value));
    // A level's two outputs have the same candidates, and every level has the same classes and bins.
    let alike = |(level_scores, level_sides): (&Matrix, &Matrix)| {
        level_scores.1 == [level_sides.1[0], scores[0].1[1]]
            && level_sides.1[1] == sides[0].1[1]
            && is_distribution(level_sides.1[1])
    };
    if scores.len() != sides.len() || !scores.iter().zip(&sides).all(alike) {
        return Ok(None);
    }
    let mut join = |levels: Vec<Matrix>| {
        let tables = levels
            .into_iter()
            .map(|(value, [_, rows])| Table::by_candidate(b, value, rows))
            .collect::<Result<Vec<_>>>()?;
        Table::join(b, &tables, 2)
    };
    Ok(Some([join(scores)?, join(sides)?]))
}

/// The scores and the distributions of NanoDet-Plus, whose one output holds both in that order.
/// `None` for any other export.
fn joined(export: &Export, b: &mut Builder) -> Result<Option<[Table; 2]>> {
    if export.outputs().count() != 1 {
        return Ok(None);
    }
    let Some((value, [_, rows])) = export.matrices().next() else { return Ok(None) };
    let classes = export.decoding(&[value]).into_iter().find_map(|node| match (&node.op, &node.inputs[..]) {
        (&Op::Concat { axis }, &[scores, sides])
            if b.shape(node.output())[axis] == rows && export.is_probability(scores) =>
        {
            is_distribution(b.shape(sides)[axis]).then(|| b.shape(scores)[axis])
        }
        _ => None,
    });
    let Some(classes) = classes else { return Ok(None) };
    let table = Table::by_candidate(b, value, rows)?;
    Ok(Some([table.take(b, 0..classes)?, table.take(b, classes..rows)?]))
}

/// Adds nodes to `b` that turn the distributions in `sides` into corners, by taking each one's expected distance.
/// Distances count from the point at `offset` within a cell, where 0 is its corner and 0.5 its middle.
/// `None` if the number of candidates fits no grids.
fn decode(
    export: &Export,
    b: &mut Builder,
    [scores, sides]: [Table; 2],
    offset: f32,
    settings: Settings,
) -> Result<Option<Head>> {
    let Some(strides) = strides(export.size, scores.candidates, 1) else { return Ok(None) };
    let bins = sides.rows / 4;
    let cells = cells(export.size, strides);
    let logits = b.reshape(sides.value, [1, 4, bins, sides.candidates])?;
    let shares = b.push(Op::Softmax { axis: 2 }, &[logits])?;
    // The distances to the left and the top are negative.
    let reach = |at: usize| if at / bins < 2 { -((at % bins) as f32) } else { (at % bins) as f32 };
    let reaches = b.tensor(Tensor::new([1, 4, bins, 1], (0..4 * bins).map(reach).collect()));
    let terms = b.binary(Binary::Mul, shares, reaches)?;
    let expected =
        b.reduce(Reduction::Sum, terms, &[2]).and_then(|sums| b.reshape(sums, [1, 4, sides.candidates]))?;
    let corners =
        Table::of(b, expected).with(b, Binary::Add, |row, at| cells[at].position[row % 2] + offset)?;
    Ok(Some(Head { scores, boxes: Boxes::Corners(corners.by_stride(b, &cells)?), part: None, settings }))
}
