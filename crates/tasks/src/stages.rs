//! `pipeline`: the answers of several stages, each under its stage's name.

use std::sync::Arc;

use report::error;
use serde::{Serialize, Serializer};
use serde_json::{Map, Value, json};
use vision::Picture;
use vision::card::Size;

use crate::{Answer, Array, Definition, Prediction, Row, Task, classify, detect};

/// The task. No single model has it, but any model can answer in its form.
pub static TASK: Definition = Definition {
    name: "pipeline",
    command: "predict",
    about: "Run any model or pipeline: gives each stage's answer under the stage's name",
    open: |_| Err(error!(Usage, "one model is no pipeline").hint("list it in a file of `[[stage]]` tables")),
    rows,
    draws: true,
    parameters: &[
        classify::TOP,
        detect::THRESHOLD,
        detect::IOU,
        detect::MAX_DETECTIONS,
        detect::CLASSES,
        detect::TRACK,
    ],
    ..Definition::PLAIN
};

/// The answers of the stages that ran on one frame, or on one detection, in the pipeline's order.
#[derive(Clone, Debug, Default)]
pub struct Stages(Vec<(Arc<str>, Prediction)>);

impl Stages {
    /// The answer of the stage `name`, if it ran.
    pub fn get(&self, name: &str) -> Option<&Prediction> {
        self.iter().find(|(own, _)| *own == name).map(|(_, prediction)| prediction)
    }

    /// Each stage's name and answer.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Prediction)> {
        self.0.iter().map(|(name, prediction)| (&**name, prediction))
    }

    /// Whether no stage ran.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds the answer of a stage that comes before all that it has.
    #[doc(hidden)]
    pub fn put_first(&mut self, name: Arc<str>, prediction: Prediction) {
        self.0.insert(0, (name, prediction));
    }

    /// Takes out the answer of the stage `name`.
    #[doc(hidden)]
    pub fn take(&mut self, name: &str) -> Option<Prediction> {
        let place = self.0.iter().position(|(own, _)| **own == *name)?;
        Some(self.0.remove(place).1)
    }

    fn json(&self, page: bool) -> Value {
        let each = |(name, prediction): (&str, &Prediction)| {
            let mut json = prediction.json_for(page);
            json["task"] = prediction.task().into();
            (name.to_owned(), json)
        };
        self.iter().map(each).collect::<Map<_, _>>().into()
    }

    /// For people: the name and the rows of each stage in the JSON of some stages.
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

/// A pipeline's answer: those of the stages that ran on the whole frame.
pub struct Staged {
    /// The frame's size.
    pub size: Size,
    /// Their answers.
    pub stages: Stages,
}

impl Prediction {
    /// The answer of no stage, which takes the place of one that is being made.
    #[doc(hidden)]
    pub fn empty() -> Self {
        Self::new(
            Task::new(&TASK),
            Box::new(Staged { size: Size { width: 0, height: 0 }, stages: Stages::default() }),
        )
    }

    /// The answers of a pipeline's whole-frame stages. Those of later stages are in each detection.
    pub fn stages(&self) -> Option<&Stages> {
        self.get::<Staged>().map(|answer| &answer.stages)
    }

    /// The answer of a pipeline's whole-frame stage `name`.
    pub fn stage(&self, name: &str) -> Option<&Self> {
        self.stages()?.get(name)
    }
}

fn rows(json: &Value) -> Vec<Row> {
    let stages = Stages::rows(&json["stages"]);
    let is_alone = stages.len() == 1;
    let named = |(name, rows): (&str, Vec<Row>)| {
        let prefix = if is_alone { String::new() } else { format!("{name}: ") };
        rows.into_iter().map(move |row| Row { label: format!("{prefix}{}", row.label), ..row })
    };
    stages.into_iter().flat_map(named).collect()
}

impl Answer for Staged {
    fn json(&self, page: bool) -> Value {
        let mut json = json!({"width": self.size.width, "height": self.size.height});
        json["stages"] = self.stages.json(page);
        json
    }

    fn arrays(&self) -> Vec<Array<'_>> {
        let mut all = vec![Array::texts("stages", self.stages.iter().map(|(name, _)| name))];
        for (name, prediction) in self.stages.iter() {
            let own = prediction.arrays().into_iter().chain([Array::texts("task", [prediction.task()])]);
            all.extend(own.map(|array| array.within(name)));
        }
        all
    }

    /// Maps cover the picture, so they are drawn first. Only the first has room for a legend.
    fn draw(&self, mut picture: Picture, legend: bool) -> Picture {
        let mut all: Vec<&Prediction> = self.stages.iter().map(|(_, prediction)| prediction).collect();
        all.sort_by_key(|prediction| prediction.definition().files.is_empty());
        for (index, prediction) in all.into_iter().enumerate() {
            picture = prediction.draw(picture, legend && index == 0);
        }
        picture
    }

    fn blindness(&self) -> Option<&'static str> {
        self.stages.iter().all(|(_, own)| own.holds_nothing()).then_some("nothing in any stage")
    }
}
