//! `jdeploy status`: what each board holds, and how it is doing.

use std::path::PathBuf;

use clap::Args;
use release::inventory::Deployed;
use report::{Result, ensure};
use serde_json::json;

use super::manage::{list, replace_damaged_runner};
use crate::connection::{Board, Installed};
use crate::fleet::{self, Answer};
use crate::plan::Plan;
use crate::runner::Runners;
use crate::{Common, reports};

#[derive(Args)]
pub struct Status {
    /// The boards to ask [default: those of the fleet file, or else those that have reported]
    #[arg(required_unless_present_any = ["fleet", "reports"], value_name = "BOARD")]
    boards: Vec<String>,
    /// Also say how each board differs from this fleet file
    #[arg(long, value_name = "FILE.toml")]
    fleet: Option<PathBuf>,
    /// The broker that boards report to. A board that cannot be reached is shown by its last report
    #[arg(long, value_name = "URL")]
    reports: Option<String>,
    /// The certificate authority of that broker, in PEM [default: the system's]
    #[arg(long, value_name = "FILE", requires = "reports")]
    ca_file: Option<PathBuf>,
    /// Use this `jrun` in place of building one, where one is needed
    #[arg(long, value_name = "PATH")]
    runner: Option<PathBuf>,
}

impl Status {
    /// Runs the command, and gives whether it succeeded.
    pub fn run(&self, common: &Common) -> Result<bool> {
        let runners = Runners::new(self.runner.as_deref())?;
        let plan =
            self.fleet.as_ref().map(|file| Plan::read_to_compare(file, self.runner.as_ref())).transpose()?;
        let boards =
            plan.as_ref().filter(|_| self.boards.is_empty()).map_or(self.boards.clone(), Plan::boards);
        let reports =
            self.reports.as_ref().map(|url| reports::read(url, self.ca_file.as_deref())).transpose()?;
        let reports = reports.unwrap_or_default();
        if boards.is_empty() {
            ensure!(!reports.is_empty(), Unavailable, "no board has reported on this topic");
            // Anyone who may write to the broker can make a name up, so none of these is connected to.
            let names: Vec<&str> = reports.keys().map(String::as_str).collect();
            return fleet::conclude(
                &names,
                reports.values().map(|last_report| Ok(reports::answer(last_report))).collect(),
                &json!({}),
                common,
            );
        }
        fleet::run(&boards, common, |name, progress| {
            let report = reports.get(name);
            let mut board = match (Board::connect(name, common, progress), report) {
                (Err(error), Some(report)) => {
                    progress.note(&error.message);
                    return Ok(reports::answer(report));
                }
                (connected, _) => connected?,
            };
            let installed = replace_damaged_runner(&mut board, &runners)?;
            let (models, system) = (list(&mut board, &installed)?, board.probe(None)?);
            let differences =
                plan.as_ref().map(|plan| plan.differences(name, &board, &system, &models)).transpose()?;

            let mut lines = vec![Deployed::table(&models)];
            lines.extend(models.iter().filter_map(|model| Some(model.service.as_ref()?.text())));
            lines.extend(
                system.temperature_c.map(|degrees| format!("the hottest part is at {degrees:.0} °C")),
            );
            lines.extend(system.power_mode.iter().map(|mode| format!("the power mode is {mode}")));
            lines.extend(
                differences.iter().flatten().map(|difference| format!("unlike the file: {difference}")),
            );
            lines.extend(
                differences.iter().filter(|all| all.is_empty()).map(|_| "it is as the file says".to_owned()),
            );
            lines.extend(report.into_iter().flat_map(reports::lines));
            let json = json!({
                "reached": true, "report": report,
                "models": models, "runner_damaged": installed == Installed::Damaged,
                "temperature_c": system.temperature_c, "power_mode": system.power_mode, "differences": differences,
            });
            Ok(Answer { text: format!("\n{}", lines.join("\n")).replace('\n', "\n  "), json })
        })
    }
}
