//! Runs a stage on a GPU. Frames, tensors and states stay there, and only answers come back.

use std::rc::Rc;

use engine::device::{Binding, Buffer, Device, Kernel, KernelSource, Plan, Usage};
use graph::{Element, Port, Tensor};
use report::{Kind, Result};
use tasks::parameters::Parameters;
use tasks::{GpuDecoder, Interface, Prediction};
use vision::card::Size;

use super::{Decoding, Feed, Job, Outcome, RunContext, preprocess, resize, warp};
use crate::StageInterface;
use crate::stream::States;
use crate::surface::{Layout, suits_kernels};
use crate::tables::{GrowingBuffer, TableCache};

/// The kernel for whole frames, and then the one for regions if `stage` takes those.
pub(super) fn preprocessing_kernels(stage: &StageInterface) -> Vec<KernelSource> {
    let Some(recipe) = &stage.model.recipe else { return Vec::new() };
    [resize::kernel(&recipe.input)]
        .into_iter()
        .chain(stage.takes_regions().then(|| warp::kernel(&recipe.input)))
        .collect()
}

/// The kernels that decode the outputs of `model`; none if its task decodes only on the host.
pub(super) fn decoding_kernels(model: &Interface) -> Vec<KernelSource> {
    model.decoder.on_gpu().map(GpuDecoder::kernels).unwrap_or_default()
}

/// The kernels and buffers that one stage uses before and after its network on a GPU.
pub(super) struct Gpu {
    device: Rc<dyn Device>,
    /// The preprocessing kernels, for whole frames and for regions. Without them, the host preprocesses.
    resize: Option<Box<dyn Kernel>>,
    warp: Option<Box<dyn Kernel>>,
    /// The task's decoding kernels. If there are none, the host decodes.
    decoders: Vec<Box<dyn Kernel>>,
    resize_tables: TableCache<Layout, ()>,
    warp_table: GrowingBuffer,
    /// The decoding kernels' tables, each with the bytes that the result and the scratch memory need.
    decoder_tables: TableCache<(Size, Parameters), [usize; 2]>,
    /// A result buffer for each slot of the largest batch.
    results: Vec<GrowingBuffer>,
    /// The decoding kernels' scratch memory. The slots are decoded one after the other, so they share it.
    scratch: GrowingBuffer,
    /// An `int` flag for each slot, which a kernel sets to make the host decode that slot.
    fallback_flags: Buffer,
    /// The recurrent state of each stream.
    states: States<Vec<Buffer>>,
    /// A staging buffer for downloading an output.
    bytes: Vec<u8>,
}

/// Whether the first `count` of `ports` all hold fp32.
fn are_floats(ports: &[Binding], count: usize) -> bool {
    ports.iter().take(count).all(|binding| binding.port.element == Element::Float32)
}

/// A plan with its batch size and its model. A slot is one index along the batch axis.
#[derive(Clone, Copy)]
struct Batch<'a> {
    plan: &'a dyn Plan,
    size: usize,
    model: &'a Interface,
}

impl Batch<'_> {
    /// The part of each of `ports` that belongs to this `slot`.
    fn parts(self, ports: &[Binding], slot: usize) -> impl DoubleEndedIterator<Item = Buffer> {
        ports.iter().map(move |binding| binding.buffer.part(slot, self.size))
    }

    /// This `slot`'s part of each recurrent state. The states are the last of `ports`.
    fn state(self, ports: &[Binding], slot: usize) -> impl Iterator<Item = Buffer> {
        self.parts(&ports[ports.len() - self.model.roles.states..], slot)
    }

    /// Writes `data` to the input number `input` of this `slot`.
    fn write(self, input: usize, slot: usize, data: &[f32]) -> Result<()> {
        let Binding { port, buffer } = &self.plan.inputs()[input];
        buffer.part(slot, self.size).write(&port.element.encode(data))
    }
}

impl Gpu {
    /// Compiles the kernels that run before and after `plan`, and allocates for batches of up to `slots` slots.
    /// If no kernel compiler is available, the CPU does that work, and `note` is called with a message for the user.
    pub fn new(stage: &StageInterface, plan: &dyn Plan, slots: usize, note: &dyn Fn(String)) -> Result<Self> {
        let device = plan.device();
        let model = &stage.model;
        // The kernels read and write fp32, but the ports of a model that was not checked may have any type.
        let mut sources = if are_floats(plan.inputs(), model.roles.views) {
            preprocessing_kernels(stage)
        } else {
            Vec::new()
        };
        let preprocessing_count = sources.len();
        if are_floats(plan.outputs(), model.decoder.outputs()) {
            sources.extend(decoding_kernels(model));
        }
        let compiled = if sources.is_empty() { Ok(Vec::new()) } else { device.compile(&sources) };
        let mut kernels = match compiled {
            Err(error) if error.kind == Kind::Unavailable => {
                note(format!("pictures and answers are processed on the CPU, which is slower: {error}"));
                Vec::new()
            }
            compiled => compiled?,
        };
        let decoders = kernels.split_off(preprocessing_count.min(kernels.len()));
        let mut kernels = kernels.into_iter();
        let fallback_flags = device.allocate(size_of::<i32>() * slots, Usage::Flag, "a status flag")?;
        fallback_flags.write(&vec![0; fallback_flags.size()])?;
        Ok(Self {
            device,
            resize: kernels.next(),
            warp: kernels.next(),
            decoders,
            resize_tables: TableCache::default(),
            warp_table: GrowingBuffer::default(),
            decoder_tables: TableCache::default(),
            results: (0..slots).map(|_| GrowingBuffer::default()).collect(),
            scratch: GrowingBuffer::default(),
            fallback_flags,
            states: States::default(),
            bytes: Vec::new(),
        })
    }

    /// Whether the preprocessing kernels were compiled, so that pictures can be preprocessed on the GPU.
    pub fn preprocesses(&self) -> bool {
        self.resize.is_some()
    }

    /// Runs `jobs` in the first slots of `plan`, whose batch size is `size`.
    pub fn run(
        &mut self,
        decoding: &Decoding,
        plan: &dyn Plan,
        size: usize,
        jobs: &mut [Job],
        context: &mut RunContext,
    ) -> Result<Vec<Outcome>> {
        let batch = Batch { plan, size, model: &decoding.interface.model };
        self.fill_inputs(batch, jobs, context)?;
        let states = jobs
            .iter()
            .enumerate()
            .map(|(slot, job)| self.load_state(batch, slot, job))
            .collect::<Result<Vec<_>>>()?;
        context.lap("preprocess")?;
        plan.enqueue()?;
        context.lap("network")?;
        for (slot, (job, state)) in jobs.iter().zip(&states).enumerate() {
            batch
                .state(plan.outputs(), slot)
                .zip(state)
                .try_for_each(|(from, to)| self.device.copy(&from, to))?;
            self.enqueue_decoders(batch, slot, job)?;
        }
        if let Some(while_gpu_runs) = context.while_gpu_runs.take() {
            while_gpu_runs();
        }

        let outcomes = self.receive(decoding, batch, jobs, context.keeps_outputs)?;
        for ((job, state), outcome) in jobs.iter().zip(states).zip(&outcomes) {
            if outcome.is_sound()
                && let Some(stream) = job.stream_with_state(batch.model)
            {
                self.states.put(stream, state);
            }
        }
        context.lap("postprocess").map(|()| outcomes)
    }

    /// Queues the preprocessing of each job into its slot of the inputs. [`Self::load_state`] fills the state inputs.
    fn fill_inputs(&mut self, batch: Batch, jobs: &[Job], context: &mut RunContext) -> Result<()> {
        let mut resizes = Vec::new();
        let mut warps = Vec::new();
        for (slot, job) in jobs.iter().enumerate() {
            let (views, region) = match job.feed {
                Feed::Pictures { views, region } => (views, region),
                Feed::Tensors(tensors) => {
                    Port::check_all(&batch.model.inputs, tensors)?;
                    tensors
                        .iter()
                        .enumerate()
                        .try_for_each(|(input, tensor)| batch.write(input, slot, &tensor.data))?;
                    continue;
                }
            };
            let input = &batch.model.pictures()?.input;
            for (view, source) in views[..batch.model.roles.views].iter().enumerate() {
                let is_for_gpu = context.surfaces.is_some()
                    && self.preprocesses()
                    && !input.keeps(&source.frame)
                    && suits_kernels(&source.in_8_bits());
                let surfaces = if is_for_gpu { context.surfaces } else { None };
                match (surfaces, &region) {
                    (Some(surfaces), Some(region)) => {
                        warps.push(warp::Entry::new(
                            input,
                            Layout::of(&source.in_8_bits()),
                            source.on_device(surfaces)?,
                            region,
                            slot,
                        ));
                    }
                    (Some(surfaces), None) if resize::suits(input, source.frame.size()) => {
                        let target = batch.plan.inputs()[view].buffer.part(slot, batch.size);
                        resizes.push((input, source, source.on_device(surfaces)?, target));
                    }
                    _ => {
                        let mut data = vec![0.0; input.shape().iter().product()];
                        preprocess(input, source, region.as_ref(), &mut data);
                        batch.write(view, slot, &data)?;
                    }
                }
            }
        }
        if !(resizes.is_empty() && warps.is_empty()) {
            context.lap("upload")?;
        }
        for (kernel, (input, source, pixels, target)) in self.resize.iter().cycle().zip(resizes) {
            let layout = Layout::of(&source.in_8_bits());
            let make = || Ok((resize::table(input, layout), ()));
            let (table, ()) = self.resize_tables.get(layout, &*self.device, make)?;
            kernel.launch(&[pixels, table, &target])?;
        }
        if !warps.is_empty() {
            let kernel = self.warp.as_ref().expect("a stage that takes regions has their kernel");
            let words = warp::table(&warps);
            let table = self.warp_table.at_least(
                size_of_val(&words[..]),
                &*self.device,
                Usage::Device,
                "the crops' table",
            )?;
            table.write(bytemuck::cast_slice(&words))?;
            kernel.launch(&[table, &batch.plan.inputs()[0].buffer])?;
        }
        Ok(())
    }

    /// Queues a copy of the stream's recurrent state, or zeros, into the state inputs of this `slot`.
    /// Gives the buffers that will hold the stream's next state.
    fn load_state(&mut self, batch: Batch, slot: usize, job: &Job) -> Result<Vec<Buffer>> {
        if matches!(job.feed, Feed::Tensors(_)) {
            return Ok(Vec::new());
        }
        let stream = job.stream_with_state(batch.model);
        let inputs = || batch.state(batch.plan.inputs(), slot);
        if let Some(state) = self.states.take(stream) {
            for (from, to) in state.iter().zip(inputs()) {
                self.device.copy(from, &to)?;
            }
            return Ok(state);
        }
        inputs().try_for_each(|input| self.device.clear(&input))?;
        let allocate = |input: Buffer| self.device.allocate(input.size(), Usage::Device, "a stream's state");
        if stream.is_some() { inputs().map(allocate).collect() } else { Ok(Vec::new()) }
    }

    /// The GPU decoder of `model`; `None` if no decoding kernels were compiled, so that the host decodes.
    fn decoder<'a>(&self, model: &'a Interface) -> Option<&'a dyn GpuDecoder> {
        if self.decoders.is_empty() { None } else { model.decoder.on_gpu() }
    }

    /// Queues the kernels that decode the outputs of this `slot` into its result buffer, if there are such kernels.
    fn enqueue_decoders(&mut self, batch: Batch, slot: usize, job: &Job) -> Result<()> {
        let Some(decoder) = self.decoder(batch.model) else { return Ok(()) };
        let device = &*self.device;
        let query = job.query();
        let make = || decoder.needs(query).map(|needs| (needs.table, [needs.result, needs.scratch]));
        let (table, &[result, scratch]) =
            self.decoder_tables.get((query.size, query.parameters.clone()), device, make)?;
        let fallback_flag = self.fallback_flags.part(slot, self.results.len());
        let result = self.results[slot].at_least(result, device, Usage::Download, "the answer")?;
        let scratch =
            self.scratch.at_least(scratch, device, Usage::Device, "the decoder's scratch memory")?;
        let outputs: Vec<Buffer> =
            batch.parts(batch.plan.outputs(), slot).take(batch.model.decoder.outputs()).collect();
        let buffers: Vec<&Buffer> =
            [table, result, &fallback_flag, scratch].into_iter().chain(&outputs).collect();
        self.decoders.iter().try_for_each(|kernel| kernel.launch(&buffers))
    }

    /// Downloads the network's first `count` outputs, and splits them among the first `slots` slots.
    fn download(&mut self, batch: Batch, slots: usize, count: usize) -> Result<Vec<Vec<Tensor>>> {
        let mut all = vec![Vec::new(); slots];
        for (Binding { port, buffer }, model_port) in
            batch.plan.outputs().iter().zip(&batch.model.outputs).take(count)
        {
            let each = buffer.size() / batch.size;
            self.bytes.resize(each * slots, 0);
            buffer.read(0, &mut self.bytes)?;
            for (slot, outputs) in all.iter_mut().enumerate() {
                outputs.push(Tensor::new(
                    model_port.shape.clone(),
                    port.element.floats(&self.bytes[slot * each..][..each]),
                ));
            }
        }
        Ok(all)
    }

    /// Waits for the batch, and gives each job's outcome.
    /// A slot that the kernels did not decode is decoded on the host, from the downloaded outputs.
    /// With `keeps_outputs`, each outcome holds all of the network's outputs too.
    fn receive(
        &mut self,
        decoding: &Decoding,
        batch: Batch,
        jobs: &mut [Job],
        keeps_outputs: bool,
    ) -> Result<Vec<Outcome>> {
        let decoder = self.decoder(batch.model);
        let mut is_for_host = vec![i32::from(decoder.is_none()); jobs.len()];
        if decoder.is_some() {
            self.fallback_flags.read(0, bytemuck::cast_slice_mut(&mut is_for_host))?;
            if is_for_host.iter().any(|&flag| flag != 0) {
                self.fallback_flags.write(&vec![0; self.fallback_flags.size()])?;
            }
        }
        let count = match is_for_host.iter().any(|&flag| flag != 0) {
            _ if keeps_outputs => usize::MAX,
            true => batch.model.decoder.outputs(),
            false => 0,
        };
        let downloaded = self.download(batch, jobs.len(), count)?;
        let each = |(slot, (job, outputs)): (usize, (&mut Job, Vec<Tensor>))| {
            let kept = if keeps_outputs { outputs.clone() } else { Vec::new() };
            let answer = match decoder {
                Some(decoder) if is_for_host[slot] == 0 => {
                    let result = self.results[slot].get();
                    let query = job.query();
                    let spare = job.spare.as_mut().and_then(Prediction::answer_mut);
                    let answer =
                        decoder.receive(query, &mut |offset, bytes| result.read(offset, bytes), spare);
                    answer.map(|answer| Prediction::new(batch.model.task, answer))
                }
                _ => decoding.decode(outputs, job),
            };
            Outcome { answer, outputs: kept }
        };
        Ok(jobs.iter_mut().zip(downloaded).enumerate().map(each).collect())
    }
}
