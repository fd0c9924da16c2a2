//! One loaded model: preprocessing, the network and decoding, for a batch of frames or regions at a time.

mod context;
mod gpu;
mod host;
mod resize;
mod warp;

use std::rc::Rc;
use std::sync::Arc;

use engine::device::{Device, KernelSource};
use engine::{Engine, Precision};
use graph::Tensor;
use report::{Result, error};
use tasks::parameters::Parameters;
use tasks::{Input, Interface, Part, Prediction, Query};
use vision::card::Size;
use vision::{Preprocess, Region};

use crate::source::Source;
use crate::stream::StreamId;
use crate::{StageCounts, StageInterface};
pub(crate) use context::RunContext;
use gpu::Gpu;
use host::Host;

/// The input for one slot of a batch.
#[derive(Clone, Copy)]
pub(crate) enum Feed<'a> {
    /// A picture or a stereo pair, or this region of the first picture.
    Pictures { views: &'a [Source<'a>], region: Option<Region> },
    /// A tensor for each of the network's inputs, its states included.
    Tensors(&'a [Tensor]),
}

/// One answer that a stage is to give.
pub(crate) struct Job<'a> {
    pub feed: Feed<'a>,
    pub parameters: &'a Parameters,
    /// The stream whose recurrent state the job continues from. With no stream, the state is zeros.
    pub stream: Option<&'a StreamId>,
    /// An earlier answer, whose buffers may be reused.
    pub spare: Option<Prediction>,
}

impl<'a> Job<'a> {
    /// What the decoder needs to know about the job: the parameters, and the picture's size (0x0 for tensors).
    fn query(&self) -> Query<'a> {
        let size = match self.feed {
            Feed::Pictures { views, region } => region.map_or(views[0].frame.size(), |region| region.size),
            Feed::Tensors(_) => Size { width: 0, height: 0 },
        };
        Query { size, parameters: self.parameters }
    }

    /// The stream whose recurrent state the job reads and writes; `None` if the job uses no stored state.
    fn stream_with_state(&self, model: &Interface) -> Option<&'a StreamId> {
        // Raw tensors include the state inputs.
        let uses_state = model.roles.states > 0 && matches!(self.feed, Feed::Pictures { .. });
        if uses_state { self.stream } else { None }
    }
}

/// Fills `data` on the CPU with the input for `source`, or for a `region` of it.
pub(crate) fn preprocess(input: &Preprocess, source: &Source, region: Option<&Region>, data: &mut [f32]) {
    match region {
        Some(region) => input.fill_from_region(&source.in_rgb(), region, data),
        None => input.fill_from(&source.frame, data),
    }
}

/// The result of one slot of a batch.
pub(crate) struct Outcome {
    pub answer: Result<Prediction>,
    /// All of the network's outputs, if the [`RunContext`] keeps them.
    pub outputs: Vec<Tensor>,
}

impl Outcome {
    /// Whether the answer has no fault, so that the stream may keep the recurrent state of this run.
    fn is_sound(&self) -> bool {
        self.answer.as_ref().is_ok_and(|answer| answer.fault.is_none())
    }
}

/// What is needed to decode a network's outputs on the host, whichever device ran the network.
struct Decoding {
    interface: StageInterface,
    precision: Precision,
}

impl Decoding {
    /// Decodes `outputs` into the answer to `job`.
    /// For a raw-tensor task, NaN or infinity from a finite input is no error, but is recorded as the answer's `fault`.
    fn decode(&self, outputs: Vec<Tensor>, job: &mut Job) -> Result<Prediction> {
        let model = &self.interface.model;
        let has_finite_input = || match job.feed {
            Feed::Tensors(tensors) => Input::Tensors(tensors).is_finite(),
            Feed::Pictures { .. } => true,
        };
        let mut fault = None;
        let mut decoded = outputs.iter().take(model.decoder.outputs());
        if model.task.takes_tensors
            && let Some(index) = decoded.position(|output| self.precision.shows_numerical_failure(output))
            && has_finite_input()
        {
            let hint = match self.precision.is_half() {
                true => "this is probably an overflow, so use `--precision fp32`",
                false => "check the input's values and units",
            };
            let name = &model.outputs[index].name;
            fault = Some(error!(NotFinite, "the output `{name}` holds NaN or infinity").hint(hint));
        }
        let query = job.query();
        let mut prediction =
            model.decode(outputs, query, job.spare.as_mut().and_then(Prediction::answer_mut))?;
        prediction.fault = fault;
        Ok(prediction)
    }
}

/// A network that is prepared for one batch size.
pub struct Prepared {
    /// The batch size.
    pub batch: usize,
    /// The network.
    pub engine: Box<dyn Engine>,
}

/// Where a stage's network runs, with what the stage keeps there between runs.
enum Executor {
    Host(Host),
    Gpu(Box<Gpu>),
}

/// One loaded model of a pipeline, which is ready to answer.
pub struct Stage {
    decoding: Decoding,
    /// The network at each batch size, in ascending order from 1.
    networks: Vec<Prepared>,
    executor: Executor,
    pub(crate) counts: Arc<StageCounts>,
}

/// Every kernel that a GPU runs around the network of `stage`.
pub fn kernels(stage: &StageInterface) -> Vec<KernelSource> {
    gpu::preprocessing_kernels(stage)
        .into_iter()
        .chain(gpu::decoding_kernels(&stage.model))
        .chain([crate::surface::yuv_kernel()])
        .collect()
}

/// Chooses the batch size for `jobs` waiting jobs, and gives its index among the ascending `sizes`.
/// That is the smallest size that holds them all, or a smaller one if that batch would be less than half full.
fn batch_for(sizes: impl Iterator<Item = usize>, jobs: usize) -> usize {
    let mut best = 0;
    for (index, size) in sizes.enumerate().take_while(|&(_, size)| size <= 2 * jobs) {
        best = index;
        if size >= jobs {
            break;
        }
    }
    best
}

impl Stage {
    /// The stage that runs `networks`, which compute in `precision` and start with a batch of 1.
    /// If pictures cannot be processed on the networks' GPU, `note` is called with a message for the user.
    pub fn new(
        interface: StageInterface,
        networks: Vec<Prepared>,
        precision: Precision,
        note: &dyn Fn(String),
    ) -> Result<Self> {
        assert!(
            networks[0].batch == 1 && networks.is_sorted_by_key(|network| network.batch),
            "batch sizes rise from 1"
        );
        let executor = match networks[0].engine.plan() {
            Some(plan) => {
                Executor::Gpu(Box::new(Gpu::new(&interface, plan, networks[networks.len() - 1].batch, note)?))
            }
            None => Executor::Host(Host::default()),
        };
        Ok(Self { decoding: Decoding { interface, precision }, networks, executor, counts: Arc::default() })
    }

    /// The stage's name and settings, how it crops, and how its model's outputs are decoded.
    pub fn interface(&self) -> &StageInterface {
        &self.decoding.interface
    }

    /// The stage's network for a batch size of 1.
    pub fn engine(&mut self) -> &mut dyn Engine {
        &mut *self.networks[0].engine
    }

    /// The stage's network at each batch size, in ascending order.
    pub fn networks(&mut self) -> &mut [Prepared] {
        &mut self.networks
    }

    pub(crate) fn largest_batch(&self) -> usize {
        self.networks[self.networks.len() - 1].batch
    }

    /// The GPU that the stage's network runs on; `None` if it runs on the CPU.
    pub(crate) fn device(&self) -> Option<Rc<dyn Device>> {
        self.networks[0].engine.plan().map(|plan| plan.device())
    }

    pub(crate) fn preprocesses_on_a_gpu(&self) -> bool {
        matches!(&self.executor, Executor::Gpu(gpu) if gpu.preprocesses())
    }

    /// Runs `jobs` as one batch. `network` is an index into [`Self::networks`], and so chooses the batch size.
    pub(crate) fn run_batch(
        &mut self,
        network: usize,
        jobs: &mut [Job],
        context: &mut RunContext,
    ) -> Result<Vec<Outcome>> {
        self.counts.add_batch();
        context.enter(&self.decoding.interface.name);
        let Prepared { batch, engine } = &mut self.networks[network];
        match (&mut self.executor, engine.plan()) {
            (Executor::Gpu(gpu), Some(plan)) => gpu.run(&self.decoding, plan, *batch, jobs, context),
            (Executor::Host(host), None) => host.run(&self.decoding, &mut **engine, *batch, jobs, context),
            _ => unreachable!("a stage's networks share one device"),
        }
    }

    /// The answer to each of `jobs`, from as few batches as fit them. If a batch fails, all remaining jobs fail too.
    fn run(&mut self, mut jobs: &mut [Job], context: &mut RunContext) -> Vec<Result<Prediction>> {
        let mut answers = Vec::with_capacity(jobs.len());
        while !jobs.is_empty() {
            let network = batch_for(self.networks.iter().map(|network| network.batch), jobs.len());
            let count = self.networks[network].batch.min(jobs.len());
            match self.run_batch(network, &mut jobs[..count], context) {
                Ok(outcomes) => answers.extend(outcomes.into_iter().map(|outcome| outcome.answer)),
                Err(error) => {
                    answers.extend(jobs.iter().map(|_| Err(error.clone())));
                    break;
                }
            }
            jobs = &mut jobs[count..];
        }
        answers
    }

    /// The answer to each of `jobs`.
    /// If the model uses tiles or windows, each picture is split into parts, and the parts' answers are joined.
    pub(crate) fn answer(&mut self, mut jobs: Vec<Job>, context: &mut RunContext) -> Vec<Result<Prediction>> {
        self.counts.add_inputs(jobs.len());
        let decoder = self.interface().model.decoder.clone();
        let Some(in_parts) = decoder.in_parts() else { return self.run(&mut jobs, context) };
        let splits: Vec<_> = jobs.iter().map(|job| in_parts.split(job.query().size)).collect();
        let mut pieces = Vec::new();
        for (job, parts) in jobs.iter().zip(&splits) {
            pieces.extend(parts.iter().flatten().map(|part| {
                let mut feed = job.feed;
                if let (Feed::Pictures { region, .. }, Some(part)) = (&mut feed, part) {
                    *region = Some(region.map_or(*part, |crop| part.within(&crop)));
                }
                Job { feed, parameters: job.parameters, stream: None, spare: None }
            }));
        }
        let mut answers = self.run(&mut pieces, context).into_iter();
        let task = self.interface().model.task;
        let join = |(job, regions): (&Job, Result<Vec<Option<Region>>>)| {
            let regions = regions?;
            // Take all of this job's answers before looking for an error, so that the next job starts at its own.
            let of_parts: Vec<_> = answers.by_ref().take(regions.len()).collect();
            let mut of_parts = of_parts.into_iter().collect::<Result<Vec<_>>>()?;
            if regions == [None] {
                return Ok(of_parts.remove(0));
            }
            let answers =
                of_parts.iter_mut().map(|part| part.answer_mut().expect("a new answer is not shared"));
            let parts = regions.into_iter().zip(answers).map(|(region, answer)| Part { region, answer });
            Ok(Prediction::new(task, in_parts.join(parts.collect(), job.query())?))
        };
        jobs.iter().zip(splits).map(join).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_is_at_least_half_full() {
        let sizes = [1, 4, 16];
        let chosen = [1, 2, 4, 5, 7, 8, 16, 40].map(|jobs| sizes[batch_for(sizes.into_iter(), jobs)]);
        assert_eq!(chosen, [1, 4, 4, 4, 4, 16, 16, 16]);
        assert_eq!(batch_for([1, 2].into_iter(), 1), 0);
    }
}
