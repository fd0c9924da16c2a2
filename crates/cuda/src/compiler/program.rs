//! A schedule with its methods chosen, laid out in GPU memory and ready to run.

use engine::Timing;
use graph::{Element, Graph, Port};
use nvidia::driver::{Address, Buffer, Gpu};
use report::Result;

use super::arena::{self, Claim};
use super::calls::{self, Calls, Constants, Loader};
use super::ir::{Head, Memory, Schedule};
use super::method::{self, Method};
use super::view::Place;
use super::{Target, weights};
use crate::gpu_engine::Program;

/// The most steps that run side by side.
const LANES: usize = 4;

struct Layer {
    name: String,
    method: String,
    wave: usize,
    calls: Calls,
    _constants: Constants,
}

pub(super) struct Loaded {
    gpu: Gpu,
    layers: Vec<Layer>,
    /// Whether the steps of a wave run side by side.
    pub branches: bool,
    inputs: Vec<(Address, Port)>,
    outputs: Vec<(Address, Port)>,
    _arena: Buffer,
}

/// When each of the schedule's buffers is needed.
fn claims(schedule: &Schedule) -> Vec<Claim> {
    let mut waves = vec![None; schedule.memory.len()];
    for step in &schedule.steps {
        for view in step.views() {
            if let Place::Buffer(index) = view.place {
                waves[index] = Some((waves[index].map_or(step.wave, |(first, _)| first), step.wave));
            }
        }
    }
    let claim = |(memory, waves): (&Memory, Option<(usize, usize)>)| match (memory, waves) {
        (Memory::Port(bytes), _) => (*bytes, 0..=usize::MAX),
        (Memory::Constant(data), _) => (4 * data.len(), 0..=usize::MAX),
        (Memory::Temporary(bytes), Some((first, last))) => (*bytes, first..=last),
        (Memory::Temporary(_), None) => (0, 0..=0),
    };
    schedule.memory.iter().zip(waves).map(claim).collect()
}

/// The GPU memory that a schedule takes, less scratch memory.
pub(super) fn footprint(schedule: &Schedule, target: &Target) -> u64 {
    let weights = schedule
        .steps
        .iter()
        .map(|step| if let Head::Conv(conv) = &step.head { conv.weights.len() } else { 0 });
    (weights.sum::<usize>() * target.float().size() + arena::pack(&claims(schedule)).1) as u64
}

impl Loaded {
    pub fn new(
        graph: &Graph,
        schedule: &Schedule,
        methods: &[Option<Method>],
        target: &Target,
        loader: &mut Loader,
    ) -> Result<Self> {
        let steps = &schedule.steps;
        let in_layer =
            |index: usize| move |error: report::Error| error.within(format!("layer `{}`", steps[index].name));
        let actions: Vec<_> =
            steps.iter().zip(methods).map(|(step, &method)| method::actions(step, method, target)).collect();
        loader.compiler.compile(actions.iter().flat_map(|actions| calls::kernels(actions)))?;
        let loaded = actions
            .into_iter()
            .enumerate()
            .map(|(index, actions)| loader.load(&steps[index], actions, true).map_err(in_layer(index)));
        let loaded = loaded.collect::<Result<Vec<_>>>()?;

        let mut claims = claims(schedule);
        claims
            .extend(steps.iter().zip(&loaded).map(|(step, calls)| (calls.scratch(), step.wave..=step.wave)));
        let (offsets, size) = arena::pack(&claims);
        let arena = loader.gpu.allocate(size, "the network's activations")?;
        let addresses: Vec<Address> =
            offsets.into_iter().map(|offset| arena.address() + offset as Address).collect();
        for (memory, &address) in schedule.memory.iter().zip(&addresses) {
            if let Memory::Constant(data) = memory {
                loader.gpu.upload(address, &weights::encode(data, Element::Float32))?;
            }
        }

        let mut layers = Vec::new();
        for (index, (step, mut calls)) in steps.iter().zip(loaded).enumerate() {
            let mut constants = Constants::new();
            loader
                .bind(&mut calls, step, &addresses, addresses[schedule.memory.len() + index], &mut constants)
                .map_err(in_layer(index))?;
            let method = match (&step.head, methods[index]) {
                (_, Some(method)) if step.inputs[0].element == Element::Int8 => format!("{method}, int8"),
                (_, Some(method)) => method.to_string(),
                (Head::Other(op), _) => op.name(),
                (Head::MatMul { .. }, _) => "MatMul".to_owned(),
                (Head::Lookup(..), _) => "Gather".to_owned(),
                _ => if step.epilogue.ops.is_empty() { "copy" } else { "element-wise" }.to_owned(),
            };
            layers.push(Layer {
                name: step.name.clone(),
                method,
                wave: step.wave,
                calls,
                _constants: constants,
            });
        }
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
        self.calls.enqueue().map_err(|error| error.within(format!("layer `{}` ({})", self.name, self.method)))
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
            let lanes = if self.branches { wave.len().min(LANES) } else { 1 };
            self.gpu.side_by_side(lanes, |lane| {
                let mine = |(index, layer): &(usize, &Layer)| {
                    lane == if layer.calls.uses_cudnn() { 0 } else { index % lanes }
                };
                wave.iter().enumerate().filter(mine).try_for_each(|(_, layer)| layer.enqueue())
            })
        })
    }

    fn layers(&self) -> Result<Vec<Timing>> {
        let time = |layer: &Layer| {
            let ms = calls::time(&self.gpu, true, || layer.enqueue())?.into();
            Ok(Timing { name: layer.name.clone(), method: layer.method.clone(), ms })
        };
        self.layers.iter().map(time).collect()
    }
}
