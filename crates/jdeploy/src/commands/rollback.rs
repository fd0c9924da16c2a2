//! `jdeploy rollback`: undoes the last release, on the boards that have it.

use clap::Args;
use release::protocol::{Deployed, Kept, Order};
use report::{Result, error};
use serde_json::json;

use super::manage::{Stores, list, pick, replace_damaged_runner};
use crate::board::{Board, Installed};
use crate::fleet::{self, Answer};
use crate::runner::Runners;
use crate::{Common, identity};

#[derive(Args)]
pub struct Rollback {
    #[command(flatten)]
    stores: Stores,
    /// The model [default: the only one]
    #[arg(long)]
    name: Option<String>,
}

/// Whether the live release of `model` is one that `other` has gone on from.
fn is_behind(model: &Deployed, other: &Deployed) -> bool {
    let id = model.live().and_then(|live| live.id.as_ref());
    let is_same = |kept: &Kept| id.is_some() && kept.id.as_ref() == id;
    let is_earlier = |kept: &Kept| is_same(kept) && Some(kept.release) < other.current;
    !other.live().is_some_and(is_same) && other.releases.iter().any(is_earlier)
}

fn answer(model: &Deployed, what: &str) -> Answer {
    Answer {
        text: format!("`{}` {what}", model.name),
        json: json!({"model": model.name, "release": model.current}),
    }
}

impl Rollback {
    pub fn run(&self, common: &Common) -> Result<bool> {
        let (boards, runners) = (fleet::distinct(&self.stores.on.boards), self.stores.runners()?);
        let look = |board: &mut Board| {
            let installed = replace_damaged_runner(board, &runners)?;
            pick(&list(board, &installed)?, self.name.as_deref(), "--name").cloned()
        };
        let models = if boards.len() > 1 { identity::survey(&boards, common, look)? } else { Vec::new() };
        let stays = |model: &Deployed| models.iter().flatten().any(|other| is_behind(model, other));
        if models.iter().any(Result::is_ok) && models.iter().flatten().all(stays) {
            return Err(error!(
                Input,
                "the boards got their releases in different orders, so no one release is the last"
            )
            .hint("see `jdeploy status`, and roll each board back on its own"));
        }
        let results = fleet::each(&boards, common.jobs.into(), |name, progress| {
            let seen = boards.iter().zip(&models).find(|(own, _)| **own == name);
            match seen.map(|(_, model)| model.clone()).transpose()? {
                Some(model) if stays(&model) => {
                    let live = model.current.unwrap_or_default();
                    Ok(answer(
                        &model,
                        &format!("stays at release {live}, since the one that is undone is not live here"),
                    ))
                }
                _ => self.on_board(&mut Board::connect(name, common, progress)?, &runners),
            }
        });
        fleet::conclude(&boards, results, &json!({}), common)
    }

    fn on_board(&self, board: &mut Board, runners: &Runners) -> Result<Answer> {
        let installed = replace_damaged_runner(board, runners)?;
        let model: Deployed = board.ask("rolling back", &Order::Rollback { name: self.name.clone() })?;
        let done = answer(&model, &format!("is back at release {}", model.current.unwrap_or_default()));
        if installed == Installed::Damaged {
            return Err(error!(Failed, "{}, but the board's runner is damaged", done.text)
                .hint("push the model again"));
        }
        Ok(done)
    }
}
