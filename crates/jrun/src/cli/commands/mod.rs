//! One module for each command, and the flags that those which run a model share.

pub mod bench;
pub mod manage;
pub mod task;
pub mod verify;

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

use clap::Args;
use release::manifest::RUNNER;
use release::store::{Release, Store};
use report::{Progress, Result, error};
use tasks::Task;
use vision::catalog;

use crate::Session;
use crate::cli::output::identity;
use crate::open::OpenOptions;
use crate::open::child::library_environment;
use crate::open::model::Origin;

/// Names the release that a `jrun` handed over to, so that a push meanwhile changes nothing.
pub const HANDED_OVER: &str = "JRUN_HANDED_OVER";

/// The card flags that a runner knows only from format 3 of the manifest on.
const NEW_IN_FORMAT_3: [&str; 7] =
    ["alphabet", "blank", "points", "point_units", "tiles", "tile_size", "batch"];

/// Which model to run, and how.
#[derive(Args, Clone)]
pub struct ModelFlags {
    /// A deployed name, an ONNX file, a card or a pipeline file [default: the one deployed model for the task]
    #[arg(long)]
    pub model: Option<PathBuf>,
    #[command(flatten)]
    pub options: OpenOptions,
    /// Whether a classifier's caption is to be drawn.
    #[arg(skip)]
    pub draws_caption: bool,
}

/// Resolves `--model`: a deployed name before a file or built-in card of that name. Without one it is
/// the only deployed model for `task`, or the only one of all.
fn find(store: &Store, model: Option<&Path>, task: Option<Task>) -> Result<Origin> {
    let name = match model {
        Some(model) => model.to_string_lossy().into_owned(),
        None if task.is_some_and(|task| task.takes_tensors || task.is_pipeline()) => {
            store.only(task, "--model").or_else(|_| store.only(None, "--model"))?
        }
        None => store.only(task, "--model")?,
    };
    let undeployed = if store.has(&name) { None } else { model };
    match undeployed {
        Some(file) if file.exists() || catalog::CARDS.iter().any(|(built_in, _)| *built_in == name) => {
            Ok(Origin::File(file.to_owned()))
        }
        Some(_) => Err(error!(Input, "`{name}` is neither a file nor a deployed model")
            .hint(store.deployed_models_hint())),
        None => Ok(Origin::Release(Box::new(store.current(&name)?))),
    }
}

impl ModelFlags {
    /// Finds the model. For a deployed one, its own runner takes this process over first; so call
    /// this before anything is read or written.
    pub(crate) fn origin(&self, store: &Store, task: Option<Task>) -> Result<Origin> {
        if let Some(folder) = std::env::var_os(HANDED_OVER).filter(|folder| !folder.is_empty()) {
            return Ok(Origin::Release(Box::new(Release::open(Path::new(&folder))?)));
        }
        let origin = find(store, self.model.as_deref(), task)?;
        let this_program = std::env::current_exe()?;
        let release = origin.release();
        if let Some(release) = release {
            release.check(RUNNER)?;
            // An earlier runner may not know the command, and could not say what is wrong.
            let as_pushed = self.options.card.output.is_none() && self.options.card.task.is_none();
            if as_pushed
                && let Ok(pushed) = Task::named(&release.manifest.task)
                && let Some(asked) = task
            {
                pushed.expect(asked, &release.manifest.name)?;
            }
        }
        // A runner before format 3 knows no `predict`, no captions and none of these flags, so this program loads its release.
        let flags = self.options.card.entries();
        let is_new = task.is_some_and(Task::is_pipeline)
            || self.draws_caption
            || NEW_IN_FORMAT_3.iter().any(|key| flags.contains_key(*key));
        let runner = release
            .filter(|release| release.manifest.format >= 3 || !is_new)
            .map_or(this_program.clone(), |release| release.path(RUNNER));
        let variables =
            library_environment(&release.map(|release| release.manifest.folders.clone()).unwrap_or_default());
        let is_handed_over = std::env::var_os(HANDED_OVER).is_some();
        let is_that_runner = identity(&runner) == identity(&this_program) && variables.is_empty();
        if is_handed_over || is_that_runner {
            return Ok(origin);
        }
        let mut command = std::process::Command::new(&runner);
        command.arg0("jrun").args(&crate::cli::arguments()?[1..]).envs(variables);
        let cause = command.env(HANDED_OVER, release.map_or(Path::new(""), |release| &release.folder)).exec();
        Err(error!(Failed, "cannot start the release's runner `{}`: {cause}", runner.display())
            .hint("push the model again"))
    }

    /// Loads `origin`, with progress on stderr. From here on, `--timeout` is in force.
    pub(crate) fn load(&self, store: &Store, origin: &Origin) -> Result<Session> {
        if let Some(timeout) = self.options.timeout {
            crate::watch::arm(timeout);
        }
        let progress = Progress::new("");
        Session::open(store, origin, &self.options, &|event| event.show(&progress))
    }
}

/// Reads a count from the command line.
pub fn at_least_one(text: &str) -> Result<usize, &'static str> {
    text.parse().ok().filter(|count| *count > 0).ok_or("write a whole number above 0")
}
