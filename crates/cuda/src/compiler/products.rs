//! The kernels that multiply two computed matrices, and the tile helpers that the attention kernel uses too.

use super::Target;
use super::ir::Step;
use super::view::{View, power_of_two_factor};
use super::writer::{Action, Writer};

/// The most rows or columns of a tile.
const TILE: usize = 64;

/// Several threads share each result of a thin product if K is at least `LONG_K` and there are at most `FEW_RESULTS`.
const LONG_K: usize = 64;
const FEW_RESULTS: usize = 16384;

/// The size of the fewest equal tiles that cover `length`, in the tensor cores' steps of 16.
pub(super) fn tile(length: usize) -> usize {
    length.div_ceil(length.div_ceil(TILE)).next_multiple_of(16)
}

/// The bytes of shared memory for a `Tile` of `tiles.cu`: `rows` by `tile_k` fp16 elements, and their padding.
pub(super) fn tile_bytes(rows: usize, tile_k: usize) -> usize {
    2 * (rows * tile_k + 8 * (rows + tile_k))
}

/// `view` with its last two axes swapped.
pub(super) fn transposed(view: &View) -> View {
    let mut perm: Vec<usize> = (0..view.shape.len()).collect();
    perm.swap(view.shape.len() - 2, view.shape.len() - 1);
    view.transposed(&perm)
}

/// Declares the result as a batch of matrices, with rows along the axis `row_axis` and columns along `column_axis`.
/// Returns the number of matrices.
pub(super) fn matrices(writer: &mut Writer, row_axis: usize, column_axis: usize) -> usize {
    let shape = &writer.step.out.shape;
    let rank = shape.len();
    writer.text.ints(&[
        ("RANK", rank),
        ("ROW_AXIS", row_axis),
        ("COLUMN_AXIS", column_axis),
        ("HEIGHT", shape[row_axis]),
        ("WIDTH", shape[column_axis]),
    ]);
    writer.locator("locate", shape, &(0..rank - 2).rev().collect::<Vec<_>>(), (0, 1))
}

/// The kernel of a `MatMul`. With `narrow`, the operands may be rounded to fp16.
pub(super) fn matmul(step: &Step, narrow: bool, target: &Target) -> Action {
    let shape = &step.out.shape;
    let last = shape.len() - 1;
    let k = step.inputs[0].shape[last];
    // A thin product, with a side shorter than 8, would leave most of a tile empty.
    if k.min(shape[last]).min(shape[last - 1]) < 8 {
        let mut writer = Writer::new(step);
        writer.text.ints(&[("RANK", last + 1), ("GEMM_K", k)]);
        if k >= LONG_K && step.out.elements() <= FEW_RESULTS && step.inputs[1].strides[last] == 1 {
            let width = power_of_two_factor(shape[last], 4);
            let items = writer.locator("locate", shape, &(0..=last).rev().collect::<Vec<_>>(), (last, width));
            writer.text.ints(&[("V", width)]);
            return writer.in_teams(include_str!("../../kernels/matmul_deep.cu"), items, 16, 128);
        }
        return writer.map(include_str!("../../kernels/matmul.cu"), last, 4, true, target);
    }
    // Both operands are viewed with K as their last axis. Threads store along the result's dense axis.
    let mut inputs = vec![step.inputs[0].clone(), transposed(&step.inputs[1])];
    let mut axes = [last - 1, last];
    if step.out.strides[last - 1] == 1 {
        inputs.reverse();
        axes.reverse();
    }
    let step = &Step { inputs, ..step.clone() };
    let mut writer = Writer::new(step);
    let [height, width] = axes.map(|axis| shape[axis]);
    let count = matrices(&mut writer, axes[0], axes[1]);
    let rows = tile(height);
    let columns = tile(width);
    let blocks = [count * height.div_ceil(rows) * width.div_ceil(columns), 1, 1];
    writer.text.ints(&[("GEMM_K", k), ("BM", rows), ("BN", columns)]);
    if !(narrow && target.has_mma()) {
        writer.text.ints(&[("HALF2", narrow.into())]).line(include_str!("../../kernels/thread_tile.cu"));
        return writer.finish(include_str!("../../kernels/matmul_tiled.cu"), blocks, rows * columns / 16, 0);
    }
    let tile_k = tile(k);
    let stages = k.div_ceil(tile_k).min(2);
    writer.text.ints(&[("BK", tile_k), ("STAGES", stages)]).line(include_str!("../../kernels/tiles.cu"));
    let shared = stages * (tile_bytes(rows, tile_k) + tile_bytes(columns, tile_k));
    writer.finish(include_str!("../../kernels/matmul_mma.cu"), blocks, 2 * rows, shared)
}
