//! What a fleet file wants of each board, and how a board differs from that.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use board::serve_flags::ServeFlags;
use release::inventory::Deployed;
use release::service::{State, settings_id};
use report::{Error, Result, error};
use serde::Serialize;
use targets::System;

use crate::commands::push::{Prepared, Shared};
use crate::connection::Board;
use crate::fleet_file::{self, Entry};

/// One model of a fleet file, ready to be pushed.
pub struct Wanted {
    pub entry: Entry,
    pub shared: Shared,
    pub prepared: Prepared,
    /// The boards that its entry names, but that are not in its share. They keep what they have of this model.
    pub waiting: Vec<String>,
}

impl Wanted {
    pub fn name(&self) -> &str {
        &self.prepared.draft.manifest.name
    }
}

/// What it takes to bring one model in line.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// Push the model, with its service if it has one.
    Push,
    StartService,
    /// Remove the model's service. Done only with `--prune`.
    RemoveService,
    /// Remove the model. Done only with `--prune`.
    Remove,
}

/// One way in which a board differs from the file.
#[derive(Serialize)]
pub struct Difference {
    pub model: String,
    pub action: Action,
    pub reason: &'static str,
}

impl Difference {
    pub fn removes(&self) -> bool {
        matches!(self.action, Action::Remove | Action::RemoveService)
    }
}

impl std::fmt::Display for Difference {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "`{}` {}", self.model, self.reason)
    }
}

/// Narrows each entry that has a `share` to that share of its boards, and takes those from the model's plain entries.
fn give_shares(all: &mut [Wanted]) {
    for at in 0..all.len() {
        let Some(percent) = all[at].entry.share else { continue };
        let boards = &mut all[at].entry.push.boards;
        // Sorted by hash, a larger share always holds the boards of a smaller one, however the file lists them.
        boards.sort_by_cached_key(|board| report::sha256(board.as_bytes()));
        let waiting = boards.split_off((boards.len() as f64 * percent / 100.0).ceil() as usize);
        let chosen: HashSet<String> = boards.iter().cloned().collect();
        all[at].waiting = waiting;
        let name = all[at].name().to_owned();
        for other in all.iter_mut().filter(|other| other.entry.share.is_none() && other.name() == name) {
            other.entry.push.boards.retain(|board| !chosen.contains(board));
        }
    }
}

/// A fleet file that has been checked whole.
pub struct Plan(pub Vec<Wanted>);

impl Plan {
    /// Reads the file at `path`, and every model that it names. `runner` is for entries that name none.
    pub fn read(path: &Path, runner: Option<&PathBuf>) -> Result<Self> {
        Self::of_entries(path, fleet_file::read(path)?, runner)
    }

    /// As [`Self::read`], for a command that deploys nothing, and so need not describe the models.
    pub fn read_to_compare(path: &Path, runner: Option<&PathBuf>) -> Result<Self> {
        let mut entries = fleet_file::read(path)?;
        entries.iter_mut().for_each(|entry| entry.push.release.is_only_compared = true);
        Self::of_entries(path, entries, runner)
    }

    fn of_entries(path: &Path, entries: Vec<Entry>, runner: Option<&PathBuf>) -> Result<Self> {
        let prepare = |mut entry: Entry| {
            entry.push.runner = entry.push.runner.or(runner.cloned());
            // The error keeps its kind, so a setting that nothing decides gives the same exit status as in a push.
            let on_line =
                |error: Error| Error { kind: error.kind, ..fleet_file::on_line(path, entry.line, error) };
            let mut shared =
                entry.push.find().map_err(|error| fleet_file::on_line(path, entry.line, error))?;
            let flags = entry.serve.as_deref().map(ServeFlags::of_service).transpose()?;
            shared.found.batch_cameras(flags.map_or(0, |flags| flags.source.len()));
            let prepared = entry.push.prepare(&shared, None).map_err(on_line)?;
            Ok(Wanted { entry, shared, prepared, waiting: Vec::new() })
        };
        let mut all = entries.into_iter().map(prepare).collect::<Result<Vec<_>>>()?;
        give_shares(&mut all);
        let mut taken = HashMap::new();
        for wanted in &all {
            let Entry { line, push, serve, .. } = &wanted.entry;
            let port =
                serve.as_deref().map(ServeFlags::of_service).transpose()?.map(|flags| flags.listen.port());
            let claims = [
                Some((format!("the name `{}`", wanted.name()), "name")),
                port.map(|port| (format!("port {port}"), "serve.listen")),
            ];
            for (board, (what, key)) in
                push.boards.iter().flat_map(|board| claims.iter().flatten().map(move |claim| (board, claim)))
            {
                if let Some(first) = taken.insert((board, what.clone()), line).filter(|first| *first != line)
                {
                    let error = error!(Input, "on `{board}`, the entry on line {first} has {what} already");
                    return Err(fleet_file::on_line(
                        path,
                        *line,
                        error.hint(format!("give one of them another `{key}`")),
                    ));
                }
            }
        }
        Ok(Self(all))
    }

    /// Every board, in the order that the file names them, with repeats.
    pub fn boards(&self) -> Vec<String> {
        self.0
            .iter()
            .flat_map(|wanted| wanted.entry.push.boards.iter().chain(&wanted.waiting).cloned())
            .collect()
    }

    /// The models for the board `name`.
    pub fn on<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Wanted> {
        self.0.iter().filter(move |wanted| wanted.entry.push.boards.iter().any(|board| board == name))
    }

    /// How the board `name`, which holds `models`, differs. What would be removed comes first, since it
    /// frees ports and memory.
    pub fn differences(
        &self,
        name: &str,
        board: &Board,
        system: &System,
        models: &[Deployed],
    ) -> Result<Vec<Difference>> {
        let mut all = Vec::new();
        let mut add =
            |model: &str, action, reason| all.push(Difference { model: model.to_owned(), action, reason });
        for model in models {
            match self.on(name).find(|wanted| wanted.name() == model.name) {
                None if self.0.iter().any(|other| {
                    other.name() == model.name && other.waiting.iter().any(|board| board == name)
                }) => {}
                None => add(&model.name, Action::Remove, "is not in the file"),
                Some(wanted) if wanted.entry.serve.is_none() && model.service.is_some() => {
                    add(&model.name, Action::RemoveService, "has a service that is not in the file");
                }
                Some(_) => {}
            }
        }
        for wanted @ Wanted { entry, shared, prepared, .. } in self.on(name) {
            let runner = shared.runners.for_board(system, board.shell.is_local(), board.progress)?;
            let model = models.iter().find(|model| model.name == wanted.name());
            let of_release = match model.map(Deployed::live) {
                None => Some("is not deployed"),
                Some(Some(live)) if live.damaged.is_empty() => (live.id
                    != Some(prepared.draft.with(&runner).manifest.id()))
                .then_some("has another model, other flags or another runner"),
                Some(_) => Some("is damaged"),
            };
            let of_service =
                entry.serve.as_ref().and_then(|flags| match model.and_then(|model| model.service.as_ref()) {
                    None => Some("has no service"),
                    Some(service) if service.settings != settings_id(flags) => {
                        Some("has a service with other flags")
                    }
                    Some(service) => {
                        (service.state != State::Running).then_some("has a service that does not run")
                    }
                });
            match (of_release, of_service) {
                (Some(reason), _) => add(wanted.name(), Action::Push, reason),
                (None, Some(reason)) => add(wanted.name(), Action::StartService, reason),
                (None, None) => {}
            }
        }
        Ok(all)
    }
}
