//! `jdeploy push`.

use std::collections::HashMap;
use std::io::Read;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use board::Libraries;
use board::choice::{self, Choice};
use board::protocol::{Installed, Order};
use clap::Args;
use engine::Backend;
use pipeline::PipelineSpec;
use release::manifest::Wanted;
use release::manifest::{Batch, Verdict};
use release::provenance::Provenance;
use release::succession::Terms;
use release::{Draft, Request};
use report::{Kind, Progress, Result, bytes, shell_word};
use serde_json::json;
use targets::{Library, System};
use tasks::grounds::Grounds;
use vision::Stated;

use crate::Common;
use crate::connection::{Board, STORE};
use crate::export;
use crate::fleet::{self, Answer};
use crate::live::Live;
use crate::memory::{self, Forecast, Processor};
use crate::model::ReleaseFlags;
use crate::runner::Runners;
use crate::validation::{Packed, ValidationFlags, ValidationSet};

#[derive(Args)]
pub struct Push {
    /// An ONNX file, a checkpoint (.pt), a model's folder, hf:OWNER/NAME, a card or pipeline (.toml), or a built-in name such as `sample`
    pub model: PathBuf,
    /// The boards: names that `ssh` takes, user@host:port, or `local` for this machine
    #[arg(required = true, value_name = "BOARD")]
    pub boards: Vec<String>,
    /// Use this `jrun` in place of building one
    #[arg(long, value_name = "PATH")]
    pub runner: Option<PathBuf>,
    /// Show the plan, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Push to the first board alone, and start no further board once one has failed
    #[arg(long)]
    pub canary: bool,
    /// Build one engine for all identical boards; each still checks its answers
    #[arg(long)]
    share_engine: bool,
    /// Give up on a backend when one of its steps takes so many seconds
    #[arg(long, value_name = "SECONDS", value_parser = report::parse_seconds)]
    pub timeout: Option<Duration>,
    /// Take nothing over from the live release, and switch even if that has another task or other classes, or is better
    #[arg(long)]
    replace: bool,
    /// A line to keep with the release, which `status` shows
    #[arg(long, value_name = "TEXT", value_parser = release::provenance::parse_note)]
    pub note: Option<String>,
    #[command(flatten)]
    validation: ValidationFlags,
    #[command(flatten)]
    pub release: ReleaseFlags,
}

/// The verdicts of the board that built the engines, and the name and content of each engine's file.
type Engines = (Vec<Verdict>, Vec<(String, Arc<[u8]>)>);

/// What all boards of one push share.
pub struct Shared {
    pub found: PipelineSpec,
    provenance: Provenance,
    validation: Option<ValidationSet>,
    pub runners: Runners,
    /// By kind of board. The first board of a kind holds the inner lock while it builds.
    engines: Mutex<HashMap<String, Arc<Mutex<Option<Engines>>>>>,
}

/// A release, with the pictures that it is to be scored on.
pub struct Prepared {
    pub draft: Draft,
    pub validation: Option<Packed>,
    /// For a dry run, each stage's network, unless the model is unchecked.
    stages: Vec<memory::Stage>,
}

/// The prepared release for each set of stated settings. Most fleets have one set. For a pipeline the key is `None`.
type Releases = Mutex<Vec<(Option<Stated>, Result<Arc<Prepared>>)>>;

/// After this long, an idle SSH connection may have been dropped.
const IDLE: Duration = Duration::from_secs(20);

/// One line on what a board is.
fn describe(system: &System, libraries: Option<&Libraries>) -> String {
    let release = system
        .jetpack()
        .map(|jetpack| format!("JetPack {jetpack}"))
        .or(system.l4t.as_ref().map(|l4t| format!("L4T {l4t}")));
    let versions = [(Library::Driver, "CUDA"), (Library::Cudnn, "cuDNN"), (Library::Tensorrt, "TensorRT")]
        .map(|(library, name)| match libraries {
            Some(libraries) => libraries.version(library).map(|version| format!("{name} {version}")),
            None => {
                system.claims(library).first().map(|(_, version)| format!("{name} {version} (unconfirmed)"))
            }
        });
    let machine = system.board().unwrap_or_else(|| format!("{} {}", system.os, system.arch));
    let lacks_gpu = libraries.is_some_and(|libraries| choice::lacks_gpu(system, libraries));
    let no_gpu = lacks_gpu.then(|| "no NVIDIA GPU".to_owned());
    [Some(machine), release, no_gpu].into_iter().chain(versions).flatten().collect::<Vec<_>>().join(", ")
}

impl Push {
    /// Finds the model, the labelled pictures and the runner.
    pub fn find(&self) -> Result<Shared> {
        let runners = Runners::new(self.runner.as_deref())?;
        let found = self.release.find(&self.model, &Progress::new(""))?;
        let provenance = Provenance::now(&self.model, self.note.clone());
        Ok(Shared {
            found,
            provenance,
            validation: self.validation.find()?,
            runners,
            engines: Mutex::default(),
        })
    }

    /// Prepares the release on the host.
    /// The model inherits `inherited`, the settings that were stated for the live release.
    pub fn prepare(&self, shared: &Shared, inherited: Option<&Stated>) -> Result<Prepared> {
        let mut found = shared.found.clone();
        found.single().zip(inherited).map_or(Ok(()), |(model, inherited)| model.inherit(inherited))?;
        let has_inherited = found.stages[0].model.settings != shared.found.stages[0].model.settings;
        let grounds = Grounds {
            labelled: shared.validation.as_ref().map(ValidationSet::labelled),
            ..Grounds::default()
        };
        let progress = Progress::new("");
        let proved = match has_inherited {
            true => export::prove(&found, &self.release.check_image, &progress),
            false => Ok(()),
        };
        let drafted = proved.and_then(|()| self.release.draft(&self.model, found, grounds, &progress));
        let (draft, model) = drafted.map_err(|mut error| {
            if has_inherited {
                let earlier_hints = error.hint.map_or(String::new(), |hint| hint + "\nhint: ");
                error.hint = Some(
                    earlier_hints
                        + "it takes over what the live release was told, unless you add `--replace`",
                );
            }
            error
        })?;
        Ok(Prepared {
            draft,
            validation: shared.validation.as_ref().map(|set| set.pack(&model.interface)).transpose()?,
            stages: if self.dry_run { memory::Stage::all(&model) } else { Vec::new() },
        })
    }

    /// The conditions on which `prepared` may replace a board's live release.
    pub fn terms(&self, prepared: &Prepared) -> Terms {
        Terms {
            replace: self.replace,
            validation: prepared.validation.as_ref().map(|packed| packed.validation.clone()),
        }
    }

    /// The release for a board that has `live`. Boards whose stated settings come out equal share one.
    fn prepare_once(&self, shared: &Shared, live: &Live, releases: &Releases) -> Result<Arc<Prepared>> {
        let inherited = live.stated.as_ref().filter(|_| !self.replace);
        let inherit = |model: &mut vision::Spec| {
            inherited.map_or(Ok(()), |inherited| model.inherit(inherited)).and_then(|()| model.stated())
        };
        let stated = shared.found.clone().single().map(inherit).transpose()?;
        let mut releases = report::locked(releases);
        if let Some((_, prepared)) = releases.iter().find(|(key, _)| *key == stated) {
            return prepared.clone();
        }
        let prepared = self.prepare(shared, inherited).map(Arc::new);
        releases.push((stated, prepared.clone()));
        prepared
    }

    /// Runs the command, and gives whether it succeeded.
    pub fn run(&self, common: &Common) -> Result<bool> {
        let shared = self.find()?;
        let releases = Releases::default();
        let fault = match shared.found.clone().single() {
            Some(model) => self.release.preflight(model.clone())?,
            // A pipeline takes nothing over from a board, so all its faults show before any board is touched.
            None => Ok(self.prepare_once(&shared, &Live::default(), &releases).map(drop)?),
        };
        let boards = fleet::distinct(&self.boards);
        // How to use the model would be the same for each board of many.
        let wording =
            if boards.len() == 1 || common.verbose { Installed::text_with_usage } else { Installed::text };
        let results = fleet::roll_out(&boards, self.canary, common, |name, progress| {
            let pushed = Board::connect(name, common, progress).and_then(|mut board| {
                let system = board.probe(self.timeout)?;
                let live = Live::read(&mut board, &shared.found.name)?;
                let idle_since = Instant::now();
                progress.update("waiting for the host to prepare the release");
                let prepared = self.prepare_once(&shared, &live, &releases)?;
                if idle_since.elapsed() > IDLE {
                    board = Board::connect(name, common, progress)?;
                }
                // In a real push the board makes this check, since only it can lock the live release.
                if let (true, Some(live)) = (self.dry_run, &live.outline) {
                    let new = prepared.draft.outline()?;
                    if !self.replace {
                        new.admit_after(live)?;
                    }
                    new.differences(live).into_iter().for_each(|line| progress.note(line));
                }
                self.push(&mut board, &system, &shared, &prepared, None, wording)
            });
            pushed.map_err(|error| match error.kind {
                Kind::Failed => {
                    error.or_hint("push again; if it fails again, `jdeploy verify` examines the board")
                }
                _ => error,
            })
        });
        // If no release could be prepared, the error is the model's, and is not reported for each board.
        let releases = releases.into_inner().unwrap_or_else(PoisonError::into_inner);
        if releases.iter().all(|(_, prepared)| prepared.is_err()) {
            releases.into_iter().next().map_or(fault, |(_, prepared)| prepared.map(drop))?;
        }
        fleet::conclude(
            &boards,
            results,
            &json!({"backend": null, "precision": null, "release": null, "uploaded_bytes": 0}),
            common,
        )
    }

    /// Pushes to one board. With `service`, the model is then served with those flags.
    /// `wording` puts the result into words.
    pub fn push(
        &self,
        board: &mut Board,
        system: &System,
        shared: &Shared,
        prepared: &Prepared,
        service: Option<&[String]>,
        wording: fn(&Installed) -> String,
    ) -> Result<Answer> {
        let progress = board.progress;
        let manifest = &prepared.draft.manifest;
        let timeout = self.timeout.map(|timeout| timeout.as_secs_f64());
        let surveyed =
            shared.runners.for_board(system, board.shell.is_local(), progress).and_then(|runner| {
                board.stage(&runner, !self.dry_run)?;
                progress.update("loading NVIDIA's libraries");
                Ok((
                    board.ask::<Libraries>(
                        "loading NVIDIA's libraries",
                        &Order::Survey { folders: manifest.folders.clone(), timeout },
                    )?,
                    runner,
                ))
            });
        progress.note_once(describe(system, surveyed.as_ref().ok().map(|(libraries, _)| libraries)));
        let (libraries, runner) = surveyed?;
        let mut choices = Vec::new();
        for stage in manifest.stages() {
            let request = manifest.request.or(stage.backend, stage.precision);
            let choice = choice::choose(system, &libraries, &request, manifest.unchecked.is_some());
            let name = manifest.is_pipeline().then_some(stage.name);
            let choice = choice.map_err(|error| {
                name.iter().fold(error, |error, name| error.within(format!("stage `{name}`")))
            })?;
            choices.push((name, choice));
        }
        let draft = prepared.draft.with(&runner);
        let offer = Order::Offer(Box::new(draft.manifest.clone()));
        if self.dry_run {
            let upload = draft.tar(&board.ask("offering the release", &offer)?, Vec::new()).1;
            let sm = libraries.driver.as_ref().ok().and_then(|driver| driver.sm);
            let processors = choices.iter().map(|(_, choice)| match choice.attempts[0] {
                (Backend::Cpu, _) => Some(Processor::Cpu),
                (_, precision) => Some(Processor::Gpu(sm?, precision)),
            });
            let stages =
                prepared.stages.iter().zip(processors).map(|(stage, processor)| Some((stage, processor?)));
            let stages = stages.collect::<Option<Vec<_>>>().unwrap_or_default();
            let forecast = Forecast::of(board, system, &manifest.name, &stages)?;
            return Ok(plan(&choices, &manifest.request, upload, forecast.as_ref()));
        }

        let kind = format!(
            "{:?} {:?}",
            [&libraries.driver, &libraries.cudnn, &libraries.tensorrt],
            manifest.graph_hashes()
        );
        let slot =
            self.share_engine.then(|| report::locked(&shared.engines).entry(kind).or_default().clone());
        let mut builder = slot.as_ref().map(|slot| {
            progress.update("waiting for an identical board's engine");
            report::locked(slot)
        });
        let built = builder.take_if(|engine| engine.is_some()).and_then(|engine| engine.clone());
        let (precedents, mut seeds) = built.unwrap_or_default();
        seeds.retain(|(file, _)| in_cache(board, "looking for the engine", "test ! -e", file).is_ok());
        let install = |board: &mut Board| {
            let wanted: Wanted = board.ask("offering the release", &offer)?;
            let (tar, size) = draft.tar(&wanted, seeds.clone());
            if let files @ 1.. = wanted.len() + seeds.len() {
                progress.step(format!("uploading {} ({})", report::count(files, "file"), bytes(size)));
            }
            let upload: (Box<dyn Read + Send>, u64) = match &prepared.validation {
                Some(packed) => {
                    progress.step(format!(
                        "uploading the pictures to score it on ({})",
                        bytes(packed.validation.bytes)
                    ));
                    (Box::new(packed.open()?.chain(tar)), packed.validation.bytes + size)
                }
                None => (Box::new(tar), size),
            };
            board.send::<Installed>(
                "installing the release",
                &Order::Install {
                    libraries: Box::new(libraries.clone()),
                    timeout,
                    service: service.map(<[String]>::to_vec),
                    precedents: precedents.clone(),
                    terms: self.terms(prepared),
                    provenance: Box::new(shared.provenance.clone()),
                },
                upload,
            )
        };
        let installed = match install(board) {
            // Another push pruned the store between our offer and our install.
            Err(error) if error.kind == Kind::Stale => {
                board.stage(&runner, !self.dry_run).and_then(|()| install(board))
            }
            other => other,
        };
        let installed = installed.map_err(|error| {
            error.or_hint(
                "no release is ever half installed, and `jdeploy status` names the live one; push again to resume",
            )
        })?;
        if let Some(mut engines) = builder {
            let fetch = |batch: Batch| {
                Ok((
                    batch.artefact.clone(),
                    in_cache(board, "fetching the engine", "cat", &batch.artefact)?.into(),
                ))
            };
            let files: Result<Vec<_>> =
                installed.verdicts.iter().flat_map(Verdict::artefacts).map(fetch).collect();
            *engines =
                files.ok().filter(|files| !files.is_empty()).map(|files| (installed.verdicts.clone(), files));
        }
        let mut json = installed.json();
        json["uploaded_bytes"] = board.sent.into();
        Ok(Answer { json, text: wording(&installed) })
    }
}

/// Runs `command` on one file of the board's cache.
fn in_cache(board: &mut Board, step: &str, command: &str, file: &str) -> Result<Vec<u8>> {
    let script = format!("{STORE}{command} \"$store\"/cache/{}", shell_word(file));
    board.output(step, &script, &[], Duration::from_secs(60))
}

/// What a push would do, with these `choices` for its stages. Only a pipeline's stages have names.
fn plan(
    choices: &[(Option<String>, Choice)],
    request: &Request,
    upload: u64,
    forecast: Option<&Forecast>,
) -> Answer {
    let attempts = |(name, choice): &(Option<String>, Choice)| {
        let all: Vec<String> =
            choice.attempts.iter().map(|(backend, precision)| format!("{backend} {precision}")).collect();
        let stage = name.as_ref().map_or(String::new(), |name| format!(" for `{name}`"));
        let keep = if choice.backends().len() > 1 { ", and keep the faster backend" } else { "" };
        format!("{}{stage}{keep}", all.join(", then "))
    };
    let first = &choices[0].1;
    let reasons: String = first
        .passed_over
        .iter()
        .map(|skipped| format!("\n  not {}: {}", skipped.backend, skipped.reason))
        .collect();
    let (backend, precision) = first.preferred(request);
    let mut json = json!({
        "backend": backend, "precision": precision, "release": null, "uploaded_bytes": 0,
        "dry_run": true, "would_upload_bytes": upload, "attempts": first.attempts, "passed_over": first.passed_over,
        "memory": forecast,
    });
    let memory: String =
        forecast.into_iter().flat_map(Forecast::lines).map(|line| format!("\n  {line}")).collect();
    for (name, choice) in choices.iter().filter_map(|(name, choice)| Some((name.as_ref()?, choice))) {
        json["stages"][name] = json!({"attempts": choice.attempts, "passed_over": choice.passed_over});
    }
    let attempts: Vec<String> = choices.iter().map(attempts).collect();
    Answer {
        text: format!(
            "would upload {} and try {}{reasons}{memory}\n  nothing was changed",
            bytes(upload),
            attempts.join("; ")
        ),
        json,
    }
}
