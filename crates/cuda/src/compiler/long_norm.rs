//! A normalisation with few long lines, such as a picture's group norm or instance norm, in two kernels.
//!
//! `norm.cu` gives a line at most one block, which would leave most of the GPU idle. Here `long_norm_sum.cu`
//! sums runs of pixels, and `long_norm_apply.cu` adds those sums up and normalises.

use graph::Op;

use super::Target;
use super::ir::{Head, Step};
use super::view::{View, power_of_two_factor};
use super::writer::{Action, Operand, Writer};

const THREADS: usize = 512;

/// Below this line length or this element count, a second kernel costs more than it gains.
const LEAST_LENGTH: usize = 1 << 10;
const LEAST_ELEMENTS: usize = 1 << 14;

/// A tensor's axes, sorted by their part in a normalisation.
/// Each list runs from the fastest axis in memory to the slowest.
struct Table {
    /// The axes within one pixel that are normalised: the channels of a group.
    members: Vec<usize>,
    /// The axes within one pixel that are not normalised: the groups.
    groups: Vec<usize>,
    /// The normalised axes that count an image's pixels.
    rows: Vec<usize>,
    /// The slowest axes, which are not normalised: the batch.
    images: Vec<usize>,
}

impl Table {
    /// Sorts the axes of `x` for a normalisation along `axes`. `None` if their order in memory fits no such table.
    fn of(x: &View, axes: &[usize]) -> Option<Self> {
        let mut by_speed = x.axes_by_speed().into_iter().peekable();
        let mut take = |is_normalised: bool| -> Vec<usize> {
            std::iter::from_fn(|| by_speed.next_if(|axis| axes.contains(axis) == is_normalised)).collect()
        };
        // From the fastest axis on, the runs of axes are in turn normalised and not normalised.
        let [mut members, groups, rows, images] = [true, false, true, false].map(&mut take);
        if !take(true).is_empty() {
            return None;
        }
        if !rows.is_empty() {
            return Some(Self { members, groups, rows, images });
        }
        // Each line is contiguous, so it is treated as an image of its own.
        let rows = (members.len() > 1).then(|| members.split_off(1))?;
        Some(Self { members, groups: Vec::new(), rows, images: groups })
    }
}

/// The summing kernel and the normalising kernel, if `step` is a normalisation with few long lines.
pub(super) fn actions(step: &Step, target: &Target) -> Option<Vec<Action>> {
    let Head::Other(Op::Norm { axes, centre, epsilon }) = &step.head else { return None };
    let x = &step.inputs[0];
    let table = Table::of(x, axes)?;
    let count = |axes: &[usize]| axes.iter().map(|&axis| x.shape[axis]).product::<usize>();
    let pixel = [&table.members[..], &table.groups].concat();
    let width = power_of_two_factor(x.shape[pixel[0]], 16 / x.element_size());
    let columns = count(&pixel) / width;
    let images = count(&table.images);
    // The sums lose a few bits of fp32. Only fp16 plans have channels last, and they can spare those bits.
    let suits = target.channels_last()
        && count(axes) >= LEAST_LENGTH
        && x.elements() >= LEAST_ELEMENTS
        && columns <= THREADS
        && (!table.groups.is_empty() || images < target.multiprocessors);
    if !suits {
        return None;
    }
    let rows = count(&table.rows);
    // Two blocks for each multiprocessor, as long as a thread still has two rows.
    let row_splits =
        (2 * target.multiprocessors).div_ceil(images).min(rows.div_ceil(2 * (THREADS / columns)));
    let groups_per_vector = if table.members.is_empty() { width } else { 1 };
    let kernel = |code: &str| {
        let mut writer = Writer::new(step);
        for (name, axes) in
            [("locate_column", &pixel), ("locate_row", &table.rows), ("locate_image", &table.images)]
        {
            writer.locator(name, &x.shape, axes, (pixel[0], width));
        }
        writer.pointer("PARTIALS", Operand::Scratch(8 * images * row_splits * count(&table.groups)));
        writer
            .text
            .ints(&[
                ("AXIS", pixel[0]),
                ("V", width),
                ("GROUPS_PER_VECTOR", groups_per_vector),
                ("LENGTH", count(axes)),
            ])
            .ints(&[("COLUMNS", columns), ("COLUMNS_PER_GROUP", count(&table.members).div_ceil(width))])
            .ints(&[("ROWS", rows), ("ROW_SPLITS", row_splits), ("CENTRE", (*centre).into())])
            .float("EPSILON", *epsilon)
            .line(include_str!("../../kernels/long_norm.cu"));
        writer.finish(code, [images * row_splits, 1, 1], THREADS, 0)
    };
    Some(vec![
        kernel(include_str!("../../kernels/long_norm_sum.cu")),
        kernel(include_str!("../../kernels/long_norm_apply.cu")),
    ])
}
