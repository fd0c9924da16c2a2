//! Reductions, norms, softmax and TopK: the kernels in which several threads, the lanes, share each line of a tensor.

use graph::Reduction;

use super::Target;
use super::view::power_of_two_factor;
use super::writer::{Action, Operand, Writer};

/// From this length on, a line has a whole block for its `TopK`.
const LONG_LINE: usize = 1024;

/// The largest `k` of `top_k_long.cu`, which compares each result with every other.
const MOST_RANKED: usize = 1024;

/// How the lines along some axes are divided among threads.
struct LineLayout {
    /// The lines, or the vectors of neighbouring lines.
    items: usize,
    /// The elements of a line.
    length: usize,
    lanes: usize,
    threads: usize,
}

/// Writes `locate`, `locate_part` and their constants for the lines along `axes`.
///
/// Vectors run along the lines if those lie densely in memory, and otherwise across them.
fn divide_lines(writer: &mut Writer, axes: &[usize], target: &Target) -> LineLayout {
    let x = &writer.step.inputs[0];
    let by_speed = x.axes_by_speed();
    let (inner, outer): (Vec<usize>, Vec<usize>) = by_speed.iter().partition(|axis| axes.contains(axis));
    let lanes_first = inner.first() == by_speed.first();
    let axis = by_speed.first().copied().unwrap_or(0);
    let width = power_of_two_factor(x.shape.get(axis).copied().unwrap_or(1), 16 / x.element_size());
    let items = writer.locator("locate", &x.shape, &outer, (axis, width));
    let parts = writer.locator("locate_part", &x.shape, &inner, (axis, width));
    let length = inner.iter().map(|&axis| x.shape[axis]).product();
    // Use enough lanes to fill the GPU, as long as each lane still has a few elements.
    let threads = if parts >= 2048 && target.registers >= 65536 { 512 } else { 256 };
    let lanes = (1024 * target.multiprocessors / items).min(parts / 2).clamp(1, threads).next_power_of_two();
    let lanes = if lanes_first { lanes.max((parts / 4).clamp(1, 32).next_power_of_two()) } else { lanes };
    writer.text.ints(&[
        ("AXIS", axis),
        ("V", width),
        ("LENGTH", length),
        ("PARTS", parts),
        ("LANES_FIRST", lanes_first.into()),
    ]);
    LineLayout { items, length, lanes, threads }
}

/// The kernel of a reduction. With `l2_epsilon`, it computes `sqrt(reduce(x * x) + l2_epsilon)`.
pub(super) fn reduce(
    mut writer: Writer,
    axes: &[usize],
    reduction: Reduction,
    l2_epsilon: Option<f32>,
    target: &Target,
) -> Action {
    let LineLayout { items, length, lanes, threads } = divide_lines(&mut writer, axes, target);
    let (start, combine) = match reduction {
        Reduction::Sum | Reduction::Mean => (0.0, "a + b"),
        Reduction::Prod => (1.0, "a * b"),
        Reduction::Max => (f32::NEG_INFINITY, "larger(a, b)"),
        Reduction::Min => (f32::INFINITY, "smaller(a, b)"),
    };
    writer.text.ints(&[("ROOT", l2_epsilon.is_some().into())]).float("EPSILON", l2_epsilon.unwrap_or(0.0));
    writer
        .text
        .float("START", start)
        .float("FACTOR", if reduction == Reduction::Mean { 1.0 / length as f32 } else { 1.0 });
    writer.text.line(format!("inline float combine(float a, float b) {{ return {combine}; }}"));
    writer.shared(include_str!("../../kernels/reduce.cu"), items, lanes, threads)
}

/// The kernel for a normalisation. With `centre` it subtracts the mean first, as layer norm does and RMS norm does not.
pub(super) fn norm(
    mut writer: Writer,
    axes: &[usize],
    centre: bool,
    epsilon: f32,
    target: &Target,
) -> Action {
    let LineLayout { items, lanes, threads, .. } = divide_lines(&mut writer, axes, target);
    writer.text.ints(&[("CENTRE", centre.into())]).float("EPSILON", epsilon);
    let code = concat!(include_str!("../../kernels/parts.cu"), include_str!("../../kernels/norm.cu"));
    writer.shared(code, items, lanes, threads)
}

pub(super) fn softmax(mut writer: Writer, along: usize, target: &Target) -> Action {
    let LineLayout { items, lanes, threads, .. } = divide_lines(&mut writer, &[along], target);
    let code = concat!(include_str!("../../kernels/parts.cu"), include_str!("../../kernels/softmax.cu"));
    writer.shared(code, items, lanes, threads)
}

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
        writer.text.ints(&[("LANES", threads)]).line(include_str!("../../kernels/top_k_keys.cu"));
        return writer.finish(include_str!("../../kernels/top_k_long.cu"), [items, 1, 1], threads, 0);
    }
    let lanes = (length / 8).clamp(1, THREADS).next_power_of_two();
    let slots = k.next_power_of_two();
    // The idle threads of the last block sort too, in slots of their own.
    writer.pointer("KEYS", Operand::Scratch(8 * slots * items.next_multiple_of(THREADS / lanes)));
    writer.text.ints(&[("SLOTS", slots)]);
    let code = concat!(include_str!("../../kernels/top_k_keys.cu"), include_str!("../../kernels/top_k.cu"));
    writer.shared(code, items, lanes, THREADS)
}
