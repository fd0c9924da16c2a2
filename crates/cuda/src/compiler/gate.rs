//! The gate of a squeeze-and-excitation in one kernel, `gate_whole.cu`, or in two, `gate_squeeze.cu` and
//! `gate_excite.cu`.
//!
//! Its three steps are a mean over the pixels and two fully connected layers.

use graph::{Op, Reduction, Window};

use super::Target;
use super::ir::{Head, Step};
use super::weights::Packing;
use super::writer::{Action, Operand, Writer, has_pointers_for};

/// The threads of a block in the two-kernel form.
const THREADS: usize = 256;
/// The threads of a block in the single-kernel form.
const WHOLE_THREADS: usize = 512;

/// The most elements that the single-kernel form may read in one block, while other multiprocessors are idle.
const MOST_READ_ALONE: usize = 1 << 17;

/// The most hidden units, and the most channels. A thread keeps its share of the weights in registers.
const MOST_UNITS: usize = 512;
const MOST_CHANNELS: usize = 4096;

/// The most vectors of 8 weights that a thread of the second kernel takes.
const MOST_VECTORS: usize = 8;

/// The forms of the gate that are worth timing for `chain`: `true` for one kernel, and `false` for two.
/// Empty if `chain` is not a gate that these kernels can compute.
pub(super) fn candidates(chain: &[&Step], target: &Target) -> Vec<bool> {
    let &[pool, hidden, gate] = chain else { return Vec::new() };
    let x = &pool.inputs[0];
    let is_mean =
        matches!(&pool.head, Head::Other(Op::Reduce { axes, reduction: Reduction::Mean }) if axes == &[2, 3]);
    let is_layer = |step: &Step| {
        step.conv().is_some_and(|conv| conv.groups == 1 && conv.window == Window::dense([1, 1]))
    };
    let suits = target.has_tensor_cores()
        && is_mean
        && pool.epilogue.ops.is_empty()
        && is_layer(hidden)
        && is_layer(gate)
        && pool.out == hidden.inputs[0]
        && hidden.out == gate.inputs[0]
        && chain.iter().all(|step| step.epilogue.copies.is_empty())
        && x.strides[1] == 1
        && x.shape[1].is_multiple_of(8)
        && x.shape[1] <= MOST_CHANNELS
        && hidden.out.shape[1] <= MOST_UNITS
        && has_pointers_for(chain);
    if !suits {
        return Vec::new();
    }
    // The elements that one block would read: one image, and the weights of both layers.
    let read = x.elements() / x.shape[0] + hidden.out.shape[1] * (x.shape[1] + gate.out.shape[1]);
    let suits_one_kernel = 2 * x.shape[0] >= target.multiprocessors || read <= MOST_READ_ALONE;
    if suits_one_kernel { vec![false, true] } else { vec![false] }
}

/// Begins the source of a gate kernel, in which `team_size` threads share each reduction.
fn start<'a>(chain: &[&'a Step], team_size: usize) -> Writer<'a> {
    let shape = &chain[0].inputs[0].shape;
    let units = chain[1].out.shape[1];
    let pitch = units.next_multiple_of(8);
    let mut writer = Writer::for_chain("pool", chain[0]);
    writer.next_step("hidden", chain[1]);
    writer.pointer("WEIGHTS", writer.packed(Packing::Rows(shape[1])));
    writer.next_step("gate", chain[2]);
    writer.pointer("WEIGHTS", writer.packed(Packing::Rows(pitch)));
    writer.end_chain();
    writer
        .text
        .ints(&[("CHANNELS", shape[1]), ("HEIGHT", shape[2]), ("WIDTH", shape[3])])
        .ints(&[
            ("HIDDEN", units),
            ("WEIGHT_PITCH", pitch),
            ("GATES", chain[2].out.shape[1]),
            ("TEAM_SIZE", team_size),
        ])
        .line(include_str!("../../kernels/team.cu"));
    writer
}

/// Writes the kernels for the gate `chain`: one kernel if `is_whole`, and otherwise two.
pub(super) fn actions(chain: &[&Step], is_whole: bool, target: &Target) -> Vec<Action> {
    let &[images, channels, height, width] = &chain[0].inputs[0].shape[..] else {
        unreachable!("a convolution reads the mean")
    };
    if is_whole {
        let writer = start(chain, WHOLE_THREADS / (channels / 8).next_power_of_two());
        return vec![writer.finish(
            include_str!("../../kernels/gate_whole.cu"),
            [images, 1, 1],
            WHOLE_THREADS,
            0,
        )];
    }
    let units = chain[1].out.shape[1];
    let gates = chain[2].out.shape[1];
    let vectors = units.div_ceil(8);
    // Both kernels aim at two blocks for each multiprocessor.
    let blocks_per_image = (2 * target.multiprocessors).div_ceil(images);

    // The first kernel splits each image by groups of channels and by runs of pixels. Each part has a block.
    let teams = (channels / 8).next_power_of_two().min(8);
    let squeeze_team_size = THREADS / teams;
    let groups = channels.div_ceil(8 * teams);
    let splits = (blocks_per_image / groups).min(height * width / (2 * squeeze_team_size)).clamp(1, 32);
    let parts = groups * splits;
    let start_half = |team_size: usize| {
        let mut writer = start(chain, team_size);
        // The mean has no weights, which leaves a pointer for the partial sums.
        writer.pointer("PARTIALS", Operand::Scratch(4 * images * parts * units));
        writer.text.ints(&[("PARTS", parts)]);
        writer
    };

    let mut squeeze = start_half(squeeze_team_size);
    squeeze.text.ints(&[("TEAMS", teams), ("PIXEL_SPLITS", splits)]);

    // In the second kernel, a team of threads computes each gate.
    let size_to_fill_gpu = (blocks_per_image * THREADS / gates / 2 + 1).min(vectors);
    let team_size = size_to_fill_gpu.max(vectors.div_ceil(MOST_VECTORS)).next_power_of_two().min(32);
    let excite = start_half(team_size);
    let excite_blocks = images * gates.div_ceil(THREADS / team_size);
    vec![
        squeeze.finish(include_str!("../../kernels/gate_squeeze.cu"), [images * parts, 1, 1], THREADS, 0),
        excite.finish(include_str!("../../kernels/gate_excite.cu"), [excite_blocks, 1, 1], THREADS, 0),
    ]
}
