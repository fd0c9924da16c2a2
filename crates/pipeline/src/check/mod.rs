//! Compares a board's results with the host's, stage by stage: every output tensor, and the decoded answer.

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
use crate::stage::{Feed, Job, RunContext};
use crate::stream::StreamId;
use crate::surface::Surfaces;
use crate::{PipelineInterface, Stage};
pub use cases::{Case, CaseInput, Checks, Reference};
use outputs::compare_outputs;
use scores::{ScoreSource, worst_channel};

/// Builds an engine for another graph, with the backend and precision of the engine under test.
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
    /// Runs each case at each batch size of `stage`, through the same code as a user's input, and fails on a mismatch.
    /// `graph` is the stage's network. Gives each case's agreement with the host at batch size 1.
    ///
    /// If the expected answers are too uniform to prove anything, the scores behind them are compared too.
    /// Where those scores are inside the network, `prepare` builds an engine that outputs them.
    pub fn run(
        &self,
        stage: &mut Stage,
        graph: &Graph,
        limits: Tolerance,
        prepare: Prepare,
    ) -> Result<Vec<Agreement>> {
        let model = stage.interface().model.clone();
        let degeneracy = self.degeneracy(&model)?;
        let score_source = degeneracy.and_then(|_| ScoreSource::of(graph, &model));
        let mut inner_engine = None;
        let mut agreements = Vec::new();
        self.each_result(stage, |case, batch, answer, actual| {
            let mut agreement =
                Agreement { degeneracy: degeneracy.map(str::to_owned), ..Agreement::default() };
            let mut is_close = compare_outputs(&model, &actual, &case.outputs, limits, &mut agreement)?;
            let parameters = &model.decoder.parameters_for_check(&case.outputs);
            let answer = answer?;
            let expected = self.answer(case, &model, parameters)?;
            let answers = Comparison {
                actual: answer.answer(),
                expected: expected.answer(),
                outputs: [&actual, &case.outputs],
                query: Query { size: case.input.size(self.pipeline, self.samples)?, parameters },
                limits,
            };
            is_close &= model.decoder.compare(answers, &mut agreement)?;
            agreement.scores = match (&score_source, &case.scores) {
                (Some(ScoreSource::Output(axis)), _) => {
                    Some(worst_channel(&actual[0], &case.outputs[0], *axis))
                }
                (Some(ScoreSource::Inner(inner, axis)), Some(expected))
                    if is_close && batch == 1 && inner.outputs()[0].shape == expected.shape =>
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
            let scores_are_close = agreement.scores.is_none_or(|error| error <= limits.error);
            if !(is_close && scores_are_close) {
                return Err(mismatch_error(&agreement, batch, limits));
            }
            if batch == 1 {
                agreements.push(agreement);
            }
            Ok(())
        })?;
        Ok(agreements)
    }

    /// Checks a network that has no expected outputs: `stage` must run each case without an error, NaN or infinity.
    pub fn run_unchecked(&self, stage: &mut Stage) -> Result<()> {
        self.each_result(stage, |_, _, answer, _| answer?.fault.map_or(Ok(()), Err))
    }

    /// Runs the cases on `stage`, and calls `judge` with each case, its batch size, its answer and its outputs.
    ///
    /// Cases that follow each other form a sequence, which runs as one stream.
    /// Sequences are repeated until they fill every slot of every batch size.
    fn each_result(
        &self,
        stage: &mut Stage,
        mut judge: impl FnMut(&Case, usize, Result<Prediction>, Vec<Tensor>) -> Result<()>,
    ) -> Result<()> {
        let surfaces = stage.device().map(Surfaces::new);
        let mut context = RunContext::new(surfaces.as_ref());
        context.keeps_outputs = true;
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
            let slots: Vec<&[Case]> =
                sequences.iter().copied().cycle().take(sequences.len().next_multiple_of(batch)).collect();
            for slots in slots.chunks(batch) {
                let streams: Vec<StreamId> = slots.iter().map(|_| StreamId::default()).collect();
                for step in 0..slots.iter().map(|sequence| sequence.len()).max().unwrap_or(0) {
                    let due = slots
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
                    for ((case, _), outcome) in due.zip(stage.run_batch(network, &mut jobs, &mut context)?) {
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

    /// Whether `model`, with default parameters, finds nothing in any of the cases.
    pub fn finds_nothing(&self, model: &Interface) -> Result<bool> {
        let answers = self.cases.iter().map(|case| self.answer(case, model, &Parameters::default()));
        Ok(answers.collect::<Result<Vec<_>>>()?.iter().all(Prediction::holds_nothing))
    }

    /// A phrase that says why the expected answers are too uniform to expose a wrong engine, such as an empty mask.
    /// `None` if the answer of any case is informative.
    pub fn degeneracy(&self, model: &Interface) -> Result<Option<&'static str>> {
        let mut reason = None;
        for case in self.cases {
            let first = &case.outputs[0].data;
            let is_constant = first.len() > 1 && first.iter().all(|x| *x == first[0]);
            let answer = self.answer(case, model, &model.decoder.parameters_for_check(&case.outputs))?;
            reason = answer.answer().degeneracy().or(is_constant.then_some("a constant output"));
            if reason.is_none() {
                break;
            }
        }
        Ok(reason)
    }
}

/// The error for an answer that differs from the host's by more than `limits`, at the batch size `batch`.
fn mismatch_error(agreement: &Agreement, batch: usize, limits: Tolerance) -> report::Error {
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
