//! `jrun verify`: the board's own health check.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use release::Folders;
use release::health::Report;
use release::store::Store;
use report::{Progress, Result, say};
use vision::Settings;

use crate::board::child::Launcher;
use crate::board::trial::Job;
use crate::board::{self, install, survey};
use crate::subject::{Origin, Reading, Subject};

#[derive(Args)]
pub struct Verify {
    /// The model for the self-test: a deployed name, an ONNX file or a card [default: sample]
    #[arg(long)]
    model: Option<PathBuf>,
    /// Load the libraries, but run no network
    #[arg(long)]
    quick: bool,
    /// The GPU's number
    #[arg(long, default_value = "0", value_name = "N")]
    device: usize,
    /// Give up on any one step after so many seconds
    #[arg(long, value_name = "SECONDS", value_parser = report::parse_seconds)]
    timeout: Option<Duration>,
    #[command(flatten)]
    card: Settings,
}

impl Verify {
    pub fn run(self, json: bool) -> Result<bool> {
        let store = Store::locate()?;
        let origin = self
            .model
            .as_deref()
            .map_or(Ok(Origin::File("sample".into())), |model| Origin::find(&store, Some(model), None))?;
        let (model, reading) = match &origin {
            Origin::Release(release) => (&release.folder, Reading::default()),
            Origin::File(path) => (path, Reading { flags: self.card, shapes: None }),
        };
        let foreign = self.model.is_some() && Subject::load(&origin, &reading)?.is_foreign();
        let folders: Folders =
            origin.release().map(|release| release.manifest.folders.clone()).unwrap_or_default();
        let mut launcher =
            Launcher { program: std::env::current_exe()?, folders, store, timeout: self.timeout };

        let (mut report, system, progress) = (Report::new("local"), board::system()?, Progress::new(""));
        report.add_system(&system, None);
        let libraries = survey::all(&launcher, self.device);
        report.add_libraries(&system, &libraries, foreign);
        if !self.quick {
            let _folder;
            (launcher.store, _folder) = install::scratch_store(&std::env::temp_dir())?;
            let job = Job { reading, device: self.device, ..Job::usual(origin.release().is_some(), None) };
            report.add(install::self_test(&launcher, &system, &libraries, model, &job, &|event| {
                event.show(&progress)
            }));
        }
        drop(progress);
        say(if json {
            serde_json::json!({"ok": report.ok, "boards": [report]}).to_string()
        } else {
            report.text()
        })?;
        Ok(report.ok)
    }
}
