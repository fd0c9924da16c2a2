//! Compares a quantised file's answers with the float model's, on the held-out pictures.

use std::path::PathBuf;

use engine::{Cpu, Precision};
use graph::Graph;
use graph::import::{Options, Source};
use pipeline::Pipeline;
use report::{Kind, Result, error};
use tasks::{Deviation, Input, Interface, Measure, Prediction};

use super::pictures;

/// Holds the float model's answers, and measures how far a quantised model's answers are from them.
pub struct Judge<'a> {
    interface: &'a Interface,
    measure: Measure,
    /// Each picture with the float model's answer. The fullest answers, such as those with most detections, are first.
    expected: Vec<(&'a PathBuf, Prediction)>,
}

/// The graph in the bytes of an ONNX `file`.
pub fn import(file: Vec<u8>) -> Result<Graph> {
    Ok(Source::parse(file)?.import(&Options::default())?.graph)
}

/// A one-stage pipeline that runs `graph` on the CPU in fp32.
pub fn pipeline(graph: &Graph, interface: &Interface) -> Result<Pipeline> {
    Pipeline::of_model(interface.clone(), Box::new(Cpu::new(graph)?), Precision::Fp32)
}

impl<'a> Judge<'a> {
    /// Runs the float `graph` on the pictures at `paths`. Fails if it finds nothing in any of them.
    pub fn new(
        graph: &Graph,
        interface: &'a Interface,
        measure: Measure,
        paths: &'a [PathBuf],
    ) -> Result<Self> {
        let mut float = pipeline(graph, interface)?;
        let mut judge = Self { interface, measure, expected: Vec::new() };
        for path in paths {
            judge.expected.push((path, judge.answer(&mut float, path)?));
        }
        // Comparing an answer with itself gives a `total` that measures how much the answer holds.
        let content =
            |(_, answer): &(_, Prediction)| (measure.between)(answer.answer(), answer.answer()).total;
        judge.expected.sort_by(|a, b| content(b).total_cmp(&content(a)));
        if judge.expected.first().is_none_or(|fullest| content(fullest) == 0.0) {
            return Err(error!(Input, "the model finds nothing in the held-out pictures, so they cannot show what INT8 would lose")
                .hint("give it pictures of what it is meant to find, and check its preprocessing with `jdeploy inspect`"));
        }
        Ok(judge)
    }

    /// The answer of `pipeline` for the picture at `path`, with the parameters that the measure asks for.
    fn answer(&self, pipeline: &mut Pipeline, path: &std::path::Path) -> Result<Prediction> {
        pipeline.predict(Input::Frame(pictures::open(path)?.frame()), &(self.measure.parameters)())
    }

    /// How much the answer of the ONNX `file` changes, on each of the first `pictures` held-out pictures.
    fn deviations(&self, file: Vec<u8>, pictures: usize) -> Result<Vec<Deviation>> {
        let mut quantised = pipeline(&import(file)?, self.interface)?;
        let change = |(path, expected): &(&PathBuf, Prediction)| {
            Ok((self.measure.between)(self.answer(&mut quantised, path)?.answer(), expected.answer()))
        };
        self.expected.iter().take(pictures).map(change).collect()
    }

    /// The share of the answers that the ONNX `file` changes, over the first `pictures` held-out pictures.
    /// A model that gives NaN or infinity counts as changing all of them.
    pub fn deviation(&self, file: Vec<u8>, pictures: usize) -> Result<f64> {
        match self.deviations(file, pictures) {
            Err(error) if error.kind == Kind::NotFinite => Ok(1.0),
            changes => Ok(changes?.into_iter().sum::<Deviation>().share()),
        }
    }

    /// Among the first `pictures` held-out pictures, the one whose answer is not empty and changes least.
    pub fn steadiest(&self, file: Vec<u8>, pictures: usize) -> Result<&'a PathBuf> {
        let changes = self.deviations(file, pictures)?.into_iter().zip(&self.expected);
        let least = changes
            .filter(|(change, _)| change.total > 0.0)
            .min_by(|a, b| a.0.share().total_cmp(&b.0.share()));
        Ok(least.map_or(self.expected[0].0, |(_, (path, _))| path))
    }
}
