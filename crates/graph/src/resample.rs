//! Builds resampling from `Gather`, for the resize modes that backends lack or disagree on.

use report::Result;

use crate::{Binary, Builder, Coordinates, Tensor, ValueId};

/// For each output position along an axis, the input positions that it mixes and their weights.
pub(crate) type Taps = Vec<Vec<(usize, f32)>>;

/// The two `(index, weight)` pairs of linear interpolation at `position`, clamped to an axis of length `len`.
pub(crate) fn linear(position: f64, len: usize) -> [(usize, f32); 2] {
    let position = position.clamp(0.0, (len - 1) as f64);
    let low = position as usize;
    let fraction = position.fract() as f32;
    [(low, 1.0 - fraction), ((low + 1).min(len - 1), fraction)]
}

/// The taps of a linear resize from `from` to `to` positions.
pub(crate) fn linear_taps(coordinates: Coordinates, from: usize, to: usize) -> Taps {
    let (scale, shift) = coordinates.line(from, to);
    (0..to).map(|i| linear(i as f64 * scale + shift, from).to_vec()).collect()
}

/// Applies `taps` along `axis` of `x`, as a weighted sum of gathers.
pub(crate) fn apply(builder: &mut Builder, x: ValueId, axis: usize, taps: &Taps) -> Result<ValueId> {
    let mut shape = vec![1; builder.shape(x).len()];
    shape[axis] = taps.len();
    let mut sum = None;
    for tap in 0..taps.iter().map(Vec::len).max().unwrap_or(1) {
        let (indices, weights): (Vec<_>, Vec<_>) =
            taps.iter().map(|taps| taps.get(tap).copied().unwrap_or((0, 0.0))).unzip();
        if sum.is_some() && weights.iter().all(|&weight| weight == 0.0) {
            continue;
        }
        let mut term = builder.gather(x, axis, indices)?;
        if weights.iter().any(|&weight| weight != 1.0) {
            let weights = builder.tensor(Tensor::new(shape.clone(), weights));
            term = builder.binary(Binary::Mul, term, weights)?;
        }
        sum = Some(match sum {
            Some(sum) => builder.binary(Binary::Add, sum, term)?,
            None => term,
        });
    }
    Ok(sum.unwrap_or(x))
}
