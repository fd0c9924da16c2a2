//! `raw`: any model's output tensors, as they are.

use std::sync::Arc;

use graph::{Port, Tensor, npy};
use report::{Result, count};
use serde_json::{Value, json};

use crate::check::Agreement;
use crate::evidence::Evidence;
use crate::files::FileKind;
use crate::parameters::Parameters;
use crate::range::range;
use crate::{
    Answer, Array, Claim, Compare, Comparison, Decoder, Definition, Deviation, Measure, Prediction, Query,
    Row, Spare,
};

/// The task.
pub static TASK: Definition = Definition {
    name: "raw",
    command: "infer",
    about: "Run any model on tensors or pictures: writes each output as a .npy file",
    recognise,
    open: |evidence| Ok(Arc::new(Raw::new(evidence.outputs))),
    rows,
    files: &[FileKind {
        name: "{}",
        key: "outputs/{}/file",
        ending: ".{}.npy",
        media_type: "application/octet-stream",
        about: "the outputs, in the model's order",
    }],
    measure: Some(Measure {
        about: "the outputs",
        tolerance: 0.03,
        parameters: Parameters::default,
        between: deviation,
    }),
    takes_tensors: true,
    ..Definition::PLAIN
};

/// The deviation of the worst output. In a sum, an output with large values would hide the others.
fn deviation(actual: &dyn Answer, expected: &dyn Answer) -> Deviation {
    let [actual, expected] = [actual, expected].map(|answer| &answer.downcast::<Tensors>().tensors);
    let shares = actual.iter().zip(expected).map(|(a, b)| Deviation::of_numbers(&a.data, &b.data).share());
    Deviation { changed: shares.fold(0.0, f64::max), total: 1.0 }
}

/// A model that takes no picture can only be a raw one. Any other is raw if the user says so.
fn recognise(evidence: &Evidence) -> Claim {
    if evidence.may_take_a_picture() { Claim::Possible } else { Claim::Shown("it takes no picture".into()) }
}

/// A row of text for each output in an answer's JSON: its name, type, shape and range of values.
fn rows(json: &Value) -> Vec<Row> {
    let row = |(index, output): (usize, &Value)| {
        let [name, element] = ["name", "type"].map(|key| output[key].as_str().unwrap_or_default());
        let [min, max] = ["min", "max"].map(|key| Row::figure(&output[key]));
        Row {
            id: Some(index as u64),
            ..Row::new(format!("{name}: {element} {}", output["shape"]), format!("{min} to {max}"))
        }
    };
    json["outputs"].as_array().into_iter().flatten().enumerate().map(row).collect()
}

impl Prediction {
    /// A raw model's outputs, in the source model's order, shapes and layouts.
    pub fn tensors(&self) -> Option<&[Tensor]> {
        self.get::<Tensors>().map(|answer| &answer.tensors[..])
    }
}

/// The answer: the network's output tensors, and the names and types of those outputs.
struct Tensors {
    ports: Arc<[Port]>,
    tensors: Vec<Tensor>,
}

impl Answer for Tensors {
    fn json(&self, _page: bool) -> Value {
        let output = |(port, tensor): (&Port, &Tensor)| {
            let [min, max] = range(&tensor.data);
            json!({"name": port.name, "shape": port.shape, "type": port.element, "min": min, "max": max})
        };
        json!({"outputs": self.ports.iter().zip(&self.tensors).map(output).collect::<Vec<_>>()})
    }

    fn arrays(&self) -> Vec<Array<'_>> {
        Array::outputs(&self.ports, &self.tensors)
    }

    fn file(&self, index: usize) -> Result<Vec<u8>> {
        Ok(npy::encode(&self.tensors[index], self.ports[index].element))
    }
}

/// The decoder, which passes the tensors through. It holds the network's output ports.
pub(crate) struct Raw(Arc<[Port]>);

impl Raw {
    pub fn new(outputs: &[Port]) -> Self {
        Self(outputs.into())
    }
}

impl Decoder for Raw {
    fn decode(&self, tensors: Vec<Tensor>, _: Query, _: Spare) -> Result<Box<dyn Answer>> {
        Ok(Box::new(Tensors { ports: self.0.clone(), tensors }))
    }

    fn outputs(&self) -> usize {
        self.0.len()
    }

    fn summary(&self) -> Option<String> {
        Some(count(self.0.len(), "output"))
    }
}

impl Compare for Raw {
    /// Always agrees: this task's answer is the raw outputs, and the check compares those separately.
    fn compare(&self, _: Comparison, _: &mut Agreement) -> Result<bool> {
        Ok(true)
    }
}
