//! A model that is loaded and answers.

use std::time::Duration;

use engine::Backend;
use graph::Tensor;
use release::manifest::Verdict;
use release::store::Store;
use report::Result;
use tasks::classify::{self, Ranked};
use tasks::parameters::Parameters;
use tasks::segment::{self, Mask};
use tasks::{Definition, Input, Pipeline, Prediction, Recipe, Task};
use vision::{Frame, Picture};

use crate::open::model::Origin;
use crate::open::{self, OpenOptions};
use crate::{Precision, watch};

/// A loaded model. It stays on the thread that opened it.
pub struct Session {
    pub(crate) name: String,
    pub(crate) release: Option<u64>,
    pub(crate) pipeline: Pipeline,
    pub(crate) verdict: Verdict,
    /// The time that opening spent on preparing and checking.
    #[cfg_attr(not(feature = "cli"), allow(dead_code, reason = "only `jrun bench` reads it"))]
    pub(crate) proving: Duration,
}

impl Session {
    /// Loads the live release of the model `name`, on the backend that its push proved.
    ///
    /// After a JetPack upgrade this first rebuilds and checks the engine, which can take minutes,
    /// and says so on stderr.
    pub fn deployed(name: &str) -> Result<Self> {
        let (store, progress) = (Store::locate()?, report::Progress::new(name));
        let origin = Origin::Release(Box::new(store.current(name)?));
        open::open(&store, &origin, &OpenOptions::default(), &|event| event.show(&progress))
    }

    /// The model's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The number of its release, if it is a deployed one.
    pub fn release(&self) -> Option<u64> {
        self.release
    }

    /// The name of its task, such as `segment`.
    pub fn task(&self) -> &'static str {
        self.pipeline.interface().task.name
    }

    /// The backend that it runs on.
    pub fn backend(&self) -> Backend {
        self.verdict.backend
    }

    /// The precision of its floats.
    pub fn precision(&self) -> Precision {
        if self.verdict.precision.is_half() { Precision::Fp16 } else { Precision::Fp32 }
    }

    /// Whether its quantised layers run in INT8.
    pub fn is_int8(&self) -> bool {
        self.verdict.precision == engine::Precision::Int8
    }

    /// Its preprocessing, labels and colours. A model that takes only tensors has none.
    pub fn recipe(&self) -> Result<&Recipe> {
        self.pipeline.interface().pictures()
    }

    /// The answer for `frame`, whatever the model's task.
    pub fn predict(&mut self, frame: Frame) -> Result<Prediction> {
        self.answer(self.input(frame)?, &Parameters::default())
    }

    /// The same into an earlier `prediction`, which saves an allocation a frame.
    pub fn predict_into(&mut self, frame: Frame, prediction: &mut Prediction) -> Result<()> {
        let input = self.input(frame)?;
        running(|| self.pipeline.predict_into(input, &Parameters::default(), prediction))
    }

    /// `frame` as an input, unless its pixels are in other units than the model was trained on.
    pub(crate) fn input<'a>(&self, frame: Frame<'a>) -> Result<Input<'a>> {
        self.recipe()?.input.admit(&frame).map(|()| Input::Frame(frame))
    }

    pub(crate) fn answer(&mut self, input: Input, parameters: &Parameters) -> Result<Prediction> {
        running(|| self.pipeline.predict(input, parameters))
    }

    /// The same, in the memory of a `recycled` answer if there is one.
    #[cfg(feature = "cli")]
    pub(crate) fn answer_with(
        &mut self,
        input: Input,
        parameters: &Parameters,
        recycled: Option<Prediction>,
    ) -> Result<Prediction> {
        let Some(mut recycled) = recycled else { return self.answer(input, parameters) };
        running(|| self.pipeline.predict_into(input, parameters, &mut recycled)).map(|()| recycled)
    }

    /// Fills `mask` with the class of each pixel. Reusing one mask saves an allocation a frame.
    pub fn segment(&mut self, picture: &Picture, mask: &mut Mask) -> Result<()> {
        self.expect(&segment::TASK)?;
        let input = self.input(picture.frame())?;
        running(|| self.pipeline.fill(input, &Parameters::default(), mask))
    }

    /// The `count` likeliest classes, best first.
    pub fn classify(&mut self, picture: &Picture, count: usize) -> Result<Vec<Ranked>> {
        self.expect(&classify::TASK)?;
        let mut parameters = Parameters::default();
        parameters.set(&classify::TOP, &count.max(1).to_string())?;
        let prediction = self.answer(self.input(picture.frame())?, &parameters)?;
        Ok(prediction.top().into_iter().flatten().take(count).cloned().collect())
    }

    /// The network's raw outputs, in the source model's order, shapes and layouts.
    pub fn infer(&mut self, inputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
        running(|| self.pipeline.engine().infer(inputs))
    }

    fn expect(&self, task: &'static Definition) -> Result<()> {
        self.pipeline.interface().task.expect(Task::new(task), &self.name)
    }
}

pub(crate) fn running<T>(work: impl FnOnce() -> T) -> T {
    watch::during("running the network", work)
}
