//! A schedule with its methods chosen, laid out in GPU memory and ready to run.

use engine::{LayerTiming, Work};
use graph::{Element, Graph, Port};
use nvidia::driver::{Address, Buffer, Gpu};
use report::Result;

use super::arena::{self, LiveRange};
use super::calls::{self, Calls, Constants, Loader};
use super::chains::{self, Job};
use super::ir::{Memory, Schedule, Step};
use super::method::Method;
use super::packed::PackedWeights;
use super::view::Place;
use super::{Target, weights};
use crate::gpu_engine::Program;

/// The most CUDA streams on which the steps of one wave run.
const MAX_STREAMS: usize = 4;

/// One step or one chain of steps, loaded on the GPU.
struct Layer {
    /// The layer's row in a profile.
    work: Work,
    wave: usize,
    calls: Calls,
    _constants: Constants,
}

/// A whole network, loaded on the GPU.
pub(super) struct Loaded {
    gpu: Gpu,
    layers: Vec<Layer>,
    /// Whether independent steps run side by side, on several CUDA streams.
    pub branches: bool,
    inputs: Vec<(Address, Port)>,
    outputs: Vec<(Address, Port)>,
    /// The one allocation that holds the ports, the activations, the scratch memory and the schedule's constants.
    _arena: Buffer,
}

/// The size and the live range of each of the schedule's buffers.
fn live_ranges(schedule: &Schedule, jobs: &[Job]) -> Vec<LiveRange> {
    let mut waves = vec![None; schedule.memory.len()];
    for job in jobs {
        let wave = job.last().wave;
        for view in job.views() {
            if let Place::Buffer(index) = view.place {
                waves[index] = Some((waves[index].map_or(wave, |(first, _)| first), wave));
            }
        }
    }
    let live_range = |(memory, waves): (&Memory, Option<(usize, usize)>)| match (memory, waves) {
        (Memory::Port(bytes), _) => (*bytes, 0..=usize::MAX),
        (Memory::Constant(data, element), _) => (element.size() * data.len(), 0..=usize::MAX),
        (Memory::Temporary(bytes), Some((first, last))) => (*bytes, first..=last),
        (Memory::Temporary(_), None) => (0, 0..=0),
    };
    schedule.memory.iter().zip(waves).map(live_range).collect()
}

/// The bytes of all convolutions' weights, less the padding that their methods add.
pub(super) fn weight_bytes(schedule: &Schedule) -> usize {
    let of_step = |step: &Step| step.conv().map_or(0, |conv| conv.weights.len() * step.float().size());
    schedule.steps.iter().map(of_step).sum()
}

/// The GPU memory that a schedule takes if each step runs on its own, less scratch memory.
pub(super) fn footprint(schedule: &Schedule) -> u64 {
    let jobs = chains::jobs(schedule, &vec![None; schedule.steps.len()]);
    (weight_bytes(schedule) + arena::pack(&live_ranges(schedule, &jobs)).1) as u64
}

impl Loaded {
    /// Compiles the kernels of the chosen `methods`, lays out the buffers, and uploads the weights from `packed`.
    pub fn new(
        graph: &Graph,
        schedule: &Schedule,
        methods: &[Option<Method>],
        target: &Target,
        loader: &mut Loader,
        mut packed: PackedWeights,
    ) -> Result<Self> {
        let jobs = chains::jobs(schedule, methods);
        let in_layer =
            |error: report::Error, job: &Job| error.within(format!("layer `{}`", job.chain[0].name));
        let actions: Vec<_> = jobs.iter().map(|job| job.actions(target)).collect();
        loader.compiler.compile(actions.iter().flat_map(|actions| calls::kernels(actions)))?;
        let mut loaded = Vec::new();
        let mut live_ranges = live_ranges(schedule, &jobs);
        for (job, actions) in jobs.iter().zip(actions) {
            let calls = loader.load(&job.chain, actions, true).map_err(|error| in_layer(error, job))?;
            live_ranges.push((calls.scratch(), job.last().wave..=job.last().wave));
            loaded.push(calls);
        }

        let (offsets, size) = arena::pack(&live_ranges);
        let arena = loader.gpu.allocate(size, "the network's activations")?;
        let addresses: Vec<Address> =
            offsets.into_iter().map(|offset| arena.address() + offset as Address).collect();
        for (memory, &address) in schedule.memory.iter().zip(&addresses) {
            if let Memory::Constant(data, element) = memory {
                loader.gpu.upload(address, &packed.next(|| weights::encode(data, *element)))?;
            }
        }

        let mut layers = Vec::new();
        let scratch = &addresses[schedule.memory.len()..];
        for ((job, mut calls), &scratch) in jobs.iter().zip(loaded).zip(scratch) {
            let mut constants = Constants::new();
            loader
                .bind(&mut calls, &job.chain, &addresses, scratch, &mut constants, &mut packed)
                .map_err(|error| in_layer(error, job))?;
            layers.push(Layer {
                work: job.work(target),
                wave: job.last().wave,
                calls,
                _constants: constants,
            });
        }
        packed.finish();
        let ports = graph
            .inputs()
            .iter()
            .chain(graph.outputs())
            .map(|port| Port { element: Element::Float32, ..port.clone() });
        let mut inputs: Vec<_> = addresses.into_iter().zip(ports).collect();
        let outputs = inputs.split_off(graph.inputs().len());
        Ok(Self { gpu: loader.gpu.clone(), layers, branches: false, inputs, outputs, _arena: arena })
    }
}

impl Layer {
    fn enqueue(&self) -> Result<()> {
        let Work { name, method, .. } = &self.work;
        self.calls.enqueue().map_err(|error| error.within(format!("layer `{name}` ({method})")))
    }
}

impl Program for Loaded {
    fn inputs(&self) -> &[(Address, Port)] {
        &self.inputs
    }

    fn outputs(&self) -> &[(Address, Port)] {
        &self.outputs
    }

    fn enqueue(&self) -> Result<()> {
        self.layers.chunk_by(|a, b| a.wave == b.wave).try_for_each(|wave| {
            let streams = if self.branches { wave.len().min(MAX_STREAMS) } else { 1 };
            self.gpu.side_by_side(streams, |stream| {
                // cuDNN is bound to the main stream. Other layers take the streams in turn.
                let is_on_stream = |(index, layer): &(usize, &Layer)| {
                    stream == if layer.calls.uses_cudnn() { 0 } else { index % streams }
                };
                wave.iter().enumerate().filter(is_on_stream).try_for_each(|(_, layer)| layer.enqueue())
            })
        })
    }

    fn layers(&self) -> Result<Vec<LayerTiming>> {
        let time = |layer: &Layer| {
            let ms = calls::time(&self.gpu, true, || layer.enqueue())?.into();
            Ok(LayerTiming { work: layer.work.clone(), ms })
        };
        self.layers.iter().map(time).collect()
    }
}
