//! Holds a board's answers to the host's: every output, and the answer that the task decodes from them.

mod agreement;
mod scores;

use engine::Engine;
use graph::{Graph, Port, Tensor};
use report::{Result, ensure, error};
use vision::card::Scores;

use crate::parameters::Parameters;
use crate::{Comparison, Interface, Pipeline, Prediction, Query, Recipe, Sample};
pub use agreement::{Agreement, OutputAgreement, Tolerance, relative_error, tensor_error};
use scores::{Tap, worst_channel};

/// One input, and what a correct engine gives for it.
#[derive(Clone, Debug)]
pub struct Case {
    /// The input.
    pub sample: Sample,
    /// The network's outputs in fp32. A release of version 0.1 has the first only.
    pub outputs: Vec<Tensor>,
    /// The scores behind the answer, where the answer shows little and they are no output.
    pub scores: Option<Tensor>,
}

/// Gives the outputs of a graph for each of some sets of inputs, in a way that can be trusted.
pub type Reference<'a> = &'a dyn Fn(&Graph, Vec<Vec<Tensor>>) -> Result<Vec<Vec<Tensor>>>;

/// The [`Reference`] of the CPU engine.
pub fn on_the_cpu(graph: &Graph, inputs: Vec<Vec<Tensor>>) -> Result<Vec<Vec<Tensor>>> {
    let mut cpu = engine::Cpu::new(graph)?;
    inputs.into_iter().map(|inputs| cpu.infer(inputs)).collect()
}

impl Case {
    /// The cases for `samples`, with the outputs that `reference` gives for `graph`.
    pub fn compute(
        graph: &Graph,
        interface: &Interface,
        samples: Vec<Sample>,
        reference: Reference,
    ) -> Result<Vec<Self>> {
        let case = |(sample, outputs)| Self { sample, outputs, scores: None };
        let outputs = reference(graph, tensors(interface, &samples)?)?;
        let cases: Vec<Self> = samples.into_iter().zip(outputs).map(case).collect();
        let read = cases.iter().flat_map(|case| case.outputs.iter().take(interface.decoding.0.outputs()));
        let is_usable = |x: &f32| x.is_finite() || interface.task.takes_tensors && !x.is_nan();
        if !read.flat_map(|tensor| &tensor.data).all(is_usable) {
            return Err(error!(NotFinite, "the model gives NaN or infinity even in fp32 on the CPU").hint(
                "check its weights and its preprocessing, or give it real inputs with `--check-input`",
            ));
        }
        cases.iter().try_for_each(|case| case.answer(interface).map(drop))?;
        Ok(cases)
    }

    /// Adds the scores behind the answers to `cases` that show little, if `graph` has them inside.
    pub fn add_scores(
        cases: &mut [Self],
        graph: &Graph,
        interface: &Interface,
        reference: Reference,
    ) -> Result<()> {
        if let Some(Tap::Inner(inner, _)) = Tap::of(graph, interface) {
            let scores = reference(&inner, tensors(interface, cases.iter().map(|case| &case.sample))?)?;
            cases.iter_mut().zip(scores).for_each(|(case, mut scores)| case.scores = scores.pop());
        }
        Ok(())
    }

    fn parameters(&self, interface: &Interface) -> Parameters {
        interface.decoding.0.parameters_for_check(&self.outputs)
    }

    /// Whether the answer that a user would get for it holds nothing.
    pub fn finds_nothing(&self, interface: &Interface) -> Result<bool> {
        Ok(self.answer_with(interface, &Parameters::default())?.holds_nothing())
    }

    /// The answer that the expected outputs decode to.
    fn answer(&self, interface: &Interface) -> Result<Prediction> {
        self.answer_with(interface, &self.parameters(interface))
    }

    fn answer_with(&self, interface: &Interface, parameters: &Parameters) -> Result<Prediction> {
        let mut prediction = Prediction::blank(interface);
        let query = Query { size: self.sample.input().size(), parameters };
        let outputs = self.outputs.iter().take(interface.decoding.0.outputs()).cloned().collect();
        interface.decoding.0.decode(outputs, query, &mut *prediction.answer).map(|()| prediction)
    }
}

fn tensors<'a>(
    interface: &Interface,
    samples: impl IntoIterator<Item = &'a Sample>,
) -> Result<Vec<Vec<Tensor>>> {
    samples.into_iter().map(|sample| interface.tensors(sample.input())).collect()
}

/// Why a wrong engine could give the answers of all `cases` too, if that is so.
pub fn blindness(cases: &[Case], interface: &Interface) -> Result<Option<&'static str>> {
    let mut reason = None;
    for case in cases {
        let first = &case.outputs[0].data;
        let is_constant = first.len() > 1 && first.iter().all(|x| *x == first[0]);
        let own = interface.decoding.0.blindness(&*case.answer(interface)?.answer);
        reason = own.or(is_constant.then_some("a constant output"));
        if reason.is_none() {
            break;
        }
    }
    Ok(reason)
}

/// Prepares another graph as the one under test was prepared.
pub type Prepare<'a> = &'a dyn Fn(Graph) -> Result<Box<dyn Engine>>;

/// Runs each case through the same calls that answer users, and fails unless the results match.
pub fn check(
    pipeline: &mut Pipeline,
    graph: &Graph,
    cases: &[Case],
    limits: Tolerance,
    prepare: Prepare,
) -> Result<Vec<Agreement>> {
    let interface = pipeline.interface().clone();
    let blind = blindness(cases, &interface)?;
    let tap = blind.and_then(|_| Tap::of(graph, &interface));
    let (mut agreements, mut inner_engine) = (Vec::new(), None);
    for case in cases {
        let actual = pipeline.outputs(case.sample.input())?;
        let mut agreement = Agreement { blind: blind.map(str::to_owned), ..Agreement::default() };
        let mut near = compare_outputs(&interface, &actual, &case.outputs, limits, &mut agreement)?;
        let (input, parameters) = (case.sample.input(), &case.parameters(&interface));
        let answers = Comparison {
            actual: &*pipeline.predict(input, parameters)?.answer,
            expected: &*case.answer(&interface)?.answer,
            outputs: [&actual, &case.outputs],
            query: Query { size: input.size(), parameters },
            limits,
        };
        near &= interface.decoding.0.compare(answers, &mut agreement)?;
        agreement.scores = match (&tap, &case.scores) {
            (Some(Tap::Output(axis)), _) => Some(worst_channel(&actual[0], &case.outputs[0], *axis)),
            (Some(Tap::Inner(inner, axis)), Some(expected))
                if near && inner.outputs()[0].shape == expected.shape =>
            {
                let engine: &mut Box<dyn Engine> = match &mut inner_engine {
                    Some(engine) => engine,
                    empty => empty.insert(prepare(inner.clone())?),
                };
                Some(worst_channel(
                    &engine.infer(interface.tensors(case.sample.input())?)?[0],
                    expected,
                    *axis,
                ))
            }
            _ => None,
        };
        if !(near && agreement.scores.is_none_or(|error| error <= limits.error)) {
            return Err(error!(
                Failed,
                "its answer differs from the host's: {agreement} (the limits are {} and {:.0}%)",
                limits.error,
                100.0 * limits.equal
            )
            .hint(
                "`jdeploy compare MODEL BOARD --input PICTURE --layers` names the first tensor that differs",
            ));
        }
        agreements.push(agreement);
    }
    Ok(agreements)
}

/// Notes in `agreement` how near each output is, and says whether all are near enough.
fn compare_outputs(
    interface: &Interface,
    actual: &[Tensor],
    expected: &[Tensor],
    limits: Tolerance,
    agreement: &mut Agreement,
) -> Result<bool> {
    let holds_ids = interface.recipe.as_ref().is_some_and(|recipe| recipe.output.scores == Scores::Ids);
    let mut near = true;
    for (index, (port, (actual, expected))) in
        interface.outputs.iter().zip(actual.iter().zip(expected)).enumerate()
    {
        let Port { name, element, .. } = port;
        ensure!(
            actual.shape == expected.shape,
            Failed,
            "`{name}` has shape {:?}, not {:?}",
            actual.shape,
            expected.shape
        );
        let pairs = || actual.data.iter().zip(&expected.data);
        if pairs().any(|(actual, expected)| expected.is_finite() && !actual.is_finite()) {
            return Err(Recipe::not_finite());
        }
        let mut output = OutputAgreement { name: name.clone(), error: None, equal: None };
        // The task's own comparison covers class IDs. A quantised score is a whole number, but no choice.
        let is_score = !interface.task.takes_tensors && index == 0;
        if is_score && holds_ids || !interface.decoding.0.keeps_order() {
            continue;
        } else if element.is_float() || is_score {
            let measure = if is_score { relative_error } else { tensor_error };
            near &= *output.error.insert(measure(&actual.data, &expected.data)) <= limits.error;
        } else {
            let equal = pairs().filter(|(actual, expected)| actual == expected).count() as f64;
            let share = if expected.data.is_empty() { 1.0 } else { equal / expected.data.len() as f64 };
            near &= *output.equal.insert(share) >= limits.equal;
        }
        if index == 0 {
            agreement.error = output.error;
        }
        if !is_score {
            agreement.outputs.push(output);
        }
    }
    Ok(near)
}
