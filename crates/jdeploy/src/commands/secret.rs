//! `jdeploy secret`: puts a camera's password on boards, so that no fleet file or command line has to hold it.

use std::io::IsTerminal;

use clap::Args;
use media::secret::{FOLDER, check_name};
use report::{Result, error};
use serde_json::json;

use super::manage::Boards;
use crate::Common;
use crate::connection::{Board, SILENCE, STORE};
use crate::fleet::{self, Answer};

#[derive(Args)]
pub struct Secret {
    #[command(flatten)]
    on: Boards,
    /// Its name. The secret itself is asked for, or read from stdin
    #[arg(long)]
    name: String,
    /// Delete it instead
    #[arg(long)]
    remove: bool,
}

impl Secret {
    fn read(&self) -> Result<String> {
        let text = if std::io::stdin().is_terminal() {
            rpassword::prompt_password(format!("The secret `{}`: ", self.name))?
        } else {
            std::io::read_to_string(std::io::stdin())?
        };
        match text.lines().collect::<Vec<_>>()[..] {
            [secret] if !secret.is_empty() => Ok(secret.to_owned()),
            _ => {
                Err(error!(Usage, "a secret is one line that is not empty")
                    .hint("type it, or give it on stdin"))
            }
        }
    }

    /// Runs the command, and gives whether it succeeded.
    pub fn run(&self, common: &Common) -> Result<bool> {
        // A checked name needs no quotes in a script.
        let name = check_name(&self.name).map(|()| &self.name)?;
        let secret = if self.remove { String::new() } else { self.read()? };
        let (script, text) = if self.remove {
            (format!("rm \"$store/{FOLDER}/{name}\""), format!("the secret `{name}` is deleted"))
        } else {
            let length = secret.len();
            let script = format!(
                "mkdir -p \"$store\" && umask 077 && mkdir -p \"$store/{FOLDER}\" && cd \"$store/{FOLDER}\" && \
                 cat >.{name} && [ $(wc -c <.{name}) = {length} ] && sync && mv .{name} {name}"
            );
            (script, format!("the secret is kept; a source names it as {{secret:{name}}}"))
        };
        fleet::run(&self.on.boards, common, |board, progress| {
            let mut board = Board::connect(board, common, progress)?;
            board.output("changing the secret", &format!("{STORE}{script}"), secret.as_bytes(), SILENCE)?;
            Ok(Answer { text: text.clone(), json: json!({"secret": name}) })
        })
    }
}
