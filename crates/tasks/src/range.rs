//! The least and the greatest of many floats.

use rayon::prelude::*;

/// The least and the greatest of `values` that are not NaN. If there are none, both are NaN.
pub fn range(values: &[f32]) -> [f32; 2] {
    // The search is parallel, since on one core a 720p map would take longer than running a small network.
    let parts: Vec<[f32; 2]> = values.par_chunks(1 << 17).map(extremes).collect();
    let min = parts.iter().map(|part| part[0]).fold(f32::INFINITY, f32::min);
    let max = parts.iter().map(|part| part[1]).fold(f32::NEG_INFINITY, f32::max);
    if min <= max { [min, max] } else { [f32::NAN; 2] }
}

/// The least and the greatest of `values`, or `[inf, -inf]` if all are NaN.
fn extremes(values: &[f32]) -> [f32; 2] {
    // Eight lanes let the processor compare eight numbers at once. NaN passes no comparison.
    let mut least = [f32::INFINITY; 8];
    let mut most = [f32::NEG_INFINITY; 8];
    let (blocks, rest) = values.as_chunks::<8>();
    for block in blocks.iter().copied().chain(rest.iter().map(|&value| [value; 8])) {
        least = std::array::from_fn(|lane| if block[lane] < least[lane] { block[lane] } else { least[lane] });
        most = std::array::from_fn(|lane| if block[lane] > most[lane] { block[lane] } else { most[lane] });
    }
    [least.into_iter().fold(f32::INFINITY, f32::min), most.into_iter().fold(f32::NEG_INFINITY, f32::max)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nan_is_passed_over_wherever_the_extremes_lie() {
        for length in [2, 9, 300_001] {
            let mut values = vec![f32::NAN; length];
            assert!(range(&values).iter().all(|end| end.is_nan()));
            values[0] = 7.0;
            values[length - 1] = -2.0;
            assert_eq!(range(&values), [-2.0, 7.0]);
        }
    }
}
