//! Post-training quantisation: calibrates every layer, then spares those that harm the answers most.
//!
//! To *spare* a layer is to leave it in floats. *Held-out* pictures are not calibrated on, and judge the result.

mod calibrate;
mod judge;
mod pictures;
pub mod release;

use std::path::{Path, PathBuf};

use graph::export::{weighted_layers, write_quantised};
use graph::{Graph, Node};
use report::{Progress, Result, count, error, table};
use serde::Serialize;
use tasks::Interface;

use judge::Judge;
use pictures::Pictures;

/// Each layer's harm is measured on this many of the held-out pictures.
const RANKING_PICTURES: usize = 12;
/// The least share of the multiply-adds that must be in INT8. With less, quantising gains nothing.
const LEAST_SHARE: f64 = 0.1;

/// A layer that stays in floats.
#[derive(Serialize)]
pub struct Spared {
    /// Its node in the source model.
    pub name: String,
    /// The share of the answers that changes if it alone is quantised.
    pub harm: f64,
}

/// A quantised model, and what is known of it.
#[derive(Serialize)]
pub struct Quantised {
    /// The ONNX file.
    #[serde(skip)]
    pub onnx: Vec<u8>,
    /// A held-out picture with a full answer that quantising changes little, which suits a board's check.
    #[serde(skip)]
    pub steadiest: PathBuf,
    /// The name of what the task compares, for messages.
    #[serde(skip)]
    pub about: &'static str,
    /// The number of convolutions and fully connected layers.
    pub layers: usize,
    /// The layers that stay in floats, the most harmful first.
    pub spared: Vec<Spared>,
    /// The share of the multiply-adds that are in INT8.
    pub int8_share: f64,
    /// The share of the held-out pictures' answers that has changed.
    pub deviation: f64,
    /// The greatest `deviation` that was allowed.
    pub tolerance: f64,
    pub calibration_pictures: usize,
    pub held_out_pictures: usize,
}

impl Quantised {
    /// Lines for the terminal: the spared layers, and how well the answers agree with the float model's.
    pub fn summary(&self) -> String {
        let Quantised { layers, spared, about, .. } = self;
        let mut lines = Vec::new();
        if !spared.is_empty() {
            let rows =
                spared.iter().map(|layer| vec![layer.name.clone(), format!("{:.2}%", 100.0 * layer.harm)]);
            let heading = vec!["left in floats".into(), "harm alone".into()];
            lines.push(table(&[heading].into_iter().chain(rows).collect::<Vec<_>>()));
        }
        let [share, agreement, least] =
            [self.int8_share, 1.0 - self.deviation, 1.0 - self.tolerance].map(|share| 100.0 * share);
        lines.extend([
            format!(
                "INT8 has {} of {}, and {share:.0}% of the arithmetic",
                layers - spared.len(),
                count(*layers, "layer")
            ),
            format!(
                "{about} agree to {agreement:.1}% with the float model's on {}; {least:.1}% was asked for",
                count(self.held_out_pictures, "held-out picture")
            ),
        ]);
        lines.join("\n")
    }
}

/// Parses `--tolerance`: a fraction from 0 to below 1.
pub fn parse_share(text: &str) -> Result<f64, &'static str> {
    let share = text.parse().ok().filter(|share| (0.0..1.0).contains(share));
    share.ok_or("write a share from 0 to below 1, such as 0.05 for 5%")
}

/// Quantises as much of `graph` as keeps its answers, on the pictures in `folder`, within `tolerance`.
/// With no `tolerance`, the task's default applies.
pub fn quantise(
    graph: &Graph,
    interface: &Interface,
    folder: &Path,
    tolerance: Option<f64>,
    progress: &Progress,
) -> Result<Quantised> {
    let nodes: Vec<&Node> = weighted_layers(graph).collect();
    let measure = admit(graph, interface)?;
    let tolerance = tolerance.unwrap_or(measure.tolerance);
    let Pictures { calibration, held_out } = Pictures::find(folder, progress)?;
    let judge = Judge::new(graph, interface, measure, &held_out)?;
    let layers = calibrate::calibrate(graph, interface, &calibration, progress)?;
    // The ONNX file with the layers at the indices `chosen` in INT8.
    let file = |chosen: &[usize]| {
        let plan: Vec<_> =
            layers.iter().enumerate().map(|(at, layer)| chosen.contains(&at).then_some(layer)).collect();
        write_quantised(graph, &plan)
    };
    let share = |chosen: &[usize]| {
        let work: u64 = chosen.iter().map(|&at| graph.work(nodes[at])).sum();
        work as f64 / graph.multiply_adds() as f64
    };

    // `order` runs from the least harmful layer to the most. Its first `taken` layers are quantised.
    let mut order = (0..layers.len()).collect::<Vec<_>>();
    let mut harms = vec![0.0; layers.len()];
    progress.step(format!("trying every layer in INT8 on {}", count(held_out.len(), "held-out picture")));
    let mut taken = layers.len();
    let mut deviation = judge.deviation(file(&order), usize::MAX)?;
    if deviation > tolerance {
        progress.step(format!(
            "that changes {:.1}% of {}, so measuring each layer's harm",
            100.0 * deviation,
            measure.about
        ));
        for (at, harm) in harms.iter_mut().enumerate() {
            progress.update(format!("measuring the harm of layer {} of {}", at + 1, layers.len()));
            *harm = judge.deviation(file(&[at]), RANKING_PICTURES)?;
        }
        order.sort_by(|&a, &b| harms[a].total_cmp(&harms[b]));
        progress.step("finding the fewest layers to spare");
        // Binary search: `taken` layers are within the tolerance, and `too_many` are not.
        let mut too_many = std::mem::take(&mut taken);
        while too_many > taken + 1 {
            let middle = taken.midpoint(too_many);
            progress.update(format!("trying {middle} of {} in INT8", count(layers.len(), "layer")));
            match judge.deviation(file(&order[..middle]), usize::MAX)? {
                within if within <= tolerance => (taken, deviation) = (middle, within),
                _ => too_many = middle,
            }
        }
    }
    let int8_share = share(&order[..taken]);
    if int8_share < LEAST_SHARE {
        return Err(error!(
            Failed,
            "the tolerance cannot be met: with no more than {:.2}% of {} changed, only {:.0}% of the arithmetic can be in INT8",
            100.0 * tolerance,
            measure.about,
            100.0 * int8_share
        )
        .hint("deploy the model in fp16, or allow more change with `--tolerance`"));
    }
    let spared = |&at: &usize| Spared { name: nodes[at].name.clone(), harm: harms[at] };
    Ok(Quantised {
        onnx: file(&order[..taken]),
        steadiest: judge.steadiest(file(&order[..taken]), RANKING_PICTURES)?.clone(),
        about: measure.about,
        layers: layers.len(),
        spared: order[taken..].iter().rev().map(spared).collect(),
        int8_share,
        deviation,
        tolerance,
        calibration_pictures: calibration.len(),
        held_out_pictures: held_out.len(),
    })
}

/// Fails if the model cannot be quantised. Otherwise returns its task's way to compare two models' answers.
fn admit(graph: &Graph, interface: &Interface) -> Result<tasks::Measure> {
    let work: u64 = weighted_layers(graph).map(|layer| graph.work(layer)).sum();
    let refusal = match interface.task.measure {
        _ if graph.is_quantised() => {
            return Err(error!(Input, "the model is quantised already").hint("start from its float source"));
        }
        _ if interface.recipe.is_none() => "it takes tensors, and calibration needs pictures".into(),
        _ if work as f64 <= LEAST_SHARE * graph.multiply_adds() as f64 => {
            "little or none of its arithmetic is in convolutions or fully connected layers".into()
        }
        Some(measure) => return Ok(measure),
        None => format!("the task `{}` has no way to compare two models", interface.task),
    };
    Err(error!(Unsupported, "the model cannot be quantised: {refusal}").hint("deploy it in fp16"))
}
