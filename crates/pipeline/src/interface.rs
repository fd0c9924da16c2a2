//! Describes a pipeline without its networks: its stages, the inputs that it takes and the answers that it gives.

use std::sync::Arc;

use report::{Result, error};
use tasks::files::{File, OVERLAY};
use tasks::parameters::Parameters;
use tasks::{Input, Interface, Prediction, Sample, Task, stages};
use vision::card::Size;
use vision::{Frame, Picture, Region};

use crate::crop::Cropper;
use crate::file::StageKeys;

/// The most crops or tiles in a batch, unless a card sets `batch`.
pub(crate) const USUAL_BATCH: usize = 16;
/// The most pixels in a batch of crops or tiles. A larger batch costs memory, and is no faster on any Jetson.
const USUAL_PIXELS: usize = 1 << 21;
/// The ratio of each prepared batch size to the one before.
const BATCH_STEP: usize = 4;

/// Everything about one stage but its network.
#[derive(Clone)]
pub struct StageInterface {
    /// The stage's name.
    pub name: Arc<str>,
    /// The keys of its `[[stage]]` table in the pipeline file.
    pub keys: StageKeys,
    /// Its model's task, ports and decoder.
    pub model: Interface,
    /// How the stage crops the detections of an earlier stage; `None` if it runs on the whole frame.
    pub(crate) cropper: Option<Cropper>,
}

impl StageInterface {
    /// Whether the stage runs on parts of the frame: crops, tiles or sliding windows.
    pub fn takes_regions(&self) -> bool {
        self.cropper.is_some() || self.model.decoder.in_parts().is_some()
    }

    /// The batch sizes above 1 that the stage's network is prepared for on a GPU, in ascending order.
    pub fn batch_sizes(&self) -> Vec<usize> {
        let Some(recipe) = &self.model.recipe else { return Vec::new() };
        let steps = || std::iter::successors(Some(BATCH_STEP), |size| Some(size * BATCH_STEP));
        let pixels = recipe.input.size.width * recipe.input.size.height;
        match self.model.batch {
            Some(1) => Vec::new(),
            Some(largest) => steps().take_while(|&size| size < largest).chain([largest]).collect(),
            None if !self.takes_regions() => Vec::new(),
            None => {
                steps().take_while(|&size| size <= USUAL_BATCH && size * pixels <= USUAL_PIXELS).collect()
            }
        }
    }

    /// The parts of a picture of this size that each take one run of the network. `None` is the whole picture.
    pub(crate) fn parts(&self, size: Size) -> Result<Vec<Option<Region>>> {
        self.model.decoder.in_parts().map_or_else(|| Ok(vec![None]), |parts| parts.split(size))
    }
}

/// Which of a pipeline's answers a caller gets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum View {
    /// The answer of every whole-frame stage, each under its stage's name.
    All,
    /// The answer of the whole-frame stage with this index alone, in the form of its task.
    Stage(usize),
}

/// Describes a pipeline's stages, without their networks.
#[derive(Clone)]
pub struct PipelineInterface {
    /// The stages. Each comes after the stage whose detections it crops.
    pub stages: Vec<StageInterface>,
    /// Whether the stages come from a pipeline file, and not from a single model. The default view is then `All`.
    pub is_pipeline: bool,
}

impl PipelineInterface {
    /// The pipeline of one `model`, which is called `name`.
    pub fn of_model(name: &str, model: Interface) -> Self {
        let keys = StageKeys { name: name.to_owned(), ..StageKeys::default() };
        Self {
            stages: vec![StageInterface { name: name.into(), keys, model, cropper: None }],
            is_pipeline: false,
        }
    }

    /// The model of the first stage.
    pub fn first(&self) -> &Interface {
        &self.stages[0].model
    }

    /// The only model, if the user named a single model; `None` for a pipeline file.
    pub fn single(&self) -> Option<&Interface> {
        (!self.is_pipeline).then(|| self.first())
    }

    /// The default view, for a caller who names no task.
    pub fn default_view(&self) -> View {
        if self.is_pipeline { View::All } else { View::Stage(0) }
    }

    /// The task of the answer in the default view.
    pub fn task(&self) -> Task {
        self.task_of(self.default_view())
    }

    /// The model whose answer `view` gives, if it gives only one.
    pub fn model_of(&self, view: View) -> Option<&Interface> {
        if let View::Stage(index) = view { Some(&self.stages[index].model) } else { None }
    }

    /// The task of the answer in `view`.
    pub fn task_of(&self, view: View) -> Task {
        self.model_of(view).map_or(Task::new(&stages::TASK), |model| model.task)
    }

    /// The view for a caller who wants an answer of `task`; `None` unless exactly one whole-frame stage has that task.
    /// The task of pipelines themselves always gives [`View::All`].
    pub fn view_for(&self, task: Task) -> Option<View> {
        if task.is_pipeline() {
            return Some(View::All);
        }
        let mut fitting = self.whole_frame(View::All).filter(|(_, stage)| stage.model.task == task);
        let (index, _) = fitting.next()?;
        fitting.next().is_none().then_some(View::Stage(index))
    }

    /// The view for `task`, or why the pipeline `name` has none.
    pub fn view(&self, task: Task, name: &str) -> Result<View> {
        self.view_for(task).ok_or_else(|| self.task().refusal(task, name))
    }

    /// The view and the model of the first whole-frame stage whose answers can be scored against ground truth.
    pub fn scored(&self) -> Result<(View, &Interface)> {
        let scorable: Vec<_> =
            self.whole_frame(View::All).filter(|(_, stage)| stage.model.task.truth.is_some()).collect();
        match (&scorable[..], self.single()) {
            ([(index, stage), ..], _) => Ok((View::Stage(*index), &stage.model)),
            (_, Some(model)) => {
                Err(error!(Usage, "the answers of a model for `{}` cannot be scored", model.task))
            }
            (_, None) => Err(error!(Usage, "none of the pipeline's whole-frame stages can be scored")),
        }
    }

    /// The whole-frame stages that answer in `view`, with their indices.
    pub fn whole_frame(&self, view: View) -> impl Iterator<Item = (usize, &StageInterface)> {
        self.running(view).filter(|(_, stage)| stage.cropper.is_none())
    }

    /// The stages that run for `view`, with their indices: the chosen stages, and all that descend from them.
    pub(crate) fn running(&self, view: View) -> impl Iterator<Item = (usize, &StageInterface)> {
        let source = |&index: &usize| Some(self.stages[index].cropper.as_ref()?.source);
        self.stages.iter().enumerate().filter(move |&(index, _)| match view {
            View::All => true,
            View::Stage(wanted) => {
                std::iter::successors(Some(index), source).any(|ancestor| ancestor == wanted)
            }
        })
    }

    /// Whether a later stage runs on the detections of the stage `index`.
    pub fn is_source(&self, index: usize) -> bool {
        self.stages.iter().filter_map(|stage| stage.cropper.as_ref()).any(|cropper| cropper.source == index)
    }

    /// Whether a stage takes a stereo pair. The other stages are then given the left picture.
    pub fn is_stereo(&self) -> bool {
        self.stages.iter().any(|stage| stage.model.roles.views == 2)
    }

    /// The `parameters` that the stage `index` gets in `view`.
    /// A parameter goes to the whole-frame stages that take it. If none takes it, it goes to the crop stages that do.
    pub(crate) fn parameters_of(&self, index: usize, view: View, parameters: &Parameters) -> Parameters {
        let stage = &self.stages[index];
        let is_taken_before =
            |name: &str| self.whole_frame(view).any(|(_, stage)| stage.model.task.takes(name));
        parameters
            .only(|name| stage.model.task.takes(name) && (stage.cropper.is_none() || !is_taken_before(name)))
    }

    /// Whether a stage that runs for `view` takes the parameter `name`.
    pub fn takes(&self, view: View, name: &str) -> bool {
        self.running(view).any(|(_, stage)| stage.model.task.takes(name))
    }

    /// Fails if no stage of `view` takes one of the `parameters`, or if a stage rejects the value that it gets.
    pub fn admit(&self, view: View, parameters: &Parameters) -> Result<()> {
        if let Some(name) = parameters.names().find(|name| !self.takes(view, name)) {
            let what = match self.single() {
                Some(model) => format!("a model whose task is `{}`", model.task),
                None => "any of the stages that answer".to_owned(),
            };
            return Err(error!(Input, "`{name}` does not apply to {what}").hint("leave it out"));
        }
        self.running(view).try_for_each(|(index, stage)| {
            let admitted = stage.model.decoder.admit(&self.parameters_of(index, view, parameters));
            admitted.map_err(|error| self.in_stage(index, error))
        })
    }

    /// Prefixes `error` with the name of the stage `index`. A single model's error stays as it is.
    pub fn in_stage(&self, index: usize, error: report::Error) -> report::Error {
        if self.is_pipeline { error.within(format!("stage `{}`", self.stages[index].name)) } else { error }
    }

    /// Fails unless the pipeline takes `input`, and each stage would get pixels in the units that it was trained on.
    pub fn admit_input(&self, input: Input) -> Result<()> {
        for frame in self.pictures(input)? {
            for (index, stage) in self.stages.iter().enumerate() {
                stage.model.pictures()?.input.admit(&frame).map_err(|error| self.in_stage(index, error))?;
            }
        }
        Ok(())
    }

    /// The error for a pipeline that is given tensors.
    pub fn takes_no_tensors() -> report::Error {
        error!(Input, "a pipeline takes pictures, and no tensors")
            .hint("to give tensors to one of its models, name that model")
    }

    /// The one or two pictures in `input`; none if it is tensors.
    /// A stereo pipeline takes a single frame as the left and the right picture side by side.
    pub(crate) fn pictures<'a>(&self, input: Input<'a>) -> Result<Vec<Frame<'a>>> {
        match (input, self.is_stereo()) {
            (Input::Frame(frame), false) => self.first().pictures().map(|_| vec![frame]),
            (Input::Frame(frame), true) => Ok(frame.halves()?.into()),
            (Input::Pair([left, right]), true) if left.size() == right.size() => Ok(vec![left, right]),
            (Input::Pair([left, right]), true) => Err(error!(
                Input,
                "the left picture is {}, and the right one is {}",
                left.size(),
                right.size()
            )
            .hint("a stereo pair has one size")),
            (Input::Pair(_), false) => Err(error!(Input, "the model takes one picture, and no stereo pair")),
            (Input::Tensors(_), _) if self.is_pipeline => Err(Self::takes_no_tensors()),
            (Input::Tensors(_), _) => Ok(Vec::new()),
        }
    }

    /// A sample input: `picture` converted to the model's pixel units, or random tensors for a model without pictures.
    pub fn example(&self, picture: impl FnOnce() -> Picture) -> Sample {
        /// The disparity of the made-up stereo pair, in pixels.
        const DISPARITY: usize = 8;
        let Some(recipe) = &self.first().recipe else { return Sample::random(&self.first().inputs) };
        let mut picture = picture();
        let Size { width, height } = picture.size();
        if self.is_stereo() && width > DISPARITY {
            // Each RGB row is laid beside a shifted copy of itself, which makes a side-by-side stereo pair.
            let both = |row: &'_ [u8]| [&row[..row.len() - 3 * DISPARITY], &row[3 * DISPARITY..]].concat();
            let pixels = picture.pixels().chunks(3 * width).flat_map(both).collect();
            picture =
                Picture::new(2 * (width - DISPARITY), height, pixels).expect("the rows have that width");
        }
        Sample::Picture(recipe.input.in_own_units(picture))
    }

    /// The files that an answer in `view` is written to, with the overlay last.
    pub fn files(&self, view: View) -> Vec<File> {
        if let Some(model) = self.model_of(view) {
            return model.files();
        }
        let of_stage = |(_, stage): (usize, &StageInterface)| {
            let name = stage.name.clone();
            let files = stage.model.files().into_iter().filter(|file| file.kind != OVERLAY);
            files.map(move |file| File { stage: Some(name.clone()), ..file })
        };
        self.whole_frame(view)
            .flat_map(of_stage)
            .chain([File { kind: OVERLAY, index: 0, stage: None }])
            .collect()
    }

    /// The pictures that later stages were given for `prediction`, which is the answer for `frame`.
    /// A name is the stage's name, then the index of each detection that leads to the crop, as in `reading-0`.
    pub fn crops(&self, frame: Frame, prediction: &Prediction) -> Result<Vec<(String, Picture)>> {
        let frame = self.pictures(Input::Frame(frame))?[0];
        let mut crops = Vec::new();
        // The answers whose detections are still to be visited, each with the indices that lead to it, such as `-0-2`.
        let mut open: Vec<(String, &Prediction)> = match prediction.stages() {
            Some(stages) => stages.iter().map(|(_, answer)| (String::new(), answer)).collect(),
            None => vec![(String::new(), prediction)],
        };
        while let Some((path, prediction)) = open.pop() {
            for (place, detection) in prediction.detections().unwrap_or_default().iter().enumerate() {
                for stage in &self.stages {
                    let Some(later) = detection.stages.get(&stage.name) else { continue };
                    let path = format!("{path}-{place}");
                    if let Some(crop) = &later.crop {
                        let parts = stage.parts(crop.size)?;
                        for (number, part) in parts.iter().enumerate() {
                            let ending = if parts.len() > 1 { format!(".{number}") } else { String::new() };
                            let region = part.map_or(*crop, |part| part.within(crop));
                            let picture = stage.model.pictures()?.input.picture_of_region(&frame, &region);
                            crops.push((format!("{}{path}{ending}", stage.name), picture));
                        }
                    }
                    open.push((path, later));
                }
            }
        }
        Ok(crops)
    }
}
