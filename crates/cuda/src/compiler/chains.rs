//! Finds the chains of steps that one of our kernel families could compute at once.
//!
//! In a chain, each step but the last gives its result to the next step only. A kernel for the whole chain
//! never stores those results. The tuner times that kernel against the steps on their own.
//!
//! A kernel family is one such kernel, such as `conv_bottleneck.cu`, with all its launch configurations.

use engine::Work;
use graph::Element;

use super::Target;
use super::ir::{Schedule, Step};
use super::method::{self, Method};
use super::view::View;
use super::writer::Action;
use super::{attention, bottleneck, expansion, gate, padding, prologue, rows, separable};

/// The most steps that any family computes at once.
const LONGEST_CHAIN: usize = 3;

/// The most methods of one kernel family that are timed under `--convolutions all`.
const MOST_CANDIDATES: usize = 12;

/// The fused methods that could compute the whole `chain`. With `all`, unlikely ones are included.
pub(super) fn candidates(chain: &[&Step], target: &Target, all: bool) -> Vec<Method> {
    let mut methods = Vec::new();
    // The tuner compares a fused method's results with the unfused steps', which differ by rounding errors.
    if !chain.iter().all(|step| step.is_smooth()) {
        return methods;
    }
    if chain.iter().any(|step| target.for_step(step).half != target.half) {
        return methods;
    }
    // Each family gives its variants with the likeliest first, and none for a chain that is not of its kind.
    // Of each family, only the first `likely` variants are offered, unless `all` is set.
    let most = |likely: usize| if all { MOST_CANDIDATES } else { likely };
    let mut offer =
        |likely, offered: &mut dyn Iterator<Item = Method>| methods.extend(offered.take(most(likely)));
    offer(4, &mut attention::candidates(chain, target).into_iter().map(Method::Attention));
    offer(2, &mut expansion::candidates(chain, target).into_iter().map(Method::Expansion));
    offer(2, &mut prologue::candidates(chain, target).into_iter().map(Method::Prologue));
    offer(2, &mut padding::candidates(chain, target).into_iter().map(Method::Padding));
    offer(2, &mut bottleneck::candidates(chain, target).into_iter().map(Method::Bottleneck));
    offer(2, &mut rows::candidates(chain, target).into_iter().map(Method::Rows));
    offer(2, &mut separable::candidates(chain, target).into_iter().map(Method::Separable));
    offer(2, &mut gate::candidates(chain, target).into_iter().map(|is_whole| Method::Gate { is_whole }));
    methods
}

/// For each step, the step that computes its first input, if no other view of that buffer exists.
/// No kernel family takes a step that has inlined steps, so such a step starts no chain.
fn private_producers(schedule: &Schedule) -> Vec<Option<usize>> {
    let writers = schedule.private_writers();
    let producer = |step: &Step| {
        let writer = *writers.get(&step.inputs[0].place)?;
        schedule.steps[writer].inlined.is_empty().then_some(writer)
    };
    schedule.steps.iter().map(producer).collect()
}

/// The positions of the chain of `length` steps that ends at the step `last`.
/// `producers` comes from [`private_producers`]. `None` if no chain of that length ends there.
fn ending_at(producers: &[Option<usize>], last: usize, length: usize) -> Option<Vec<usize>> {
    let mut chain: Vec<usize> =
        std::iter::successors(Some(last), |&step| producers[step]).take(length).collect();
    chain.reverse();
    (chain.len() == length).then_some(chain)
}

/// The positions of the steps of every chain that is short enough for some family, single steps included.
pub(super) fn all(schedule: &Schedule) -> Vec<Vec<usize>> {
    let producers = private_producers(schedule);
    let mut chains = Vec::new();
    for last in 0..schedule.steps.len() {
        chains.extend((1..=LONGEST_CHAIN).filter_map(|length| ending_at(&producers, last, length)));
    }
    chains
}

/// A chain, most often of one step, and how it is computed.
pub(super) struct Job<'a> {
    pub chain: Vec<&'a Step>,
    /// `None` for a single step that runs its default kernel.
    pub method: Option<Method>,
}

impl<'a> Job<'a> {
    /// The step whose result is stored, and in whose wave the job runs.
    pub fn last(&self) -> &'a Step {
        self.chain[self.chain.len() - 1]
    }

    /// The tensors that the job reads from or writes to global memory.
    pub fn views(&self) -> impl Iterator<Item = &'a View> {
        let inner = &self.chain[..self.chain.len() - 1];
        let is_stored = |view: &&View| inner.iter().all(|step| step.out.place != view.place);
        self.chain.iter().flat_map(|step| step.views()).filter(is_stored)
    }

    /// The kernel launches and cuDNN calls that compute the job.
    pub fn actions(&self, target: &Target) -> Vec<Action> {
        method::actions(&self.chain, self.method, target)
    }

    /// The job's row in a profile. A chain has the name of its first step.
    pub fn work(&self, target: &Target) -> Work {
        let first = self.chain[0];
        let is_int8 = first.conv().is_some() && first.inputs[0].element == Element::Int8;
        let method = self.method.map_or_else(|| first.operation(), |method| method.to_string());
        let weight_size = if is_int8 { 1 } else { target.for_step(first).float().size() };
        let weights: usize =
            self.chain.iter().filter_map(|step| step.conv()).map(|conv| conv.weights.len()).sum();
        let tensors: usize = self.views().map(|view| view.distinct_elements() * view.element_size()).sum();
        Work {
            name: first.name.clone(),
            method: if is_int8 { format!("{method}, int8") } else { method },
            multiply_adds: self.chain.iter().map(|step| step.multiply_adds()).sum(),
            bytes: (tensors + weights * weight_size) as u64,
        }
    }
}

/// The jobs of a plan, in order of their waves. In `methods`, a chain's method is at the index of its last step.
pub(super) fn jobs<'a>(schedule: &'a Schedule, methods: &[Option<Method>]) -> Vec<Job<'a>> {
    let producers = private_producers(schedule);
    let mut is_taken = vec![false; schedule.steps.len()];
    let mut jobs = Vec::new();
    for (last, &method) in methods.iter().enumerate().rev() {
        if is_taken[last] {
            continue;
        }
        let length = method.map_or(1, |method| method.steps());
        let positions = ending_at(&producers, last, length).expect("the method was offered for a chain");
        positions.iter().for_each(|&position| is_taken[position] = true);
        jobs.push(Job { chain: schedule.chain(&positions), method });
    }
    jobs.reverse();
    jobs
}
