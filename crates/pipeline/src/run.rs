//! Runs requests through a pipeline's stages, and nests each crop's answer into its detection.

use std::cell::OnceCell;
use std::sync::Arc;

use engine::{Engine, Precision, Timing};
use report::{Error, Kind, Result, error};
use tasks::Stages;
use tasks::detect::{Detection, Detections, Detector};
use tasks::parameters::Parameters;
use tasks::stages::Staged;
use tasks::{Input, Interface, Moment, Prediction, Task, embed};
use vision::card::Size;
use vision::{Frame, Region};

use crate::gallery::{SAME_ABOVE, Sighting};
use crate::source::Source;
use crate::stage::{Feed, Job, RunContext};
use crate::surface::{Surfaces, suits_kernels};
use crate::{PipelineInterface, Prepared, Skip, Stage, StageCounts, Stream, Surface, View};

/// One input, and what is asked about it.
pub struct Request<'a> {
    /// The input.
    pub input: Input<'a>,
    /// The user's parameters, which [`PipelineInterface::admit`] has already checked.
    pub parameters: &'a Parameters,
    /// Which answers are wanted.
    pub view: View,
    /// The stream that the input is a frame of, and the frame's position in time; `None` for a lone input.
    pub stream: Option<(&'a mut Stream, Moment)>,
    /// An earlier answer, whose buffers may be reused.
    pub spare: Option<Prediction>,
    /// The frame's pixels, if [`Pipeline::answer_and_upload`] has put them on the GPU.
    pub surface: Option<Surface>,
}

impl<'a> Request<'a> {
    /// The request for an input that stands alone.
    pub fn new(input: Input<'a>, parameters: &'a Parameters, view: View) -> Self {
        Self { input, parameters, view, stream: None, spare: None, surface: None }
    }
}

/// One stage's answer for a frame or for a crop.
struct StageAnswer {
    /// For a crop, where its detection is: the index among the source stage's answers, and the index in that answer.
    origin: Option<[usize; 2]>,
    /// For a crop: the track that it is part of.
    track: Option<u64>,
    prediction: Prediction,
}

/// A request on its way through the stages.
struct InFlight<'a> {
    request: Request<'a>,
    /// The request's picture, or the two of a stereo pair. Empty for tensors.
    sources: Vec<Source<'a>>,
    /// The answers of each stage so far, or why the request has failed.
    found: Result<Vec<Vec<StageAnswer>>>,
}

/// A frame or a crop that a stage is to run on.
struct StageInput {
    /// The index of its request.
    request_index: usize,
    /// As [`StageAnswer::origin`].
    origin: Option<[usize; 2]>,
    /// For a crop: the track that it is part of.
    track: Option<u64>,
    /// The part of the frame to run on; `None` for the whole frame.
    region: Option<Region>,
    /// An earlier answer, whose buffers may be reused.
    spare: Option<Prediction>,
}

/// A pipeline whose stages are loaded and ready to run.
pub struct Pipeline {
    interface: Arc<PipelineInterface>,
    stages: Vec<Stage>,
    /// `None` if no stage runs on a GPU.
    surfaces: Option<Surfaces>,
}

impl Pipeline {
    /// The pipeline of `stages`, which are those of `interface`. All that run on a GPU must share one device.
    pub fn new(interface: PipelineInterface, stages: Vec<Stage>) -> Self {
        assert_eq!(interface.stages.len(), stages.len(), "each stage is loaded");
        let surfaces = stages.iter().find_map(Stage::device).map(Surfaces::new);
        Self { interface: Arc::new(interface), stages, surfaces }
    }

    /// The pipeline of one `model`, whose `engine` computes in `precision` and takes no batches.
    pub fn of_model(model: Interface, engine: Box<dyn Engine>, precision: Precision) -> Result<Self> {
        let interface = PipelineInterface::of_model("model", model);
        let stage =
            Stage::new(interface.stages[0].clone(), vec![Prepared { batch: 1, engine }], precision, &drop)?;
        Ok(Self::new(interface, vec![stage]))
    }

    /// Everything about the pipeline but its networks: its stages' names, settings and decoders.
    pub fn interface(&self) -> &Arc<PipelineInterface> {
        &self.interface
    }

    /// The loaded stages, in the order in which they run.
    pub fn stages(&mut self) -> &mut [Stage] {
        &mut self.stages
    }

    /// Each stage's counts.
    pub fn counts(&self) -> Vec<Arc<StageCounts>> {
        self.stages.iter().map(|stage| stage.counts.clone()).collect()
    }

    /// The engine of a single model, for running it on raw tensors. Fails for a pipeline file.
    pub fn engine(&mut self) -> Result<&mut dyn Engine> {
        if self.interface.is_pipeline {
            Err(PipelineInterface::takes_no_tensors())
        } else {
            Ok(self.stages[0].engine())
        }
    }

    /// Whether any stage preprocesses frames on a GPU.
    pub fn preprocesses_on_a_gpu(&self) -> bool {
        self.stages.iter().any(Stage::preprocesses_on_a_gpu)
    }

    /// How many requests are worth answering together: the largest batch of a whole-frame stage that sets `batch`.
    pub fn largest_batch(&self) -> usize {
        let whole_frame =
            self.interface.whole_frame(View::All).filter(|(_, stage)| stage.model.batch.is_some());
        whole_frame.map(|(index, _)| self.stages[index].largest_batch()).max().unwrap_or(1)
    }

    /// The answer for `input` in the pipeline's default view.
    pub fn predict(&mut self, input: Input, parameters: &Parameters) -> Result<Prediction> {
        self.answer(Request::new(input, parameters, self.interface.default_view()))
    }

    /// The answer to `request`.
    pub fn answer(&mut self, request: Request) -> Result<Prediction> {
        self.answer_all(vec![request]).remove(0)
    }

    /// The answer to each of `requests`. Frames and crops of different requests are batched together.
    pub fn answer_all(&mut self, requests: Vec<Request>) -> Vec<Result<Prediction>> {
        run(&self.interface, &mut self.stages, requests, &mut RunContext::new(self.surfaces.as_ref()))
    }

    /// The answer to `request`. While a GPU computes it, the frame that `next` gives is uploaded.
    /// Also gives the uploaded frame, for the next request's `surface`; `None` if nothing was uploaded.
    pub fn answer_and_upload<'a>(
        &mut self,
        request: Request,
        next: impl FnOnce() -> Option<Frame<'a>>,
    ) -> Result<(Prediction, Option<Surface>)> {
        let uploaded = OnceCell::new();
        let mut context = RunContext::new(self.surfaces.as_ref());
        if !self.interface.is_stereo()
            && let Some(surfaces) = &self.surfaces
        {
            context.while_gpu_runs = Some(Box::new(|| {
                uploaded.get_or_init(|| {
                    next().filter(suits_kernels).map(|frame| surfaces.upload_meanwhile(&frame))
                });
            }));
        }
        let answer = run(&self.interface, &mut self.stages, vec![request], &mut context).remove(0)?;
        drop(context);
        match uploaded.into_inner().flatten() {
            // With no memory for a second frame, the next one is uploaded when its own run starts.
            Some(Err(error)) if error.kind == Kind::OutOfMemory => Ok((answer, None)),
            surface => Ok((answer, surface.transpose()?)),
        }
    }

    /// Answers `request` and times each step, such as preprocessing. It waits for the GPU after every step.
    pub fn profile(&mut self, request: Request) -> Result<(Prediction, Vec<Timing>)> {
        let mut context = RunContext::new(self.surfaces.as_ref());
        context.start_timing(self.interface.is_pipeline);
        let answer = run(&self.interface, &mut self.stages, vec![request], &mut context).remove(0)?;
        Ok((answer, context.into_timings()))
    }
}

/// Answers `requests` one stage at a time, so that a stage can batch the frames or crops of all requests together.
fn run(
    interface: &Arc<PipelineInterface>,
    stages: &mut [Stage],
    requests: Vec<Request>,
    context: &mut RunContext,
) -> Vec<Result<Prediction>> {
    let mut in_flight: Vec<InFlight> =
        requests.into_iter().map(|request| InFlight::begin(interface, request)).collect();
    for (index, stage) in stages.iter_mut().enumerate() {
        let mut inputs = Vec::new();
        for (request_index, work) in in_flight.iter_mut().enumerate() {
            work.add_inputs(interface, index, request_index, &stage.counts, &mut inputs);
        }
        if inputs.is_empty() {
            continue;
        }
        let parameters: Vec<Parameters> = in_flight
            .iter()
            .map(|work| interface.parameters_of(index, work.request.view, work.request.parameters))
            .collect();
        let jobs = inputs
            .iter_mut()
            .map(|input| in_flight[input.request_index].job(input, &parameters[input.request_index]))
            .collect();
        let answers = stage.answer(jobs, context);
        for (input, answer) in inputs.into_iter().zip(answers) {
            let parameters = &parameters[input.request_index];
            in_flight[input.request_index].store_answer(interface, index, input, parameters, answer);
        }
    }
    in_flight.into_iter().map(|work| work.finish(interface)).collect()
}

impl<'a> InFlight<'a> {
    /// Starts `request`: finds its pictures, and begins a new frame on its stream.
    fn begin(interface: &Arc<PipelineInterface>, mut request: Request<'a>) -> Self {
        let frames = match interface.pictures(request.input) {
            Ok(frames) => frames,
            Err(error) => return Self { request, sources: Vec::new(), found: Err(error) },
        };
        let sources = frames.into_iter().map(|frame| Source::new(frame, request.surface.take())).collect();
        let mut work =
            Self { request, sources, found: Ok(interface.stages.iter().map(|_| Vec::new()).collect()) };
        let size = work.size();
        if let Some((stream, _)) = &mut work.request.stream {
            stream.begin(size, interface, work.request.view, work.request.parameters);
        }
        work
    }

    /// The size of the request's picture; 0x0 for tensors.
    fn size(&self) -> Size {
        self.sources.first().map_or(self.request.input.size(), |source| source.frame.size())
    }

    /// Adds to `inputs` this request's frame or crops that the stage `index` must run on.
    /// A skipped detection is counted in `counts`. A settled track gets its voted answer without a run.
    fn add_inputs(
        &mut self,
        interface: &PipelineInterface,
        index: usize,
        request_index: usize,
        counts: &StageCounts,
        inputs: &mut Vec<StageInput>,
    ) {
        let Ok(found) = &mut self.found else { return };
        let stage = &interface.stages[index];
        if interface.running(self.request.view).all(|(running, _)| running != index) {
            return;
        }
        let Some(cropper) = &stage.cropper else {
            // Reuse this stage's part of the spare answer, or all of the spare answer if the view is one stage.
            let staged =
                self.request.spare.as_mut().and_then(|spare| spare.answer_mut()?.get_mut::<Staged>());
            let spare = staged.and_then(|staged| staged.stages.take(&stage.name));
            let spare = spare.or_else(|| self.request.spare.take_if(|_| self.request.view != View::All));
            return inputs.push(StageInput { request_index, origin: None, track: None, region: None, spare });
        };
        // Scoring against ground truth uses only the whole-frame stage, so its many weak detections are not cropped.
        if self.request.parameters.scoring {
            return;
        }
        let skips_settled = stage.keys.until_settled == Some(true);
        let stream = if skips_settled { self.request.stream.as_ref() } else { None };
        let (earlier, from_this_stage) = found.split_at_mut(index);
        let mut crops_left = stage.keys.max_crops.unwrap_or(usize::MAX);
        for (place, source) in earlier[cropper.source].iter().enumerate() {
            for (rank, detection) in source.prediction.detections().unwrap_or_default().iter().enumerate() {
                // The best detection inside a tracked crop inherits that track, as a plate does from its car.
                let track = if rank == 0 { detection.track.or(source.track) } else { detection.track };
                let origin = Some([place, rank]);
                let settled = stream.zip(track).and_then(|((stream, _), track)| stream.settled(index, track));
                match (cropper.region(detection), settled) {
                    (Err(reason @ Skip::Class), _) | (Err(reason), None) => counts.add_skip(reason),
                    (_, Some(prediction)) => {
                        counts.add_skip(Skip::Settled);
                        from_this_stage[0].push(StageAnswer { origin, track, prediction });
                    }
                    (Ok(_), None) if crops_left == 0 => counts.add_skip(Skip::Limit),
                    (Ok(region), None) => {
                        crops_left -= 1;
                        inputs.push(StageInput {
                            request_index,
                            origin,
                            track,
                            region: Some(region),
                            spare: None,
                        });
                    }
                }
            }
        }
    }

    /// The stage's job for `input`, which is one of this request's inputs.
    fn job<'b>(&'b self, input: &mut StageInput, parameters: &'b Parameters) -> Job<'b> {
        let feed = match self.request.input {
            Input::Tensors(tensors) => Feed::Tensors(tensors),
            _ => Feed::Pictures { views: &self.sources, region: input.region },
        };
        let stream = self.request.stream.as_ref().map(|(stream, _)| &stream.id);
        Job { feed, parameters, stream, spare: input.spare.take() }
    }

    /// Stores the `answer` of the stage `index` for `input`, in the coordinates of the whole frame.
    /// In a stream, whole-frame detections get their tracks, and a tracked crop's label is voted on.
    fn store_answer(
        &mut self,
        interface: &PipelineInterface,
        index: usize,
        input: StageInput,
        parameters: &Parameters,
        answer: Result<Prediction>,
    ) {
        let size = self.size();
        let Ok(found) = &mut self.found else { return };
        let mut prediction = match answer {
            Ok(prediction) => prediction,
            Err(error) => return self.found = Err(interface.in_stage(index, error)),
        };
        let model = &interface.stages[index].model;
        if let Some(region) = &input.region {
            prediction.place(region, size);
        }
        if let Some((stream, moment)) = &mut self.request.stream {
            match (input.origin, input.track, model.decoder.get::<Detector>()) {
                (None, _, Some(detector)) => {
                    stream.track(index, detector, parameters, *moment, &mut prediction)
                }
                (Some(_), Some(track), _) if model.task.has_label => {
                    prediction = stream.vote(index, track, prediction)
                }
                _ => {}
            }
        }
        found[index].push(StageAnswer { origin: input.origin, track: input.track, prediction });
    }

    /// Gives a new track its old ID back, if an embedding stage matches it to a lost track.
    fn find_lost_tracks(&mut self, interface: &PipelineInterface) {
        let (Ok(found), Some((stream, moment))) = (&mut self.found, &mut self.request.stream) else { return };
        for (index, stage) in interface.running(self.request.view) {
            let Some(cropper) = &stage.cropper else { continue };
            if stage.model.task != Task::new(&embed::TASK) {
                continue;
            }
            let (earlier, from_this_stage) = found.split_at_mut(index);
            let [StageAnswer { origin: None, prediction: source, .. }] = &mut earlier[cropper.source][..]
            else {
                continue;
            };
            let Some(detections) = source.answer_mut().and_then(|answer| answer.get_mut::<Detections>())
            else {
                continue;
            };
            let sighting = |detection: &Detection| {
                let crop = from_this_stage[0].iter().find(|crop| crop.track == detection.track);
                Some(Sighting {
                    track: detection.track?,
                    class: detection.id,
                    embedding: crop.and_then(|crop| crop.prediction.embedding()),
                })
            };
            let sightings: Vec<Sighting> = detections.all.iter().filter_map(sighting).collect();
            let same_above = stage.keys.same_above.unwrap_or(SAME_ABOVE);
            for (new, old) in stream.recognise([cropper.source, index], *moment, &sightings, same_above) {
                for detection in &mut detections.all {
                    if detection.track == Some(new) {
                        detection.track = Some(old);
                    }
                }
            }
        }
    }

    /// Nests each crop's answer into the detection that the crop came from, and gives the request's answer.
    fn finish(mut self, interface: &PipelineInterface) -> Result<Prediction> {
        self.find_lost_tracks(interface);
        let size = self.size();
        let mut found = self.found?;
        let mut whole_frame = Stages::default();
        let mut fault: Option<Error> = None;
        for (index, stage) in interface.stages.iter().enumerate().rev() {
            for StageAnswer { origin, prediction, .. } in found.pop().unwrap_or_default() {
                fault = prediction.fault.clone().map(|error| interface.in_stage(index, error)).or(fault);
                let stages = match stage.cropper.as_ref().zip(origin) {
                    Some((cropper, [place, rank])) => {
                        let source = found[cropper.source][place].prediction.answer_mut();
                        let detections = source.and_then(|source| source.get_mut::<Detections>());
                        &mut detections.expect("a crop's source holds detections of its own").all[rank].stages
                    }
                    None => &mut whole_frame,
                };
                stages.put_first(stage.name.clone(), prediction);
            }
        }
        let mut prediction = match self.request.view {
            View::All => {
                Prediction::new(interface.task_of(View::All), Box::new(Staged { size, stages: whole_frame }))
            }
            View::Stage(index) => {
                let name = &interface.stages[index].name;
                whole_frame
                    .take(name)
                    .ok_or_else(|| error!(Usage, "`{name}` does not run on the whole frame"))?
            }
        };
        prediction.fault = fault;
        prediction.is_of_left_half = interface.is_stereo() && matches!(self.request.input, Input::Frame(_));
        Ok(prediction)
    }
}
