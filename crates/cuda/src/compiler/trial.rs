//! The results that a method must give on synthetic data, a [`Specimen`], before it is timed.
//!
//! cuDNN has shipped algorithms that give wrong results, and does not promise to honour every
//! stride, so no method is timed before it has been seen to be right.

use graph::Element;
use half::f16;

use super::ir::{Conv, Step};
use super::specimen::{Contents, Specimen};
use super::view::View;

/// How many of a convolution's results the host computes for comparison.
const HOST_SAMPLES: usize = 96;

/// How many of a fused chain's results are compared with those of the unfused steps.
const CHAIN_SAMPLES: usize = 4096;

/// A result beyond this may overflow in fp16, and is not compared.
const LARGEST: f32 = 6e4;

/// Some results, and the range that each must be in.
pub(super) struct Expected {
    element: Element,
    /// For each result: its position in the buffer, its lower bound and its upper bound.
    ranges: Vec<(usize, f32, f32)>,
}

/// `count` sample indices into a tensor of `shape`. The corners come first, where padding and partial tiles go wrong.
fn sample_indices(shape: &[usize], count: usize) -> impl Iterator<Item = Vec<usize>> {
    let mut random = fastrand::Rng::with_seed(7);
    (0..count).map(move |number| {
        // The bits of `number` choose the first or the last index along each axis.
        let is_corner = number < 1 << shape.len();
        let pick = |(axis, &len): (usize, &usize)| {
            if is_corner { (number >> axis & 1) * (len - 1) } else { random.usize(..len) }
        };
        shape.iter().enumerate().map(pick).collect()
    })
}

/// Decodes the element at `position` of a buffer's `bytes`.
fn value(element: Element, bytes: &[u8], position: usize) -> f32 {
    element.floats(&bytes[position * element.size()..][..element.size()])[0]
}

/// The sum of a convolution's products at `at`, and the sum of the squares of its weights.
fn convolve(step: &Step, conv: &Conv, contents: &Contents, at: &[usize]) -> (f32, f32) {
    let x = &step.inputs[0];
    let channels = x.shape[1] / conv.groups;
    let [height, width] = conv.window.kernel;
    let first_channel = at[1] / (step.out.shape[1] / conv.groups) * channels;
    let filter_len = channels * height * width;
    let mut sum = 0.0;
    let mut squared_weights = 0.0;
    for (term, &weight) in conv.weights[at[1] * filter_len..][..filter_len].iter().enumerate() {
        let weight = if x.element == Element::Float32 { weight } else { f16::from_f32(weight).to_f32() };
        let row = conv.window.source(0, at[2], term / width % height, x.shape[2]);
        let column = conv.window.source(1, at[3], term % width, x.shape[3]);
        if let Some((row, column)) = row.zip(column) {
            sum +=
                weight * contents.element(x, &[at[0], first_channel + term / (height * width), row, column]);
        }
        squared_weights += weight * weight;
    }
    (sum, squared_weights)
}

/// The least and the greatest that `function` gives within `slack` of `x`. `None` if that may overflow.
fn bounds(function: impl Fn(f32) -> f32, x: f32, slack: f32) -> Option<(f32, f32)> {
    let results = [-1.0, -0.5, 0.0, 0.5, 1.0].map(|part| function(x + part * slack));
    if !results.iter().all(|result| result.abs() < LARGEST) {
        return None;
    }
    let changes = || results.windows(2).map(|pair| pair[1] - pair[0]);
    // If the function is not monotonic, like a PReLU with a negative slope, its extreme lies between two samples.
    let is_not_monotonic = changes().any(|change| change > 0.0) && changes().any(|change| change < 0.0);
    let overshoot =
        if is_not_monotonic { changes().fold(0.0, |most, change| change.abs().max(most)) } else { 0.0 };
    let low = results.into_iter().fold(f32::MAX, f32::min);
    let high = results.into_iter().fold(f32::MIN, f32::max);
    Some((low - overshoot, high + overshoot))
}

impl Expected {
    /// The results of a convolution by the host's arithmetic. `out` is where its specimen stores them.
    pub fn on_the_host(step: &Step, conv: &Conv, contents: &Contents, out: &View) -> Self {
        let input = step.inputs[0].element;
        let half = input != Element::Float32 || out.element == Element::Float16;
        let tolerance = if half { 6e-3 } else { 1e-4 };
        let range = |at: Vec<usize>| {
            let (sum, energy) = convolve(step, conv, contents, &at);
            let extras: Vec<f32> =
                step.epilogue.extras.iter().map(|extra| contents.element(extra, &at)).collect();
            // The error allowed in the sum grows with the size of the weights, the sum, the bias and any residual.
            let slack = tolerance
                * (energy.sqrt() + sum.abs() + extras[0].abs() + f32::from(extras.len() > 1))
                + 1e-6;
            let (low, high) = bounds(|sum| step.epilogue.apply(sum, &extras), sum, slack)?;
            // An approximate activation errs by a share of its input, even where it is flat.
            let least = if half && step.epilogue.is_approximate() { 0.1 * slack } else { 1e-6 };
            let margin = tolerance * low.abs().max(high.abs()) + least;
            // Only cuDNN may hold the sum itself in fp16.
            let comparable = input == Element::Int8 || sum.abs() < LARGEST;
            comparable.then(|| (out.offset + out.position(&at), low - margin, high + margin))
        };
        Self {
            element: out.element,
            ranges: sample_indices(&out.shape, HOST_SAMPLES).filter_map(range).collect(),
        }
    }

    /// Expects results close to `bytes`, which other kernels gave for the specimen. `None` if those overflowed.
    pub fn like(specimen: &Specimen, bytes: &[u8]) -> Option<Self> {
        let out = specimen.out();
        let positions = sample_indices(&out.shape, CHAIN_SAMPLES).map(|at| out.offset + out.position(&at));
        let samples: Vec<(usize, f32)> = positions.map(|at| (at, value(out.element, bytes, at))).collect();
        if !samples.iter().all(|(_, value)| value.abs() < LARGEST) {
            return None;
        }
        // Sums in another order are rounded differently, and the next layer may scale that up.
        let peak = samples.iter().fold(0.0_f32, |peak, (_, value)| peak.max(value.abs()));
        let margin = 0.01 * peak + 1e-4;
        let ranges = samples.into_iter().map(|(at, value)| (at, value - margin, value + margin)).collect();
        Some(Self { element: out.element, ranges })
    }

    /// Whether `bytes`, the content of the result's buffer, hold the expected values.
    pub fn holds_for(&self, bytes: &[u8]) -> bool {
        self.ranges.iter().all(|&(at, low, high)| (low..=high).contains(&value(self.element, bytes, at)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bounds_hold_the_turning_point_of_a_function() {
        let (low, high) = bounds(f32::abs, 0.2, 1.0).unwrap();
        assert!(low <= 0.0 && high >= 1.2, "{low} {high}");
        assert_eq!(bounds(|x| x.max(0.0), 0.25, 1.0), Some((0.0, 1.25)));
        assert_eq!(bounds(f32::exp, 20.0, 1.0), None);
    }
}
