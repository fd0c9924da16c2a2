//! MediaPipe's face and palm detectors: offsets from fixed anchors for a box and its points, and a logit.

use graph::{Binary, Builder, Unary};
use report::Result;
use vision::card::{Anchor, Preset, Size};

use super::{Family, Rules, Turn, labelled, letterboxed};
use crate::detect::export::Export;
use crate::detect::outputs::{Boxes, Head, Part};
use crate::detect::table::{Table, cells};

const FACE_POINTS: usize = 6;
const PALM_POINTS: usize = 7;

pub const FAMILY: Family = Family {
    name: "mediapipe",
    about: "MediaPipe's face and palm detectors",
    read,
    rules: Rules::suppressing(0.5, 0.3),
    turn: |points| Some(if points == PALM_POINTS { HAND } else { Turn::LEVEL_EYES }),
    ..Family::PLAIN
};

/// How the crop around a detected palm is turned and moved, so that it holds the whole hand upright.
/// The line from the wrist to the middle finger points up, and the crop moves toward the fingers.
const HAND: Turn = Turn { points: [0, 2], points_up: true, shift: [0.0, -0.5] };

/// The anchor grids of each known model. A grid is its stride and the number of anchors in a cell.
/// The last model is the full-range face detector.
const GRIDS: [&[(usize, usize)]; 3] = [&[(8, 2), (16, 6)], &[(16, 2), (32, 6)], &[(4, 1)]];

/// The centre of each anchor of `grids`, in the pixels of an input of `size`.
fn anchors(size: Size, grids: &[(usize, usize)]) -> Vec<[f32; 2]> {
    let grid = |&(stride, per_cell): &(usize, usize)| {
        let centres =
            cells(size, &[stride]).into_iter().map(|cell| cell.position.map(|at| (at + 0.5) * cell.stride));
        centres.flat_map(move |centre| std::iter::repeat_n(centre, per_cell))
    };
    grids.iter().flat_map(grid).collect()
}

/// Adds the nodes that decode a face or palm detector to `b`. `None` if the export is something else.
fn read(export: &Export, b: &mut Builder) -> Result<Option<Head>> {
    let mut outputs: Vec<_> = export.matrices().collect();
    outputs.sort_by_key(|(_, [_, numbers])| *numbers);
    let [(logits, [candidates, 1]), (rows, [box_candidates, numbers])] = outputs[..] else { return Ok(None) };
    let (label, preset) = match numbers {
        _ if numbers == 4 + 2 * FACE_POINTS => ("face", Preset::Tf),
        _ if numbers == 4 + 2 * PALM_POINTS => ("palm", Preset::Unit),
        _ => return Ok(None),
    };
    let anchors = GRIDS.iter().map(|grids| anchors(export.size, grids)).find(|all| all.len() == candidates);
    let is_raw = export.tail.is_none() && !export.is_probability(logits);
    if box_candidates != candidates || !is_raw {
        return Ok(None);
    }
    let Some(anchors) = anchors else { return Ok(None) };
    // Every number is an offset from its anchor's centre, except the width and the height in rows 2 and 3.
    let origin = |row: usize, at: usize| if (2..4).contains(&row) { 0.0 } else { anchors[at][row % 2] };
    let table = Table::by_candidate(b, rows, numbers)?.with(b, Binary::Add, origin)?;
    Ok(Some(Head {
        scores: Table::by_candidate(b, logits, 1)?.map(b, Unary::Sigmoid)?,
        boxes: Boxes::Centres(table.take(b, 0..4)?),
        part: Some(Part::Keypoints(table.take(b, 4..numbers)?, 2)),
        settings: labelled(&[label], letterboxed(preset, Anchor::Center, 0)),
    }))
}
