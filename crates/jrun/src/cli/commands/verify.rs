//! `jrun verify`: the board's own health check.

use std::path::PathBuf;
use std::time::Duration;

use board::health::{FullFlags, Report};
use board::protocol::Event;
use clap::Args;
use release::Folders;
use release::store::Store;
use report::{Progress, Result, say};
use vision::Settings;

use crate::cli::board::{full, install, self_test};
use crate::open::child::Launcher;
use crate::open::model::{Origin, ReadModel, ReadOptions};
use crate::open::order::TrialOrder;
use crate::open::survey;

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
    full: FullFlags,
    #[command(flatten)]
    card: Settings,
}

impl Verify {
    /// Runs the command, and gives whether it succeeded.
    pub fn run(self, json: bool) -> Result<bool> {
        let store = Store::locate()?;
        let origin = self
            .model
            .as_deref()
            .map_or(Ok(Origin::File("sample".into())), |model| super::find(&store, Some(model), None))?;
        let reading = match &origin {
            Origin::Release(_) => ReadOptions::default(),
            Origin::File(_) => ReadOptions { flags: self.card, ..ReadOptions::default() },
        };
        let foreign =
            self.model.is_some() && ReadModel::read(&origin, &reading)?.networks[0].graph().is_none();
        let folders: Folders =
            origin.release().map(|release| release.manifest.folders.clone()).unwrap_or_default();
        let program = std::env::current_exe()?;
        let mut launcher = Launcher::new(program, folders, store, self.timeout);
        self.full.begin()?;

        let mut report = Report::local();
        let system = survey::system()?;
        let progress = Progress::new("");
        report.add_system(&system, None);
        report.add_store(&install::inventory(&launcher.store));
        let libraries = survey::all(&launcher, self.device);
        report.add_libraries(&system, &libraries, foreign);
        if !self.quick {
            let _folder;
            (launcher.store, _folder) = self_test::scratch_store(&std::env::temp_dir())?;
            let say = &|event: Event| event.show(&progress);
            report.add(if self.full.full {
                let test = full::Test { system: &system, libraries: &libraries, device: self.device, say };
                test.run(launcher, self.full.budget)
            } else {
                let order = TrialOrder {
                    reading,
                    device: self.device,
                    ..TrialOrder::usual(origin.release().is_some(), None)
                };
                self_test::run(&launcher, &system, &libraries, &origin, &order, say)?
            });
        }
        drop(progress);
        say(if json {
            serde_json::json!({"ok": report.ok, "boards": [&report]}).to_string()
        } else {
            report.text()
        })?;
        self.full.finish(std::slice::from_ref(&report))?;
        Ok(report.ok)
    }
}
