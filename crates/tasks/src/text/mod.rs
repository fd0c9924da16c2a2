//! `text`: one line of text, from a network that was trained with CTC.
//!
//! The network scores every class at each step along the line. One class is the blank, which stands for no character.

mod alphabet;
mod windows;

use std::sync::Arc;

use engine::device::KernelSource;
use graph::Tensor;
use report::{Result, count, ensure};
use serde_json::{Value, json};
use vision::Settings;
use vision::card::{Blank, Fit, Listing};

use crate::check::Agreement;
use crate::evidence::Evidence;
use crate::grounds::{Choice, Question, Subject};
use crate::{
    Answer, Array, Claim, Compare, Comparison, Decoder, Definition, GpuDecoder, InParts, Needs, Output,
    Prediction, Query, Receive, Recipe, Row, Spare,
};

/// The task.
pub static TASK: Definition = Definition {
    name: "text",
    command: "text",
    about: "Read the one line of text in each picture",
    adopt: alphabet::adopt,
    recognise,
    open: |evidence| Ok(Arc::new(Reader::open(evidence)?)),
    doubt,
    trial,
    rows,
    has_label: true,
    ..Definition::PLAIN
};

/// A model may be a text reader if its picture is wider than high, and an output is a matrix but no spatial map.
fn recognise(evidence: &Evidence) -> Claim {
    let is_table =
        |port: &graph::Port| port.shape.iter().filter(|&&len| len > 1).count() == 2 && port.shape.len() <= 3;
    let is_wide = evidence
        .preprocess()
        .is_ok_and(|picture| picture.preprocess.size.width > picture.preprocess.size.height);
    if is_wide && evidence.first_output().is_err() && evidence.outputs.iter().any(is_table) {
        Claim::Possible
    } else {
        Claim::No
    }
}

/// Asks the user which class is CTC's blank, unless the settings state it.
fn doubt(evidence: &Evidence) -> Option<Question> {
    let choice = |(blank, about)| Choice::new(Settings { blank: Some(blank), ..Settings::default() }, about);
    evidence.settings.blank.is_none().then(|| Question {
        subject: Subject::Decoding,
        doubt: "nothing shows which of the reader's classes is the blank".into(),
        choices: [(Blank::First, "as in PaddleOCR and PyTorch"), (Blank::Last, "as in TensorFlow")]
            .map(choice)
            .into(),
    })
}

/// Finds whether the blank is the first class or the last, from the model's `outputs` for the built-in photos.
/// The photos hold no text, so the blank wins most steps. `None` if neither class does.
fn trial(decoder: &dyn Decoder, outputs: &[Vec<Tensor>]) -> Option<Settings> {
    let reader: &Reader = decoder.downcast();
    let steps: Vec<Step> =
        outputs.iter().flat_map(|photo_outputs| reader.best_of(&photo_outputs[0].data)).collect();
    let wins = |class: usize| steps.iter().filter(|step| step.class == class).count();
    let ends = [(Blank::First, 0), (Blank::Last, reader.classes() - 1)];
    let (blank, _) = ends.into_iter().find(|&(_, class)| 2 * wins(class) > steps.len())?;
    Some(Settings { blank: Some(blank), ..Settings::default() })
}

/// One row of text for an answer's JSON: the line in quotes, and its score.
fn rows(json: &Value) -> Vec<Row> {
    let score = format!("{:.1}%", 100.0 * json["score"].as_f64().unwrap_or(0.0));
    vec![Row::new(format!("\"{}\"", json["text"].as_str().unwrap_or_default()), score)]
}

/// The likeliest class at one step along the line, and its probability.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Step {
    class: usize,
    probability: f32,
}

/// A line of text.
#[derive(Clone, Debug, PartialEq)]
pub struct Text {
    /// The characters that were read.
    pub text: String,
    /// The characters' mean probability; 0 if there are none.
    pub score: f32,
    /// The best class at each step, from which the text was decoded.
    steps: Vec<Step>,
}

impl Prediction {
    /// A text reader's line.
    pub fn text(&self) -> Option<&Text> {
        self.get()
    }
}

impl Answer for Text {
    fn json(&self, _page: bool) -> Value {
        json!({"text": self.text, "score": self.score})
    }

    fn arrays(&self) -> Vec<Array<'_>> {
        vec![
            Array::texts("text", [&*self.text]),
            Array::floats("score", &[1], std::slice::from_ref(&self.score)),
        ]
    }

    fn label(&self) -> Option<(&str, f32)> {
        (!self.text.is_empty()).then_some((&self.text, self.score))
    }
}

/// The decoder of a text reader, whose output is 1 x steps x classes.
struct Reader {
    recipe: Recipe,
    /// The character of each class but the blank.
    characters: Vec<String>,
    blank: Blank,
    steps: usize,
    /// Whether the output holds probabilities, and not logits.
    gives_probabilities: bool,
}

impl Reader {
    /// Makes the decoder. Fails if there is no alphabet, or if the first output does not fit it.
    fn open(evidence: &Evidence) -> Result<Self> {
        let entries = alphabet::read(evidence.settings)?;
        let port = &evidence.outputs[0];
        let &[1, steps, classes] = &port.shape[..] else {
            return Err(alphabet::misfit(&entries, evidence.outputs));
        };
        let blank = evidence.settings.blank.unwrap_or(Blank::First);
        let characters = alphabet::characters(&entries, classes, blank);
        Ok(Self {
            recipe: evidence.recipe(Output::row(port.elements()))?,
            characters: characters.ok_or_else(|| alphabet::misfit(&entries, evidence.outputs))?,
            blank,
            steps,
            gives_probabilities: evidence.gives_probabilities(0),
        })
    }

    /// The number of classes, with the blank.
    fn classes(&self) -> usize {
        self.characters.len() + 1
    }

    /// The character of `class`, unless that is the blank.
    fn character(&self, class: usize) -> Option<&str> {
        let index = if self.blank == Blank::First { class.checked_sub(1)? } else { class };
        self.characters.get(index).map(String::as_str)
    }

    /// The probability of `class`, among the `scores` of one step whose highest is `best`.
    fn probability(&self, scores: &[f32], best: f32, class: usize) -> f32 {
        match self.gives_probabilities {
            true => scores[class],
            false => {
                (scores[class] - best).exp() / scores.iter().map(|score| (score - best).exp()).sum::<f32>()
            }
        }
    }

    /// The likeliest class at each step of `output`.
    fn best_of(&self, output: &[f32]) -> Vec<Step> {
        let step = |scores: &[f32]| {
            let best = scores.iter().copied().fold(f32::MIN, f32::max);
            let class = scores.iter().position(|&score| score == best).unwrap_or(0);
            Step { class, probability: self.probability(scores, best, class) }
        };
        output.chunks_exact(self.classes()).map(step).collect()
    }

    /// Decodes `steps` greedily, as CTC does: a run of one class is one character, and blanks are dropped.
    fn text(&self, steps: Vec<Step>) -> Box<Text> {
        let runs = steps.chunk_by(|a, b| a.class == b.class);
        let kept: Vec<(&str, f32)> =
            runs.filter_map(|run| Some((self.character(run[0].class)?, run[0].probability))).collect();
        let total = kept.iter().fold(0.0, |total, (_, probability)| total + probability);
        let text = kept.iter().map(|(character, _)| *character).collect();
        Box::new(Text { text, score: total / kept.len().max(1) as f32, steps })
    }
}

impl Decoder for Reader {
    fn decode(&self, outputs: Vec<Tensor>, _: Query, _: Spare) -> Result<Box<dyn Answer>> {
        Ok(self.text(self.best_of(&outputs[0].data)))
    }

    fn recipe(&self) -> Option<&Recipe> {
        Some(&self.recipe)
    }

    fn summary(&self) -> Option<String> {
        Some(format!("{} in {}", count(self.characters.len(), "character"), count(self.steps, "step")))
    }

    fn settings(&self) -> Settings {
        let alphabet = Some(Listing::Inline(self.characters.clone()));
        Settings { alphabet, blank: Some(self.blank), ..Settings::default() }
    }

    fn on_gpu(&self) -> Option<&dyn GpuDecoder> {
        Some(self)
    }

    /// A long line is read in windows only if the model letterboxes. One that stretches was trained on squeezed lines.
    fn in_parts(&self) -> Option<&dyn InParts> {
        (self.recipe.input.fit == Fit::Letterbox).then_some(self)
    }
}

impl Compare for Reader {
    /// At each step, the board's class must be the host's or nearly tie with it, and have about the same probability.
    fn compare(&self, answers: Comparison, agreement: &mut Agreement) -> Result<bool> {
        let [actual, expected] = [answers.actual, answers.expected].map(|answer| answer.downcast::<Text>());
        let scores = answers.outputs[1][0].data.chunks_exact(self.classes());
        let slack = answers.limits.tie + answers.limits.error as f32;
        let is_near = |((found, known), scores): ((&Step, &Step), &[f32])| {
            let probability = self.probability(scores, scores[known.class], found.class);
            known.probability - probability <= slack && (found.probability - probability).abs() <= 2.0 * slack
        };
        agreement.answer = Some(match actual.text == expected.text {
            true => "the same text".into(),
            false => format!("{:?} where the host has {:?}", actual.text, expected.text),
        });
        Ok(actual.steps.iter().zip(&expected.steps).zip(scores).all(is_near))
    }
}

impl GpuDecoder for Reader {
    fn kernels(&self) -> Vec<KernelSource> {
        vec![KernelSource {
            text: include_str!("steps.cu"),
            integers: vec![("CLASSES", self.classes()), ("PROBABILITIES", self.gives_probabilities.into())],
            floats: Vec::new(),
            threads: Some(self.steps * KernelSource::THREADS),
        }]
    }

    fn needs(&self, _: Query) -> Result<Needs> {
        // Each step's result is two 4-byte words: its class and its probability.
        Ok(Needs { result: 8 * self.steps, ..Needs::default() })
    }

    fn receive(&self, _: Query, result: Receive, _: Spare) -> Result<Box<dyn Answer>> {
        let mut words = vec![[0_u32; 2]; self.steps];
        result(0, bytemuck::cast_slice_mut(&mut words))?;
        let step = |[class, bits]: [u32; 2]| {
            ensure!((class as usize) < self.classes(), Failed, "the GPU gave class {class}");
            Ok(Step { class: class as usize, probability: f32::from_bits(bits) })
        };
        Ok(self.text(words.into_iter().map(step).collect::<Result<_>>()?))
    }
}
