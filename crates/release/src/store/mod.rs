//! The board's store. Whatever happens during a change, each model's `current` is a whole release.
//!
//! Files are written and synced under another name, then renamed. Readers take no lock. Nothing
//! depends on the clock, which on a Jetson may read 1970.

mod change;
mod receive;

use std::io::Read;
use std::path::{Path, PathBuf};

use report::{Result, ensure, error};
use sha2::Digest;
use vision::Task;

pub use change::Locked;

use crate::manifest::{Content, MANIFEST, Manifest, Verdict};
use crate::protocol::{Deployed, Kept};

/// A store's folder. It need not exist.
#[derive(Clone, Debug)]
pub struct Store {
    root: PathBuf,
    /// Where to put a link to the runner, for `PATH`.
    link: Option<PathBuf>,
    temporary: bool,
}

/// One release of a model.
#[derive(Clone, Debug, PartialEq)]
pub struct Release {
    /// Its folder.
    pub folder: PathBuf,
    /// Its number; 0 until it goes live.
    pub number: u64,
    /// What it holds.
    pub manifest: Manifest,
}

const VERDICT: &str = "verdict.json";

/// Writes a file so that it is either whole or as it was, even across a power cut.
pub fn write_whole(path: &Path, bytes: &[u8]) -> Result<()> {
    let partial = path.with_extension(format!("{}-0.partial", std::process::id()));
    let written = fs_err::write(&partial, bytes)
        .and_then(|()| sync(&partial))
        .and_then(|()| fs_err::rename(&partial, path));
    Ok(written.inspect_err(|_| drop(fs_err::remove_file(&partial)))?)
}

fn sync(path: &Path) -> std::io::Result<()> {
    fs_err::File::open(path)?.sync_all()
}

/// Whether the file at `path` is `content`.
fn holds(path: &Path, content: &Content) -> bool {
    let hash = || {
        let (mut file, mut hasher, mut chunk) =
            (std::fs::File::open(path).ok()?, sha2::Sha256::new(), vec![0; 1 << 16]);
        while let len @ 1.. = file.read(&mut chunk).ok()? {
            hasher.update(&chunk[..len]);
        }
        Some(hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect::<String>())
    };
    path.metadata().is_ok_and(|file| file.len() == content.size)
        && hash().is_some_and(|hash| hash == content.sha256)
}

fn names_in(folder: &Path) -> Vec<String> {
    let mut names: Vec<String> = folder
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().into_string().ok())
        .collect();
    names.sort();
    names
}

impl Release {
    /// Reads the release in `folder`.
    pub fn open(folder: &Path) -> Result<Self> {
        let number = folder.file_name().and_then(|name| name.to_str()?.parse().ok()).unwrap_or(0);
        let manifest =
            fs_err::read(folder.join(MANIFEST)).map_err(Into::into).and_then(|bytes| Manifest::parse(&bytes));
        Ok(Self {
            folder: folder.to_owned(),
            number,
            manifest: manifest.map_err(|error| error.or_hint(MEND))?,
        })
    }

    /// One of its files.
    pub fn path(&self, file: &str) -> PathBuf {
        self.folder.join(file)
    }

    /// Where its verdict is kept.
    pub fn verdict_path(&self) -> PathBuf {
        self.path(VERDICT)
    }

    /// Fails if `file` is not what the manifest says: SD cards do rot.
    pub fn check(&self, file: &str) -> Result<()> {
        if self.manifest.files.get(file).is_some_and(|content| holds(&self.path(file), content)) {
            return Ok(());
        }
        Err(error!(Failed, "`{file}` of `{}` release {} is damaged", self.manifest.name, self.number)
            .hint(MEND))
    }

    /// Fails if any file is damaged.
    pub fn check_all(&self) -> Result<()> {
        self.manifest.files.keys().try_for_each(|file| self.check(file))
    }
}

const MEND: &str = "push the model again, or go back with `jdeploy rollback`";

impl Verdict {
    /// The verdict at `path`, if there is a whole one.
    pub fn read(path: &Path) -> Option<Self> {
        serde_json::from_slice(&std::fs::read(path).ok()?).ok()
    }

    /// Stores the verdict at `path`.
    pub fn write(&self, path: &Path) -> Result<()> {
        write_whole(path, &serde_json::to_vec_pretty(self).expect("a verdict is plain data"))
    }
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
            link: Some(home.join(".local/bin/jrun")),
            temporary: false,
        })
    }

    /// The store in `root`, with no link on `PATH`.
    pub fn at(root: PathBuf) -> Self {
        Self { root, link: None, temporary: false }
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

    fn blob(&self, content: &Content) -> PathBuf {
        self.root.join("blobs").join(&content.sha256)
    }

    fn model(&self, name: &str) -> PathBuf {
        self.root.join("models").join(name)
    }

    fn launcher(&self) -> PathBuf {
        self.root.join("bin/jrun")
    }

    /// The link in a model's folder that leads to its live release.
    pub fn current_link(&self, name: &str) -> PathBuf {
        self.model(name).join("current")
    }

    /// The start of a shell command that runs this store's `jrun`, whatever `PATH` is.
    pub fn command(&self) -> String {
        let word = |path: &Path| report::shell_word(&path.to_string_lossy());
        match &self.link {
            Some(link) if link.read_link().is_ok_and(|target| target == self.launcher()) => word(link),
            Some(_) => word(&self.launcher()),
            None => format!("env JRUN_HOME={} {}", word(&self.root), word(&self.launcher())),
        }
    }

    /// The names of the models that have a live release.
    pub fn names(&self) -> Vec<String> {
        names_in(&self.root.join("models"))
            .into_iter()
            .filter(|name| self.current_number(name).is_some())
            .collect()
    }

    /// The number of a model's live release.
    pub fn current_number(&self, name: &str) -> Option<u64> {
        crate::manifest::check_name(name).ok()?;
        self.current_link(name).read_link().ok()?.to_str()?.parse().ok()
    }

    /// A model's release numbers, the newest first.
    fn numbers(&self, name: &str) -> Vec<u64> {
        let mut numbers: Vec<u64> =
            names_in(&self.model(name)).iter().filter_map(|name| name.parse().ok()).collect();
        numbers.sort_unstable_by(|a, b| b.cmp(a));
        numbers
    }

    fn release(&self, name: &str, number: u64) -> Result<Release> {
        Release::open(&self.model(name).join(number.to_string()))
    }

    /// The number of a model's live release, or the error that there is no such model.
    pub fn live_number(&self, name: &str) -> Result<u64> {
        self.current_number(name)
            .ok_or_else(|| error!(Input, "no model `{name}` is deployed").hint(self.what_there_is()))
    }

    /// A model's live release.
    pub fn current(&self, name: &str) -> Result<Release> {
        self.release(name, self.live_number(name)?)
    }

    /// A hint that lists the deployed models.
    pub fn what_there_is(&self) -> String {
        match self.names() {
            names if names.is_empty() => "nothing is deployed yet; deploy a model with `jdeploy push`".into(),
            names => format!("the deployed models are: {}", names.join(", ")),
        }
    }

    /// The name of the only deployed model, or of the only one for `task`. `flag` is how to name one.
    pub fn only(&self, task: Option<Task>, flag: &str) -> Result<String> {
        let mut names = self.names();
        names.retain(|name| {
            task.is_none_or(|task| self.current(name).map_or(true, |release| release.manifest.task == task))
        });
        let purpose = task.map_or(String::new(), |task| format!(" to {}", task.command()));
        match &names[..] {
            [] => Err(error!(Input, "no model{purpose} is deployed").hint(self.what_there_is())),
            [only] => Ok(only.clone()),
            _ => Err(error!(Usage, "several models{purpose} are deployed: {}", names.join(", "))
                .hint(format!("name one with `{flag}`"))),
        }
    }

    /// One model and its releases.
    pub fn describe(&self, name: &str) -> Deployed {
        let kept = |number| {
            let Ok(release) = self.release(name, number) else {
                return Kept { release: number, ..Kept::default() };
            };
            let (verdict, manifest) = (Verdict::read(&release.verdict_path()), release.manifest);
            Kept {
                release: number,
                id: Some(manifest.id()),
                task: Some(manifest.task),
                backend: verdict.as_ref().map(|verdict| verdict.backend),
                precision: verdict.map(|verdict| verdict.precision),
                unchecked: manifest.unchecked.is_some(),
                source: Some(manifest.source),
            }
        };
        Deployed {
            name: name.to_owned(),
            current: self.current_number(name),
            releases: self.numbers(name).into_iter().map(kept).collect(),
        }
    }

    /// Every model and its releases.
    pub fn list(&self) -> Vec<Deployed> {
        self.names().iter().map(|name| self.describe(name)).collect()
    }

    fn check_format(&self) -> Result<()> {
        let found =
            std::fs::read_to_string(self.root.join("format")).ok().and_then(|text| text.trim().parse().ok());
        let (found, known) = (found.unwrap_or(0_u32), crate::manifest::FORMAT);
        ensure!(
            found <= known,
            Unsupported,
            "the store has format {found}, and this jrun reads up to {known}; upgrade jdeploy"
        );
        Ok(())
    }
}
