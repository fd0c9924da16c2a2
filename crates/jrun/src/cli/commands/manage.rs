//! `jrun list` and `jrun install`.

use std::io::BufReader;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use release::inventory::Deployed;
use release::store::{Hashes, Store};
use release::succession::Terms;
use report::{Progress, Result, say};

use crate::cli::board::install::Installer;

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
    /// The bundle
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
}

impl Install {
    pub fn run(self, json: bool) -> Result<bool> {
        let (tar, progress) = (BufReader::new(fs_err::File::open(&self.bundle)?), Progress::new(""));
        let show = |event: board::protocol::Event| {
            event.show(&progress);
            true
        };
        let installer = Installer {
            store: Store::locate()?,
            libraries: None,
            service: None,
            precedents: Vec::new(),
            terms: Terms { replace: self.replace, validation: None },
            provenance: release::provenance::Provenance::now(&self.bundle, self.note),
            timeout: self.timeout,
            say: &show,
        };
        let installed = installer
            .install(tar)
            .map_err(|error| error.within(format!("cannot install `{}`", self.bundle.display())))?;
        drop(progress);
        say(if json { installed.json().to_string() } else { installed.text() })?;
        Ok(true)
    }
}
