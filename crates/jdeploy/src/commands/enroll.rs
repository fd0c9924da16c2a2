//! `jdeploy enroll`: tells boards their names, where to pull from and whom to trust.

use std::path::PathBuf;

use board::protocol::{Enrolled, Order};
use clap::Args;
use release::enrolment::Enrolment;
use report::Result;
use serde_json::json;

use super::manage::Stores;
use crate::connection::Board;
use crate::fleet::{self, Answer};
use crate::{Common, signer};

#[derive(Args)]
pub struct Enroll {
    #[command(flatten)]
    stores: Stores,
    /// Where the boards find what `jdeploy publish` wrote: http://..., https://... or a folder on the board
    #[arg(long)]
    url: String,
    /// A public key whose signatures count; may be repeated. The keys of an earlier enrolment no longer do
    #[arg(long, value_name = "KEY.pub", required = true)]
    trust: Vec<PathBuf>,
    /// The seconds between two looks [default: 300]
    #[arg(long, value_name = "SECONDS")]
    every: Option<u64>,
    /// Have the boards report to this broker or webhook after each look
    #[arg(long, value_name = "URL")]
    report: Option<String>,
    /// A certificate authority, in PEM, that the boards trust beside their system's
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

impl Enroll {
    /// Runs the command, and gives whether it succeeded.
    pub fn run(&self, common: &Common) -> Result<bool> {
        let enrolment = Enrolment {
            name: "board".into(),
            url: self.url.clone(),
            trust: signer::public_lines(&self.trust)?,
            every: self.every,
            report: self.report.clone(),
            certificates: self.ca_file.as_deref().map(vision::text::read_text).transpose()?,
        };
        enrolment.check()?;
        let runners = self.stores.runners()?;
        fleet::run(&self.stores.on.boards, common, |name, progress| {
            let mut board = Board::connect(name, common, progress)?;
            let runner = runners.for_board(&board.probe(None)?, board.shell.is_local(), progress)?;
            board.stage(&runner, true)?;
            let order = Order::Enroll(Enrolment { name: name.to_owned(), ..enrolment.clone() }.text());
            let enrolled: Enrolled = board.ask("enrolling", &order)?;
            Ok(Answer { text: enrolled.text(), json: json!(enrolled) })
        })
    }
}
