//! Holds a board's answers to the host's, stage by stage: every output, and the answer that the task decodes.

mod cases;
mod outputs;
mod scores;

use engine::Engine;
use graph::{Graph, Tensor};
use report::{Result, error};
use tasks::check::{Agreement, Tolerance};
use tasks::parameters::Parameters;
use tasks::{Comparison, Interface, Prediction, Query, Sample};

use crate::source::Source;
use crate::stage::{Feed, Job, Observer};
use crate::stream::StreamId;
use crate::surface::Surfaces;
use crate::{PipelineInterface, Stage};
pub use cases::{Case, CaseInput, Checks, Reference};
use outputs::compare_outputs;
use scores::{Tap, worst_channel};

/// Prepares another graph as the one under test was prepared.
pub type Prepare<'a> = &'a dyn Fn(Graph) -> Result<Box<dyn Engine>>;

/// One stage's part in the check of a pipeline.
pub struct Check<'a> {
    /// The pipeline.
    pub pipeline: &'a PipelineInterface,
    /// The pictures or tensors that the cases refer to.
    pub samples: &'a [Sample],
    /// The stage's cases.
    pub cases: &'a [Case],
}

impl Check<'_> {
    /// Runs each case through the calls that answer users, at each of the batch sizes of `stage`, and fails
    /// unless the results match. `graph` is the stage's network. Gives how each case came out in a batch of 1.
    pub fn run(
        &self,
        stage: &mut Stage,
        graph: &Graph,
        limits: Tolerance,
        prepare: Prepare,
    ) -> Result<Vec<Agreement>> {
        let model = stage.interface().model.clone();
        let blind = self.blindness(&model)?;
        let tap = blind.and_then(|_| Tap::of(graph, &model));
        let mut inner_engine = None;
        let mut agreements = Vec::new();
        self.each_result(stage, |case, batch, answer, actual| {
            let mut agreement = Agreement { blind: blind.map(str::to_owned), ..Agreement::default() };
            let mut near = compare_outputs(&model, &actual, &case.outputs, limits, &mut agreement)?;
            let parameters = &model.decoder.parameters_for_check(&case.outputs);
            let [answer, expected] = [answer?, self.answer(case, &model, parameters)?];
            let answers = Comparison {
                actual: answer.answer(),
                expected: expected.answer(),
                outputs: [&actual, &case.outputs],
                query: Query { size: case.input.size(self.pipeline, self.samples)?, parameters },
                limits,
            };
            near &= model.decoder.compare(answers, &mut agreement)?;
            agreement.scores = match (&tap, &case.scores) {
                (Some(Tap::Output(axis)), _) => Some(worst_channel(&actual[0], &case.outputs[0], *axis)),
                (Some(Tap::Inner(inner, axis)), Some(expected))
                    if near && batch == 1 && inner.outputs()[0].shape == expected.shape =>
                {
                    let engine: &mut Box<dyn Engine> = match &mut inner_engine {
                        Some(engine) => engine,
                        empty => empty.insert(prepare(inner.clone())?),
                    };
                    let inputs = case.input.tensors(self.pipeline, &model, self.samples, Vec::new())?;
                    Some(worst_channel(&engine.infer(inputs)?[0], expected, *axis))
                }
                _ => None,
            };
            if !(near && agreement.scores.is_none_or(|error| error <= limits.error)) {
                return Err(differs(&agreement, batch, limits));
            }
            agreements.extend((batch == 1).then_some(agreement));
            Ok(())
        })?;
        Ok(agreements)
    }

    /// For a network with no expected outputs: fails unless `stage` at least runs each case and gives numbers.
    pub fn run_unchecked(&self, stage: &mut Stage) -> Result<()> {
        self.each_result(stage, |_, _, answer, _| answer?.fault.map_or(Ok(()), Err))
    }

    /// Gives `judge` each case, the batch size, and the answer and outputs of `stage`.
    ///
    /// The cases fall into sequences, each of which is a stream. Every place of every batch size gets a sequence.
    fn each_result(
        &self,
        stage: &mut Stage,
        mut judge: impl FnMut(&Case, usize, Result<Prediction>, Vec<Tensor>) -> Result<()>,
    ) -> Result<()> {
        let surfaces = stage.device().map(Surfaces::new);
        let mut observer = Observer::new(surfaces.as_ref());
        observer.keeps_outputs = true;
        let mut sources: Vec<Vec<Source>> = Vec::new();
        for sample in self.samples {
            sources.push(
                self.pipeline
                    .pictures(sample.input())?
                    .into_iter()
                    .map(|frame| Source::new(frame, None))
                    .collect(),
            );
        }
        let decoder = stage.interface().model.decoder.clone();
        let parameters = |case: &Case| {
            if case.outputs.is_empty() {
                Parameters::default()
            } else {
                decoder.parameters_for_check(&case.outputs)
            }
        };
        let sequences: Vec<&[Case]> = self.cases.chunk_by(|_, next| next.input.follows).collect();
        for network in 0..stage.networks().len() {
            let batch = stage.networks()[network].batch;
            let places: Vec<&[Case]> =
                sequences.iter().copied().cycle().take(sequences.len().next_multiple_of(batch)).collect();
            for places in places.chunks(batch) {
                let streams: Vec<StreamId> = places.iter().map(|_| StreamId::default()).collect();
                for step in 0..places.iter().map(|sequence| sequence.len()).max().unwrap_or(0) {
                    let due = places
                        .iter()
                        .zip(&streams)
                        .filter_map(|(sequence, stream)| Some((sequence.get(step)?, stream)));
                    let parameters: Vec<Parameters> = due.clone().map(|(case, _)| parameters(case)).collect();
                    let mut jobs = Vec::new();
                    for ((case, stream), parameters) in due.clone().zip(&parameters) {
                        let feed = match &self.samples[case.input.sample] {
                            Sample::Tensors(tensors) => Feed::Tensors(tensors),
                            Sample::Picture(_) => Feed::Pictures {
                                views: &sources[case.input.sample],
                                region: case.input.region,
                            },
                        };
                        jobs.push(Job { feed, parameters, stream: Some(stream), spare: None });
                    }
                    for ((case, _), outcome) in due.zip(stage.run_batch(network, &mut jobs, &mut observer)?) {
                        judge(case, batch, outcome.answer, outcome.outputs)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// The answer that the expected outputs of `case` decode to.
    fn answer(&self, case: &Case, model: &Interface, parameters: &Parameters) -> Result<Prediction> {
        let outputs = case.outputs.iter().take(model.decoder.outputs()).cloned().collect();
        model.decode(outputs, Query { size: case.input.size(self.pipeline, self.samples)?, parameters }, None)
    }

    /// Whether the answers that a user of `model` would get for the cases all hold nothing.
    pub fn finds_nothing(&self, model: &Interface) -> Result<bool> {
        let answers = self.cases.iter().map(|case| self.answer(case, model, &Parameters::default()));
        Ok(answers.collect::<Result<Vec<_>>>()?.iter().all(Prediction::holds_nothing))
    }

    /// Why a wrong engine could give the answers of `model` for all cases too, if that is so.
    pub fn blindness(&self, model: &Interface) -> Result<Option<&'static str>> {
        let mut reason = None;
        for case in self.cases {
            let first = &case.outputs[0].data;
            let is_constant = first.len() > 1 && first.iter().all(|x| *x == first[0]);
            let answer = self.answer(case, model, &model.decoder.parameters_for_check(&case.outputs))?;
            reason = answer.answer().blindness().or(is_constant.then_some("a constant output"));
            if reason.is_none() {
                break;
            }
        }
        Ok(reason)
    }
}

fn differs(agreement: &Agreement, batch: usize, limits: Tolerance) -> report::Error {
    let limits = format!("the limits are {} and {:.0}%", limits.error, 100.0 * limits.equal);
    match batch {
        1 => error!(Failed, "its answer differs from the host's: {agreement} ({limits})").hint(
            "`jdeploy compare MODEL BOARD --input PICTURE --layers` names the first tensor that differs",
        ),
        _ => error!(
            Failed,
            "in a batch of {batch}, its answer differs from the host's: {agreement} ({limits})"
        )
        .hint("`batch = 1` in its card or its stage runs it without batches"),
    }
}
