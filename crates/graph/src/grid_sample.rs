//! Builds `GridSample` from gathers, for the modes that no backend has and for a backend that lacks the operator.

use report::{Result, ensure};

use crate::Binary::{Add, Equal, Min, Mul, Sub};
use crate::{Builder, DType, Op, Unary, ValueId};

/// How the pixels near a point are mixed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Interpolation {
    Nearest,
    Linear,
    Cubic,
}

/// What lies beyond the edges.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Padding {
    Zeros,
    Border,
    Reflection,
}

/// The attributes of ONNX's `GridSample`.
#[derive(Clone, Copy)]
pub(crate) struct Sampling {
    pub interpolation: Interpolation,
    pub padding: Padding,
    pub align_corners: bool,
}

/// One of the pixels that are mixed for each sampled point: a tensor of its positions, and one of its weights.
#[derive(Clone, Copy)]
struct Tap {
    index: ValueId,
    weight: ValueId,
}

impl Sampling {
    /// Samples `x`, of one to three axes after its channels, as a weighted sum of gathers.
    pub fn by_gathering(self, b: &mut Builder, x: ValueId, grid: ValueId) -> Result<ValueId> {
        let shape = b.shape(x).to_vec();
        let grid_shape = b.shape(grid).to_vec();
        let rank = shape.len();
        ensure!((3..=5).contains(&rank), Unsupported, "its input of shape {shape:?} must have 3 to 5 axes");
        let fits = grid_shape.len() == rank && grid_shape[0] == shape[0] && grid_shape[rank - 1] == rank - 2;
        ensure!(fits, Input, "a grid of shape {grid_shape:?} does not fit an input of shape {shape:?}");
        ensure!(!shape.contains(&0), Unsupported, "its input has no elements");
        let size = &grid_shape[1..rank - 1];
        let points: usize = size.iter().product();
        let grid = b.reshape(grid, [shape[0], points, rank - 2])?;

        let mut taps: Vec<Tap> = Vec::new();
        for (axis, &len) in shape.iter().enumerate().skip(2) {
            // A grid point's coordinates start with the last axis: x, then y.
            let column = Op::Slice {
                starts: vec![0, 0, rank - 1 - axis],
                steps: vec![1; 3],
                shape: vec![shape[0], points, 1],
            };
            let coordinate = b.push(column, &[grid])?;
            let coordinate = b.reshape(coordinate, [shape[0], 1, points])?;
            let along = self.taps(b, coordinate, len)?;
            taps = if taps.is_empty() { along } else { cross(b, &taps, &along, len)? };
        }

        let pixels = b.reshape(x, [shape[0], shape[1], shape[2..].iter().product()])?;
        let mut terms = Vec::new();
        for Tap { index, weight } in taps {
            let picked = if shape[0] == 1 {
                let index = b.reshape(index, [points])?;
                b.push(Op::Gather { axis: 2 }, &[pixels, index])?
            } else {
                let index = b.push(Op::Expand { shape: vec![shape[0], shape[1], points] }, &[index])?;
                b.push(Op::GatherElements { axis: 2 }, &[pixels, index])?
            };
            terms.push(b.binary(Mul, picked, weight)?);
        }
        let sum = terms[1..].iter().try_fold(terms[0], |sum, &term| b.binary(Add, sum, term))?;
        b.reshape(sum, [&shape[..2], size].concat())
    }

    /// The taps along one axis of `len` pixels. `coordinate` runs from -1 to 1 across that axis.
    fn taps(self, b: &mut Builder, coordinate: ValueId, len: usize) -> Result<Vec<Tap>> {
        let last = (len - 1) as f32;
        let span = if self.align_corners { last } else { len as f32 };
        let position = polynomial(b, coordinate, &[span / 2.0, last / 2.0])?;
        // Each entry of `kernel` is one tap: its offset from the rounded position, and its weight.
        // The weight is a polynomial in the position's fraction, given by its factors with the highest power first.
        // The cubic factors are those of Keys' kernel with a = -0.75.
        let (rounding, kernel): (_, &[(f32, &[f32])]) = match self.interpolation {
            Interpolation::Nearest => (Unary::Round, &[(0.0, &[0.0, 1.0])]),
            Interpolation::Linear => (Unary::Floor, &[(0.0, &[-1.0, 1.0]), (1.0, &[1.0, 0.0])]),
            Interpolation::Cubic => (
                Unary::Floor,
                &[
                    (-1.0, &[-0.75, 1.5, -0.75, 0.0]),
                    (0.0, &[1.25, -2.25, 0.0, 1.0]),
                    (1.0, &[-1.25, 1.5, 0.75, 0.0]),
                    (2.0, &[0.75, -0.75, 0.0, 0.0]),
                ],
            ),
        };
        let base = b.unary(rounding, position)?;
        let fraction = b.binary(Sub, position, base)?;
        let tap = |&(offset, factors): &(f32, &[f32])| {
            let mut pixel = polynomial(b, base, &[1.0, offset])?;
            if self.padding == Padding::Reflection && len > 1 {
                pixel = self.reflected(b, pixel, 2.0 * span)?;
            }
            let inside = b.unary(Unary::Clip { min: 0.0, max: last }, pixel)?;
            let mut weight = polynomial(b, fraction, factors)?;
            if self.padding == Padding::Zeros {
                let is_inside = b.binary(Equal, pixel, inside)?;
                weight = b.binary(Mul, weight, is_inside)?;
            }
            Ok(Tap { index: b.cast(inside, DType::Int), weight })
        };
        kernel.iter().map(tap).collect()
    }

    /// The pixel that `pixel` maps to under reflection padding, which repeats with this `period`.
    fn reflected(self, b: &mut Builder, pixel: ValueId, period: f32) -> Result<ValueId> {
        let periods = polynomial(b, pixel, &[1.0 / period, 0.5 / period])?;
        let periods = b.unary(Unary::Floor, periods)?;
        let start = b.with_number(Mul, periods, period)?;
        let forwards = b.binary(Sub, pixel, start)?;
        let backwards =
            polynomial(b, forwards, &[-1.0, if self.align_corners { period } else { period - 1.0 }])?;
        b.binary(Min, forwards, backwards)
    }
}

/// The outer product of the `outer` taps and the `inner` ones, which lie along the next axis of `len` pixels.
fn cross(b: &mut Builder, outer: &[Tap], inner: &[Tap], len: usize) -> Result<Vec<Tap>> {
    let mut taps = Vec::new();
    for first in outer {
        let start = b.with_number(Mul, first.index, len as f32)?;
        for second in inner {
            let index = b.binary(Add, start, second.index)?;
            taps.push(Tap { index, weight: b.binary(Mul, first.weight, second.weight)? });
        }
    }
    Ok(taps)
}

/// Evaluates a polynomial at `x` by Horner's rule. It has two or more `factors`, from the highest power down to 0.
fn polynomial(b: &mut Builder, x: ValueId, factors: &[f32]) -> Result<ValueId> {
    let mut sum = if factors[0] == 1.0 { x } else { b.with_number(Mul, x, factors[0])? };
    for (index, &factor) in factors[1..].iter().enumerate() {
        if index > 0 {
            sum = b.binary(Mul, sum, x)?;
        }
        if factor != 0.0 {
            sum = b.with_number(Add, sum, factor)?;
        }
    }
    Ok(sum)
}
