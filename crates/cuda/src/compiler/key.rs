//! The hashes that a tuned plan is cached under. They cover its schedule and its kernels, not the runner's version.

use std::io::Write;

use graph::{Element, Graph};

use super::Target;
use super::chains::{self, Job};
use super::ir::{Head, Schedule, Step};
use super::method::{self, Method};
use super::writer::{Action, Operand, Work};
use crate::kernel::PRELUDE;

/// The jobs that tuning could choose among; with `all`, the unlikely ones too.
pub(super) fn candidates<'a>(schedule: &'a Schedule, target: &Target, all: bool) -> Vec<Job<'a>> {
    let mut jobs = Vec::new();
    for positions in chains::all(schedule) {
        let chain = schedule.chain(&positions);
        let mut methods = chains::candidates(&chain, target, all);
        if let [step] = chain[..] {
            match step.conv() {
                Some(conv) => {
                    methods.extend(method::native(step, conv, target, all));
                    methods.extend(method::cudnn(step, conv, target));
                }
                None => jobs.push(Job { chain: chain.clone(), method: None }),
            }
        }
        jobs.extend(methods.into_iter().map(|method| Job { chain: chain.clone(), method: Some(method) }));
    }
    jobs
}

/// Hashes the order of the steps, which of them are convolutions, and the views of their tensors.
pub(super) fn layout(schedule: &Schedule) -> String {
    let line = |step: &Step| {
        format!(
            "{} {} {:?}\n",
            step.wave,
            matches!(step.head, Head::Conv(_)),
            step.views().collect::<Vec<_>>()
        )
    };
    report::sha256(schedule.steps.iter().map(line).collect::<String>().as_bytes())
}

/// A checksum of the small constants of `graph`, which are in memory already and so are cheap to read.
/// A setting can change such a constant without changing the network's hash, so cached weights are keyed on this too.
pub(super) fn small_constants(graph: &Graph) -> u32 {
    const LARGEST: usize = 4096;
    let constants = graph.nodes().iter().flat_map(|node| &node.inputs).filter_map(|&id| graph.constant(id));
    let mut hasher = crc32fast::Hasher::new();
    for constant in constants.filter(|constant| constant.len() <= LARGEST) {
        hasher.update(&Element::Float32.encode(constant));
    }
    hasher.finalize()
}

/// The source and operands of every call that tuning could choose; with `all`, of the unlikely ones too.
pub(super) fn source(schedule: &Schedule, target: &Target, all: bool) -> Vec<u8> {
    describe(&candidates(schedule, target, all), target)
}

/// The hash of the calls that `methods` make. It costs a fraction of [`source`], so loading a model can afford it.
pub(super) fn chosen(schedule: &Schedule, methods: &[Option<Method>], target: &Target) -> String {
    report::sha256(&describe(&chains::jobs(schedule, methods), target))
}

/// Serialises the kernels, cuDNN problems and operands of `jobs`, for hashing.
fn describe(jobs: &[Job], target: &Target) -> Vec<u8> {
    let mut text = PRELUDE.as_bytes().to_vec();
    let mut add = |Action { work, operands }| {
        match work {
            Work::Kernel(kernel) => writeln!(text, "{:?} {}", kernel.grid, kernel.body),
            Work::Cudnn(problem) => writeln!(text, "{problem:?}"),
        }?;
        operands.iter().try_for_each(|operand| match operand {
            Operand::Own(bytes) => text.write_all(bytes),
            other => writeln!(text, "{other:?}"),
        })
    };
    let mut actions = jobs.iter().flat_map(|job| job.actions(target));
    actions.try_for_each(&mut add).expect("a vector takes any bytes");
    text
}
