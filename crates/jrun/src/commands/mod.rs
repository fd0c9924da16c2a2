//! One module for each command, and the flags that those which run a model share.

pub mod bench;
pub mod infer;
pub mod manage;
pub mod pictures;
pub mod verify;

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use release::Request;
use release::manifest::RUNNER;
use release::store::{Release, Store};
use report::{Progress, Result, error};
use runtime::Tuning;
use vision::{Settings, Task};

use crate::Session;
use crate::board::child::library_environment;
use crate::session::Options;
use crate::subject::{Origin, Reading};

/// Names the release that a `jrun` handed over to, so that a push meanwhile changes nothing.
const HANDED_OVER: &str = "JRUN_HANDED_OVER";

/// Which model to run, and how.
#[derive(Args, Clone)]
pub struct ModelFlags {
    /// A deployed name, an ONNX file or a card [default: the one deployed model for the task]
    #[arg(long)]
    pub model: Option<PathBuf>,
    #[command(flatten)]
    pub request: Request,
    /// The GPU's number
    #[arg(long, default_value = "0", value_name = "N")]
    pub device: usize,
    /// Give up on any one step after so many seconds
    #[arg(long, value_name = "SECONDS", value_parser = report::parse_seconds)]
    pub timeout: Option<Duration>,
    #[command(flatten)]
    pub card: Settings,
    #[command(flatten)]
    pub tuning: Tuning,
}

impl ModelFlags {
    /// Finds the model. For a deployed one, its own runner takes this process over first; so call
    /// this before anything is read or written.
    pub(crate) fn origin(&self, store: &Store, task: Option<Task>) -> Result<Origin> {
        if let Some(folder) = std::env::var_os(HANDED_OVER).filter(|folder| !folder.is_empty()) {
            return Ok(Origin::Release(Box::new(Release::open(Path::new(&folder))?)));
        }
        let (origin, own) = (Origin::find(store, self.model.as_deref(), task)?, std::env::current_exe()?);
        let release = origin.release();
        let runner = release.map_or(own.clone(), |release| release.path(RUNNER));
        let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
        let variables =
            library_environment(&release.map(|release| release.manifest.folders.clone()).unwrap_or_default());
        if std::env::var_os(HANDED_OVER).is_some()
            || identity(&runner) == identity(&own) && variables.is_empty()
        {
            return Ok(origin);
        }
        let mut command = std::process::Command::new(&runner);
        command.arg0("jrun").args(std::env::args_os().skip(1)).envs(variables);
        let cause = command.env(HANDED_OVER, release.map_or(Path::new(""), |release| &release.folder)).exec();
        Err(error!(Failed, "cannot start the release's runner `{}`: {cause}", runner.display())
            .hint("push the model again"))
    }

    /// The options for a session, on pictures or on raw tensors of `shapes`.
    pub(crate) fn options(&self, shapes: Option<Vec<Vec<usize>>>) -> Options {
        let (reading, request, tuning) =
            (Reading { flags: self.card.clone(), shapes }, self.request.clone(), self.tuning.clone());
        Options { reading, request, device: self.device, tuning, timeout: self.timeout }
    }

    /// Loads `origin`, with progress on stderr. From here on, `--timeout` is in force.
    pub(crate) fn load(
        &self,
        store: &Store,
        origin: &Origin,
        shapes: Option<Vec<Vec<usize>>>,
    ) -> Result<Session> {
        self.timeout.into_iter().for_each(crate::watch::arm);
        let progress = Progress::new("");
        Session::open(store, origin, &self.options(shapes), &|event| event.show(&progress))
    }

    /// Finds and loads a model for pictures. See [`Self::origin`].
    pub(crate) fn open(&self, task: Option<Task>) -> Result<Session> {
        let store = Store::locate()?;
        let session = self.load(&store, &self.origin(&store, task)?, None)?;
        task.map_or(Ok(()), |task| session.expect(task)).map(|()| session)
    }
}
