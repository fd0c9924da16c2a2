//! `jdeploy remove`, and what `rollback` and `status` share with it.
//! They use the runner that the board already has, and upload one only if that is damaged.

use std::path::PathBuf;

use board::protocol::Order;
use clap::Args;
use release::inventory::Deployed;
use report::{Result, error};
use serde_json::json;

use crate::Common;
use crate::connection::{Board, Installed};
use crate::fleet::{self, Answer};
use crate::runner::Runners;

#[derive(Args)]
pub struct Boards {
    /// The boards: names that `ssh` takes, user@host:port, or `local` for this machine
    #[arg(required = true, value_name = "BOARD")]
    pub boards: Vec<String>,
}

/// The boards whose stores a command works on.
#[derive(Args)]
pub struct Stores {
    #[command(flatten)]
    pub on: Boards,
    /// Where a board's own `jrun` is damaged, use this one in place of building one
    #[arg(long, value_name = "PATH")]
    runner: Option<PathBuf>,
}

impl Stores {
    /// The runners that may stand in for a damaged one.
    pub fn runners(&self) -> Result<Runners> {
        Runners::new(self.runner.as_deref())
    }
}

/// If the board's runner is damaged, uploads one of `runners` to take the orders. Returns the state of the board's.
pub fn replace_damaged_runner(board: &mut Board, runners: &Runners) -> Result<Installed> {
    let installed = board.installed_runner()?;
    if installed == Installed::Damaged {
        board
            .progress
            .note("warning: the board's runner is damaged, so `jrun` does not start; push the model again");
        let system = board.probe(None)?;
        board.stage(&runners.for_board(&system, board.shell.is_local(), board.progress)?, false)?;
    }
    Ok(installed)
}

/// The models on a board whose runner is in this state.
pub fn list(board: &mut Board, installed: &Installed) -> Result<Vec<Deployed>> {
    if *installed == Installed::Absent {
        Ok(Vec::new())
    } else {
        board.ask("reading the store", &Order::Status)
    }
}

/// The models on a board; none if it has never had a push.
pub fn deployed(board: &mut Board) -> Result<Vec<Deployed>> {
    let installed = board.installed_runner()?;
    list(board, &installed)
}

/// The model `name`, or else the only one. `flag` is how to name one.
pub fn pick<'a>(models: &'a [Deployed], name: Option<&str>, flag: &str) -> Result<&'a Deployed> {
    let names = models.iter().map(|model| model.name.as_str()).collect::<Vec<_>>().join(", ");
    match (name, models) {
        (_, []) => Err(error!(Input, "no model is deployed").hint("deploy one with `jdeploy push`")),
        (None, [only]) => Ok(only),
        (None, _) => {
            Err(error!(Input, "several models are deployed: {names}").hint(format!("name one with `{flag}`")))
        }
        (Some(name), _) => (models.iter().find(|model| model.name == name)).ok_or_else(|| {
            error!(Input, "no model `{name}` is deployed").hint(format!("there are: {names}"))
        }),
    }
}

#[derive(Args)]
pub struct Remove {
    #[command(flatten)]
    stores: Stores,
    /// The name of the model to delete, as `status` shows it
    #[arg(long)]
    name: String,
}

impl Remove {
    /// Runs the command, and gives whether it succeeded.
    pub fn run(&self, common: &Common) -> Result<bool> {
        let runners = self.stores.runners()?;
        fleet::run(&self.stores.on.boards, common, |name, progress| {
            let mut board = Board::connect(name, common, progress)?;
            replace_damaged_runner(&mut board, &runners)?;
            board.ask::<()>("removing the model", &Order::Remove { name: self.name.clone() })?;
            Ok(Answer { text: format!("`{}` is removed", self.name), json: json!({"model": self.name}) })
        })
    }
}
