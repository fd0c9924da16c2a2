//! Deformable attention's sampling as one step, and its kernel, `deformable.cu`.
//!
//! Exporters write it as a `GridSample` for each level, a concatenation, a product with the weights and a sum.

use graph::{Binary, Op, Reduction};

use super::epilogue::OpInput;
use super::ir::{Head, Schedule, Step};
use super::writer::{Writer, has_pointers_for};

/// The axis of the points that are summed.
const POINTS: usize = 3;

/// Matches the sampling pattern that ends at `sum`. Returns the fused step, and the positions of the steps it replaces.
/// `sum` is the step that may be the pattern's final sum. `None` if the pattern does not end there.
pub(super) fn joined(schedule: &Schedule, sum: &Step) -> Option<(Step, Vec<usize>)> {
    let Head::Other(Op::Reduce { axes, reduction: Reduction::Sum }) = &sum.head else { return None };
    if axes != &[POINTS] || sum.out.shape.len() != 4 {
        return None;
    }
    let [product_at] = schedule.writers(&sum.inputs[0], 1)?[..] else { return None };
    let product = &schedule.steps[product_at];
    let [(Op::Binary(Binary::Mul), operands)] = &product.epilogue.ops[..] else { return None };
    let is_product = matches!(product.head, Head::Copy)
        && matches!(operands[..], [OpInput::Head, OpInput::Extra(0)] | [OpInput::Extra(0), OpInput::Head])
        && product.out == sum.inputs[0];
    if !is_product {
        return None;
    }

    let samples = &product.inputs[0];
    let mut replaced = schedule.writers(samples, 1)?;
    let Head::Other(Op::GridSample { align_corners }) = schedule.steps[*replaced.first()?].head else {
        return None;
    };
    let mut inputs = Vec::new();
    let mut points = 0;
    for level in schedule.chain(&replaced) {
        let is_like_the_first = matches!(
            level.head,
            Head::Other(Op::GridSample { align_corners: level_corners }) if level_corners == align_corners
        );
        // The level's samples must be stored directly after those of the level before.
        let is_next = is_like_the_first
            && level.epilogue.ops.is_empty()
            && level.out.shape[..POINTS] == samples.shape[..POINTS]
            && level.out == samples.part(POINTS, points, &level.out.shape);
        if !is_next {
            return None;
        }
        inputs.extend(level.inputs.iter().cloned());
        points += level.out.shape[POINTS];
    }
    inputs.push(product.epilogue.extras[0].clone());
    replaced.push(product_at);
    let step = Step { head: Head::Deformable { align_corners }, inputs, ..sum.clone() };
    (points == samples.shape[POINTS] && has_pointers_for(&[&step])).then_some((step, replaced))
}

/// Declares the tensors of each feature level, and returns the CUDA source of the step's `produce` function.
pub(super) fn describe(writer: &mut Writer, align_corners: bool) -> &'static str {
    let (weights, levels) = writer.step.inputs.split_last().expect("the weights come last");
    let mut calls = String::new();
    let mut first = 0;
    for (level, [picture, grid]) in levels.as_chunks().0.iter().enumerate() {
        // The writer has declared the first two inputs.
        let mut names = ["X".to_owned(), "Y".to_owned()];
        if level > 0 {
            names = [format!("Picture{level}"), format!("Grid{level}")];
            writer.tensor(&names[0], picture, picture.into());
            writer.tensor(&names[1], grid, grid.into());
        }
        let points = grid.shape[2];
        calls += &format!(
            " call({}, {}, {}, {first}, {points})",
            names.join(", "),
            picture.shape[2],
            picture.shape[3]
        );
        first += points;
    }
    writer.tensor("Weights", weights, weights.into());
    writer
        .text
        .ints(&[("ALIGN_CORNERS", align_corners.into())])
        .line(format!("#define EACH_LEVEL(call){calls}"));
    concat!(include_str!("../../kernels/bilinear.cu"), include_str!("../../kernels/deformable.cu"))
}
