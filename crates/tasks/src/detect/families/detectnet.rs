//! NVIDIA TAO's DetectNet_v2.
//!
//! In each cell of one grid, each class has a score (its coverage) and the distances to its box's four sides.

use graph::{Binary, Builder, Op};
use report::Result;
use vision::card::Preset;

use super::{Family, Rules, stretched};
use crate::detect::export::Export;
use crate::detect::outputs::{Boxes, Head};
use crate::detect::table::{Table, cells};

pub const FAMILY: Family = Family {
    name: "detectnet",
    about: "TAO's DetectNet_v2",
    read,
    rules: Rules::suppressing(0.4, 0.5),
    ..Family::PLAIN
};

/// The side of a grid cell, in the input's pixels.
const STRIDE: usize = 16;
/// The pixels that a distance of 1 stands for.
const UNIT: f32 = 35.0;

/// Adds the nodes that decode a DetectNet_v2 export to `b`. `None` if the export is something else.
fn read(export: &Export, b: &mut Builder) -> Result<Option<Head>> {
    let grid = [export.size.height, export.size.width].map(|side| side.div_ceil(STRIDE));
    let mut maps: Vec<_> = export.outputs().collect();
    maps.sort_by_key(|(_, shape)| shape.get(1).copied());
    let [(coverage, &[1, classes, rows, columns]), (distances, shape)] = maps[..] else { return Ok(None) };
    if [rows, columns] != grid || shape != [1, 4 * classes, rows, columns] || !export.is_probability(coverage)
    {
        return Ok(None);
    }
    // Each pair of class and cell is a candidate, with a score of 0 for the other classes.
    let cells = cells(export.size, &[STRIDE]);
    let area = rows * columns;
    let line = b.reshape(coverage, [1, 1, classes * area])?;
    let lines = b.push(Op::Expand { shape: vec![1, classes, classes * area] }, &[line])?;
    let scores = Table::of(b, lines).with(b, Binary::Mul, |class, at| f32::from(at / area == class))?;
    let by_side = b
        .reshape(distances, [1, classes, 4, area])
        .and_then(|by_class| b.transpose(by_class, [0, 2, 1, 3]))?;
    let sides = b.reshape(by_side, [1, 4, classes * area])?;
    // The left and the top lie before the cell's position, and the right and the bottom after it.
    let corners = Table::of(b, sides)
        .with(b, Binary::Mul, |side, _| if side < 2 { -UNIT } else { UNIT })?
        .with(b, Binary::Add, |side, at| cells[at % area].position[side % 2] * STRIDE as f32 + 0.5)?;
    Ok(Some(Head { scores, boxes: Boxes::Corners(corners), part: None, settings: stretched(Preset::Unit) }))
}
