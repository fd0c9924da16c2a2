//! `classify`: the likeliest classes of a picture.

mod accuracy;
mod ranking;

use std::collections::BTreeMap;
use std::path::Path;

use graph::Tensor;
use report::{Result, count, ensure};
use serde_json::{Value, json};

use crate::check::Agreement;
use crate::evidence::Evidence;
use crate::parameters::{Parameter, Parameters, above_zero};
use crate::truth::{Known, Scorer, TruthFlag};
use crate::{
    Array, Claim, Comparison, Decoder, Decoding, Definition, Deviation, Measure, Prediction, Query, Recipe,
    Row, Task, classes,
};
pub use ranking::{Ranked, top};

/// How many classes an answer gives.
pub const TOP: Parameter = Parameter {
    name: "top",
    value_name: "K",
    help: "How many classes to give",
    default: "5",
    check: above_zero,
};

/// The task.
pub static TASK: Definition = Definition {
    name: "classify",
    command: "classify",
    about: "Give each picture its likeliest classes",
    recognise,
    open,
    rows: |json| Row::of_classes(&json["top"], "probability"),
    parameters: &[TOP],
    truth: Some(TruthFlag {
        value_name: "FILE",
        help: "Report top-1 and top-5 against this file's lines: a picture's name, then its class's ID or label",
    }),
    measure: Some(Measure {
        about: "the classes' probabilities",
        tolerance: 0.03,
        parameters: every_class,
        between: deviation,
    }),
    presence: Some(presence),
    ..Definition::PLAIN
};

/// The probability of any of `classes`.
fn presence(prediction: &Prediction, classes: &[usize]) -> f32 {
    let ranked = prediction.top().into_iter().flatten().filter(|class| classes.contains(&class.id));
    ranked.map(|class| class.probability.unwrap_or(1.0)).sum()
}

fn every_class() -> Parameters {
    let mut parameters = Parameters::default();
    parameters.set(&TOP, &usize::MAX.to_string()).expect("it is above 0");
    parameters
}

/// The share of the probability that has gone to other classes.
fn deviation(actual: &Prediction, expected: &Prediction) -> Deviation {
    let mut by_class = BTreeMap::<usize, [f64; 2]>::new();
    for (side, answer) in [actual, expected].into_iter().enumerate() {
        for class in answer.top().expect("it is a classifier's") {
            by_class.entry(class.id).or_default()[side] = class.probability.unwrap_or(1.0).into();
        }
    }
    by_class.into_values().map(|[a, b]| Deviation { changed: (a - b).abs(), total: a + b }).sum()
}

fn recognise(evidence: &Evidence) -> Claim {
    match evidence.first_output() {
        Ok(output) if !output.is_map() => {
            classes::claim(evidence, output.depth, None, "it gives one row of numbers")
        }
        _ => Claim::No,
    }
}

fn open(evidence: &Evidence) -> Result<Decoding> {
    let port = &evidence.outputs[0];
    ensure!(
        !evidence.first_output()?.is_map(),
        Input,
        "`{}` has shape {:?}: a map, and no row of classes",
        port.name,
        port.shape
    );
    Ok(Decoding::by(Classifier(classes::recipe(evidence, Task::new(&TASK), 1 << 20)?)))
}

/// A classifier's answer.
#[derive(Default)]
pub struct Ranking {
    /// The best classes: as many as were asked for, and at least the five that scoring needs.
    best: Vec<Ranked>,
    asked: usize,
    scores: Vec<f32>,
}

impl Ranking {
    fn shown(&self) -> &[Ranked] {
        &self.best[..self.asked.min(self.best.len())]
    }
}

impl Prediction {
    /// A classifier's likeliest classes, best first.
    pub fn top(&self) -> Option<&[Ranked]> {
        self.get().map(Ranking::shown)
    }
}

struct Classifier(Recipe);

impl Decoder for Classifier {
    type Answer = Ranking;

    fn decode(&self, mut outputs: Vec<Tensor>, query: Query, answer: &mut Ranking) -> Result<()> {
        let (scores, asked) = (outputs.swap_remove(0).data, query.parameters.get::<usize>(&TOP));
        *answer = Ranking { best: top(&self.0, &scores, asked.max(5))?, asked, scores };
        Ok(())
    }

    fn arrays<'a>(&self, answer: &'a Ranking) -> Vec<Array<'a>> {
        Array::classes(
            answer
                .shown()
                .iter()
                .map(|class| (class.id, &*class.label, class.probability.unwrap_or(f32::NAN))),
        )
    }

    fn json(&self, answer: &Ranking, _page: bool) -> Value {
        json!({"top": answer.shown()})
    }

    fn recipe(&self) -> Option<&Recipe> {
        Some(&self.0)
    }

    fn summary(&self) -> Option<String> {
        Some(count(self.0.labels.len(), "class"))
    }

    fn compare(&self, answers: Comparison<Ranking>, agreement: &mut Agreement) -> Result<bool> {
        let Comparison { actual, expected, limits, .. } = answers;
        let (got, want) = (actual.best[0].id, top(&self.0, &expected.scores, usize::MAX)?);
        agreement.top = Some([got, want[0].id]);
        let probability = |class: &Ranked| class.probability.unwrap_or(1.0);
        Ok(want
            .iter()
            .any(|class| class.id == got && probability(&want[0]) - probability(class) <= limits.tie))
    }

    fn scorer(&self, path: &Path, pictures: &[Known], _: &Parameters) -> Result<Box<dyn Scorer>> {
        Ok(Box::new(accuracy::Accuracy::new(path, pictures, &self.0.labels)?))
    }
}
