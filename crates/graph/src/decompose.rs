//! Expands compound operators, such as attention and GELU, into simpler ones for a backend that lacks them.

use std::f32::consts::FRAC_1_SQRT_2;

use report::Result;

use crate::Binary::{Add, Div, Equal, Greater, Max, Mul, Sub};
use crate::grid_sample::{Interpolation, Padding, Sampling};
use crate::op::swap_last_two;
use crate::rewrite::layout;
use crate::{Builder, Op, Reduction, Unary, ValueId, Window};

impl Op {
    /// Builds the operator's result from simpler operators. `None` if the operator has no decomposition.
    pub fn decompose(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<ValueId>> {
        let x = inputs[0];
        Ok(Some(match *self {
            Self::Linear => linear(b, x, inputs[1], inputs[2])?,
            Self::Norm { ref axes, centre, epsilon } => {
                let x = if centre { b.centred(x, axes)? } else { x };
                let deviation = b.push(Self::Length { axes: axes.clone(), mean: true, epsilon }, &[x])?;
                b.binary(Div, x, deviation)?
            }
            Self::Length { ref axes, mean, epsilon } => {
                let epsilon = (epsilon != 0.0).then(|| b.scalar(epsilon));
                length(b, x, axes, mean, epsilon)?
            }
            Self::Attention { scale } => attention(b, inputs, scale)?,
            Self::GridSample { align_corners } => {
                Sampling { interpolation: Interpolation::Linear, padding: Padding::Zeros, align_corners }
                    .by_gathering(b, x, inputs[1])?
            }
            Self::Unary(Unary::Gelu { tanh }) => gelu(b, x, tanh)?,
            Self::Unary(Unary::IsNaN) => {
                let is_number = b.binary(Equal, x, x)?;
                b.not(is_number)?
            }
            Self::Unary(Unary::IsInf { negative, positive }) => {
                let size = if negative && positive { b.unary(Unary::Abs, x)? } else { x };
                // TensorRT 8.5 finds nothing equal to an infinite constant. So this tests `x / 2 > 2e38`, which no
                // finite `x` meets.
                let half = b.with_number(Mul, size, if positive { 0.5 } else { -0.5 })?;
                b.with_number(Greater, half, 2e38)?
            }
            _ => return Ok(None),
        }))
    }
}

impl Builder {
    /// `x` less its mean along `axes`.
    pub(crate) fn centred(&mut self, x: ValueId, axes: &[usize]) -> Result<ValueId> {
        let mean = self.reduce(Reduction::Mean, x, axes)?;
        self.binary(Sub, x, mean)
    }

    /// The opposite of the booleans `x`.
    pub(crate) fn not(&mut self, x: ValueId) -> Result<ValueId> {
        self.with_number(Equal, x, 0.0)
    }
}

/// A fully connected layer as a 1x1 convolution, with a pixel for each row of `x`.
fn linear(b: &mut Builder, x: ValueId, weights: ValueId, bias: ValueId) -> Result<ValueId> {
    let [channels, in_features] = b.shape(weights).try_into().expect("the weights are a matrix");
    let rows = b.shape(x)[..b.shape(x).len() - 1].to_vec();
    let weights = b.reshape(weights, [channels, in_features, 1, 1])?;
    let conv = Op::Conv { window: Window::dense([1, 1]), groups: 1 };
    let pixels = match rows[..] {
        [n, height, width] => [n, height, width, in_features],
        [n, tokens] => [n, 1, tokens, in_features],
        _ => {
            let x = b.reshape(x, [rows.iter().product(), in_features, 1, 1])?;
            let y = b.push(conv, &[x, weights, bias])?;
            return b.reshape(y, [rows, vec![channels]].concat());
        }
    };
    let x = b.reshape(x, pixels)?;
    let x = b.transpose(x, [0, 3, 1, 2])?;
    let y = b.push(conv, &[x, weights, bias])?;
    let y = b.transpose(y, [0, 2, 3, 1])?;
    b.reshape(y, [rows, vec![channels]].concat())
}

/// [`Op::Length`] as a square, a reduction and a root. The reduction is a sum or, with `mean`, a mean.
fn length(
    b: &mut Builder,
    x: ValueId,
    axes: &[usize],
    mean: bool,
    epsilon: Option<ValueId>,
) -> Result<ValueId> {
    let squares = b.binary(Mul, x, x)?;
    let total = b.reduce(if mean { Reduction::Mean } else { Reduction::Sum }, squares, axes)?;
    let total = epsilon.map_or(Ok(total), |epsilon| b.binary(Add, total, epsilon))?;
    b.unary(Unary::Sqrt, total)
}

/// [`Op::Length`] for a runtime that may hold the squares in fp16.
/// In fp16 the square of 256 or more overflows, and dividing by the infinite length would give a plausible 0.
/// So `x` is first divided by its largest magnitude, if that exceeds 1, and the root is multiplied by the same number.
pub(crate) fn scaled_length(
    b: &mut Builder,
    x: ValueId,
    axes: &[usize],
    mean: bool,
    epsilon: f32,
) -> Result<ValueId> {
    let size = b.unary(Unary::Abs, x)?;
    let peak = b.reduce(Reduction::Max, size, axes)?;
    let peak = b.with_number(Max, peak, 1.0)?;
    let mut scaled_epsilon = None;
    if epsilon != 0.0 {
        let epsilon = b.scalar(epsilon);
        let once = b.binary(Div, epsilon, peak)?;
        scaled_epsilon = Some(b.binary(Div, once, peak)?);
    }
    let ratio = b.binary(Div, x, peak)?;
    let root = length(b, ratio, axes, mean, scaled_epsilon)?;
    b.binary(Mul, root, peak)
}

/// [`Op::Attention`] as two matrix products around a softmax.
/// `inputs` are the queries, the keys, the values and, optionally, a mask.
fn attention(b: &mut Builder, inputs: &[ValueId], scale: f32) -> Result<ValueId> {
    let rank = b.shape(inputs[0]).len();
    let keys = layout::push(b, &Op::Transpose { perm: swap_last_two(rank) }, &inputs[1..2])?;
    let mut scores = b.push(Op::MatMul, &[inputs[0], keys])?;
    if scale != 1.0 {
        scores = b.with_number(Mul, scores, scale)?;
    }
    if let Some(&mask) = inputs.get(3) {
        scores = b.binary(Add, scores, mask)?;
    }
    let weights = b.push(Op::Softmax { axis: rank - 1 }, &[scores])?;
    b.push(Op::MatMul, &[weights, inputs[2]])
}

/// GELU in the order of operators that PyTorch writes, which is the one that other runtimes fuse.
/// `tanh` chooses the tanh approximation in place of the error function.
fn gelu(b: &mut Builder, x: ValueId, tanh: bool) -> Result<ValueId> {
    let curve = if tanh {
        let [linear, cubic] = Unary::GELU_TANH;
        let square = b.binary(Mul, x, x)?;
        let factor = b.with_number(Mul, square, cubic)?;
        let factor = b.with_number(Add, factor, linear)?;
        let inner = b.binary(Mul, x, factor)?;
        b.unary(Unary::Tanh, inner)?
    } else {
        let inner = b.with_number(Mul, x, FRAC_1_SQRT_2)?;
        b.unary(Unary::Erf, inner)?
    };
    let gate = b.with_number(Add, curve, 1.0)?;
    let twice = b.binary(Mul, x, gate)?;
    b.with_number(Mul, twice, 0.5)
}
