//! The board's store. Whatever happens during a change, each model's `current` is a whole release.
//!
//! Files are written and synced under another name, then renamed. Readers take no lock. Nothing
//! depends on the clock, which on a Jetson may read 1970.

mod cases;
mod change;
mod checksum;
mod clients;
mod damage;
mod files;
mod launcher;
mod receive;
mod release;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use report::{Result, error};
use tasks::Task;

pub use change::Locked;
pub use files::{Hashes, holds};
pub use release::Release;

use crate::manifest::{Content, Manifest};
use files::names_in;
use release::Seal;

/// The version of the store's own format. Every runner that a release holds refuses a later one.
const FORMAT: u32 = 1;
const FORMAT_FILE: &str = "format";

/// A store's folder. It need not exist.
#[derive(Clone, Debug)]
pub struct Store {
    root: PathBuf,
    /// Where to put a `jrun` for `PATH`.
    on_path: Option<PathBuf>,
    temporary: bool,
}

impl Store {
    /// The store at `JRUN_HOME`, or else the user's own.
    pub fn locate() -> Result<Self> {
        if let Some(root) = std::env::var_os("JRUN_HOME").filter(|root| !root.is_empty()) {
            return Ok(Self::at(std::path::absolute(root)?));
        }
        let home = std::env::home_dir()
            .ok_or_else(|| error!(Unavailable, "this user has no home folder").hint("set `JRUN_HOME`"))?;
        Ok(Self {
            root: home.join(".local/share/jrun"),
            on_path: Some(home.join(".local/bin/jrun")),
            temporary: false,
        })
    }

    /// The store in `root`, with no link on `PATH`.
    pub fn at(root: PathBuf) -> Self {
        Self { root, on_path: None, temporary: false }
    }

    /// A store for a self-test, which must leave nothing anywhere else.
    pub fn temporary(root: PathBuf) -> Self {
        Self { temporary: true, ..Self::at(root) }
    }

    /// Whether it is one for a self-test.
    pub fn is_temporary(&self) -> bool {
        self.temporary
    }

    /// Its folder.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The folder for engines, plans and kernels, all of which can be made again.
    pub fn cache(&self) -> PathBuf {
        self.root.join("cache")
    }

    /// Whether its file system is read-only, as one becomes after an SD card's error.
    pub fn is_read_only(&self) -> bool {
        use rustix::fs::{StatVfsMountFlags, statvfs};
        statvfs(&self.root).is_ok_and(|disk| disk.f_flag.contains(StatVfsMountFlags::RDONLY))
    }

    /// The folder for the socket, the locks and the log of a model's running runner.
    /// For a read-only store it is under `/run/user`, where clients look if the store has no live socket.
    pub fn run_folder(&self, name: &str) -> PathBuf {
        match self.root.metadata().ok().filter(|_| self.is_read_only()) {
            Some(store) => {
                let user = rustix::process::getuid().as_raw();
                Path::new(&format!("/run/user/{user}/jrun/{}-{}", store.dev(), store.ino())).join(name)
            }
            None => self.root.join("run").join(name),
        }
    }

    fn blob(&self, content: &Content) -> PathBuf {
        self.root.join("blobs").join(&content.sha256)
    }

    fn model(&self, name: &str) -> PathBuf {
        self.root.join("models").join(name)
    }

    fn folder(&self, name: &str, number: u64) -> PathBuf {
        self.model(name).join(number.to_string())
    }

    /// The link in a model's folder that leads to its live release.
    pub fn current_link(&self, name: &str) -> PathBuf {
        self.model(name).join("current")
    }

    /// The names of its models.
    pub fn names(&self) -> Vec<String> {
        names_in(&self.root.join("models")).into_iter().filter(|name| self.has(name)).collect()
    }

    /// Whether it has a model of this name, whole or damaged.
    pub fn has(&self, name: &str) -> bool {
        let named = crate::manifest::check_name(name).is_ok();
        named && (self.current_link(name).is_symlink() || !self.numbers(name).is_empty())
    }

    /// The number of a model's live release.
    pub fn current_number(&self, name: &str) -> Option<u64> {
        crate::manifest::check_name(name).ok()?;
        let number = self.current_link(name).read_link().ok()?.to_str()?.parse().ok()?;
        self.folder(name, number).is_dir().then_some(number)
    }

    /// A model's release numbers, the newest first.
    fn numbers(&self, name: &str) -> Vec<u64> {
        let mut numbers: Vec<u64> =
            names_in(&self.model(name)).iter().filter_map(|name| name.parse().ok()).collect();
        numbers.sort_unstable_by(|a, b| b.cmp(a));
        numbers
    }

    fn release(&self, name: &str, number: u64) -> Result<Release> {
        Release::open(&self.folder(name, number))
    }

    /// The releases that successive rollbacks reach from release `number`.
    /// The list ends where the record is lost, since a guess could bring back a release that was rolled back.
    fn history(&self, name: &str, mut number: u64) -> Vec<u64> {
        let mut history = Vec::new();
        loop {
            let folder = self.folder(name, number);
            if let Some(seal) = Seal::read(&folder) {
                return [history, seal.history].concat();
            }
            match release::previous(&folder) {
                Some(previous) if (1..number).contains(&previous) => number = previous,
                _ => return history,
            }
            history.push(number);
        }
    }

    /// Fails unless it has a model of this name.
    pub fn expect(&self, name: &str) -> Result<()> {
        let absent = || error!(Input, "no model `{name}` is deployed").hint(self.deployed_models_hint());
        self.has(name).then_some(()).ok_or_else(absent)
    }

    /// The number of a model's live release, or why there is none.
    pub fn live_number(&self, name: &str) -> Result<u64> {
        self.expect(name)?;
        self.current_number(name).ok_or_else(|| {
            error!(Failed, "`{name}` has no live release: its link `current` is damaged")
                .hint("push the model again")
        })
    }

    /// A model's live release.
    pub fn current(&self, name: &str) -> Result<Release> {
        self.release(name, self.live_number(name)?)
    }

    /// A hint that lists the deployed models.
    pub fn deployed_models_hint(&self) -> String {
        match self.names() {
            names if names.is_empty() => "nothing is deployed yet; deploy a model with `jdeploy push`".into(),
            names => format!("the deployed models are: {}", names.join(", ")),
        }
    }

    /// The name of the only deployed model, or of the only one for `task`.
    /// If no model has that task, a pipeline counts whose first stage has it.
    /// `flag` is the option that the error suggests for naming a model.
    pub fn only(&self, task: Option<Task>, flag: &str) -> Result<String> {
        let models_where = |fits: fn(&Manifest, &str) -> bool| -> Vec<String> {
            let is_for = |name: &String, task: Task| {
                self.current(name).map_or(true, |release| fits(&release.manifest, task.name))
            };
            self.names().into_iter().filter(|name| task.is_none_or(|task| is_for(name, task))).collect()
        };
        let mut names = models_where(|manifest, task| manifest.task == task);
        if names.is_empty() {
            names = models_where(|manifest, task| manifest.stages()[0].task == task);
        }
        // A first push that was cut just before its switch must not make the live model ambiguous.
        if names.iter().any(|name| self.current_number(name).is_some()) {
            names.retain(|name| self.current_number(name).is_some());
        }
        let purpose = task.map_or(String::new(), |task| format!(" for `{}`", task.command));
        match &names[..] {
            [] => Err(error!(Input, "no model{purpose} is deployed").hint(self.deployed_models_hint())),
            [only] => Ok(only.clone()),
            _ => Err(error!(Usage, "several models{purpose} are deployed: {}", names.join(", "))
                .hint(format!("name one with `{flag}`"))),
        }
    }

    /// The format number that the store's file states; `None` if that file is missing or damaged.
    fn format(&self) -> Option<u32> {
        let text = std::fs::read_to_string(self.root.join(FORMAT_FILE)).ok()?;
        text.strip_suffix('\n')?.parse().ok().filter(|&format| format > 0)
    }

    fn check_format(&self) -> Result<()> {
        let known = FORMAT;
        let Some(found) = self.format().filter(|&found| found > known) else { return Ok(()) };
        Err(error!(Unsupported, "the store has format {found}, and this jrun reads up to {known}").hint(
            format!(
                "upgrade jdeploy; if no later one has ever pushed here, `{}` is damaged, so delete it",
                self.root.join(FORMAT_FILE).display()
            ),
        ))
    }
}
