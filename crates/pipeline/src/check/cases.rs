//! The host's side of the check: the inputs that each stage is run on, and the outputs that it must give.

use engine::{Cpu, Engine};
use graph::{Graph, Tensor};
use report::{Result, error};
use serde::{Deserialize, Serialize};
use tasks::parameters::Parameters;
use tasks::{Interface, Sample, with_zeros};
use vision::card::Size;
use vision::{Frame, Picture, Region};

use super::Check;
use super::scores::ScoreSource;
use crate::PipelineInterface;
use crate::source::Source;
use crate::stage::preprocess;

/// The most crops of real detections that a later stage is checked on.
const MOST_REAL_CROPS: usize = 3;
/// The number of consecutive frames that a recurrent model is checked on.
const FRAMES: usize = 3;

/// What a stage is given in one case.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CaseInput {
    /// The index of the picture or the tensors in [`Checks::samples`].
    pub sample: usize,
    /// The part of the sample's picture that the stage is given; `None` for the whole picture.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub region: Option<Region>,
    /// Whether this is the next frame after the previous case, and starts from that case's recurrent state.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub follows: bool,
}

impl CaseInput {
    /// The whole of the sample with this number.
    pub fn whole(sample: usize) -> Self {
        Self { sample, region: None, follows: false }
    }

    /// The size of the picture that the stage is given: the region's, or else the whole (left) picture's.
    pub(super) fn size(&self, pipeline: &PipelineInterface, samples: &[Sample]) -> Result<Size> {
        let input = samples[self.sample].input();
        let whole = pipeline.pictures(input)?.first().map_or(input.size(), Frame::size);
        Ok(self.region.map_or(whole, |region| region.size))
    }

    /// The inputs of the network of `model`, made on the CPU. An empty `state` stands for zeros.
    pub fn tensors(
        &self,
        pipeline: &PipelineInterface,
        model: &Interface,
        samples: &[Sample],
        state: Vec<Tensor>,
    ) -> Result<Vec<Tensor>> {
        let sample = &samples[self.sample];
        if let Sample::Tensors(tensors) = sample {
            return Ok(tensors.clone());
        }
        let input = &model.pictures()?.input;
        let tensor = |frame: Frame| {
            let mut data = vec![0.0; input.shape().iter().product()];
            preprocess(input, &Source::new(frame, None), self.region.as_ref(), &mut data);
            Tensor::new(input.shape(), data)
        };
        let pictures = pipeline.pictures(sample.input())?.into_iter().take(model.roles.views).map(tensor);
        Ok(with_zeros(&model.inputs, pictures.chain(state).collect()))
    }
}

/// One input, and what a correct engine gives for it.
#[derive(Clone, Debug)]
pub struct Case {
    /// The input.
    pub input: CaseInput,
    /// The network's outputs in fp32. A release of version 0.1 has the first only.
    pub outputs: Vec<Tensor>,
    /// The scores that the network computes before its answer, such as the logits before an argmax.
    /// They are present only if the answer is too uniform to prove anything and the scores are not an output.
    pub scores: Option<Tensor>,
}

/// What computes the expected outputs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reference {
    /// The CPU engine.
    Cpu,
    /// The reference interpreter, which is slow. The CPU engine itself is tested against it.
    Interpreter,
}

/// Gives a graph's outputs for its inputs.
type Runner<'a> = Box<dyn FnMut(Vec<Tensor>) -> Result<Vec<Tensor>> + 'a>;

impl Reference {
    /// Prepares `graph` for this reference, and gives the function that runs it.
    fn runner(self, graph: &Graph) -> Result<Runner<'_>> {
        if self == Self::Interpreter {
            return Ok(Box::new(|inputs| graph::reference::run(graph, &inputs)));
        }
        let mut cpu = Cpu::new(graph)?;
        Ok(Box::new(move |inputs| cpu.infer(inputs)))
    }
}

/// The test cases of a pipeline's stages. They are added in stage order, since crops come from earlier answers.
pub struct Checks<'a> {
    pipeline: &'a PipelineInterface,
    reference: Reference,
    /// The caller's samples, followed by the panning frames that are made from the first sample.
    pub samples: Vec<Sample>,
    /// How many of `samples` were given by the caller.
    given: usize,
    /// The cases of each stage so far.
    pub stages: Vec<Vec<Case>>,
}

/// Makes `frames` pictures by sliding a window across `picture`, like a panning camera.
/// The result is empty if `picture` is too narrow for that.
fn pan(picture: &Picture, frames: usize) -> Vec<Sample> {
    let frame = picture.frame();
    let Size { width, height } = frame.size();
    // An even step keeps a stereo pair's width even.
    let step = (width / 64).max(1) * 2;
    let window = |index: usize| {
        let bytes = frame.bytes().get(index * step * frame.format().bytes()..)?;
        let window =
            Frame::new(frame.format(), width.checked_sub(frames * step)?, height, bytes, frame.stride())
                .ok()?;
        Some(Sample::Picture(window.to_picture()))
    };
    (1..=frames).filter_map(window).collect()
}

/// Two fixed regions of a picture of this `size`, with the aspect ratio of `input`.
/// The second is rotated, and reaches past the picture's edge.
fn made_up_regions(size: Size, input: Size) -> impl Iterator<Item = Region> {
    let [width, height] = [size.width as f64, size.height as f64];
    let fit = (width / input.width as f64).min(height / input.height as f64);
    let region = move |(centre, share, angle): ([f64; 2], f64, f64)| {
        let sides = [input.width, input.height].map(|side| side as f64 * fit * share);
        Region::turned([centre[0] * width, centre[1] * height], sides, angle)
    };
    // Each entry is the centre as a fraction of the picture, the share of the largest size that fits, and radians.
    [([0.45, 0.4], 0.7, 0.0), ([0.6, 0.55], 0.95, 0.3)].into_iter().filter_map(region)
}

impl<'a> Checks<'a> {
    /// Starts the checks of `pipeline` on `samples`, of which there is at least one.
    pub fn new(pipeline: &'a PipelineInterface, samples: Vec<Sample>, reference: Reference) -> Self {
        Self { pipeline, reference, given: samples.len(), samples, stages: Vec::new() }
    }

    /// The check of the stage `index`, whose cases have been added.
    pub fn of(&self, index: usize) -> Check<'_> {
        Check { pipeline: self.pipeline, samples: &self.samples, cases: &self.stages[index] }
    }

    /// The indices of the samples that [`pan`] makes from the first one. The first call adds them.
    fn panning(&mut self) -> std::ops::Range<usize> {
        if let Sample::Picture(picture) = &self.samples[0]
            && self.samples.len() == self.given
        {
            self.samples.extend(pan(picture, FRAMES));
        }
        self.given..self.samples.len()
    }

    /// The crops for the stage `index`, cut from the detections that its source stage is expected to give.
    fn real_crops(&self, index: usize) -> Result<Vec<CaseInput>> {
        let Some(cropper) = &self.pipeline.stages[index].cropper else { return Ok(Vec::new()) };
        let source = self.of(cropper.source);
        let mut crops = Vec::new();
        for case in source.cases {
            let mut answer =
                source.answer(case, &self.pipeline.stages[cropper.source].model, &Parameters::default())?;
            let whole = CaseInput::whole(case.input.sample);
            if let Some(region) = &case.input.region {
                answer.place(region, whole.size(self.pipeline, &self.samples)?);
            }
            let regions = answer
                .detections()
                .unwrap_or_default()
                .iter()
                .filter_map(|detection| cropper.region(detection).ok());
            crops.extend(regions.map(|region| CaseInput { region: Some(region), ..whole }));
        }
        crops.truncate(MOST_REAL_CROPS);
        Ok(crops)
    }

    /// The inputs that the stage `index` is checked on. Fails if there are none.
    fn inputs(&mut self, index: usize) -> Result<Vec<CaseInput>> {
        let stage = &self.pipeline.stages[index];
        let mut inputs = match stage.cropper {
            Some(_) => self.real_crops(index)?,
            None => (0..self.given).map(CaseInput::whole).collect(),
        };
        let first = CaseInput::whole(0);
        if stage.takes_regions() {
            let regions = made_up_regions(
                first.size(self.pipeline, &self.samples)?,
                stage.model.pictures()?.input.size,
            );
            inputs.extend(regions.map(|region| CaseInput { region: Some(region), ..first }));
        } else if stage.model.roles.states > 0 {
            let frames = self.panning().enumerate();
            inputs.extend(
                frames.map(|(step, sample)| CaseInput { follows: step > 0, ..CaseInput::whole(sample) }),
            );
        } else if inputs.len() == 1 && !stage.batch_sizes().is_empty() {
            // Add a second picture. With the same one in every slot, an engine that mixed up a batch would pass.
            inputs.extend(self.panning().last().map(CaseInput::whole));
        }
        if inputs.is_empty() {
            return Err(
                error!(Input, "the check's picture is too small to cut crops from").hint("give a larger one")
            );
        }
        Ok(inputs)
    }

    /// Adds the cases of the next stage, with the outputs that `graph` gives as the expected ones.
    /// Without a graph, the cases have no expected outputs.
    pub fn add_stage(&mut self, graph: Option<&Graph>) -> Result<()> {
        let index = self.stages.len();
        let model = &self.pipeline.stages[index].model;
        let mut runner = graph.map(|graph| self.reference.runner(graph)).transpose()?;
        let mut cases: Vec<Case> = Vec::new();
        for input in self.inputs(index)? {
            let before: &[Tensor] = match cases.last() {
                Some(case) if input.follows => &case.outputs,
                _ => &[],
            };
            let state = before[before.len().saturating_sub(model.roles.states)..].to_vec();
            let tensors = input.tensors(self.pipeline, model, &self.samples, state)?;
            let outputs = runner.as_mut().map(|runner| runner(tensors)).transpose()?.unwrap_or_default();
            let is_usable = |x: &f32| x.is_finite() || model.task.takes_tensors && !x.is_nan();
            if !outputs.iter().take(model.decoder.outputs()).flat_map(|tensor| &tensor.data).all(is_usable) {
                return Err(error!(NotFinite, "the model gives NaN or infinity even in fp32 on the CPU")
                    .hint("check its weights and its preprocessing, or give it real inputs with `--check-input`"));
            }
            cases.push(Case { input, outputs, scores: None });
        }
        self.stages.push(cases);
        if graph.is_some() {
            // Fail now if the task cannot decode the expected outputs.
            let check = self.of(index);
            for case in check.cases {
                check.answer(case, model, &model.decoder.parameters_for_check(&case.outputs))?;
            }
        }
        Ok(())
    }

    /// Fills in [`Case::scores`] for the stage `index`, if its `graph` computes scores that it does not output.
    pub fn add_scores(&mut self, index: usize, graph: &Graph) -> Result<()> {
        let model = &self.pipeline.stages[index].model;
        let Some(ScoreSource::Inner(inner, _)) = ScoreSource::of(graph, model) else { return Ok(()) };
        let mut runner = self.reference.runner(&inner)?;
        for case in &mut self.stages[index] {
            case.scores = runner(case.input.tensors(self.pipeline, model, &self.samples, Vec::new())?)?.pop();
        }
        Ok(())
    }
}
