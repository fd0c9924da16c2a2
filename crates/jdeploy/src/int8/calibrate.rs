//! Chooses each layer's INT8 scales from the values of its input and its residual on the calibration pictures.
//! A layer's *residual* is the tensor that a skip connection adds to its output.

use std::collections::BTreeMap;
use std::path::PathBuf;

use engine::{Cpu, Engine};
use graph::export::{INT8_STEPS, Int8Layer, residual, weighted_layers};
use graph::{Builder, Element, Graph, Node, Op, Tensor, ValueId};
use report::{Progress, Result, count, error};
use tasks::Interface;

use super::pictures;

/// A magnitude's bin is its float's bits without this many low ones, which leaves 32 bins for each doubling.
const DROPPED_BITS: u32 = 18;
/// How many bins below the greatest magnitude are tried as the range. The lowest is a sixteenth of it.
const CANDIDATES: usize = 4 * 32;
/// The scale of a tensor of zeros. Its products with other scales are still normal floats.
const LEAST_SCALE: f32 = 1e-12;

/// A histogram of absolute values. Its bins are logarithmic, so it needs no range in advance.
struct Histogram(Vec<u64>);

impl Histogram {
    fn new() -> Self {
        Self(vec![0; 1 << (31 - DROPPED_BITS)])
    }

    fn add(&mut self, values: &[f32]) {
        values.iter().for_each(|value| self.0[(value.abs().to_bits() >> DROPPED_BITS) as usize] += 1);
    }

    /// The smallest absolute value that falls into `bin`.
    fn lower_edge(bin: usize) -> f64 {
        f32::from_bits((bin as u32) << DROPPED_BITS).into()
    }

    /// The quantisation scale that gives the least squared error, from rounding and clipping together.
    fn scale(&self) -> f32 {
        let last = self.0.iter().rposition(|&values| values > 0).unwrap_or(0);
        let error = |range: f64| -> f64 {
            let half_step = 0.5 * range / f64::from(INT8_STEPS);
            let error_of_bin = |(bin, &values): (usize, &u64)| {
                let magnitude = Self::lower_edge(bin);
                // A value under half a step rounds to 0. Any other has the mean squared error of uniform rounding,
                // plus the square of what clipping to `range` takes off.
                let error = if magnitude < half_step {
                    magnitude.powi(2)
                } else {
                    half_step.powi(2) / 3.0 + (magnitude - range).max(0.0).powi(2)
                };
                values as f64 * error
            };
            self.0.iter().enumerate().filter(|(_, values)| **values > 0).map(error_of_bin).sum()
        };
        let ranges = (last.saturating_sub(CANDIDATES)..=last).map(|bin| Self::lower_edge(bin + 1));
        let best = ranges.map(|range| (error(range), range)).min_by(|a, b| a.0.total_cmp(&b.0));
        (best.map_or(0.0, |(_, range)| range) as f32 / INT8_STEPS).max(LEAST_SCALE)
    }
}

/// The mean of each channel of `input`. The channel axis is the last for a linear `layer`, and otherwise axis 1.
fn channel_means(layer: &Node, input: &Tensor) -> Vec<f64> {
    let axis = if layer.op == Op::Linear { input.shape.len() - 1 } else { 1 };
    let channels = input.shape[axis];
    let run = input.shape[axis + 1..].iter().product();
    let mut means = vec![0.0; channels];
    for (index, run) in input.data.chunks(run).enumerate() {
        means[index % channels] +=
            f64::from(run.iter().sum::<f32>()) * channels as f64 / input.data.len() as f64;
    }
    means
}

/// The INT8 scales and the corrected bias of `layer`. `scale_of` gives an activation's scale.
/// The bias makes up for the mean error of the rounded weights, on an input whose channels have these `means`.
fn quantise(graph: &Graph, layer: &Node, scale_of: impl Fn(ValueId) -> f32, means: &[f64]) -> Int8Layer {
    // A layer's inputs are its activation, its weights and its bias.
    let [weights, bias] =
        [1, 2].map(|at| graph.constant(layer.inputs[at]).expect("weights and biases are constants"));
    let per_group = graph.shape(layer.inputs[1])[1];
    let groups = means.len() / per_group;
    // The number of positions in the kernel, such as 9 for 3x3.
    let taps = weights.len() / bias.len() / per_group;
    let quantise_filter = |(channel, row): (usize, &[f32])| {
        let scale =
            (row.iter().fold(0.0, |most, weight| weight.abs().max(most)) / INT8_STEPS).max(LEAST_SCALE);
        let means = &means[channel / (bias.len() / groups) * per_group..];
        let lost = |weight: &f32| f64::from(weight - (weight / scale).round_ties_even() * scale);
        let shift: f64 =
            row.chunks(taps).zip(means).map(|(taps, mean)| mean * taps.iter().map(lost).sum::<f64>()).sum();
        (scale, bias[channel] + shift as f32)
    };
    let (weight_scales, bias) = weights.chunks(per_group * taps).enumerate().map(quantise_filter).unzip();
    let input_scale = scale_of(layer.inputs[0]);
    let residual_scale = residual(graph, layer).map(&scale_of);
    Int8Layer { input_scale, weight_scales, bias, residual_scale }
}

/// The INT8 form of each of the [`weighted_layers`] of `graph`.
pub fn calibrate(
    graph: &Graph,
    interface: &Interface,
    paths: &[PathBuf],
    progress: &Progress,
) -> Result<Vec<Int8Layer>> {
    progress.step(format!("calibrating on {}", count(paths.len(), "picture")));
    let layers: Vec<&Node> = weighted_layers(graph).collect();
    let rounded = layers.iter().flat_map(|layer| residual(graph, layer).into_iter().chain([layer.inputs[0]]));
    let mut histograms: BTreeMap<ValueId, Histogram> = rounded.map(|id| (id, Histogram::new())).collect();
    // A copy of the graph whose outputs are the tensors that need a scale.
    let mut taps = Builder::extending(graph);
    histograms.keys().for_each(|&id| taps.output(&format!("tap {}", id.0), Element::Float32, id));
    let mut cpu = Cpu::new(&taps.finish())?;
    let mut means = vec![Vec::new(); layers.len()];
    for (done, path) in paths.iter().enumerate() {
        progress.update(format!("calibrating on picture {} of {}", done + 1, paths.len()));
        let tensors = cpu.infer(interface.tensors(pictures::open(path)?.frame())?)?;
        let inputs: BTreeMap<ValueId, Tensor> = histograms.keys().copied().zip(tensors).collect();
        for (layer, means) in layers.iter().zip(&mut means) {
            let picture_means = channel_means(layer, &inputs[&layer.inputs[0]]);
            if !picture_means.iter().all(|mean| mean.is_finite()) {
                return Err(error!(
                    NotFinite,
                    "on `{}`, the layer `{}` is given NaN or infinity",
                    path.display(),
                    layer.name
                )
                .hint("check the model's weights and its preprocessing"));
            }
            means.resize(picture_means.len(), 0.0);
            means.iter_mut().zip(picture_means).for_each(|(mean, added)| *mean += added / paths.len() as f64);
        }
        histograms
            .values_mut()
            .zip(inputs.values())
            .for_each(|(histogram, input)| histogram.add(&input.data));
    }
    let quantise_layer =
        |(layer, means): (&&Node, &Vec<f64>)| quantise(graph, layer, |id| histograms[&id].scale(), means);
    Ok(layers.iter().zip(&means).map(quantise_layer).collect())
}
