//! `jdeploy status`: what each board holds, and how it is doing.

use std::path::PathBuf;

use clap::Args;
use release::inventory::Deployed;
use report::Result;
use serde_json::json;

use super::manage::{list, replace_damaged_runner};
use crate::Common;
use crate::connection::{Board, Installed};
use crate::fleet::{self, Answer};
use crate::plan::Plan;
use crate::runner::Runners;

#[derive(Args)]
pub struct Status {
    /// [default: those of the fleet file]
    #[arg(required_unless_present = "fleet", value_name = "BOARD")]
    boards: Vec<String>,
    /// Also say how each board differs from this fleet file
    #[arg(long, value_name = "FILE.toml")]
    fleet: Option<PathBuf>,
    /// Use this `jrun` in place of building one, where one is needed
    #[arg(long, value_name = "PATH")]
    runner: Option<PathBuf>,
}

impl Status {
    pub fn run(&self, common: &Common) -> Result<bool> {
        let runners = Runners::new(self.runner.as_deref())?;
        let plan = self.fleet.as_ref().map(|file| Plan::read(file, self.runner.as_ref())).transpose()?;
        let boards =
            plan.as_ref().filter(|_| self.boards.is_empty()).map_or(self.boards.clone(), Plan::boards);
        fleet::run(&boards, common, |name, progress| {
            let mut board = Board::connect(name, common, progress)?;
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
            let json = json!({
                "models": models, "runner_damaged": installed == Installed::Damaged,
                "temperature_c": system.temperature_c, "power_mode": system.power_mode, "differences": differences,
            });
            Ok(Answer { text: format!("\n{}", lines.join("\n")).replace('\n', "\n  "), json })
        })
    }
}
