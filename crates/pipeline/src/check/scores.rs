//! Compares a network's scores, for the cases where its answer is too uniform to prove anything.

use graph::{Graph, Tensor};
use tasks::Interface;
use tasks::evidence::scores_behind;
use vision::card::{Layout, Scores};

/// Where the scores behind a model's answer are.
pub enum ScoreSource {
    /// The scores are the network's first output, with channels along this axis. `None` treats them as one channel.
    Output(Option<usize>),
    /// The scores are inside the network. This subgraph outputs them, with channels along this axis.
    Inner(Graph, Option<usize>),
}

impl ScoreSource {
    /// Finds the scores in `graph`. `None` if it only gives class IDs, or if the model takes no pictures.
    pub fn of(graph: &Graph, interface: &Interface) -> Option<Self> {
        if let Some((value, axis)) = scores_behind(graph) {
            return Some(Self::Inner(graph.ending_at(value), axis));
        }
        let output = &interface.recipe.as_ref()?.output;
        let axis = if output.layout == Layout::Nchw { 1 } else { 3 };
        if output.scores == Scores::Ids {
            return None;
        }
        let has_channels = graph.outputs()[0].shape.len() == 4;
        Some(Self::Output(has_channels.then_some(axis)))
    }
}

/// The largest RMS error of any channel along `axis`. With no axis, the whole tensor is one channel.
/// Channels are measured apart, so that large values in one cannot hide an error in another.
///
/// A channel's error is relative to its RMS, but the divisor is at least the median channel's RMS, and at least 1.
/// The first floor is there because rounding errors scale with a layer's typical magnitude.
/// The second is there because an error of 0.01 in a logit near zero changes no answer.
pub fn worst_channel(actual: &Tensor, expected: &Tensor, axis: Option<usize>) -> f64 {
    let (channels, step) =
        axis.map_or((1, 1), |axis| (expected.shape[axis], expected.shape[axis + 1..].iter().product()));
    // For each channel: the sum of squared differences, and the sum of squared expected values.
    let mut sums = vec![[0.0; 2]; channels];
    for (at, (&actual, &expected)) in actual.data.iter().zip(&expected.data).enumerate() {
        let [difference, size] = &mut sums[at / step % channels];
        if expected.is_finite() {
            *difference += (f64::from(actual) - f64::from(expected)).powi(2);
            *size += f64::from(expected).powi(2);
        }
    }
    let mut sizes: Vec<f64> = sums.iter().map(|[_, size]| *size).collect();
    sizes.sort_by(f64::total_cmp);
    let floor = sizes[(channels - 1) / 2].max((expected.data.len() / channels) as f64);
    let error = |&[difference, size]: &[f64; 2]| (difference / size.max(floor)).sqrt();
    sums.iter().map(error).map(|error| if error.is_nan() { f64::INFINITY } else { error }).fold(0.0, f64::max)
}
