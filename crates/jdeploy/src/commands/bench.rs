//! `jdeploy bench`: `jrun bench` on each board.

use std::path::PathBuf;

use clap::Args;
use report::{Context, Kind, Result};
use serde_json::json;
use vision::Picture;
use vision::card::Size;

use super::manage::Boards;
use crate::Common;
use crate::connection::Board;
use crate::fleet::{self, Answer};
use crate::remote_jrun::{Upload, command_line, json_lines};

#[derive(Args)]
pub struct Bench {
    #[command(flatten)]
    on: Boards,
    /// The deployed model [default: the only one]
    #[arg(long, visible_alias = "name")]
    model: Option<String>,
    /// The size of the test frame
    #[arg(long, default_value = "1280x720", value_name = "WxH")]
    frame: Size,
    /// Time this picture, in place of the test frame; a pipeline's time depends on what is in it
    #[arg(long, value_name = "PICTURE", conflicts_with = "frame")]
    input: Option<PathBuf>,
    /// Time this backend, not the deployed one
    #[arg(long)]
    backend: Option<engine::Backend>,
    /// Time this precision, not the deployed one
    #[arg(long)]
    precision: Option<engine::Precision>,
    /// Also time each layer (cuDNN backend)
    #[arg(long)]
    layers: bool,
    /// Time every usable backend, the CPU included
    #[arg(long, conflicts_with = "backend")]
    all_backends: bool,
}

impl Bench {
    /// Runs the command, and gives whether it succeeded.
    pub fn run(&self, common: &Common) -> Result<bool> {
        let mut upload = Upload::default();
        let mut words = Vec::new();
        match &self.input {
            Some(path) => {
                Picture::open(path, true)?;
                upload.add("picture", &Picture::read(path)?)?;
                words.push("--input=picture".to_owned());
            }
            None => words.push(format!("--frame={}", self.frame)),
        }
        let tar = upload.finish()?;
        words.extend(self.model.iter().map(|model| format!("--model={model}")));
        words.extend(self.backend.map(|backend| format!("--backend={backend}")));
        words.extend(self.precision.map(|precision| format!("--precision={precision}")));
        let switches =
            [(self.layers, "--layers"), (self.all_backends, "--all-backends"), (common.json, "--json")];
        words.extend(switches.iter().filter(|(set, _)| *set).map(|(_, word)| (*word).to_owned()));
        let script = format!("\"$jrun\" bench {}", command_line(&words));
        fleet::run(&self.on.boards, common, |name, progress| {
            let mut board = Board::connect(name, common, progress)?;
            let output = match self.input {
                Some(_) => board
                    .in_scratch("timing", &format!("{script} >out/figures"), &tar)?
                    .remove("out/figures")
                    .unwrap_or_default(),
                None => board.with_jrun("timing", &script, &[])?,
            };
            let text = format!(
                "\n{}",
                str::from_utf8(&output).context(Kind::Failed, "the board's answer")?.trim_end()
            );
            Ok(Answer { json: json!({"results": json_lines(&output)}), text })
        })
    }
}
