//! The operators that combine several elements. Sums are taken in double precision.

use super::{Operand, generate, offset};
use crate::resample::linear_taps;
use crate::{Binary, Pooling, Reduction, Resize, Window};

/// The taps of the window at output `(row, column)` that fall inside an input of shape `x`.
/// Each item is the tap's index in the kernel and the offset that it reads within one channel's plane.
fn taps(window: &Window, x: &[usize], row: usize, column: usize) -> impl Iterator<Item = (usize, usize)> {
    let [height, width] = window.kernel;
    (0..height * width).filter_map(move |tap| {
        let y = window.source(0, row, tap / width, x[2])?;
        Some((tap, y * x[3] + window.source(1, column, tap % width, x[3])?))
    })
}

/// Computes a grouped 2-D convolution.
/// `inputs` are the NCHW data, the weights and the bias, and the result has `shape`.
pub(super) fn conv(window: &Window, groups: usize, inputs: &[Operand], shape: &[usize]) -> Vec<f32> {
    let [x, weights, bias] = [inputs[0], inputs[1], inputs[2]];
    let depth = weights.shape[1];
    let plane = x.shape[2] * x.shape[3];
    let area = window.kernel[0] * window.kernel[1];
    generate(shape, |at| {
        let first = at[0] * x.shape[1] + at[1] / (shape[1] / groups) * depth;
        let mut sum = f64::from(bias.data[at[1]]);
        for (tap, position) in taps(window, x.shape, at[2], at[3]) {
            for channel in 0..depth {
                let weight = weights.data[(at[1] * depth + channel) * area + tap];
                sum += f64::from(weight) * f64::from(x.data[(first + channel) * plane + position]);
            }
        }
        sum as f32
    })
}

/// Computes a max or mean pool of the NCHW tensor `x`. The result has `shape`.
pub(super) fn pool(window: &Window, pooling: Pooling, x: Operand, shape: &[usize]) -> Vec<f32> {
    generate(shape, |at| {
        let plane = &x.data[offset(x.shape, &[at[0], at[1], 0, 0])..];
        let inside = taps(window, x.shape, at[2], at[3]).map(|(_, position)| plane[position]);
        let area = (window.kernel[0] * window.kernel[1]) as f64;
        match pooling {
            Pooling::Max => inside.fold(f32::NEG_INFINITY, |a, b| Binary::Max.apply(a, b)),
            Pooling::Mean => (inside.map(f64::from).sum::<f64>() / area) as f32,
        }
    })
}

/// Resizes the NCHW tensor `x` to `shape`.
pub(super) fn resize(mode: Resize, x: Operand, shape: &[usize]) -> Vec<f32> {
    let [rows, columns] = [2, 3].map(|axis| match mode {
        Resize::Repeat => (0..shape[axis]).map(|i| vec![(i * x.shape[axis] / shape[axis], 1.0)]).collect(),
        Resize::Linear(coordinates) => linear_taps(coordinates, x.shape[axis], shape[axis]),
    });
    generate(shape, |at| {
        let mut sum = 0.0;
        for &(row, row_weight) in &rows[at[2]] {
            for &(column, column_weight) in &columns[at[3]] {
                sum += row_weight * column_weight * x.data[offset(x.shape, &[at[0], at[1], row, column])];
            }
        }
        sum
    })
}

/// The offsets of the elements of each line along `axis`, in a row-major tensor of `shape`.
/// A line is the elements whose positions differ only along `axis`.
pub(super) fn lines(
    shape: &[usize],
    axis: usize,
) -> impl Iterator<Item = impl Iterator<Item = usize> + Clone> {
    let len = shape[axis];
    let inner = shape[axis + 1..].iter().product::<usize>();
    let count = shape.iter().product::<usize>() / len;
    (0..count).map(move |line| (0..len).map(move |i| (line / inner * len + i) * inner + line % inner))
}

pub(super) fn softmax(axis: usize, x: Operand) -> Vec<f32> {
    let mut result = vec![0.0; x.data.len()];
    for line in lines(x.shape, axis) {
        let peak = line.clone().map(|at| x.data[at]).fold(f32::NEG_INFINITY, f32::max);
        let power = |at: usize| f64::from(x.data[at] - peak).exp();
        let total: f64 = line.clone().map(power).sum();
        line.for_each(|at| result[at] = (power(at) / total) as f32);
    }
    result
}

/// The first position of the maximum of each line along `axis`, or NaN for a line that holds a NaN.
pub(super) fn argmax(axis: usize, x: Operand) -> Vec<f32> {
    let best = |line: &mut dyn Iterator<Item = f32>| {
        let mut best_position = 0.0;
        let mut best_value = f32::NEG_INFINITY;
        for (position, value) in line.enumerate() {
            if value.is_nan() {
                return f32::NAN;
            } else if value > best_value {
                best_position = position as f32;
                best_value = value;
            }
        }
        best_position
    };
    lines(x.shape, axis).map(|line| best(&mut line.map(|at| x.data[at]))).collect()
}

/// Reduces `x` along the axes whose length is 1 in the result's `shape`.
pub(super) fn reduce(reduction: Reduction, x: Operand, shape: &[usize]) -> Vec<f32> {
    let start = match reduction {
        Reduction::Sum | Reduction::Mean => 0.0,
        Reduction::Prod => 1.0,
        Reduction::Max => f64::NEG_INFINITY,
        Reduction::Min => f64::INFINITY,
    };
    let mut totals = vec![start; shape.iter().product()];
    let count = (x.data.len() / totals.len()) as f64;
    generate(x.shape, |index| {
        let total = &mut totals[offset(shape, index)];
        let value = x.data[offset(x.shape, index)];
        *total = match reduction {
            Reduction::Sum => *total + f64::from(value),
            Reduction::Mean => *total + f64::from(value) / count,
            Reduction::Prod => *total * f64::from(value),
            Reduction::Max => Binary::Max.apply(*total as f32, value).into(),
            Reduction::Min => Binary::Min.apply(*total as f32, value).into(),
        };
    });
    totals.into_iter().map(|total| total as f32).collect()
}

/// The matrix product over the last two axes. The other axes broadcast to those of the result's `shape`.
pub(super) fn matmul(a: Operand, b: Operand, shape: &[usize]) -> Vec<f32> {
    let batch = shape.len() - 2;
    let rows = shape[batch];
    let depth = a.shape[batch + 1];
    let columns = shape[batch + 1];
    generate(shape, |at| {
        let row = &a.data[(offset(&a.shape[..batch], at) * rows + at[batch]) * depth..];
        let column = &b.data[offset(&b.shape[..batch], at) * depth * columns + at[batch + 1]..];
        (0..depth).map(|k| f64::from(row[k]) * f64::from(column[k * columns])).sum::<f64>() as f32
    })
}
