//! One answer of any task.
//!
//! In a pipeline, each model is a stage. A later stage may run on the crop of each detection of an earlier one.

use std::fmt;
use std::sync::Arc;

use report::{Error, Result};
use serde::{Serialize, Serializer};
use serde_json::{Map, Value};
use vision::card::Size;
use vision::{Canvas, Picture, Region};

use crate::files::{File, OVERLAY};
use crate::{Answer, Array, Row, Task};

/// The result of a tracked object's vote on its class or text. Each frame's answer for the object is one vote.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tally {
    /// The number of frames that gave the leading answer.
    pub votes: u32,
    /// Whether the leading answer is clearly ahead of the others.
    pub is_settled: bool,
}

/// A model's answer for one input. Each task has a method that gives its own kind of answer.
#[derive(Clone)]
pub struct Prediction {
    task: Task,
    answer: Arc<dyn Answer>,
    /// Whether the answer can be drawn on the frame. False for a crop's answer that could not be mapped to the frame.
    lies_in_frame: bool,
    /// Why the answer should not be trusted, if there is a reason.
    #[doc(hidden)]
    pub fault: Option<Error>,
    /// The region of the frame that the model ran on, if that was a crop in a pipeline.
    #[doc(hidden)]
    pub crop: Option<Region>,
    /// The vote that this answer leads, if it is about a tracked object.
    #[doc(hidden)]
    pub tally: Option<Tally>,
    /// Whether the input was a stereo pair side by side, whose left half the answer is about.
    #[doc(hidden)]
    pub is_of_left_half: bool,
}

impl Prediction {
    /// Wraps the `answer` that a decoder of `task` has made.
    #[doc(hidden)]
    pub fn new(task: Task, answer: Box<dyn Answer>) -> Self {
        let answer = answer.into();
        Self {
            task,
            answer,
            lies_in_frame: true,
            fault: None,
            crop: None,
            tally: None,
            is_of_left_half: false,
        }
    }

    /// The name of the model's task.
    pub fn task(&self) -> &'static str {
        self.task.name
    }

    /// The answer as `jrun` prints it, less the names of the input, the model and the files.
    pub fn json(&self) -> Value {
        self.json_for(false)
    }

    /// The prediction as JSON. With `page`, it has more fields for the web page, such as colours.
    pub(crate) fn json_for(&self, page: bool) -> Value {
        let mut json = self.answer.json(page);
        if let Some(Tally { votes, is_settled }) = self.tally {
            json["votes"] = votes.into();
            json["settled"] = is_settled.into();
        }
        json
    }

    /// Draws the answer and its legend on `picture`, which must be the one that the model ran on.
    /// A task that draws nothing returns the picture unchanged.
    pub fn overlay(&self, picture: Picture) -> Picture {
        self.draw(picture, true).finish()
    }

    /// A canvas of `picture` with the answer on it, to which more can be added.
    /// With `legend`, the answer's key or caption is drawn too. Of a stereo pair, only the left half is kept.
    #[doc(hidden)]
    pub fn draw(&self, picture: Picture, legend: bool) -> Canvas {
        let halves = self.is_of_left_half.then(|| picture.frame().halves().ok()).flatten();
        let mut canvas = Canvas::new(halves.map(|[left, _]| left.to_rgb()).unwrap_or(picture));
        self.draw_on(&mut canvas, legend);
        canvas
    }

    /// Draws the answer on `canvas`, unless it is a crop's answer that could not be mapped to the frame.
    pub(crate) fn draw_on(&self, canvas: &mut Canvas, legend: bool) {
        if self.lies_in_frame {
            self.answer.draw(canvas, legend);
        }
    }

    /// Why the answer should not be trusted, if there is a reason.
    /// Only raw tensors have one: they may hold NaN, for which any other task gives an error instead.
    pub fn fault(&self) -> Option<&Error> {
        self.fault.as_ref()
    }

    /// The model's task.
    #[doc(hidden)]
    pub fn definition(&self) -> Task {
        self.task
    }

    /// The task's own answer, behind the trait that all tasks share.
    #[doc(hidden)]
    pub fn answer(&self) -> &dyn Answer {
        &*self.answer
    }

    /// The answer to change, unless a clone shares it.
    #[doc(hidden)]
    pub fn answer_mut(&mut self) -> Option<&mut dyn Answer> {
        Arc::get_mut(&mut self.answer)
    }

    /// The answer, if it is an `A`.
    #[doc(hidden)]
    pub fn get<A: Answer>(&self) -> Option<&A> {
        self.answer.get()
    }

    /// Records that the answer is about `crop`, and maps its coordinates to the `frame` that the crop was cut from.
    #[doc(hidden)]
    pub fn place(&mut self, crop: &Region, frame: Size) {
        self.lies_in_frame = self.answer_mut().is_some_and(|answer| answer.place(crop, frame));
        self.crop = Some(*crop);
    }

    /// Whether the answer is empty or uniform, such as no detection, or a mask with one class everywhere.
    #[doc(hidden)]
    pub fn holds_nothing(&self) -> bool {
        self.answer.degeneracy().is_some()
    }

    /// The answer as plain arrays, for the Python and C clients.
    #[doc(hidden)]
    pub fn arrays(&self) -> Vec<Array<'_>> {
        self.answer.arrays()
    }

    /// The JSON for the web page: the answer's own keys, and under `legend` its rows of text.
    #[doc(hidden)]
    pub fn view(&self) -> Value {
        let mut json = self.json_for(true);
        json["legend"] = serde_json::json!((self.task.rows)(&json));
        json
    }

    /// The content of the answer's output `file`. Only the overlay needs the `picture`.
    #[doc(hidden)]
    pub fn file(&self, file: &File, picture: Option<Picture>) -> Result<Vec<u8>> {
        let source = file.stage.as_ref().and_then(|name| self.stage(name)).unwrap_or(self);
        match picture.filter(|_| file.kind == OVERLAY) {
            Some(picture) => self.overlay(picture).png(),
            None => source.answer.file(file.index),
        }
    }
}

impl fmt::Debug for Prediction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.task, self.json())
    }
}

/// The answers of the stages that ran on one frame, or on one detection, in the pipeline's order.
#[derive(Clone, Debug, Default)]
pub struct Stages(Vec<(Arc<str>, Prediction)>);

impl Stages {
    /// The answer of the stage `name`, if it ran.
    pub fn get(&self, name: &str) -> Option<&Prediction> {
        self.iter().find(|(stage, _)| *stage == name).map(|(_, prediction)| prediction)
    }

    /// Each stage's name and answer.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Prediction)> {
        self.0.iter().map(|(name, prediction)| (&**name, prediction))
    }

    /// Whether no stage ran.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Inserts the answer of the stage `name` in front of the other stages' answers.
    #[doc(hidden)]
    pub fn put_first(&mut self, name: Arc<str>, prediction: Prediction) {
        self.0.insert(0, (name, prediction));
    }

    /// Takes out the answer of the stage `name`.
    #[doc(hidden)]
    pub fn take(&mut self, name: &str) -> Option<Prediction> {
        let place = self.0.iter().position(|(stage, _)| **stage == *name)?;
        Some(self.0.remove(place).1)
    }

    /// A JSON object with each stage's answer and task under the stage's name. `page` adds the web page's fields.
    pub(crate) fn json(&self, page: bool) -> Value {
        let entry = |(name, prediction): (&str, &Prediction)| {
            let mut json = prediction.json_for(page);
            json["task"] = prediction.task().into();
            (name.to_owned(), json)
        };
        self.iter().map(entry).collect::<Map<_, _>>().into()
    }

    /// Each stage's name and rows of text, from the JSON that [`Self::json`] makes.
    pub(crate) fn rows(json: &Value) -> Vec<(&str, Vec<Row>)> {
        let mut all = Vec::new();
        for (name, answer) in json.as_object().into_iter().flatten() {
            let task = answer["task"].as_str().and_then(|task| Task::named(task).ok());
            all.push((name.as_str(), task.map(|task| (task.rows)(answer)).unwrap_or_default()));
        }
        all
    }
}

impl PartialEq for Stages {
    fn eq(&self, other: &Self) -> bool {
        self.json(false) == other.json(false)
    }
}

impl Serialize for Stages {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.json(false).serialize(serializer)
    }
}
