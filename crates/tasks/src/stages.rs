//! `pipeline`: the answers of several stages, each under its stage's name.
//!
//! A pipeline is several models that run on each frame. Each of them is a stage.

use report::error;
use serde_json::{Value, json};
use vision::Canvas;
use vision::card::Size;

use crate::{Answer, Definition, Prediction, Row, Stages, Task, classify, detect};

/// The task of a pipeline. A single model never has it, but its answer can be given as that of a one-stage pipeline.
pub static TASK: Definition = Definition {
    name: crate::task::PIPELINE,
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

/// A pipeline's answer: those of the stages that ran on the whole frame.
pub struct Staged {
    /// The frame's size.
    pub size: Size,
    /// The stages' answers.
    pub stages: Stages,
}

impl Prediction {
    /// An answer with no stages, which serves as a placeholder while the real answer is being made.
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

/// The rows of text of all stages in an answer's JSON. If there are several stages, each row names its stage.
fn rows(json: &Value) -> Vec<Row> {
    let stages = Stages::rows(&json["stages"]);
    let is_alone = stages.len() == 1;
    let named = |(name, rows): (&str, Vec<Row>)| {
        // A class's number in front of a stage's name would read as a count.
        let name = name.to_owned();
        let with_name = move |row: Row| Row { id: None, label: format!("{name}: {}", row.label), ..row };
        rows.into_iter().map(move |row| if is_alone { row } else { with_name(row) })
    };
    stages.into_iter().flat_map(named).collect()
}

impl Answer for Staged {
    fn json(&self, page: bool) -> Value {
        let mut json = json!({"width": self.size.width, "height": self.size.height});
        json["stages"] = self.stages.json(page);
        json
    }

    /// Draws the masks and depth maps first, since they cover the picture. Theirs are the tasks that write files.
    fn draw(&self, canvas: &mut Canvas, legend: bool) {
        let mut all: Vec<&Prediction> = self.stages.iter().map(|(_, prediction)| prediction).collect();
        all.sort_by_key(|prediction| prediction.definition().files.is_empty());
        all.into_iter().for_each(|prediction| prediction.draw_on(canvas, legend));
    }

    fn degeneracy(&self) -> Option<&'static str> {
        self.stages.iter().all(|(_, prediction)| prediction.holds_nothing()).then_some("nothing in any stage")
    }
}
