//! `embed`: one vector a picture, as the model gives it.

mod retrieval;

use std::sync::Arc;

use graph::import::{Imported, Options};
use graph::{Builder, Element, Op, Tensor};
use report::{Note, Result, count, error};
use serde_json::{Value, json};
use vision::{Settings, Spec};

use crate::check::Agreement;
use crate::evidence::{Ending, Evidence, LastLayer};
use crate::parameters::Parameters;
use crate::task::Adopted;
use crate::truth::TruthFlag;
use crate::{
    Answer, Array, Claim, Compare, Comparison, Decoder, Definition, Deviation, Measure, Prediction, Query,
    Row, Spare,
};
use retrieval::Retrieval;

/// The task.
pub static TASK: Definition = Definition {
    name: "embed",
    command: "embed",
    about: "Give each picture a vector, to compare pictures by",
    adopt: take_class_token,
    recognise,
    open,
    rows,
    truth: Some(TruthFlag {
        value_name: "FILE",
        help: "Report how often a picture's nearest neighbour has its identity, by this file's lines: a picture's name, then one word",
        scorer: |_, path, pictures, _| Ok(Box::new(Retrieval::new(path, pictures)?)),
    }),
    measure: Some(Measure {
        about: "the vectors' directions",
        tolerance: 0.01,
        parameters: Parameters::default,
        between: deviation,
    }),
    ..Definition::PLAIN
};

/// Words in an output's name that show it to be an embedding.
const NAMES: [&str; 8] =
    ["embed", "embeds", "embedding", "embeddings", "descriptor", "feature", "features", "pooler"];

/// How far two embeddings are apart: 1 less their cosine.
fn deviation(actual: &dyn Answer, expected: &dyn Answer) -> Deviation {
    let [actual, expected] = [actual, expected].map(|answer| &answer.downcast::<Embedding>().0);
    Deviation { changed: 1.0 - cosine(actual, expected), total: 1.0 }
}

/// Rewrites a vision transformer that has no classifier, so that its class token is its one output.
/// Such a model gives a normalised token for the whole picture, and then one for each patch.
/// Returns `None` for any other model. `ordinary` gives the model's translation with nothing changed.
fn take_class_token(
    _: &Spec,
    _: &Options,
    ordinary: &dyn Fn() -> Option<Imported>,
) -> Result<Option<Adopted>> {
    let Some(Imported { graph, mut notes }) = ordinary() else { return Ok(None) };
    // The first convolution cuts the picture into patches, so its output gives their number and a token's length.
    let patches = graph
        .nodes()
        .iter()
        .find(|node| matches!(node.op, Op::Conv { .. }))
        .map(|node| graph.shape(node.output()));
    let (&[1, tokens, length], Some(&[1, depth, rows, columns])) = (&graph.outputs()[0].shape[..], patches)
    else {
        return Ok(None);
    };
    if depth != length
        || tokens <= rows * columns
        || Ending::of(&graph)?.last_layer != LastLayer::Normalisation
    {
        return Ok(None);
    }
    notes.push(Note::new(format!(
        "the embedding is the first token of `{}`; `--task raw` gives them all",
        graph.outputs()[0].name
    )));
    let mut b = Builder::extending(&graph);
    let first = b.push(
        Op::Slice { starts: vec![0; 3], steps: vec![1; 3], shape: vec![1, 1, length] },
        &graph.output_values()[..1],
    )?;
    b.output("embedding", Element::Float32, first);
    let imported = Imported { graph: b.finish(), notes };
    Ok(Some(Adopted { imported, settings: Settings::default(), questions: Vec::new() }))
}

/// A model may give embeddings if its first output is a vector. Its last layer or its output's name can prove that.
fn recognise(evidence: &Evidence) -> Claim {
    let Some(output) = evidence.first_output().ok().filter(|output| !output.is_map() && output.depth > 1)
    else {
        return Claim::No;
    };
    // Some classifiers end in a ReLU too, but their number of classes is rarely a multiple of 64.
    let is_wide = output.depth >= 128 && output.depth.is_multiple_of(64);
    match evidence.ending.last_layer {
        _ if evidence.names_classes() => Claim::Possible,
        LastLayer::Normalisation => Claim::Shown("its output is normalised".into()),
        _ if evidence.is_batch_normalised => Claim::Shown("it ends in a batch normalisation".into()),
        _ if evidence.is_called(&NAMES) => Claim::Shown("its output's name says so".into()),
        LastLayer::RectifiedLinear if is_wide => Claim::Shown("it ends in a hidden layer".into()),
        _ => Claim::Possible,
    }
}

/// Makes an embedding model's decoder. Fails unless the first output is a vector.
fn open(evidence: &Evidence) -> Result<Arc<dyn Decoder>> {
    let port = &evidence.outputs[0];
    if port.shape.iter().filter(|&&len| len > 1).count() > 1 {
        return Err(error!(Input, "`{}` has shape {:?}, which is no vector", port.name, port.shape).hint(
            "name the pooled output with `--output NAME`, or take the tensor as it is with `--task raw`",
        ));
    }
    Ok(Arc::new(Embedder { length: port.elements() }))
}

/// One row of text for an answer's JSON: how many numbers the vector has, and its Euclidean length.
fn rows(json: &Value) -> Vec<Row> {
    let numbers: Vec<f64> =
        json["embedding"].as_array().into_iter().flatten().filter_map(Value::as_f64).collect();
    let length = numbers.iter().map(|x| x * x).sum::<f64>().sqrt();
    let label = format!("length of the vector of {}", count(numbers.len(), "number"));
    vec![Row::new(label, Row::figure(&length.into()))]
}

/// A picture's vector.
struct Embedding(Vec<f32>);

impl Prediction {
    /// An embedding model's vector.
    pub fn embedding(&self) -> Option<&[f32]> {
        self.get::<Embedding>().map(|embedding| &embedding.0[..])
    }
}

/// The cosine of the angle between two vectors; 1 for equal ones, even of no length.
fn cosine(a: &[f32], b: &[f32]) -> f64 {
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum::<f64>();
    if a == b { 1.0 } else { dot(a, b) / (dot(a, a) * dot(b, b)).sqrt().max(f64::MIN_POSITIVE) }
}

/// The decoder, which passes on a vector of `length` numbers.
struct Embedder {
    length: usize,
}

impl Answer for Embedding {
    fn json(&self, _page: bool) -> Value {
        json!({"embedding": self.0})
    }

    fn arrays(&self) -> Vec<Array<'_>> {
        vec![Array::floats("embedding", &[self.0.len()], &self.0)]
    }
}

impl Decoder for Embedder {
    fn decode(&self, mut outputs: Vec<Tensor>, _: Query, _: Spare) -> Result<Box<dyn Answer>> {
        Ok(Box::new(Embedding(outputs.swap_remove(0).data)))
    }

    fn summary(&self) -> Option<String> {
        Some(count(self.length, "number"))
    }
}

impl Compare for Embedder {
    /// The two vectors must point the same way.
    /// For a small relative error, 1 less the cosine is half the error's square, so the limit is squared too.
    fn compare(&self, answers: Comparison, agreement: &mut Agreement) -> Result<bool> {
        let Comparison { actual, expected, limits, .. } = answers;
        let cosine = cosine(&actual.downcast::<Embedding>().0, &expected.downcast::<Embedding>().0);
        agreement.answer = Some(format!("cosine {cosine:.6}"));
        Ok(1.0 - cosine <= limits.error.powi(2))
    }
}
