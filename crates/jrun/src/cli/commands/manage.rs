//! `jrun list`, `install`, `rollback` and `enroll`.

use std::io::BufReader;
use std::path::PathBuf;
use std::time::Duration;

use board::protocol::Event;
use clap::Args;
use release::inventory::Deployed;
use release::store::{Hashes, Store};
use release::succession::Terms;
use report::{Progress, Result, error, say};

use crate::cli::board::agent;
use crate::cli::board::install::Installer;
use crate::cli::board::pull::{bundle, enroll};

/// Shows each event of a change in `progress`.
fn showing(progress: &Progress) -> impl Fn(Event) -> bool {
    |event| {
        event.show(progress);
        true
    }
}

pub fn list(json: bool) -> Result<bool> {
    let models = Store::locate()?.list(&mut Hashes::default());
    if json {
        models.iter().try_for_each(|model| say(serde_json::json!(model).to_string()))?;
    } else {
        say(Deployed::table(&models))?;
    }
    Ok(true)
}

#[derive(Args)]
pub struct Install {
    /// The file that `jdeploy bundle` wrote
    #[arg(value_name = "FILE.tar")]
    bundle: PathBuf,
    /// Give up on a backend when one of its steps takes so many seconds
    #[arg(long, value_name = "SECONDS", value_parser = report::parse_seconds)]
    timeout: Option<Duration>,
    /// Switch even if the live release has another task or other classes, or finds what this one does not
    #[arg(long)]
    replace: bool,
    /// A line to keep with the release, which `status` shows
    #[arg(long, value_name = "TEXT", value_parser = release::provenance::parse_note)]
    note: Option<String>,
    /// Also show each step, and every figure of the check
    #[arg(long, short)]
    verbose: bool,
}

impl Install {
    /// Runs the command, and gives whether it succeeded.
    pub fn run(self, json: bool) -> Result<bool> {
        let store = Store::locate()?;
        if !self.verbose {
            report::hide_details();
        }
        let mut file = fs_err::File::open(&self.bundle)?;
        let progress = Progress::new("");
        let within =
            |error: report::Error| error.within(format!("cannot install `{}`", self.bundle.display()));
        let admitted = bundle::admit(&store, &mut file).map_err(within)?;
        let installer = Installer {
            store,
            signed: admitted.as_ref().map(bundle::Admitted::manifest),
            libraries: None,
            service: None,
            precedents: Vec::new(),
            terms: Terms { replace: self.replace, validation: None },
            provenance: release::provenance::Provenance::now(&self.bundle, self.note),
            timeout: self.timeout,
            say: &showing(&progress),
        };
        let installed = installer.install(BufReader::new(file)).map_err(within)?;
        if let Some(admitted) = admitted {
            admitted.record_installed()?;
        }
        say(if json { installed.json().to_string() } else { installed.text_with_usage() })?;
        Ok(true)
    }
}

#[derive(Args)]
pub struct Rollback {
    /// The model [default: the only one]
    #[arg(long, visible_alias = "model")]
    name: Option<String>,
    /// The release to make live, by its number or its hash, as `list` shows them [default: the one before]
    #[arg(long, value_name = "RELEASE")]
    to: Option<String>,
}

impl Rollback {
    /// Runs the command, and gives whether it succeeded.
    pub fn run(self, json: bool) -> Result<bool> {
        let store = Store::locate()?;
        let name = self.name.map_or_else(|| store.only(None, "--name"), Ok)?;
        store.expect(&name)?;
        let number = |to: String| {
            let found = store.describe(&name, &mut Hashes::default()).named(&to).map(|kept| kept.release);
            found.ok_or_else(|| {
                error!(Input, "`{name}` has no release `{to}`").hint("`jrun list` shows the releases")
            })
        };
        let to = self.to.map(number).transpose()?;
        let release = agent::go_back(&store, Some(name.clone()), to, &showing(&Progress::new("")))?.current;
        say(match json {
            true => serde_json::json!({"model": name, "release": release}).to_string(),
            false => format!("`{name}` is back at release {}", release.unwrap_or_default()),
        })
        .map(|()| true)
    }
}

#[derive(Args)]
pub struct Enroll {
    /// The enrolment: a `url`, the keys to `trust`, and perhaps a `name`
    #[arg(value_name = "FILE.toml")]
    file: PathBuf,
}

impl Enroll {
    /// Runs the command, and gives whether it succeeded.
    pub fn run(self, json: bool) -> Result<bool> {
        let enrolled = enroll::enroll(
            &Store::locate()?,
            &vision::text::read_text(&self.file)?,
            &showing(&Progress::new("")),
        )
        .map_err(|error| error.within(format!("`{}`", self.file.display())))?;
        say(if json { serde_json::json!(enrolled).to_string() } else { enrolled.text() }).map(|()| true)
    }
}
