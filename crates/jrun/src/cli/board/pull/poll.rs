//! One poll of a publication: verifies it, fetches what the board lacks, and installs that as a push would.

use std::io::Read;
use std::time::Duration;

use board::protocol::Event;
use release::manifest::{Content, MANIFEST};
use release::provenance::Provenance;
use release::publication::{Assignment, Deployment, INDEX, Index, Shard, parse, shard_of, signature_of};
use release::service::{State, settings_id};
use release::signature;
use release::store::{Hashes, Store};
use report::{Kind, Result, ensure, error};
use serde_json::{Value, json};

use super::fetch::Fetcher;
use super::handover;
use super::record::Record;
use crate::cli::board::install::{self, Installer};
use crate::cli::board::{agent, service};

/// How the C library words `ENOSPC`. Only the text of that error crosses from a child process.
const NO_SPACE: &str = "No space left";

pub struct Poll<'a> {
    pub store: &'a Store,
    pub record: &'a mut Record,
    pub fetcher: Fetcher<'a>,
}

/// One change that a poll has made, as JSON and as text.
pub struct Change {
    pub json: Value,
    pub text: String,
}

/// A hash that identifies a deployment. It covers the note, so a new note makes a fleet retry a failed deployment.
fn id(model: &Deployment) -> String {
    report::sha256(
        json!([
            model.manifest,
            model.serve,
            model.pictures,
            model.terms.replace,
            model.timeout,
            model.note,
            model.terms.validation.as_ref().map(|validation| validation.at_least)
        ])
        .to_string()
        .as_bytes(),
    )
}

/// Each file that `model` needs, with its name for messages.
fn files(model: &Deployment) -> impl Iterator<Item = (String, &Content)> {
    let fixed = [
        (MANIFEST, Some(&model.manifest)),
        ("the runner", Some(&model.runner.0)),
        ("the pictures", model.pictures.as_ref()),
    ];
    let fixed = fixed.into_iter().filter_map(|(name, content)| Some((name, content?)));
    let all = fixed.chain(model.files.iter().map(|(name, content)| (&**name, content)));
    all.map(|(name, content)| (format!("{name} of `{}`", model.name), content))
}

impl Poll<'_> {
    /// Polls the publication, and gives what changed. A failed release is no error here: the record keeps its cause.
    pub fn run(self) -> Result<Vec<Change>> {
        let text = self.fetcher.read(INDEX)?;
        let hash = Some(report::sha256(&text));
        if self.record.state.settled == hash {
            return Ok(Vec::new());
        }
        let signatures =
            self.fetcher.read(&signature_of(INDEX)).map_err(|error| error.within("its signature"))?;
        let signer = signature::signer(self.record.trusted(), &text, &signatures)
            .map_err(|error| error.within(format!("`{INDEX}`")))?;
        let index: Index = parse(&format!("`{INDEX}`"), &text)?;
        let assignment = self.assignment(&index)?;
        let state = &mut self.record.state;
        state.sequence = index.sequence;
        state.trust = index.trust.or(state.trust.take());
        state.failed.retain(|failed, _| assignment.models.iter().any(|model| id(model) == *failed));
        self.record.save()?;

        let wanted: Vec<&Deployment> =
            assignment.models.iter().filter(|model| self.is_wanted(model)).collect();
        self.fetch(&wanted)?;
        if let Some(first) = wanted.first().filter(|first| !handover::is_running(&first.runner.0)) {
            let error = handover::to(&self.fetcher.path(&first.runner.0));
            self.record.state.failed.extend(wanted.iter().map(|model| (id(model), error.clone())));
            self.record.state.settled = hash;
            return Ok(Vec::new());
        }
        let mut changes = self.prune(&assignment)?;
        for model in wanted {
            let provenance =
                Provenance::signed(index.sequence, &signer, self.fetcher.place.name(), model.note.clone());
            match self.install(model, provenance) {
                Ok(change) => changes.push(change),
                // The next poll tries again if a push has pruned the store meanwhile, or the disk is full.
                Err(error) if error.kind == Kind::Stale || error.message.contains(NO_SPACE) => {
                    return Err(error);
                }
                Err(error) => {
                    _ = self.record.state.failed.insert(id(model), error.within(format!("`{}`", model.name)))
                }
            }
            self.record.save()?;
        }
        for model in &assignment.models {
            let newest = self.record.state.sequences.entry(model.name.clone()).or_default();
            *newest = index.sequence.max(*newest);
        }
        self.record.state.settled = hash;
        self.fetcher.keep_only(&[]);
        Ok(changes)
    }

    /// What the verified `index` gives this board.
    fn assignment(&self, index: &Index) -> Result<Assignment> {
        let board = self.record.enrolment.board();
        let last = self.record.state.sequence;
        if index.sequence < last {
            return Err(error!(
                Input,
                "it is publication {}, which is older than the board's {last}", index.sequence
            )
            .hint("to go back to an earlier model, publish that anew"));
        }
        let unnamed = || {
            error!(Input, "it is for other boards, and does not name `{board}`")
                .hint("add this name to the fleet file, and publish again")
        };
        let shard = index.shards.get(shard_of(&board, index.shards.len())).ok_or_else(unnamed)?;
        let [list, models] = ["the list of boards", "this board's list of models"];
        let shard: Shard = parse(list, &self.fetcher.read_by_hash(list, shard)?)?;
        parse(models, &self.fetcher.read_by_hash(models, shard.get(&board).ok_or_else(unnamed)?)?)
    }

    /// Whether the board differs from `model`, and may try to get it.
    fn is_wanted(&self, model: &Deployment) -> bool {
        let state = &self.record.state;
        let has_later_bundle =
            state.sequences.get(&model.name).is_some_and(|&installed| installed > state.sequence);
        if has_later_bundle || state.failed.contains_key(&id(model)) {
            return false;
        }
        let deployed = agent::describe(self.store, &model.name, &mut Hashes::default());
        let is_live = deployed.live().is_some_and(|live| {
            live.damaged.is_empty()
                && live.id.as_ref().is_some_and(|id| model.manifest.sha256.starts_with(id))
        });
        let is_served = |flags: &Vec<String>| {
            deployed.service.as_ref().is_some_and(|service| {
                service.settings == settings_id(flags) && service.state == State::Running
            })
        };
        !(is_live && model.serve.iter().all(is_served))
    }

    fn fetch(&self, models: &[&Deployment]) -> Result<()> {
        let board_arch = std::env::consts::ARCH;
        for Deployment { name, runner: (_, arch), .. } in models {
            ensure!(
                arch == board_arch,
                Input,
                "`{name}` is for {arch}, but this board is {board_arch}: publish it with `--target {board_arch}`"
            );
        }
        let all: Vec<_> = models.iter().flat_map(|model| files(model)).collect();
        self.fetcher.keep_only(&all);
        // A board's first pull need not fetch the runner that enrolled it.
        for runner in models.iter().map(|model| &model.runner.0).filter(|runner| handover::is_running(runner))
        {
            let path = self.fetcher.path(runner);
            if !path.exists() && !self.store.link_blob_to(runner, &path) {
                fs_err::copy(std::env::current_exe()?, &path)
                    .and_then(|_| fs_err::File::open(&path)?.sync_all())?;
            }
        }
        all.iter().try_for_each(|(name, content)| self.fetcher.fetch(name, content))
    }

    fn say(&self, event: Event) -> bool {
        event.show(self.fetcher.progress);
        true
    }

    /// Removes the models and the services that `assignment` does not give the board, if it says to.
    fn prune(&self, assignment: &Assignment) -> Result<Vec<Change>> {
        let Some(spared) = &assignment.prune_but else { return Ok(Vec::new()) };
        let mut changes = Vec::new();
        for name in self.store.names().into_iter().filter(|name| !spared.contains(name)) {
            let what = match assignment.models.iter().find(|model| model.name == name) {
                None => install::remove(self.store, &name, &|event| self.say(event)).map(|()| "model"),
                Some(model) if model.serve.is_none() && service::describe(self.store, &name).is_some() => {
                    service::stop(self.store, &name, true).map(|()| "service")
                }
                Some(_) => continue,
            }?;
            changes.push(Change {
                json: json!({"model": name, "removed": what}),
                text: format!("the {what} `{name}` is removed"),
            });
        }
        Ok(changes)
    }

    fn install(&self, model: &Deployment, provenance: Provenance) -> Result<Change> {
        let fetched = |content| self.fetcher.path(content);
        let locked = install::lock(self.store, &|event| self.say(event))?;
        model
            .files
            .values()
            .chain([&model.runner.0])
            .try_for_each(|content| locked.adopt(content, &fetched(content)))?;
        drop(locked);
        // The store has every file now, so the tar needs only the manifest.
        let manifest = (MANIFEST.to_owned(), fs_err::read(fetched(&model.manifest))?.into(), 0);
        let mut upload = release::tar_entries([manifest].into_iter()).0;
        if let Some(pictures) = &model.pictures {
            upload = Box::new(fs_err::File::open(fetched(pictures))?.chain(upload));
        }
        let installer = Installer {
            store: self.store.clone(),
            libraries: None,
            timeout: model.timeout.map(Duration::from_secs_f64),
            service: model.serve.clone(),
            precedents: Vec::new(),
            terms: model.terms.clone(),
            signed: Some(model.manifest.clone()),
            provenance,
            say: &|event| self.say(event),
        };
        installer.install(upload).map(|installed| Change { json: installed.json(), text: installed.text() })
    }
}
