//! A model or a pipeline that is loaded and answers.

use std::time::{Duration, Instant};

use board::protocol::Event;
use graph::Tensor;
use pipeline::{Pipeline, Request, Stream, View};
use release::manifest::Verdict;
use release::store::Store;
use report::Result;
use tasks::classify::{self, Ranked};
use tasks::parameters::{Parameters, Value};
use tasks::segment::{self, Mask};
use tasks::{Definition, Input, Moment, Prediction, Recipe, Task, detect};
use vision::{Frame, Picture};

use crate::open::model::Origin;
use crate::open::{self, OpenOptions, Opened};
use crate::{Backend, Precision, watch};

/// A loaded model or pipeline. It stays on the thread that opened it.
pub struct Session {
    pub(crate) name: String,
    pub(crate) release: Option<u64>,
    pub(crate) pipeline: Pipeline,
    /// Each stage's verdict.
    pub(crate) verdicts: Vec<Verdict>,
    /// The time that opening spent on preparing and checking.
    #[cfg_attr(not(feature = "cli"), allow(dead_code, reason = "only `jrun bench` reads it"))]
    pub(crate) proving: Duration,
    history: History,
}

/// What a session remembers of the frames that a program has given it.
struct History {
    stream: Stream,
    parameters: Parameters,
    frames: u64,
    start: Instant,
    /// The last answer of `segment`, which holds the caller's previous mask so that its buffer is reused.
    spare: Option<Prediction>,
}

impl Default for History {
    fn default() -> Self {
        Self {
            stream: Stream::default(),
            parameters: Parameters::default(),
            frames: 0,
            start: Instant::now(),
            spare: None,
        }
    }
}

impl Session {
    /// Loads the live release of the model `name`, on the backend that its push proved.
    ///
    /// After a JetPack upgrade this first rebuilds and checks the engine, which can take minutes,
    /// and says so on stderr.
    pub fn deployed(name: &str) -> Result<Self> {
        let store = Store::locate()?;
        let progress = report::Progress::new(name);
        let origin = Origin::Release(Box::new(store.current(name)?));
        Self::open(&store, &origin, &OpenOptions::default(), &|event| event.show(&progress))
    }

    pub(crate) fn open(
        store: &Store,
        origin: &Origin,
        options: &OpenOptions,
        say: &dyn Fn(Event),
    ) -> Result<Self> {
        let Opened { name, release, pipeline, verdicts, proving } = open::open(store, origin, options, say)?;
        Ok(Self { name, release, pipeline, verdicts, proving, history: History::default() })
    }

    /// The model's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The number of its release, if it is a deployed one.
    pub fn release(&self) -> Option<u64> {
        self.release
    }

    /// The name of its task, such as `segment` or `pipeline`.
    pub fn task(&self) -> &'static str {
        self.pipeline.interface().task().name
    }

    /// The backend that it runs on, or that a pipeline's first stage does.
    pub fn backend(&self) -> Backend {
        Backend::of(self.verdicts[0].backend)
    }

    /// The precision of its floats, or of those of a pipeline's first stage.
    pub fn precision(&self) -> Precision {
        if self.verdicts[0].precision.is_half() { Precision::Fp16 } else { Precision::Fp32 }
    }

    /// Whether its quantised layers run in INT8.
    pub fn is_int8(&self) -> bool {
        self.verdicts[0].precision == engine::Precision::Int8
    }

    /// Its preprocessing, labels and colours, or those of a pipeline's first stage.
    /// A model that takes only tensors has none.
    pub fn recipe(&self) -> Result<&Recipe> {
        self.pipeline.interface().first().pictures()
    }

    /// The answer for `frame`, whatever the model's task. A recurrent model goes on from the frame before.
    pub fn predict(&mut self, frame: Frame) -> Result<Prediction> {
        self.next(self.input(frame)?, self.pipeline.interface().default_view(), None, None)
    }

    /// The answer for `frame` in an earlier `prediction`, which saves an allocation a frame.
    pub fn predict_into(&mut self, frame: Frame, prediction: &mut Prediction) -> Result<()> {
        let input = self.input(frame)?;
        let spare = std::mem::replace(prediction, Prediction::empty());
        self.next(input, self.pipeline.interface().default_view(), None, Some(spare))
            .map(|new| *prediction = new)
    }

    /// A stereo model's answer for its `left` and its `right` picture.
    pub fn predict_pair(&mut self, left: Frame, right: Frame) -> Result<Prediction> {
        let input = Input::Pair([left, right]);
        self.pipeline.interface().admit_input(input)?;
        self.next(input, self.pipeline.interface().default_view(), None, None)
    }

    /// From now on, gives each detection a track. A pipeline's later stages then vote on each track.
    pub fn track(&mut self) -> Result<()> {
        let parameters = Parameters::default().with(&detect::TRACK, Value::On);
        let interface = self.pipeline.interface();
        interface.admit(interface.default_view(), &parameters).map(|()| self.history.parameters = parameters)
    }

    /// Forgets the frames so far: a recurrent model's state, and all tracks.
    pub fn reset(&mut self) {
        self.history.stream.reset();
    }

    /// Fills `mask` with the class of each pixel. Reusing one mask saves an allocation a frame.
    pub fn segment(&mut self, picture: &Picture, mask: &mut Mask) -> Result<()> {
        let view = self.view(&segment::TASK)?;
        let input = self.input(picture.frame())?;
        let spare = self.history.spare.take();
        let mut prediction = self.next(input, view, Some(Parameters::default()), spare)?;
        std::mem::swap(mask, prediction.mask_mut().expect("a segmenter's new answer is a mask"));
        self.history.spare = Some(prediction);
        Ok(())
    }

    /// The `count` likeliest classes, best first.
    pub fn classify(&mut self, picture: &Picture, count: usize) -> Result<Vec<Ranked>> {
        let view = self.view(&classify::TASK)?;
        let parameters = Parameters::default().with(&classify::TOP, Value::Count(count.max(1)));
        let prediction = self.next(self.input(picture.frame())?, view, Some(parameters), None)?;
        Ok(prediction.top().into_iter().flatten().take(count).cloned().collect())
    }

    /// The network's raw outputs, in the source model's order, shapes and layouts.
    pub fn infer(&mut self, inputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
        running(|| self.pipeline.engine()?.infer(inputs))
    }

    fn view(&self, task: &'static Definition) -> Result<View> {
        self.pipeline.interface().view(Task::new(task), &self.name)
    }

    /// `frame` as an input, unless its pixels are in other units than the model was trained on.
    pub(crate) fn input<'a>(&self, frame: Frame<'a>) -> Result<Input<'a>> {
        self.pipeline.interface().admit_input(Input::Frame(frame)).map(|()| Input::Frame(frame))
    }

    /// The answer for the program's next frame, with the session's own parameters unless others are given.
    fn next(
        &mut self,
        input: Input,
        view: View,
        parameters: Option<Parameters>,
        spare: Option<Prediction>,
    ) -> Result<Prediction> {
        let History { stream, parameters: usual, frames, start, .. } = &mut self.history;
        let moment = Moment { number: *frames, time: start.elapsed() };
        *frames += 1;
        let request = Request::new(input, parameters.as_ref().unwrap_or(usual), view);
        running(|| self.pipeline.answer(Request { stream: Some((stream, moment)), spare, ..request }))
    }

    /// The answer for a source's `frame`, which has its own number and time.
    #[cfg(feature = "streams")]
    pub(crate) fn predict_at(&mut self, frame: Frame, moment: Moment) -> Result<Prediction> {
        let input = self.input(frame)?;
        let request = Request::new(input, &self.history.parameters, self.pipeline.interface().default_view());
        running(|| {
            self.pipeline.answer(Request { stream: Some((&mut self.history.stream, moment)), ..request })
        })
    }

    #[cfg(feature = "cli")]
    pub(crate) fn answer(&mut self, request: Request) -> Result<Prediction> {
        running(|| self.pipeline.answer(request))
    }
}

/// Runs `work` under the watchdog's time limit for inference.
pub(crate) fn running<T>(work: impl FnOnce() -> T) -> T {
    watch::during("running the network", work)
}
