//! What a plan is cached under: its schedule and the text of its kernels, not the runner's version.

use std::io::Write;

use super::Target;
use super::emit::{Action, Operand, Work};
use super::ir::{Head, Schedule, Step};
use super::method::{self, Method};
use crate::kernel::PRELUDE;

/// The methods that tuning could choose among; with `all`, the unlikely ones too. Only a convolution has any.
pub(super) fn candidates(step: &Step, target: &Target, all: bool) -> Vec<Option<Method>> {
    let Head::Conv(conv) = &step.head else { return vec![None] };
    method::own(step, conv, target, all)
        .into_iter()
        .chain(method::cudnn(step, conv, target))
        .map(Some)
        .collect()
}

/// The order of the steps, which of them take a method, and where their tensors lie.
pub(super) fn layout(schedule: &Schedule) -> String {
    let line = |step: &Step| {
        format!(
            "{} {} {:?}\n",
            step.wave,
            matches!(step.head, Head::Conv(_)),
            step.views().collect::<Vec<_>>()
        )
    };
    schedule.steps.iter().map(line).collect()
}

/// Every call that tuning could choose.
pub(super) fn source(schedule: &Schedule, target: &Target, all: bool) -> Vec<u8> {
    let choices = schedule
        .steps
        .iter()
        .flat_map(|step| candidates(step, target, all).into_iter().map(move |method| (step, method)));
    describe(choices, target)
}

/// The hash of the calls that `methods` make. It costs a fraction of [`source`], so a start can afford it.
pub(super) fn chosen(schedule: &Schedule, methods: &[Option<Method>], target: &Target) -> String {
    report::sha256(&describe(schedule.steps.iter().zip(methods.iter().copied()), target))
}

fn describe<'a>(choices: impl Iterator<Item = (&'a Step, Option<Method>)>, target: &Target) -> Vec<u8> {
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
    let mut actions = choices.flat_map(|(step, method)| method::actions(step, method, target));
    actions.try_for_each(&mut add).expect("a vector takes any bytes");
    text
}
