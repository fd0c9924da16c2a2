//! `classify`: the likeliest classes of a picture.

mod accuracy;
mod ranking;

use std::collections::BTreeMap;
use std::sync::Arc;

use graph::Tensor;
use report::{Result, count, ensure};
use serde_json::{Value, json};
use vision::{Canvas, Legend};

use crate::check::Agreement;
use crate::drawing::class_row;
use crate::evidence::Evidence;
use crate::parameters::{self, Parameter, Parameters};
use crate::truth::TruthFlag;
use crate::{
    Answer, Array, Claim, Compare, Comparison, Decoder, Definition, Deviation, Measure, Prediction, Query,
    Recipe, Row, Spare, classes,
};
pub use ranking::{Ranked, top};

/// How many classes an answer gives.
pub const TOP: Parameter = Parameter {
    name: "top",
    value_name: "K",
    help: "How many classes to give",
    default: "5",
    parse: |text| {
        let count = text.parse().ok().filter(|count| *count > 0);
        count.map(parameters::Value::Count).ok_or("write a whole number above 0")
    },
};

/// How many classes an answer gives unless [`TOP`] is set. Top-5 accuracy needs this many too.
const DEFAULT_TOP: usize = 5;

/// The task.
pub static TASK: Definition = Definition {
    name: "classify",
    command: "classify",
    about: "Give each picture its likeliest classes",
    recognise,
    open,
    rows: |json| Row::of_classes(&json["top"], "probability"),
    has_caption: true,
    parameters: &[TOP],
    truth: Some(TruthFlag {
        value_name: "FILE",
        help: "Report top-1 and top-5 against this file's lines: a picture's name, then its class's ID or label",
        scorer: |decoder, path, pictures, _| {
            Ok(Box::new(accuracy::Accuracy::new(path, pictures, &decoder.downcast::<Classifier>().0.labels)?))
        },
    }),
    measure: Some(Measure {
        about: "the classes' probabilities",
        tolerance: 0.03,
        parameters: every_class,
        between: deviation,
    }),
    presence: Some(presence),
    has_label: true,
    ..Definition::PLAIN
};

/// The probability of any of `classes`.
fn presence(answer: &dyn Answer, classes: &[usize]) -> f32 {
    let ranked = answer.downcast::<Ranking>().shown().iter().filter(|class| classes.contains(&class.id));
    ranked.map(|class| class.probability.unwrap_or(1.0)).sum()
}

/// Parameters that ask for the probability of every class.
fn every_class() -> Parameters {
    Parameters::default().with(&TOP, parameters::Value::Count(usize::MAX))
}

/// The share of the probability that has gone to other classes.
fn deviation(actual: &dyn Answer, expected: &dyn Answer) -> Deviation {
    let mut by_class = BTreeMap::<usize, [f64; 2]>::new();
    for (side, answer) in [actual, expected].into_iter().enumerate() {
        for class in answer.downcast::<Ranking>().shown() {
            by_class.entry(class.id).or_default()[side] = class.probability.unwrap_or(1.0).into();
        }
    }
    by_class.into_values().map(|[a, b]| Deviation { changed: (a - b).abs(), total: a + b }).sum()
}

/// A model may be a classifier if its first output is a plain vector.
fn recognise(evidence: &Evidence) -> Claim {
    match evidence.first_output() {
        Ok(output) if !output.is_map() => {
            classes::claim(evidence, output.depth, None, "it gives one row of numbers")
        }
        _ => Claim::No,
    }
}

/// Makes a classifier's decoder. Fails if the first output is a spatial map, or has 2^20 classes or more.
fn open(evidence: &Evidence) -> Result<Arc<dyn Decoder>> {
    let port = &evidence.outputs[0];
    ensure!(
        !evidence.first_output()?.is_map(),
        Input,
        "`{}` has shape {:?}: a map, and no row of classes",
        port.name,
        port.shape
    );
    Ok(Arc::new(Classifier(classes::recipe(evidence, 1 << 20)?)))
}

/// A classifier's answer.
pub struct Ranking {
    /// The best classes: as many as were asked for, and at least the five that scoring needs.
    best: Vec<Ranked>,
    /// How many classes the user asked for.
    asked: usize,
    /// The network's whole output, from which the check ranks every class.
    scores: Vec<f32>,
}

impl Ranking {
    /// The best classes, as many as the user asked for.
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

impl Answer for Ranking {
    fn json(&self, _page: bool) -> Value {
        json!({"top": self.shown()})
    }

    fn arrays(&self) -> Vec<Array<'_>> {
        let shown = self.shown().iter();
        Array::classes(shown.map(|class| (class.id, &*class.label, class.probability.unwrap_or(f32::NAN))))
    }

    fn draw(&self, canvas: &mut Canvas, legend: bool) {
        if legend {
            let row = |class: &Ranked| class_row(&class.label, class.probability.map(f64::from), None);
            canvas.legend(Legend::Rows(self.shown().iter().map(row).collect()));
        }
    }

    fn label(&self) -> Option<(&str, f32)> {
        self.best.first().map(|class| (&*class.label, class.probability.unwrap_or(1.0)))
    }
}

struct Classifier(Recipe);

impl Decoder for Classifier {
    fn decode(&self, mut outputs: Vec<Tensor>, query: Query, _: Spare) -> Result<Box<dyn Answer>> {
        let scores = outputs.swap_remove(0).data;
        let asked = query.parameters.count(&TOP).unwrap_or(DEFAULT_TOP);
        Ok(Box::new(Ranking { best: top(&self.0, &scores, asked.max(DEFAULT_TOP))?, asked, scores }))
    }

    fn recipe(&self) -> Option<&Recipe> {
        Some(&self.0)
    }

    fn summary(&self) -> Option<String> {
        Some(count(self.0.labels.len(), "class"))
    }
}

impl Compare for Classifier {
    /// The board's top class must be the host's, or one whose probability on the host nearly ties with that.
    fn compare(&self, answers: Comparison, agreement: &mut Agreement) -> Result<bool> {
        let got = answers.actual.downcast::<Ranking>().best[0].id;
        let want = top(&self.0, &answers.expected.downcast::<Ranking>().scores, usize::MAX)?;
        agreement.top = Some([got, want[0].id]);
        let probability = |class: &Ranked| class.probability.unwrap_or(1.0);
        let ties = |class: &Ranked| probability(&want[0]) - probability(class) <= answers.limits.tie;
        Ok(want.iter().any(|class| class.id == got && ties(class)))
    }
}
