//! Estimates the memory that a model needs, and whether a board has that much.

use std::collections::BTreeMap;

use board::protocol::Order;
use engine::{Backend, Precision};
use graph::Graph;
use pipeline::PipelineModel;
use release::Manifest;
use release::inventory::Deployed;
use release::manifest::{Footprint, MANIFEST, StageRecord};
use release::service::State;
use report::{Result, bytes};
use serde::Serialize;
use targets::System;

use crate::connection::{Board, SILENCE, STORE};

/// The runner's own code and a frame's buffers.
const RUNNER: u64 = 25 << 20;

/// Where a stage runs.
#[derive(Clone, Copy)]
pub enum Processor {
    Cpu,
    /// A GPU of this compute capability.
    Gpu(u32, Precision),
}

/// A stage's need on the CPU. rten holds a packed copy of the weights, and keeps freed activations for reuse.
fn on_cpu(Footprint { weights, activations }: Footprint) -> u64 {
    2 * weights + activations * 3 / 2
}

/// A stage's need on a GPU by its graph's sizes alone, with a network for each of `batches` too.
fn roughly_on_gpu(
    Footprint { weights, activations }: Footprint,
    batches: &[usize],
    precision: Precision,
) -> u64 {
    let in_fp32: u64 = [1].iter().chain(batches).map(|&batch| weights + batch as u64 * activations).sum();
    if precision.is_half() { in_fp32 / 2 } else { in_fp32 }
}

/// The weights and the arena of our kernels' plan for `graph`.
#[cfg(target_os = "linux")]
fn of_plan(graph: &Graph, sm: u32, precision: Precision) -> Result<u64> {
    cuda::compiler::footprint(graph, sm, precision)
}

/// The kernel compiler builds on Linux only.
#[cfg(not(target_os = "linux"))]
fn of_plan(graph: &Graph, _sm: u32, precision: Precision) -> Result<u64> {
    Ok(roughly_on_gpu(Footprint::of(graph), &[], precision))
}

/// One stage of a model that is on the host.
pub struct Stage {
    graph: Graph,
    /// The batch sizes above 1 that a GPU gets a network for.
    batches: Vec<usize>,
}

impl Stage {
    /// The stages of `model`; none if it is unchecked.
    pub fn all(model: &PipelineModel) -> Vec<Self> {
        let stages = model.networks.iter().zip(&model.interface.stages);
        stages
            .filter_map(|(network, stage)| {
                Some(Self { graph: network.graph()?.clone(), batches: stage.batch_sizes() })
            })
            .collect()
    }

    fn need(&self, processor: Processor) -> Result<u64> {
        let Processor::Gpu(sm, precision) = processor else {
            return Ok(on_cpu(Footprint::of(&self.graph)));
        };
        // A board skips a batch size that the graph cannot be rewritten for.
        let batched =
            self.batches.iter().filter_map(|&batch| graph::rewrite::with_batch(&self.graph, batch).ok());
        [self.graph.clone()].into_iter().chain(batched).map(|graph| of_plan(&graph, sm, precision)).sum()
    }
}

/// The bytes that one runner needs for these stages. What CUDA takes for itself is not among them.
pub fn need<'a>(stages: impl IntoIterator<Item = (&'a Stage, Processor)>) -> Result<u64> {
    stages
        .into_iter()
        .map(|(stage, processor)| stage.need(processor))
        .sum::<Result<u64>>()
        .map(|sum| sum + RUNNER)
}

/// Another model on the board.
#[derive(Serialize)]
struct Neighbour {
    /// `None` for a release of an earlier jdeploy, which recorded no sizes.
    needed_bytes: Option<u64>,
    /// Whether its service runs, so that its memory is taken already.
    running: bool,
}

impl Neighbour {
    fn new(model: &Deployed, manifest: &Manifest) -> Self {
        let needed = || {
            let live = model.live()?;
            let of_stage = |(index, stage): (usize, &StageRecord)| {
                let (backend, precision) =
                    live.stages.get(index).map_or((live.backend, live.precision), |live_stage| {
                        (live_stage.backend, live_stage.precision)
                    });
                Some(match backend? {
                    Backend::Cpu => on_cpu(stage.footprint?),
                    _ => roughly_on_gpu(stage.footprint?, &stage.batches, precision?),
                })
            };
            Some(RUNNER + manifest.stages().iter().enumerate().map(of_stage).sum::<Option<u64>>()?)
        };
        let running = model.service.as_ref().is_some_and(|service| service.state == State::Running);
        Self { needed_bytes: needed(), running }
    }
}

/// A model's need, against what a board has.
#[derive(Serialize)]
pub struct Forecast {
    needed_bytes: u64,
    /// What is free now. `None` for a GPU with memory of its own.
    available_bytes: Option<u64>,
    other_models: BTreeMap<String, Neighbour>,
    /// Whether the model fits while all the other models of a known size run too. `None` if `available_bytes` is.
    fits: Option<bool>,
    #[serde(skip)]
    is_on_gpu: bool,
}

/// The models on `board` but for the one of this `name`.
fn neighbours(board: &mut Board, name: &str) -> Result<BTreeMap<String, Neighbour>> {
    let script = format!(
        "{STORE}for file in \"$store\"/models/*/current/{MANIFEST}; do cat \"$file\" 2>/dev/null; printf '\\0'; done"
    );
    let output = board.output("reading its other models", &script, &[], SILENCE)?;
    let manifests = output.split(|&byte| byte == 0).filter_map(|text| Manifest::parse(text).ok());
    let manifests: Vec<Manifest> = manifests.filter(|manifest| manifest.name != name).collect();
    if manifests.is_empty() {
        return Ok(BTreeMap::new());
    }
    let models: Vec<Deployed> = board.ask("reading the store", &Order::Status)?;
    let neighbour = |model: &Deployed| {
        let manifest = manifests.iter().find(|manifest| manifest.name == model.name)?;
        Some((model.name.clone(), Neighbour::new(model, manifest)))
    };
    Ok(models.iter().filter_map(neighbour).collect())
}

impl Forecast {
    /// The forecast for the model `name`, whose `stages` would run on `board`.
    /// There is none for an unchecked model, or for one that our kernels have no plan for.
    pub fn of(
        board: &mut Board,
        system: &System,
        name: &str,
        stages: &[(&Stage, Processor)],
    ) -> Result<Option<Self>> {
        let (Ok(needed), false) = (need(stages.iter().copied()), stages.is_empty()) else { return Ok(None) };
        let is_on_gpu = stages.iter().any(|(_, processor)| matches!(processor, Processor::Gpu(..)));
        let available = system.memory_available.filter(|_| system.is_jetson() || !is_on_gpu);
        Ok(Some(Self::new(needed, available, neighbours(board, name)?, is_on_gpu)))
    }

    fn new(
        needed_bytes: u64,
        available_bytes: Option<u64>,
        other_models: BTreeMap<String, Neighbour>,
        is_on_gpu: bool,
    ) -> Self {
        let idle = other_models.values().filter(|other| !other.running);
        let together = needed_bytes + idle.filter_map(|other| other.needed_bytes).sum::<u64>();
        let fits = available_bytes.map(|available| together <= available);
        Self { needed_bytes, available_bytes, other_models, fits, is_on_gpu }
    }

    /// Its lines for people.
    pub fn lines(&self) -> Vec<String> {
        let mut first = format!("it needs about {}", bytes(self.needed_bytes));
        if self.is_on_gpu {
            first += " on our kernels, besides what CUDA takes for itself";
        }
        first.extend(self.available_bytes.map(|available| format!("; {} is free", bytes(available))));
        let other = |(name, other): (&String, &Neighbour)| match (other.needed_bytes, other.running) {
            (_, true) => format!("`{name}` runs, and has its memory already"),
            (Some(needed), false) => format!("`{name}` needs about {} when it runs", bytes(needed)),
            (None, false) => format!("`{name}` has no size on record; push it again to count it"),
        };
        let warning = (self.fits == Some(false)).then(|| {
            let beside =
                if Some(self.needed_bytes) > self.available_bytes { "" } else { " while those run too" };
            format!("warning: it does not fit{beside}; use a smaller `--size` or model, or free some memory")
        });
        [first].into_iter().chain(self.other_models.iter().map(other)).chain(warning).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_neighbour_counts_unless_it_has_its_memory_already() {
        let beside = |needed, running| {
            let others = [("door".to_owned(), Neighbour { needed_bytes: Some(600), running })];
            let forecast = Forecast::new(needed, Some(1000), others.into(), true);
            (forecast.fits, forecast.lines().pop().unwrap())
        };
        assert_eq!(beside(400, false).0, Some(true));
        assert_eq!(beside(1000, true).0, Some(true));
        assert_eq!(beside(401, false).0, Some(false));
        assert!(beside(401, false).1.starts_with("warning: it does not fit while those run too;"));
        assert!(beside(1001, true).1.starts_with("warning: it does not fit;"));
    }
}
