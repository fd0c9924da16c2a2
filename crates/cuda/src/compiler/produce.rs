//! Writes the CUDA function `produce` for the steps whose results are independent, such as a pooling or a gather.
//! A kernel calls that function for each result.

use graph::{Op, Pooling, Resize, Window};

use super::deformable;
use super::ir::Head;
use super::writer::{Operand, Writer};

/// Whether `positions` count up in runs of 8 from multiples of 8, so that whole vectors can be gathered.
fn are_aligned_runs(positions: &[i32]) -> bool {
    positions.chunks(8).all(|run| run[0] % 8 == 0 && run.iter().copied().eq(run[0]..run[0] + 8))
}

/// Writes the constants of a step whose results are independent of each other.
/// Returns the CUDA source of its `produce` function, and whether that works on vectors along `axis`.
pub(super) fn producer(writer: &mut Writer, axis: usize) -> (&'static str, bool) {
    let step = writer.step;
    let x = &step.inputs[0];
    let out = &step.out;
    match &step.head {
        Head::Other(Op::Pad { before, after, value }) => {
            let padded = (0..before.len()).filter(|&i| before[i] + after[i] > 0);
            let tests: String =
                padded.map(|i| format!(" && within(at.i[{i}] -= {}, {})", before[i], x.shape[i])).collect();
            writer
                .text
                .float("FILL", *value)
                .line(format!("inline bool unpad(Coord& at) {{ return true{tests}; }}"));
            (include_str!("../../kernels/pad.cu"), before[axis] + after[axis] == 0)
        }
        Head::Lookup(along, positions) => {
            writer.pointer(
                "INDICES",
                Operand::Own(positions.iter().flat_map(|position| position.to_le_bytes()).collect()),
            );
            writer.text.ints(&[("ALONG", *along)]);
            (include_str!("../../kernels/gather.cu"), axis != *along || are_aligned_runs(positions))
        }
        Head::Other(op @ (Op::Gather { axis: along } | Op::GatherElements { axis: along })) => {
            let elements = matches!(op, Op::GatherElements { .. });
            writer.text.ints(&[
                ("ALONG", *along),
                ("LENGTH", x.shape[*along]),
                ("INDEX_PER_ELEMENT", elements.into()),
            ]);
            let shares_an_index = !elements || step.inputs[1].strides[axis] == 0;
            (include_str!("../../kernels/gather_computed.cu"), axis != *along && shares_an_index)
        }
        Head::Other(Op::GridSample { align_corners }) => {
            writer.text.ints(&[
                ("IH", x.shape[2]),
                ("IW", x.shape[3]),
                ("ALIGN_CORNERS", (*align_corners).into()),
            ]);
            (
                concat!(
                    include_str!("../../kernels/bilinear.cu"),
                    include_str!("../../kernels/grid_sample.cu")
                ),
                axis == 1,
            )
        }
        Head::Deformable { align_corners } => (deformable::describe(writer, *align_corners), axis == 1),
        Head::Other(Op::Pool { window, pooling }) => {
            writer.window(window);
            writer.text.ints(&[("MAXIMUM", (*pooling == Pooling::Max).into())]);
            (include_str!("../../kernels/pool.cu"), axis == 1)
        }
        Head::Other(Op::Resize { mode, .. }) => {
            writer.window(&Window::dense([1, 1]));
            writer.text.ints(&[("REPEAT", (*mode == Resize::Repeat).into())]);
            for (name, along) in [("Y", 2), ("X", 3)] {
                let (scale, shift) = if let Resize::Linear(at) = mode {
                    at.line(x.shape[along], out.shape[along])
                } else {
                    (0.0, 0.0)
                };
                writer
                    .text
                    .float(&format!("SCALE_{name}"), scale as f32)
                    .float(&format!("SHIFT_{name}"), shift as f32);
            }
            (include_str!("../../kernels/resize.cu"), axis == 1)
        }
        Head::Other(Op::ArgMax { axis }) => {
            writer.text.ints(&[("ALONG", *axis), ("LENGTH", x.shape[*axis])]);
            (include_str!("../../kernels/argmax.cu"), false)
        }
        Head::Copy => (include_str!("../../kernels/copy.cu"), true),
        Head::Conv(_) | Head::MatMul { .. } | Head::LinearAttention { .. } | Head::Other(_) => {
            unreachable!("the other steps have kernels of their own, or are views, epilogues or decomposed")
        }
    }
}
