//! Prepares a stage's networks in this process, on the backend that an order names.

use board::protocol::{Event, Phase};
use cuda::{Artefact, Runtime, Setup, Status};
use engine::{Backend, Cpu, Engine, Network, Precision};
use graph::Tensor;
use graph::rewrite::with_batch;
use pipeline::{Prepared, Stage};
use release::manifest::Batch;
use release::store::Store;
use report::{Kind, Result, ensure, error};

use super::model::ReadModel;
use super::order::TrialOrder;

/// Builds or loads the engines of one stage, one for each batch size.
pub struct Engines<'a> {
    pub order: &'a TrialOrder,
    pub model: &'a ReadModel,
    pub store: &'a Store,
    /// The GPU, which all stages share.
    pub runtime: &'a mut Runtime,
    /// The check's inputs, if the network has overflowed on them in fp16. Empty on the first attempt.
    pub overflowing_samples: &'a [Vec<Tensor>],
    pub say: &'a dyn Fn(Event),
}

impl Engines<'_> {
    /// Loads the stage from the cached engines or plans that were `checked`. Also gives a record of each loaded file.
    pub fn load(&mut self, checked: &[Batch]) -> Result<(Stage, Vec<Batch>)> {
        let networks = checked.iter().map(|batch| self.prepare(batch.size, Some(&batch.artefact)));
        let networks = networks.collect::<Result<_>>()?;
        self.stage(networks).map(|(stage, batches, _)| (stage, batches))
    }

    /// Builds the stage. Gives it, a record of each engine or plan, and whether any was missing from the cache.
    /// A batch size that the backend or the memory cannot take is left out.
    pub fn build(&mut self) -> Result<(Stage, Vec<Batch>, bool)> {
        let mut networks = vec![self.prepare(1, None)?];
        let is_batched =
            self.order.backend != Backend::Cpu && self.model.networks[self.order.stage].graph().is_some();
        let sizes: &[usize] = if is_batched { &self.order.batches } else { &[] };
        for &size in sizes {
            (self.say)(Event::Step(format!("preparing batches of {size}")));
            match self.prepare(size, None) {
                Err(error) if matches!(error.kind, Kind::Unsupported | Kind::OutOfMemory) => {
                    (self.say)(Event::Note(format!("no batches of {size} or more: {error}")));
                    break;
                }
                prepared => networks.push(prepared?),
            }
        }
        self.stage(networks)
    }

    /// Joins `networks` into a stage. Also gives their records, and whether any was built just now.
    fn stage(&self, networks: Vec<(Prepared, Artefact)>) -> Result<(Stage, Vec<Batch>, bool)> {
        let is_built = networks.iter().any(|(_, artefact)| artefact.built);
        let split = |(prepared, Artefact { file, fingerprint, .. }): (Prepared, Artefact)| {
            let size = prepared.batch;
            (prepared, Batch { size, artefact: file, fingerprint })
        };
        let (networks, batches) = networks.into_iter().map(split).unzip();
        let interface = self.model.interface.stages[self.order.stage].clone();
        Ok((
            Stage::new(interface, networks, self.order.precision, &|text| (self.say)(Event::Note(text)))?,
            batches,
            is_built,
        ))
    }

    /// Prepares the stage's network for batches of `batch` inputs. See [`Self::engine`] for `checked`.
    fn prepare(&mut self, batch: usize, checked: Option<&str>) -> Result<(Prepared, Artefact)> {
        let single = &self.model.networks[self.order.stage];
        let batched = match single.graph() {
            Some(graph) if batch > 1 => Some(Network::Graph(with_batch(graph, batch)?)),
            _ => None,
        };
        let (engine, artefact) = self.engine(batched.as_ref().unwrap_or(single), checked)?;
        Ok((Prepared { batch, engine }, artefact))
    }

    /// The engine for `network`, which is the stage's network or one derived from it.
    /// `checked` names a cached engine or plan to load. Only without it is a missing one built.
    pub fn engine(
        &mut self,
        network: &Network,
        checked: Option<&str>,
    ) -> Result<(Box<dyn Engine>, Artefact)> {
        let order = self.order;
        let say = self.say;
        if order.backend == Backend::Cpu {
            return Ok((Box::new(self.cpu(network)?), Artefact::default()));
        }
        let total = || Ok::<_, report::Error>(nvidia::driver::Driver::get()?.device(order.device)?.memory);
        let status = |status: Status| match status {
            Status::Step(text) => say(Event::Step(text.to_owned())),
            Status::Building(text) => {
                say(Event::Phase(Phase::Building));
                say(Event::Step(text.to_owned()));
            }
            Status::Remaking(text) => say(Event::Remaking(text.to_owned())),
            Status::Update(text) => say(Event::Update(text.to_owned())),
            Status::Note(text) => say(Event::Note(text.to_owned())),
            Status::WrongKernel(text) => say(Event::WrongKernel(text.to_owned())),
        };
        let opened = self.runtime.prepare(&Setup {
            network,
            hash: self.model.hash(order.stage),
            backend: order.backend,
            precision: order.precision,
            device: order.device,
            memory_limit: order.memory_limit.map(|limit| total().map(|total| limit.of(total))).transpose()?,
            tuning: order.tuning.clone(),
            without_cudnn: order.without_cudnn,
            cache: self.store.cache(),
            build: checked.is_none(),
            checked,
            overflowing_samples: self.overflowing_samples,
            status: &status,
        });
        say(Event::Phase(Phase::Preparing));
        opened
    }

    /// The CPU engine for `network`. Fails unless the order is for fp32 and the network fits its memory limit.
    fn cpu(&self, network: &Network) -> Result<Cpu> {
        let graph =
            network.graph().ok_or_else(|| error!(Unsupported, "only TensorRT can run an unchecked model"))?;
        ensure!(
            self.order.precision == Precision::Fp32,
            Unsupported,
            "the CPU backend computes in fp32 only"
        );
        // rten does its own allocation, so the limit is compared with the graph's estimated footprint.
        let total = report::memory::figure("/proc/meminfo", "MemTotal").unwrap_or(u64::MAX);
        if let Some(limit) = self.order.memory_limit {
            limit.admit(Cpu::footprint(graph), total)?;
        }
        Cpu::new(graph)
    }
}
