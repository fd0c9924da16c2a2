//! Takes a release in, proves it, and only then makes it live.

use std::io::Read;
use std::path::Path;
use std::time::Duration;

use backend::Kind;
use release::choice;
use release::health::{check, failure};
use release::manifest::{GRAPH, RUNNER, Verdict, check_files};
use release::protocol::{Event, Installed, Wanted};
use release::store::{Locked, Store};
use release::{Libraries, Manifest, Request};
use report::{Result, bytes, ensure, error, shell_word};
use targets::{Check, Status, System};

use super::child::Launcher;
use super::survey;
use super::trial::{self, Job};

/// What an installation works with.
pub struct Installer<'a> {
    pub store: Store,
    /// What a survey found, if one was made already.
    pub libraries: Option<Libraries>,
    pub timeout: Option<Duration>,
    /// Passes an event on; `false` once nobody listens.
    pub say: &'a dyn Fn(Event) -> bool,
}

/// Locks the store, saying so if that means waiting.
pub fn lock(store: &Store, say: &dyn Fn(Event) -> bool) -> Result<Locked> {
    store.lock(|| _ = say(Event::Step("waiting for another push on this board to end".into())))
}

/// Deletes what no release needs any more, engines included.
pub fn tidy(store: &Locked, arriving: Option<&Manifest>) -> Result<()> {
    store.prune(arriving).map(|gone| runtime::prune(&store.cache(), &gone))
}

/// The files of `manifest` that the store lacks, or why it cannot take the release.
pub fn wanted(store: &Store, manifest: &Manifest) -> Result<Wanted> {
    let own = std::env::consts::ARCH;
    if manifest.arch != own {
        return Err(error!(
            Input,
            "the release's runner is for {}, but this machine is {own}", manifest.arch
        )
        .hint(format!("bundle it with `--target {own}`")));
    }
    let wanted = store.wanted(manifest, &std::env::current_exe()?);
    let upload =
        wanted.iter().map(|(name, arrived)| manifest.files[name].size - arrived).fold(0, u64::saturating_add);
    // An engine is about as large as its weights. The rest is slack, so that a push never fills the card.
    let needed = upload
        .saturating_add(if wanted.contains_key(GRAPH) { manifest.files[GRAPH].size } else { 0 })
        .saturating_add(16 << 20);
    let disk = store.root().ancestors().find_map(|folder| rustix::fs::statvfs(folder).ok());
    match disk.map(|disk| disk.f_bavail * disk.f_frsize).filter(|&free| free < needed && upload > 0) {
        Some(free) => Err(error!(
            Failed,
            "the release needs {} of disk space in {}, but {} is free",
            bytes(needed),
            store.root().display(),
            bytes(free)
        )
        .hint("free some space, for example with `jdeploy remove`")),
        None => Ok(wanted),
    }
}

impl Installer<'_> {
    /// Installs the release in `tar`. If anything fails, what was live stays live.
    pub fn install(&self, tar: impl Read) -> Result<Installed> {
        let store = lock(&self.store, self.say)?;
        let manifest = store.receive(tar, &std::env::current_exe()?, |manifest| {
            tidy(&store, Some(manifest))?;
            wanted(&store, manifest).map(drop)
        })?;
        let name = &manifest.name;
        let live =
            store.current(name).ok().filter(|live| live.manifest == manifest && live.check_all().is_ok());
        let unchanged = live.is_some();
        let mut release = live.map_or_else(|| store.stage(&manifest), Ok)?;

        let launcher = Launcher {
            program: release.path(RUNNER),
            folders: manifest.folders.clone(),
            store: self.store.clone(),
            timeout: self.timeout,
        };
        let libraries = self.libraries.clone().unwrap_or_else(|| survey::all(&launcher, 0));
        let say = |event| _ = (self.say)(event);
        let proved =
            choice::choose(&super::system()?, &libraries, &manifest.request, manifest.unchecked.is_some())
                .and_then(|choice| {
                    choice
                        .passed_over
                        .iter()
                        .for_each(|each| say(Event::Note(format!("not {}: {}", each.backend, each.reason))));
                    trial::prove(
                        &launcher,
                        &release.folder,
                        Job::usual(true, manifest.request.memory_limit),
                        choice,
                        &manifest.request,
                        &say,
                    )
                });
        let verdict = proved.map_err(|mut error| {
            error.message += &store.current_number(name).map_or("\nnothing was deployed".into(), |live| {
                format!("\nrelease {live} of `{name}` stays live")
            });
            error
        })?;
        // The engine is cached by now. But whoever lost the link was told that the push failed.
        ensure!(
            (self.say)(Event::Update("switching".into())),
            Failed,
            "the host is gone, so nothing is switched"
        );
        // The record of the push that built the engine holds the time that building took.
        let recorded = Verdict::read(&release.verdict_path());
        if !recorded.is_some_and(|old| old.built && old.fingerprint == verdict.fingerprint) {
            verdict.write(&release.verdict_path())?;
        }
        if unchanged {
            store.publish(&release)?;
        } else {
            release = store.commit(release)?;
        }
        if let Err(error) = tidy(&store, None) {
            say(Event::Note(format!("old releases could not be removed: {error}")));
        }
        let picture = store.current_link(name).join(&check_files(0)[0]);
        let words =
            [manifest.task.command(), "--model", name, &picture.to_string_lossy()].map(shell_word).join(" ");
        Ok(Installed {
            name: name.clone(),
            release: release.number,
            unchanged,
            verdict,
            command: format!("{} {words}", store.command()),
        })
    }
}

/// Prepares and checks `model` on every backend that this board can use.
pub fn self_test(
    launcher: &Launcher,
    system: &System,
    libraries: &Libraries,
    model: &Path,
    job: &Job,
    say: &dyn Fn(Event),
) -> Vec<Check> {
    let foreign = job.deployed
        && release::store::Release::open(model).is_ok_and(|release| release.manifest.unchecked.is_some());
    let test = |backend: Kind| {
        let (id, request) =
            (&format!("self-test-{backend}"), Request { backend: Some(backend), ..Request::default() });
        let Ok(choice) = choice::choose(system, libraries, &request, foreign) else {
            return check(id, Status::Skip, "this backend is not usable", None);
        };
        match trial::prove(launcher, model, job.clone(), choice, &request, say) {
            Ok(verdict) => {
                let agreement = verdict
                    .checks
                    .first()
                    .map_or("it runs, with nothing to compare".into(), ToString::to_string);
                let earlier: String =
                    verdict.passed_over.iter().map(|each| format!("; but {}", each.reason)).collect();
                check(
                    id,
                    if earlier.is_empty() { Status::Pass } else { Status::Warn },
                    format!("{}: {agreement}{earlier}", verdict.precision),
                    None,
                )
            }
            Err(error) => failure(id, error),
        }
    };
    [Kind::Tensorrt, Kind::Cudnn, Kind::Cpu].map(test).to_vec()
}

/// A store that is deleted with the folder that comes with it, made inside `parent`.
pub fn scratch_store(parent: &Path) -> Result<(Store, tempfile::TempDir)> {
    let folder = tempfile::Builder::new().prefix(".jrun-test.").tempdir_in(parent)?;
    Ok((Store::temporary(folder.path().to_owned()), folder))
}
