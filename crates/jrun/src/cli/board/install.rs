//! Takes a release in, proves it, and only then makes it live.

use std::io::Read;
use std::path::PathBuf;
use std::time::Duration;

use board::Libraries;
use board::choice;
use board::protocol::{Event, Installed};
use cuda::cache;
use release::Manifest;
use release::inventory::Inventory;
use release::manifest::Wanted;
use release::manifest::{Batch, CheckFiles, Content, RUNNER, StageFiles, StageRecord, Verdict};
use release::provenance::Provenance;
use release::store::{Locked, Release, Store};
use release::succession::Terms;
use report::{Error, Result, bytes, ensure, error, shell_word};
use targets::System;
use tasks::Task;

use super::service;
use super::succession::ReplacementGuard;
use crate::open::child::Launcher;
use crate::open::order::TrialOrder;
use crate::open::selection::BackendSelection;
use crate::open::survey;

/// What an installation works with.
pub struct Installer<'a> {
    pub store: Store,
    /// What a survey found, if one was made already.
    pub libraries: Option<Libraries>,
    pub timeout: Option<Duration>,
    /// The flags to start the model's service with. With `None`, a service keeps the flags that it has.
    pub service: Option<Vec<String>>,
    /// Each stage's verdict on an identical board, whose choice of backend serves here too.
    pub precedents: Vec<Verdict>,
    /// The conditions for replacing the live release.
    pub terms: Terms,
    /// The manifest that a signature has vouched for, if one was needed.
    pub signed: Option<Content>,
    pub provenance: Provenance,
    /// Passes an event on; `false` once nobody listens.
    pub say: &'a dyn Fn(Event) -> bool,
}

/// Locks the store, saying so if that means waiting.
pub fn lock(store: &Store, say: &dyn Fn(Event) -> bool) -> Result<Locked> {
    store.lock(|| _ = say(Event::Step("waiting for another push on this board to end".into())))
}

/// Deletes what no release needs any more, engines included.
pub fn tidy(store: &Locked, arriving: Option<&Manifest>) -> Result<()> {
    store.prune(arriving).map(|gone| cache::prune(&store.cache(), &gone))
}

/// Deletes the model `name` and its service.
pub fn remove(store: &Store, name: &str, say: &dyn Fn(Event) -> bool) -> Result<()> {
    store.expect(name)?;
    let locked = lock(store, say)?;
    service::stop(store, name, true)?;
    locked.remove(name).and_then(|()| tidy(&locked, None))
}

/// The files of the cache that the model `name` uses, and that are damaged or, for its live release, missing.
fn damaged_in_cache(store: &Store, name: &str) -> Vec<PathBuf> {
    let releases = store.releases(name);
    let graphs: Vec<&str> = releases.iter().flat_map(|release| release.manifest.graph_hashes()).collect();
    let mut files = cache::files_of(&store.cache(), &graphs);
    let live = store.current(name).map(|live| live.verdicts()).unwrap_or_default();
    let checked: Vec<Batch> = live.iter().flatten().flat_map(Verdict::artefacts).collect();
    files.extend(
        checked.iter().map(|batch| store.cache().join(&batch.artefact)).filter(|file| !file.exists()),
    );
    files.retain(|file| {
        let Some(found) = cache::fingerprint(file) else { return true };
        checked.iter().any(|batch| file.ends_with(&batch.artefact) && batch.fingerprint != found)
    });
    files
}

/// Checks every file of the store.
pub fn inventory(store: &Store) -> Inventory {
    let mut inventory = store.inventory();
    for name in store.names() {
        for file in damaged_in_cache(store, &name) {
            let file = file.strip_prefix(store.root()).unwrap_or(&file).display().to_string();
            if inventory.stale.iter().all(|(_, known)| *known != file) {
                inventory.stale.push((name.clone(), file));
            }
        }
    }
    inventory
}

/// The files of `manifest` that the store lacks, or why it cannot take the release.
pub fn wanted(store: &Store, manifest: &Manifest) -> Result<Wanted> {
    let machine_arch = std::env::consts::ARCH;
    if manifest.arch != machine_arch {
        return Err(error!(
            Input,
            "the release's runner is for {}, but this machine is {machine_arch}", manifest.arch
        )
        .hint(format!("bundle it with `--target {machine_arch}`")));
    }
    let wanted = store.wanted(manifest, &std::env::current_exe()?);
    let upload =
        wanted.iter().map(|(name, arrived)| manifest.files[name].size - arrived).fold(0, u64::saturating_add);
    // An engine is about as large as its weights. The rest is slack, so that a push never fills the card.
    let mut needed = upload.saturating_add(16 << 20);
    for (stage, graph) in manifest.stages().iter().zip((0..).map(|stage| StageFiles(stage).graph())) {
        let engines = if wanted.contains_key(&graph) { 1 + stage.batches.len() as u64 } else { 0 };
        needed = needed.saturating_add(engines.saturating_mul(manifest.files[&graph].size));
    }
    let disk = store.root().ancestors().find_map(|folder| rustix::fs::statvfs(folder).ok());
    let free = disk.map_or(u64::MAX, |disk| disk.f_bavail * disk.f_frsize);
    if upload > 0 && free < needed {
        let root = store.root().display();
        return Err(error!(
            Failed,
            "the release needs {} of disk space in {root}, but {} is free",
            bytes(needed),
            bytes(free)
        )
        .hint("free some space, for example with `jdeploy remove`"));
    }
    Ok(wanted)
}

/// A command that runs the live release of `manifest` on the input of its first check.
fn example(store: &Store, manifest: &Manifest) -> String {
    let in_release =
        |file: &String| store.current_link(&manifest.name).join(file).to_string_lossy().into_owned();
    let command = Task::named(&manifest.task).map_or(&*manifest.task, |task| task.command);
    let mut words = [command, "--model", &manifest.name].map(str::to_owned).to_vec();
    let tensors = manifest.series(|input| CheckFiles(0).input(input));
    words.push(manifest.check_picture(0).map_or("--input".into(), |picture| in_release(&picture)));
    words.extend(tensors.iter().map(in_release));
    words.iter().fold(store.command(), |line, word| format!("{line} {}", shell_word(word)))
}

impl Installer<'_> {
    /// Prepares and checks the stage `index` of `release`, and records its verdict.
    fn prove(
        &self,
        release: &Release,
        index: usize,
        launcher: &Launcher,
        libraries: &Libraries,
        system: &System,
    ) -> Result<Verdict> {
        let say = |event| _ = (self.say)(event);
        let manifest = &release.manifest;
        let stage = manifest.stages().swap_remove(index);
        if manifest.is_pipeline() {
            say(Event::Step(format!("stage `{}`", stage.name)));
        }
        let request = &manifest.request.or(stage.backend, stage.precision);
        let choice = choice::choose(system, libraries, request, manifest.unchecked.is_some())?;
        // Later stages would mostly repeat the first one's reasons.
        if index == 0 {
            // Of a machine with no GPU, the result says enough: it names the CPU.
            let event = if choice::lacks_gpu(system, libraries) { Event::Detail } else { Event::Note };
            for each in &choice.passed_over {
                say(event(format!("not {}: {}", each.backend, each.reason)));
            }
        }
        let order = TrialOrder {
            stage: index,
            batches: stage.batches,
            ..TrialOrder::usual(true, request.memory_limit)
        };
        let path = release.verdict_path(index);
        let recorded = Verdict::read(&path);
        let selection =
            BackendSelection { launcher, model: &release.folder, order, choice, request, say: &say };
        let verdict = selection.run_after(recorded.as_ref().or(self.precedents.get(index)))?;
        // Keep an equal verdict from the push that built the engine, since only that one has the build's duration.
        if !recorded.is_some_and(|old| {
            old.built && old.networks() == verdict.networks() && old.compared == verdict.compared
        }) {
            verdict.write(&path)?;
        }
        Ok(verdict)
    }

    /// Installs the release in `tar`. If anything fails, what was live stays live.
    pub fn install(&self, mut tar: impl Read) -> Result<Installed> {
        let store = lock(&self.store, self.say)?;
        let say = |event| _ = (self.say)(event);
        let guard = ReplacementGuard::receive(&store, &self.terms, &mut tar, &say)?;
        let engines: Vec<String> =
            self.precedents.iter().flat_map(Verdict::artefacts).map(|batch| batch.artefact).collect();
        let manifest = store.receive(tar, &std::env::current_exe()?, &engines, |manifest| {
            let is_signed =
                self.signed.as_ref().is_none_or(|signed| *signed == Content::of(&manifest.to_bytes()));
            ensure!(is_signed, Input, "its manifest is not the one that was signed");
            tidy(&store, Some(manifest))?;
            wanted(&store, manifest).map(drop)
        })?;
        let name = &manifest.name;
        for file in store.mend(name, &manifest.files)? {
            say(Event::Note(format!("mended {file}")));
        }
        // If the live release has the same manifest, mending has just repaired all its files, so it is reused.
        let mut live = store.current(name).ok();
        let same = live.take_if(|live| live.manifest == manifest);
        let unchanged = same.is_some();
        let mut release = same.map_or_else(|| store.stage(&manifest), Ok)?;
        let not_switched = |mut error: Error| {
            error.message += &store.current_number(name).map_or("\nnothing was deployed".into(), |live| {
                format!("\nrelease {live} of `{name}` stays live")
            });
            error
        };
        guard.compare(&release, live.as_ref()).map_err(not_switched)?;

        let launcher =
            Launcher::new(release.path(RUNNER), manifest.folders.clone(), self.store.clone(), self.timeout);
        let libraries = self.libraries.clone().unwrap_or_else(|| survey::all(&launcher, 0));
        let system = survey::system()?;
        let prove = |(index, stage): (usize, &StageRecord)| {
            let verdict = self.prove(&release, index, &launcher, &libraries, &system);
            verdict.map_err(|error| {
                if manifest.is_pipeline() { error.within(format!("stage `{}`", stage.name)) } else { error }
            })
        };
        let verdicts = manifest
            .stages()
            .iter()
            .enumerate()
            .map(prove)
            .collect::<Result<Vec<_>>>()
            .map_err(not_switched)?;
        let score = guard.judge(&launcher, &release, live.as_ref()).map_err(not_switched)?;
        drop(guard);
        // A host that lost the link has reported a failed push, so do not switch. The engine stays cached for a retry.
        ensure!(
            (self.say)(Event::Update("switching".into())),
            Failed,
            "the host is gone, so nothing is switched"
        );
        release.record(&self.provenance)?;
        if unchanged {
            store.publish(&release)?;
        } else {
            release = store.commit(release)?;
        }
        service::migrate(&store)?;
        let change = service::Change { store: &store, name, timeout: self.timeout, say: &say };
        let service = change.make(self.service.as_deref(), !unchanged)?;
        let tidied = store.discard_damaged(name).and_then(|lost| {
            for number in lost {
                say(Event::Note(format!(
                    "`{name}` release {number} was damaged past mending, and is removed"
                )));
            }
            // The trials have rebuilt the live release's cache files. Other damaged ones are rebuilt on use.
            let is_live = |file: &PathBuf| {
                verdicts.iter().flat_map(Verdict::artefacts).any(|batch| file.ends_with(batch.artefact))
            };
            let damaged = damaged_in_cache(&store, name).into_iter().filter(|file| !is_live(file));
            damaged.for_each(|file| drop(fs_err::remove_file(file)));
            tidy(&store, None)
        });
        if let Err(error) = tidied {
            say(Event::Note(format!("old releases could not be removed: {error}")));
        }
        Ok(Installed {
            name: name.clone(),
            release: release.number,
            unchanged,
            verdicts,
            stages: if manifest.is_pipeline() {
                manifest.stages().into_iter().map(|stage| stage.name).collect()
            } else {
                Vec::new()
            },
            command: example(&store, &manifest),
            python: store.python().display().to_string(),
            service,
            score,
        })
    }
}
