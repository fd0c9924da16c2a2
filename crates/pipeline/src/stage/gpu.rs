//! Runs a stage on a GPU. Frames, tensors and states stay there, and only answers come back.

use std::rc::Rc;

use engine::device::{Binding, Buffer, Device, Kernel, KernelSource, Plan, Usage};
use graph::{Element, Port, Tensor};
use report::{Kind, Result};
use tasks::parameters::Parameters;
use tasks::{GpuDecoder, Interface, Prediction};
use vision::card::Size;

use super::{Decoding, Feed, Job, Observer, Outcome, preprocess, resize, warp};
use crate::StageInterface;
use crate::stream::States;
use crate::surface::{Layout, suits_kernels};
use crate::tables::{Growing, Tables};

/// The kernel for whole frames, and then the one for regions if `stage` takes those.
pub(super) fn preprocessing_kernels(stage: &StageInterface) -> Vec<KernelSource> {
    let Some(recipe) = &stage.model.recipe else { return Vec::new() };
    [resize::kernel(&recipe.input)]
        .into_iter()
        .chain(stage.takes_regions().then(|| warp::kernel(&recipe.input)))
        .collect()
}

pub(super) fn decoding_kernels(model: &Interface) -> Vec<KernelSource> {
    model.decoder.on_gpu().map(GpuDecoder::kernels).unwrap_or_default()
}

pub(super) struct Gpu {
    device: Rc<dyn Device>,
    /// Without these two, the host preprocesses.
    resize: Option<Box<dyn Kernel>>,
    warp: Option<Box<dyn Kernel>>,
    /// Without these, the host decodes.
    decoders: Vec<Box<dyn Kernel>>,
    resize_tables: Tables<Layout, ()>,
    warp_table: Growing,
    /// Each comes with the sizes of the result and of the scratch memory.
    decoder_tables: Tables<(Size, Parameters), [usize; 2]>,
    /// One for each place of the largest batch.
    results: Vec<Growing>,
    /// The places' kernels run one after the other, so they share it.
    scratch: Growing,
    /// An `int` for each place, which a kernel sets to leave the decoding to the host.
    faults: Buffer,
    states: States<Vec<Buffer>>,
    /// Holds an output on its way to the host.
    bytes: Vec<u8>,
}

fn are_floats(ports: &[Binding], count: usize) -> bool {
    ports.iter().take(count).all(|binding| binding.port.element == Element::Float32)
}

/// One batch of a plan.
#[derive(Clone, Copy)]
struct Batch<'a> {
    plan: &'a dyn Plan,
    size: usize,
    model: &'a Interface,
}

impl Batch<'_> {
    /// The part of each of `ports` that belongs to this `place`.
    fn parts(self, ports: &[Binding], place: usize) -> impl DoubleEndedIterator<Item = Buffer> {
        ports.iter().map(move |binding| binding.buffer.part(place, self.size))
    }

    /// The parts of the last of `ports` that hold the state of this `place`.
    fn state(self, ports: &[Binding], place: usize) -> impl Iterator<Item = Buffer> {
        self.parts(&ports[ports.len() - self.model.roles.states..], place)
    }

    /// Writes `data` to the input number `input` of this `place`.
    fn write(self, input: usize, place: usize, data: &[f32]) -> Result<()> {
        let Binding { port, buffer } = &self.plan.inputs()[input];
        buffer.part(place, self.size).write(&port.element.encode(data))
    }
}

impl Gpu {
    /// What runs around `plan`, and around the plans for batches of up to `places`.
    pub fn new(
        stage: &StageInterface,
        plan: &dyn Plan,
        places: usize,
        note: &dyn Fn(String),
    ) -> Result<Self> {
        let device = plan.device();
        let model = &stage.model;
        // An unchecked model's ports may have any type.
        let mut sources = if are_floats(plan.inputs(), model.roles.views) {
            preprocessing_kernels(stage)
        } else {
            Vec::new()
        };
        let before = sources.len();
        if are_floats(plan.outputs(), model.decoder.outputs()) {
            sources.extend(decoding_kernels(model));
        }
        let mut kernels = match (!sources.is_empty()).then(|| device.compile(&sources)) {
            Some(Err(error)) if error.kind == Kind::Unavailable => {
                note(format!("pictures and answers are processed on the CPU, which is slower: {error}"));
                Vec::new()
            }
            compiled => compiled.transpose()?.unwrap_or_default(),
        };
        let decoders = kernels.split_off(before.min(kernels.len()));
        let mut kernels = kernels.into_iter();
        let faults = device.allocate(size_of::<i32>() * places, Usage::Flag, "a status flag")?;
        faults.write(&vec![0; faults.size()])?;
        Ok(Self {
            device,
            resize: kernels.next(),
            warp: kernels.next(),
            decoders,
            resize_tables: Tables::default(),
            warp_table: Growing::default(),
            decoder_tables: Tables::default(),
            results: (0..places).map(|_| Growing::default()).collect(),
            scratch: Growing::default(),
            faults,
            states: States::default(),
            bytes: Vec::new(),
        })
    }

    pub fn preprocesses(&self) -> bool {
        self.resize.is_some()
    }

    /// Runs `jobs` in the first places of `plan`, whose batch has this `size`.
    pub fn run(
        &mut self,
        decoding: &Decoding,
        plan: &dyn Plan,
        size: usize,
        jobs: &mut [Job],
        observer: &mut Observer,
    ) -> Result<Vec<Outcome>> {
        let batch = Batch { plan, size, model: &decoding.interface.model };
        self.fill_inputs(batch, jobs, observer)?;
        let states = jobs
            .iter()
            .enumerate()
            .map(|(place, job)| self.load_state(batch, place, job))
            .collect::<Result<Vec<_>>>()?;
        observer.lap("preprocess")?;
        plan.enqueue()?;
        observer.lap("network")?;
        for (place, (job, state)) in jobs.iter().zip(&states).enumerate() {
            batch
                .state(plan.outputs(), place)
                .zip(state)
                .try_for_each(|(from, to)| self.device.copy(&from, to))?;
            self.enqueue_decoders(batch, place, job)?;
        }
        if let Some(meanwhile) = observer.meanwhile.take() {
            meanwhile();
        }

        let outcomes = self.receive(decoding, batch, jobs, observer.keeps_outputs)?;
        for ((job, state), outcome) in jobs.iter().zip(states).zip(&outcomes) {
            if let Some(stream) = job.stream_with_state(batch.model).filter(|_| outcome.is_sound()) {
                self.states.put(stream, state);
            }
        }
        observer.lap("postprocess").map(|()| outcomes)
    }

    /// Queues what fills each job's place of the inputs, but for a stream's state.
    fn fill_inputs(&mut self, batch: Batch, jobs: &[Job], observer: &mut Observer) -> Result<()> {
        let mut resizes = Vec::new();
        let mut warps = Vec::new();
        for (place, job) in jobs.iter().enumerate() {
            let (views, region) = match job.feed {
                Feed::Pictures { views, region } => (views, region),
                Feed::Tensors(tensors) => {
                    Port::check_all(&batch.model.inputs, tensors)?;
                    tensors
                        .iter()
                        .enumerate()
                        .try_for_each(|(input, tensor)| batch.write(input, place, &tensor.data))?;
                    continue;
                }
            };
            let input = &batch.model.pictures()?.input;
            for (view, source) in views[..batch.model.roles.views].iter().enumerate() {
                let surfaces =
                    observer.surfaces.filter(|_| self.preprocesses() && !input.keeps(&source.frame));
                match (surfaces.filter(|_| suits_kernels(&source.in_8_bits())), &region) {
                    (Some(surfaces), Some(region)) => {
                        warps.push(warp::Entry::new(
                            input,
                            Layout::of(&source.in_8_bits()),
                            source.on_device(surfaces)?,
                            region,
                            place,
                        ));
                    }
                    (Some(surfaces), None) if resize::suits(input, source.frame.size()) => {
                        let target = batch.plan.inputs()[view].buffer.part(place, batch.size);
                        resizes.push((input, source, source.on_device(surfaces)?, target));
                    }
                    _ => {
                        let mut data = vec![0.0; input.shape().iter().product()];
                        preprocess(input, source, region.as_ref(), &mut data);
                        batch.write(view, place, &data)?;
                    }
                }
            }
        }
        if !(resizes.is_empty() && warps.is_empty()) {
            observer.lap("upload")?;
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

    /// Queues what gives this `place` the state that `job` starts from. Gives the buffers for its stream's next state.
    fn load_state(&mut self, batch: Batch, place: usize, job: &Job) -> Result<Vec<Buffer>> {
        if matches!(job.feed, Feed::Tensors(_)) {
            return Ok(Vec::new());
        }
        let stream = job.stream_with_state(batch.model);
        let inputs = || batch.state(batch.plan.inputs(), place);
        if let Some(state) = self.states.take(stream) {
            return state
                .iter()
                .zip(inputs())
                .try_for_each(|(from, to)| self.device.copy(from, &to))
                .map(|()| state);
        }
        inputs().try_for_each(|input| self.device.clear(&input))?;
        let allocate = |input: Buffer| self.device.allocate(input.size(), Usage::Device, "a stream's state");
        stream.map_or(Ok(Vec::new()), |_| inputs().map(allocate).collect())
    }

    /// The decoder of `model`, if its kernels run here.
    fn decoder<'a>(&self, model: &'a Interface) -> Option<&'a dyn GpuDecoder> {
        if self.decoders.is_empty() { None } else { model.decoder.on_gpu() }
    }

    fn enqueue_decoders(&mut self, batch: Batch, place: usize, job: &Job) -> Result<()> {
        let Some(decoder) = self.decoder(batch.model) else { return Ok(()) };
        let device = &*self.device;
        let query = job.query();
        let make = || decoder.needs(query).map(|needs| (needs.table, [needs.result, needs.scratch]));
        let (table, &[result, scratch]) =
            self.decoder_tables.get((query.size, query.parameters.clone()), device, make)?;
        let fault = self.faults.part(place, self.results.len());
        let result = self.results[place].at_least(result, device, Usage::Download, "the answer")?;
        let scratch =
            self.scratch.at_least(scratch, device, Usage::Device, "the decoder's scratch memory")?;
        let outputs: Vec<Buffer> =
            batch.parts(batch.plan.outputs(), place).take(batch.model.decoder.outputs()).collect();
        let buffers: Vec<&Buffer> = [table, result, &fault, scratch].into_iter().chain(&outputs).collect();
        self.decoders.iter().try_for_each(|kernel| kernel.launch(&buffers))
    }

    /// For each of so many `places`, the first `count` of the network's outputs.
    fn download(&mut self, batch: Batch, places: usize, count: usize) -> Result<Vec<Vec<Tensor>>> {
        let mut all = vec![Vec::new(); places];
        for (Binding { port, buffer }, one) in
            batch.plan.outputs().iter().zip(&batch.model.outputs).take(count)
        {
            let each = buffer.size() / batch.size;
            self.bytes.resize(each * places, 0);
            buffer.read(0, &mut self.bytes)?;
            for (place, outputs) in all.iter_mut().enumerate() {
                outputs.push(Tensor::new(
                    one.shape.clone(),
                    port.element.floats(&self.bytes[place * each..][..each]),
                ));
            }
        }
        Ok(all)
    }

    /// Waits for the batch, and gives each job's outcome.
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
            self.faults.read(0, bytemuck::cast_slice_mut(&mut is_for_host))?;
            if is_for_host.iter().any(|&flag| flag != 0) {
                self.faults.write(&vec![0; self.faults.size()])?;
            }
        }
        let count = match is_for_host.iter().any(|&flag| flag != 0) {
            _ if keeps_outputs => usize::MAX,
            true => batch.model.decoder.outputs(),
            false => 0,
        };
        let downloaded = self.download(batch, jobs.len(), count)?;
        let each = |(place, (job, outputs)): (usize, (&mut Job, Vec<Tensor>))| {
            let kept = if keeps_outputs { outputs.clone() } else { Vec::new() };
            let answer = match decoder {
                Some(decoder) if is_for_host[place] == 0 => {
                    let result = self.results[place].get();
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
