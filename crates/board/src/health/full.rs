//! The flags of `verify --full`, and the file that it writes.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use report::{Result, note};

use super::Report;

/// The flags that both programs' `verify` have for the full self-test.
#[derive(Args, Clone, Debug)]
pub struct FullFlags {
    /// Also test every operator, precision and transfer mode and the video path, and write a report to share
    #[arg(long, conflicts_with_all = ["quick", "model"])]
    pub full: bool,
    /// The time for `--full`; what is not done by then is listed as skipped
    #[arg(long, value_name = "SECONDS", default_value = "1800", value_parser = report::parse_seconds, requires = "full")]
    pub budget: Duration,
    /// Where `--full` writes its report
    #[arg(long, value_name = "FILE", default_value = "jdeploy-report.txt", requires = "full")]
    pub report: PathBuf,
}

impl FullFlags {
    /// With `--full`, prints the time budget, and fails at once if the report's file cannot be written.
    pub fn begin(&self) -> Result<()> {
        if self.full {
            fs_err::OpenOptions::new().create(true).append(true).open(&self.report)?;
            note(format!(
                "the full test takes {} s at most; `--budget` changes that",
                self.budget.as_secs_f64()
            ));
        }
        Ok(())
    }

    /// With `--full`, writes `reports` as one file, with no host name, user or address.
    pub fn finish(&self, reports: &[Report]) -> Result<()> {
        if !self.full {
            return Ok(());
        }
        let budget = self.budget.as_secs_f64();
        let mut text =
            format!("jdeploy {}, verify --full, with a budget of {budget} s\n", env!("CARGO_PKG_VERSION"));
        for (index, report) in reports.iter().enumerate() {
            text += &format!("\n{}\n", report.anonymous(&format!("board {}", index + 1)).text());
        }
        fs_err::write(&self.report, report::printable(&text))?;
        note(format!(
            "wrote {}, which names no host, user or address; attach it to a bug report",
            self.report.display()
        ));
        Ok(())
    }
}
