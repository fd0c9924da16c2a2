//! Reductions, norms, softmax and TopK: the kernels in which a team of threads takes each line of a tensor.
//!
//! A line is the set of elements that are reduced together. A team is the group of threads that shares one line.

use graph::Reduction;

use super::Target;
use super::view::power_of_two_factor;
use super::writer::{Action, Operand, Writer};

/// From this length on, a `TopK` uses a whole block for each line.
const LONG_LINE: usize = 1024;

/// The largest `k` of `top_k_long.cu`, which compares each result with every other.
const MOST_RANKED: usize = 1024;

/// How the lines along some axes are divided among threads.
struct LineLayout {
    /// The number of lines, or of vectors of neighbouring lines. Each item has a team.
    items: usize,
    /// The elements of a line.
    length: usize,
    /// The threads of a team.
    team_size: usize,
    /// The threads of a block.
    threads: usize,
}

/// Divides the lines along `axes` among teams, and writes the CUDA functions `locate` and `locate_vector` for them.
///
/// Vectors run along the lines if those lie densely in memory, and otherwise across them.
fn divide_lines(writer: &mut Writer, axes: &[usize], target: &Target) -> LineLayout {
    let x = &writer.step.inputs[0];
    let by_speed = x.axes_by_speed();
    let (inner, outer): (Vec<usize>, Vec<usize>) = by_speed.iter().partition(|axis| axes.contains(axis));
    let along_line = inner.first() == by_speed.first();
    let axis = by_speed.first().copied().unwrap_or(0);
    let width = power_of_two_factor(x.shape.get(axis).copied().unwrap_or(1), 16 / x.element_size());
    let items = writer.locator("locate", &x.shape, &outer, (axis, width));
    let vectors = writer.locator("locate_vector", &x.shape, &inner, (axis, width));
    let length = inner.iter().map(|&axis| x.shape[axis]).product();
    // Use teams large enough to fill the GPU, as long as each thread still has a few elements.
    let threads = if vectors >= 2048 && target.registers >= 65536 { 512 } else { 256 };
    let team_size =
        (1024 * target.multiprocessors / items).min(vectors / 2).clamp(1, threads).next_power_of_two();
    let team_size =
        if along_line { team_size.max((vectors / 4).clamp(1, 32).next_power_of_two()) } else { team_size };
    writer.text.ints(&[
        ("AXIS", axis),
        ("V", width),
        ("LENGTH", length),
        ("VECTORS", vectors),
        ("ALONG_LINE", along_line.into()),
    ]);
    LineLayout { items, length, team_size, threads }
}

/// The kernel of a reduction. With `l2_epsilon`, it computes `sqrt(reduce(x * x) + l2_epsilon)`.
pub(super) fn reduce(
    mut writer: Writer,
    axes: &[usize],
    reduction: Reduction,
    l2_epsilon: Option<f32>,
    target: &Target,
) -> Action {
    let LineLayout { items, length, team_size, threads } = divide_lines(&mut writer, axes, target);
    let (identity, combine) = match reduction {
        Reduction::Sum | Reduction::Mean => (0.0, "a + b"),
        Reduction::Prod => (1.0, "a * b"),
        Reduction::Max => (f32::NEG_INFINITY, "max_nan(a, b)"),
        Reduction::Min => (f32::INFINITY, "min_nan(a, b)"),
    };
    writer.text.ints(&[("L2_NORM", l2_epsilon.is_some().into())]).float("EPSILON", l2_epsilon.unwrap_or(0.0));
    writer
        .text
        .float("IDENTITY", identity)
        .float("FACTOR", if reduction == Reduction::Mean { 1.0 / length as f32 } else { 1.0 });
    writer.text.line(format!("inline float combine(float a, float b) {{ return {combine}; }}"));
    writer.in_teams(include_str!("../../kernels/reduce.cu"), items, team_size, threads)
}

/// The kernel for a normalisation. With `centre` it subtracts the mean first, as layer norm does and RMS norm does not.
pub(super) fn norm(
    mut writer: Writer,
    axes: &[usize],
    centre: bool,
    epsilon: f32,
    target: &Target,
) -> Action {
    let LineLayout { items, team_size, threads, .. } = divide_lines(&mut writer, axes, target);
    writer.text.ints(&[("CENTRE", centre.into())]).float("EPSILON", epsilon);
    let code = concat!(include_str!("../../kernels/line_slice.cu"), include_str!("../../kernels/norm.cu"));
    writer.in_teams(code, items, team_size, threads)
}

/// The kernel for a softmax along the axis `along`.
pub(super) fn softmax(mut writer: Writer, along: usize, target: &Target) -> Action {
    let LineLayout { items, team_size, threads, .. } = divide_lines(&mut writer, &[along], target);
    let code = concat!(include_str!("../../kernels/line_slice.cu"), include_str!("../../kernels/softmax.cu"));
    writer.in_teams(code, items, team_size, threads)
}

/// The kernel that finds the positions of the `k` largest elements along the axis `along`.
pub(super) fn top_k(mut writer: Writer, along: usize, k: usize, target: &Target) -> Action {
    const THREADS: usize = 256;
    let x = &writer.step.inputs[0];
    let length = writer.step.inputs[0].shape[along];
    let others: Vec<usize> = x.axes_by_speed().into_iter().filter(|&axis| axis != along).collect();
    let items = writer.locator("locate", &x.shape, &others, (0, 1));
    let position_bits = length.next_power_of_two().ilog2().next_multiple_of(2) as usize;
    writer.text.ints(&[("ALONG", along), ("LENGTH", length), ("K", k), ("POSITION_BITS", position_bits)]);
    if length >= LONG_LINE && k <= MOST_RANKED {
        let threads = if target.registers >= 65536 && length >= 4 * LONG_LINE { 1024 } else { 512 };
        writer.text.ints(&[("TEAM_SIZE", threads)]).line(include_str!("../../kernels/top_k_keys.cu"));
        return writer.finish(include_str!("../../kernels/top_k_long.cu"), [items, 1, 1], threads, 0);
    }
    let team_size = (length / 8).clamp(1, THREADS).next_power_of_two();
    let sort_length = k.next_power_of_two();
    // The idle threads of the last block sort too, in scratch memory of their own.
    writer.pointer("KEYS", Operand::Scratch(8 * sort_length * items.next_multiple_of(THREADS / team_size)));
    writer.text.ints(&[("SORT_LENGTH", sort_length)]);
    let code = concat!(include_str!("../../kernels/top_k_keys.cu"), include_str!("../../kernels/top_k.cu"));
    writer.in_teams(code, items, team_size, THREADS)
}
