//! The operators that are whole layers.
//! They are written from their definitions and do not use `decompose`, so that tests can compare the two.

use super::arithmetic::{lines, matmul, reduce, softmax};
use super::{Operand, generate, offset, rearrange, zip_broadcast};
use crate::op::{attention_scores, swap_last_two};
use crate::{Op, Reduction};

/// Computes [`Op::Linear`]. `inputs` are the data, the weights and the bias, and the result has `shape`.
pub(super) fn linear(inputs: &[Operand], shape: &[usize]) -> Vec<f32> {
    let [x, weights, bias] = [inputs[0], inputs[1], inputs[2]];
    let depth = weights.shape[1];
    let mut result = Vec::with_capacity(shape.iter().product());
    for row in x.data.chunks(depth) {
        for (filter, &bias) in weights.data.chunks(depth).zip(bias.data) {
            let sum: f64 = row.iter().zip(filter).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum();
            result.push((sum + f64::from(bias)) as f32);
        }
    }
    result
}

/// Computes [`Op::Length`]: `sqrt(sum(x²) + epsilon)` along `axes`, with the mean in place of the sum if `mean`.
pub(super) fn length(axes: &[usize], mean: bool, epsilon: f32, x: Operand, shape: &[usize]) -> Vec<f32> {
    let count: usize = if mean { axes.iter().map(|&axis| x.shape[axis]).product() } else { 1 };
    let mut sums = vec![0.0; shape.iter().product()];
    generate(x.shape, |index| {
        sums[offset(shape, index)] += f64::from(x.data[offset(x.shape, index)]).powi(2)
    });
    sums.into_iter().map(|sum| (sum / count as f64 + f64::from(epsilon)).sqrt() as f32).collect()
}

/// Normalises `x`. With `centre` the mean is subtracted first, as layer norm does and RMS norm does not.
pub(super) fn norm(axes: &[usize], centre: bool, epsilon: f32, x: Operand) -> Vec<f32> {
    let shape: Vec<usize> =
        (0..x.shape.len()).map(|axis| if axes.contains(&axis) { 1 } else { x.shape[axis] }).collect();
    let mean = Operand { shape: &shape, data: &reduce(Reduction::Mean, x, &shape) };
    let centred = zip_broadcast(&[x, mean], x.shape, |pair| if centre { pair[0] - pair[1] } else { pair[0] });
    let centred = Operand { shape: x.shape, data: &centred };
    let deviation = Operand { shape: &shape, data: &length(axes, true, epsilon, centred, &shape) };
    zip_broadcast(&[centred, deviation], x.shape, |pair| pair[0] / pair[1])
}

/// Computes [`Op::Attention`]. `inputs` are the queries, the keys, the values and, optionally, a mask.
pub(super) fn attention(scale: f32, inputs: &[Operand], shape: &[usize]) -> Vec<f32> {
    let shapes: Vec<&[usize]> = inputs.iter().map(|input| input.shape).collect();
    // The shape of the scores before and after the mask is added.
    let [plain, masked] =
        [&shapes[..3], &shapes].map(|shapes| attention_scores(shapes).expect("the builder checked"));
    let perm = swap_last_two(shape.len());
    let swapped: Vec<usize> = perm.iter().map(|&axis| shapes[1][axis]).collect();
    let keys =
        rearrange(&Op::Transpose { perm }, &inputs[1..2], &swapped, 0.0).expect("a transpose only moves");
    let products = matmul(inputs[0], Operand { shape: &swapped, data: &keys }, &plain);
    let terms = [&[Operand { shape: &plain, data: &products }], &inputs[3..]].concat();
    let scores = zip_broadcast(&terms, &masked, |terms| scale * terms[0] + terms.get(1).unwrap_or(&0.0));
    let weights = softmax(shape.len() - 1, Operand { shape: &masked, data: &scores });
    matmul(Operand { shape: &masked, data: &weights }, inputs[2], shape)
}

/// Computes [`Op::GridSample`]: samples the NCHW tensor `x` bilinearly at each point of `grid`, with zeros outside.
pub(super) fn grid_sample(align_corners: bool, x: Operand, grid: Operand, shape: &[usize]) -> Vec<f32> {
    generate(shape, |at| {
        // Along each axis, the two nearest pixels and their weights. A pixel outside the tensor is `None`.
        let [rows, columns] = [2, 3].map(|axis| {
            let len = x.shape[axis] as f32;
            let coordinate = grid.data[offset(grid.shape, &[at[0], at[2], at[3], 3 - axis])];
            let position = (coordinate * if align_corners { len - 1.0 } else { len } + len - 1.0) / 2.0;
            let low = position.floor();
            let inside = |pixel: f32| (0.0..len).contains(&pixel).then_some(pixel as usize);
            [(inside(low), 1.0 - (position - low)), (inside(low + 1.0), position - low)]
        });
        let mut sum = 0.0;
        for (row, row_weight) in rows {
            for (column, column_weight) in columns {
                let pixel = |(row, column)| x.data[offset(x.shape, &[at[0], at[1], row, column])];
                sum += row_weight * column_weight * row.zip(column).map_or(0.0, pixel);
            }
        }
        sum
    })
}

/// Computes [`Op::TopK`], and returns the values and then their positions.
/// A NaN anywhere in a line along `axis` makes all of that line's results NaN.
pub(super) fn top_k(axis: usize, x: Operand, shape: &[usize]) -> Vec<Vec<f32>> {
    let mut values = vec![f32::NAN; shape.iter().product()];
    let mut positions = values.clone();
    for (line, results) in lines(x.shape, axis).zip(lines(shape, axis)) {
        let mut ranked: Vec<(usize, f32)> = line.map(|at| x.data[at]).enumerate().collect();
        if ranked.iter().any(|(_, value)| value.is_nan()) {
            continue;
        }
        ranked.sort_by(|(_, a), (_, b)| b.partial_cmp(a).expect("neither is NaN"));
        for (at, (position, value)) in results.zip(ranked) {
            values[at] = value;
            positions[at] = position as f32;
        }
    }
    vec![values, positions]
}
