//! `jdeploy rollback`: undoes the last release, on the boards that have it.

use std::collections::{BTreeSet, HashMap};

use board::protocol::Order;
use clap::Args;
use release::inventory::{Deployed, Kept};
use report::{Result, error};
use serde_json::json;

use super::manage::{Stores, list, pick, replace_damaged_runner};
use crate::connection::{Board, Installed};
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
    /// The release to make live, by its number or its hash, as `status` shows them [default: the one before]
    #[arg(long, value_name = "RELEASE")]
    to: Option<String>,
}

/// What happens on one board.
enum Move {
    /// The board goes back one release.
    Back,
    /// The board switches this model to this release.
    To(String, u64),
    /// The board stays as it is, and this is its answer.
    Stay(Answer),
}

/// Whether the live release of `model` is one that the board with `other` has already replaced.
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

/// The moves that undo the last release on the boards that have `models`.
fn moves_to_undo(models: Vec<Result<Deployed>>) -> Result<Vec<Result<Move>>> {
    let stays = |model: &Deployed| models.iter().flatten().any(|other| is_behind(model, other));
    if models.iter().any(Result::is_ok) && models.iter().flatten().all(stays) {
        return Err(error!(
            Input,
            "the boards got their releases in different orders, so no one release is the last"
        )
        .hint("name one by its hash with `--to`; `jdeploy status` lists them"));
    }
    let of = |model: Deployed| {
        let live = model.current.unwrap_or_default();
        let stay = format!("stays at release {live}, since the one that is undone is not live here");
        if stays(&model) { Move::Stay(answer(&model, &stay)) } else { Move::Back }
    };
    Ok(models.iter().map(|model| model.clone().map(of)).collect())
}

/// The moves that bring `boards`, which have `models`, to the release that `to` names. It must be the same on all.
fn moves_to_release(to: &str, boards: &[&str], models: Vec<Result<Deployed>>) -> Result<Vec<Result<Move>>> {
    let mut ids = BTreeSet::new();
    let mut moves = Vec::new();
    for (board, model) in boards.iter().zip(models) {
        let model = match model {
            Ok(model) => model,
            Err(error) => {
                moves.push(Err(error));
                continue;
            }
        };
        let kept = model.named(to).ok_or_else(|| {
            error!(Input, "`{}` has no release `{to}` on `{board}`, so nothing is changed", model.name)
                .hint("`jdeploy status` lists the releases")
        })?;
        ids.insert(kept.id.clone());
        moves.push(Ok(Move::To(model.name.clone(), kept.release)));
    }
    if ids.len() > 1 {
        return Err(error!(Input, "release {to} is not the same on all boards, so nothing is changed")
            .hint("name it by its hash, which `jdeploy status` shows"));
    }
    Ok(moves)
}

impl Rollback {
    /// Runs the command, and gives whether it succeeded.
    pub fn run(&self, common: &Common) -> Result<bool> {
        let (boards, runners) = (fleet::distinct(&self.stores.on.boards), self.stores.runners()?);
        let look = |board: &mut Board| {
            let installed = replace_damaged_runner(board, &runners)?;
            pick(&list(board, &installed)?, self.name.as_deref(), "--name").cloned()
        };
        let moves = match &self.to {
            Some(to) => moves_to_release(to, &boards, identity::survey(&boards, common, look)?)?,
            None if boards.len() > 1 => moves_to_undo(identity::survey(&boards, common, look)?)?,
            None => vec![Ok(Move::Back)],
        };
        let moves: HashMap<&str, Result<Move>> = boards.iter().copied().zip(moves).collect();
        let results = fleet::each(&boards, common.jobs.into(), |name, progress| {
            let order = match moves[name].as_ref().map_err(Clone::clone)? {
                Move::Back => Order::Rollback { name: self.name.clone() },
                Move::To(name, release) => Order::Switch { name: name.clone(), release: *release },
                Move::Stay(answer) => return Ok(answer.clone()),
            };
            switch(&mut Board::connect(name, common, progress)?, &order, &runners)
        });
        fleet::conclude(&boards, results, &json!({}), common)
    }
}

fn switch(board: &mut Board, order: &Order, runners: &Runners) -> Result<Answer> {
    let installed = replace_damaged_runner(board, runners)?;
    let model: Deployed = board.ask("rolling back", order)?;
    let done = answer(&model, &format!("is back at release {}", model.current.unwrap_or_default()));
    if installed == Installed::Damaged {
        return Err(
            error!(Failed, "{}, but the board's runner is damaged", done.text).hint("push the model again")
        );
    }
    Ok(done)
}
