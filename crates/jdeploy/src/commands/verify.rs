//! `jdeploy verify`.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use board::Libraries;
use board::health::{FullFlags, Report, check, failure};
use board::protocol::Order;
use clap::Args;
use release::{Draft, Folders};
use report::{Progress, Result, error, say};
use serde_json::json;
use targets::{Check, Status};
use tasks::grounds::Grounds;
use vision::Settings;

use crate::connection::Board;
use crate::model::ReleaseFlags;
use crate::runner::{self, Runners};
use crate::{Common, fleet};

#[derive(Args)]
pub struct Verify {
    /// The boards: names that `ssh` takes, user@host:port, or `local` for this machine
    #[arg(required_unless_present = "explain", value_name = "BOARD")]
    boards: Vec<String>,
    /// The model for the self-test [default: sample]
    #[arg(long)]
    model: Option<PathBuf>,
    /// Load the libraries, but run no network
    #[arg(long)]
    quick: bool,
    /// Name the cause and the fix of the failure in a build or run log; `-` reads stdin
    #[arg(long, value_name = "FILE", conflicts_with_all = ["boards", "model", "quick", "full"])]
    explain: Option<PathBuf>,
    /// Use this `jrun` in place of building one
    #[arg(long, value_name = "PATH")]
    runner: Option<PathBuf>,
    /// Give up on any one step on the board after so many seconds
    #[arg(long, value_name = "SECONDS", value_parser = report::parse_seconds)]
    timeout: Option<Duration>,
    #[command(flatten)]
    full: FullFlags,
    #[command(flatten)]
    folders: Folders,
    #[command(flatten)]
    card: Settings,
}

impl Verify {
    /// Runs the command, and gives whether it succeeded.
    pub fn run(&self, common: &Common) -> Result<bool> {
        if let Some(log) = &self.explain {
            return explain(log, common.json);
        }
        let flags = ReleaseFlags {
            name: Some("self-test".into()),
            card: self.card.clone(),
            folders: self.folders.clone(),
            ..ReleaseFlags::default()
        };
        let model = self.model.as_deref().or((!self.quick && !self.full.full).then_some(Path::new("sample")));
        let draft = model
            .map(|model| {
                // A self-test compares numbers, and gives no answer.
                let grounds = Grounds { leaves_open: true, ..Grounds::default() };
                let progress = Progress::new("");
                flags.draft(model, flags.find(model, &progress)?, grounds, &progress).map(|(draft, _)| draft)
            })
            .transpose()?
            .filter(|_| !self.quick);
        let runners = Runners::new(self.runner.as_deref())?;
        self.full.begin()?;
        let reports = fleet::each(&fleet::distinct(&self.boards), common.jobs.into(), |name, progress| {
            let mut report = Report::new(name);
            if let Err((id, error)) = self.examine(&mut report, draft.as_ref(), &runners, common, progress) {
                report.add([failure(id, error)]);
            }
            report
        });
        let ok = reports.iter().all(|report| report.ok);
        say(if common.json {
            json!({"ok": ok, "boards": reports}).to_string()
        } else {
            reports.iter().map(Report::text).collect::<Vec<_>>().join("\n\n")
        })?;
        self.full.finish(&reports)?;
        Ok(ok)
    }

    /// Fills `report`. An error names the check that it ended at.
    fn examine(
        &self,
        report: &mut Report,
        draft: Option<&Draft>,
        runners: &Runners,
        common: &Common,
        progress: &Progress,
    ) -> Result<(), (&'static str, report::Error)> {
        let mut board = Board::connect(&report.name, common, progress).map_err(|error| ("ssh", error))?;
        let system = board.probe(self.timeout).map_err(|error| ("ssh", error))?;
        let local = board.shell.is_local();
        let timeout = self.timeout.map(|timeout| timeout.as_secs_f64());
        report.add([match self.runner.clone().or_else(|| runner::prebuilt(&system.arch, local)) {
            Some(_) => check("toolchain", Status::Pass, "not needed: the runner is built already", None),
            None => runner::toolchain(&system.arch).map_or_else(
                |error| failure("toolchain", error),
                |tools| check("toolchain", Status::Pass, tools, None),
            ),
        }]);
        report.add_system(&system, SystemTime::UNIX_EPOCH.elapsed().ok().map(|now| now.as_secs()));

        let surveyed = runners.for_board(&system, local, progress).and_then(|runner| {
            board.stage(&runner, false)?;
            Ok((
                board.ask::<Libraries>(
                    "loading NVIDIA's libraries",
                    &Order::Survey { folders: self.folders.clone(), timeout },
                )?,
                runner,
            ))
        });
        let (libraries, runner) =
            surveyed.inspect_err(|_| report.add_unconfirmed(&system)).map_err(|error| ("runner", error))?;
        report.add([check(
            "runner",
            Status::Pass,
            format!("jrun {} for {} starts on the board", env!("CARGO_PKG_VERSION"), runner.arch),
            None,
        )]);
        report.add_store(
            &board.ask("checking the store", &Order::Inventory).map_err(|error| ("store", error))?,
        );
        report.add_libraries(&system, &libraries, false);
        if self.full.full {
            let folders = self.folders.clone();
            let budget = self.full.budget.as_secs_f64();
            let order = Order::FullTest { folders, libraries: Box::new(libraries), timeout, budget };
            report
                .add(board.ask::<Vec<Check>>("the full test", &order).map_err(|error| ("self-test", error))?);
            return Ok(());
        }
        if let Some(draft) = draft.map(|draft| draft.with(&runner)) {
            let wanted = draft
                .manifest
                .files
                .keys()
                .filter(|name| *name != release::manifest::RUNNER)
                .map(|name| (name.clone(), 0))
                .collect();
            let order = Order::SelfTest { libraries: Box::new(libraries), timeout };
            report.add(
                board
                    .send::<Vec<Check>>("the self-test", &order, draft.tar(&wanted, Vec::new()))
                    .map_err(|error| ("self-test", error))?,
            );
        }
        Ok(())
    }
}

fn explain(log: &Path, json: bool) -> Result<bool> {
    let mut bytes = Vec::new();
    if log == Path::new("-") {
        std::io::stdin().read_to_end(&mut bytes)?
    } else {
        fs_err::File::open(log)?.read_to_end(&mut bytes)?
    };
    let findings = targets::explain(&encoding_rs::UTF_8.decode(&bytes).0);
    if findings.is_empty() {
        return Err(error!(Input, "the log holds no failure that we know")
            .hint("`jdeploy verify BOARD` examines the board itself"));
    }
    let text = |finding: &targets::Finding| {
        format!("line {}: {}\n  cause: {}\n  fix: {}", finding.line, finding.text, finding.cause, finding.fix)
    };
    say(if json {
        json!({"ok": true, "findings": findings}).to_string()
    } else {
        findings.iter().map(text).collect::<Vec<_>>().join("\n\n")
    })?;
    Ok(true)
}
