//! `jdeploy status`, `rollback` and `remove`. They talk to the runner that the board already has.

use clap::Args;
use release::protocol::{Deployed, Order};
use report::{Kind, Result};
use serde_json::json;

use crate::Common;
use crate::board::Board;
use crate::fleet::{self, Answer};

#[derive(Args)]
pub struct Boards {
    #[arg(required = true, value_name = "BOARD")]
    pub boards: Vec<String>,
}

/// The models on a board; none if it has never had a push.
pub fn deployed(board: &mut Board) -> Result<Vec<Deployed>> {
    match board.ask("reading the store", &Order::Status) {
        Err(error) if error.kind == Kind::Stale => Ok(Vec::new()),
        other => other,
    }
}

pub fn status(Boards { boards }: &Boards, common: &Common) -> Result<bool> {
    fleet::run(boards, common, |name, progress| {
        let models = deployed(&mut Board::connect(name, common, progress)?)?;
        Ok(Answer {
            text: format!("\n{}", Deployed::table(&models)).replace('\n', "\n  "),
            json: json!({"models": models}),
        })
    })
}

#[derive(Args)]
pub struct Rollback {
    #[command(flatten)]
    on: Boards,
    /// The model [default: the only one]
    #[arg(long)]
    name: Option<String>,
}

impl Rollback {
    pub fn run(&self, common: &Common) -> Result<bool> {
        fleet::run(&self.on.boards, common, |name, progress| {
            let model: Deployed = Board::connect(name, common, progress)?
                .ask("rolling back", &Order::Rollback { name: self.name.clone() })?;
            let text = format!("`{}` is back at release {}", model.name, model.current.unwrap_or_default());
            Ok(Answer { text, json: json!({"model": model.name, "release": model.current}) })
        })
    }
}

#[derive(Args)]
pub struct Remove {
    #[command(flatten)]
    on: Boards,
    /// The model
    #[arg(long)]
    name: String,
}

impl Remove {
    pub fn run(&self, common: &Common) -> Result<bool> {
        fleet::run(&self.on.boards, common, |name, progress| {
            Board::connect(name, common, progress)?
                .ask::<()>("removing the model", &Order::Remove { name: self.name.clone() })?;
            Ok(Answer { text: format!("`{}` is removed", self.name), json: json!({"model": self.name}) })
        })
    }
}
