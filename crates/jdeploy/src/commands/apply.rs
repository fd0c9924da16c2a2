//! `jdeploy apply`: brings every board to what a fleet file says.

use std::path::PathBuf;

use board::protocol::{self, Order};
use clap::Args;
use release::inventory::Deployed;
use report::{Error, Progress, Result};
use serde_json::{Value, json};
use targets::System;

use super::manage;
use crate::Common;
use crate::connection::{Board, Installed};
use crate::fleet::{self, Answer};
use crate::identity;
use crate::plan::{Action, Difference, Plan, Wanted};

#[derive(Args)]
pub struct Apply {
    /// The fleet file. Its keys are the flags of `push`, and `serve` takes those of `service start`
    #[arg(value_name = "FILE.toml")]
    file: PathBuf,
    /// Show how each board differs from the file, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Change the first board alone, and start no further board once one has failed
    #[arg(long)]
    canary: bool,
    /// Remove the models and services that the file does not give to a board
    #[arg(long)]
    prune: bool,
    /// Use this `jrun` in place of building one
    #[arg(long, value_name = "PATH")]
    runner: Option<PathBuf>,
}

impl Apply {
    /// Runs the command, and gives whether it succeeded.
    pub fn run(&self, common: &Common) -> Result<bool> {
        let plan = Plan::read(&self.file, self.runner.as_ref())?;
        let boards = plan.boards();
        let pushes = plan.0.iter().map(|wanted| &wanted.entry.push);
        let canary = pushes.clone().any(|push| push.canary);
        let dry_run = pushes.clone().any(|push| push.dry_run);
        let boards = fleet::distinct(&boards);
        // With `--prune`, a board that has two names would lose under each what the file gives it under the other.
        let surveyed = if self.prune && boards.len() > 1 {
            identity::survey(&boards, common, |_| Ok(()))?
        } else {
            Vec::new()
        };
        let results = fleet::roll_out(&boards, self.canary || canary, common, |name, progress| {
            boards
                .iter()
                .zip(&surveyed)
                .filter(|(board_name, _)| **board_name == name)
                .try_for_each(|(_, identified)| identified.clone())?;
            self.on_board(name, &plan, self.dry_run || dry_run, common, progress)
        });
        fleet::conclude(&boards, results, &json!({}), common)
    }

    fn on_board(
        &self,
        name: &str,
        plan: &Plan,
        dry_run: bool,
        common: &Common,
        progress: &Progress,
    ) -> Result<Answer> {
        let mut board = Board::connect(name, common, progress)?;
        let system = board.probe(plan.on(name).find_map(|wanted| wanted.entry.push.timeout))?;
        // A damaged runner cannot list its models, so all are pushed again, which also mends the runner.
        let installed = board.installed_runner()?;
        let models =
            if installed == Installed::Whole { manage::list(&mut board, &installed)? } else { Vec::new() };
        let mut lines = Vec::new();
        let mut changes = Vec::new();
        let mut failures = Vec::<Error>::new();
        for difference in plan.differences(name, &board, &system, &models)? {
            let mut json = json!(difference);
            let is_kept = difference.removes() && !self.prune;
            json["done"] = json!(!dry_run && !is_kept);
            if dry_run || is_kept {
                lines.push(format!(
                    "{difference}{}",
                    if is_kept { "; it stays, unless you add `--prune`" } else { "" }
                ));
            } else {
                match carry_out(&difference, name, plan, &mut board, &system) {
                    Ok(answer) => {
                        lines.push(answer.text);
                        json["result"] = answer.json;
                    }
                    Err(error) => failures.push(error.within(format!("`{}`", difference.model))),
                }
            }
            changes.push(json);
        }
        if let Some(last) = failures.pop() {
            lines.into_iter().chain(failures.iter().map(Error::render)).for_each(|line| progress.note(line));
            return Err(last);
        }
        let changed = changes.iter().any(|change| change["done"] == true);
        let needs =
            models.iter().find_map(|model| model.service.as_ref()?.needs.as_ref()).filter(|_| !changed);
        needs.iter().for_each(|command| {
            progress
                .note(format!("warning: services end at logout until you run this on the board: {command}"))
        });
        lines.extend((!changed).then(|| {
            if changes.is_empty() { "is as the file says" } else { "nothing was changed" }.to_owned()
        }));
        let text = if changes.is_empty() {
            lines.concat()
        } else {
            format!("\n{}", lines.join("\n")).replace('\n', "\n  ")
        };
        Ok(Answer {
            text,
            json: json!({"changed": changed, "differences": changes, "uploaded_bytes": board.sent}),
        })
    }
}

/// Makes the change on `board` that removes one `difference`.
fn carry_out(
    difference: &Difference,
    name: &str,
    plan: &Plan,
    board: &mut Board,
    system: &System,
) -> Result<Answer> {
    let model = &difference.model;
    let said = |text: &str| Answer { text: format!("`{model}` {text}"), json: Value::Null };
    match (difference.action, plan.on(name).find(|wanted| wanted.name() == model)) {
        (Action::Push, Some(wanted)) => {
            let Wanted { entry, shared, prepared, .. } = wanted;
            entry.push.push(
                board,
                system,
                shared,
                prepared,
                entry.serve.as_deref(),
                protocol::Installed::text,
            )
        }
        (Action::StartService, Some(wanted)) => {
            let timeout = wanted.entry.push.timeout.map(|timeout| timeout.as_secs_f64());
            let order = Order::StartService {
                name: Some(model.clone()),
                flags: wanted.entry.serve.clone(),
                keeps: Default::default(),
                timeout,
            };
            board.ask("starting the service", &order).map(super::service::answer)
        }
        (Action::RemoveService, _) => {
            board.ask::<Deployed>(
                "removing the service",
                &Order::StopService { name: Some(model.clone()), forget: true },
            )?;
            Ok(said("has no service any more"))
        }
        _ => board
            .ask("removing the model", &Order::Remove { name: model.clone() })
            .map(|()| said("is removed")),
    }
}
