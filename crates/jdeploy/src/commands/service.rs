//! `jdeploy service` and `jdeploy logs`.

use std::io::Write;
use std::time::Duration;

use board::protocol::Order;
use board::serve_flags::{ServeFlags, ServeWords};
use clap::{Args, Subcommand};
use release::inventory::Deployed;
use release::service::{Keeps, State, unit_name};
use report::{Progress, Result, error, say, shell_word};
use serde_json::json;

use super::manage::{Boards, deployed, pick};
use crate::Common;
use crate::connection::{self, Board, SILENCE};
use crate::fleet::{self, Answer};

#[derive(Subcommand)]
pub enum Service {
    /// Run `jrun serve` for a model, now and at every boot. A service keeps each flag that is not given anew
    Start {
        #[command(flatten)]
        model: Model,
        /// Give up if the service is not healthy after so many seconds [default: 180]
        #[arg(long, value_name = "SECONDS", value_parser = report::parse_seconds)]
        timeout: Option<Duration>,
        /// Take the service's sources away, and its rules
        #[arg(long, conflicts_with = "source")]
        no_source: bool,
        /// Keep none of the flags that the service had
        #[arg(long)]
        reset: bool,
        #[command(flatten)]
        flags: ServeWords,
    },
    /// Stop a model's service, now and at boot
    Stop(Model),
}

#[derive(Args)]
pub struct Model {
    #[command(flatten)]
    on: Boards,
    /// The deployed model [default: the only one]
    #[arg(long, visible_alias = "model")]
    name: Option<String>,
}

/// What to say of the service of `model`.
pub fn answer(Deployed { name, service, .. }: Deployed) -> Answer {
    let text = service.as_ref().map_or(format!("`{name}` has no service"), |service| service.text());
    Answer { text, json: json!({"model": name, "service": service}) }
}

/// A command that asks `service` on `board` for its health, if other machines can reach it.
fn curl(service: &release::service::Service, board: &str, common: &Common) -> Option<String> {
    let url = service.url.as_ref().filter(|_| service.state == State::Running)?;
    let mut read = format!("cat {}", shell_word(service.token_file.as_ref()?));
    if board != "local" {
        let settings: String = common
            .ssh_config
            .iter()
            .map(|file| format!("-F {} ", shell_word(&file.to_string_lossy())))
            .collect();
        let address = if board.contains(':') { format!("ssh://{board}") } else { board.to_owned() };
        read = format!("ssh {settings}{} {}", shell_word(&address), shell_word(&read));
    }
    // The pin proves the server by its key, whatever name or address it is reached by.
    let pin: String =
        service.pin.iter().map(|pin| format!(" --insecure --pinnedpubkey {}", shell_word(pin))).collect();
    Some(format!("curl{pin} -H \"Authorization: Bearer $({read})\" {}", shell_word(&format!("{url}/health"))))
}

impl Service {
    /// Runs the command, and gives whether it succeeded.
    pub fn run(&self, common: &Common) -> Result<bool> {
        let (model, step, order) = match self {
            Self::Start { model, timeout, no_source, reset, flags } => {
                let words = flags.clone().with_rules_read("".as_ref())?;
                ServeFlags::of_service(&words)?;
                let keeps = match (reset, no_source) {
                    (true, _) => Keeps::Nothing,
                    (false, true) => Keeps::OthersButSources,
                    (false, false) => Keeps::Others,
                };
                let flags = (keeps != Keeps::Others || !words.is_empty()).then_some(words);
                let timeout = timeout.map(|limit| limit.as_secs_f64());
                (
                    model,
                    "starting the service",
                    Order::StartService { name: model.name.clone(), flags, keeps, timeout },
                )
            }
            Self::Stop(model) => (
                model,
                "stopping the service",
                Order::StopService { name: model.name.clone(), forget: false },
            ),
        };
        fleet::run(&model.on.boards, common, |name, progress| {
            let model: Deployed = Board::connect(name, common, progress)?.ask(step, &order)?;
            let curl = model.service.as_ref().and_then(|service| curl(service, name, common));
            let mut answer = answer(model);
            answer.text.extend(curl.iter().map(|line| format!("\n  try it from here:\n{line}")));
            answer.json["curl"] = json!(curl);
            Ok(answer)
        })
    }
}

#[derive(Args)]
pub struct Logs {
    /// The board: a name that `ssh` takes, user@host:port, or `local` for this machine
    board: String,
    /// The deployed model [default: the only one with a service]
    #[arg(long, visible_alias = "model")]
    name: Option<String>,
    /// Go on showing new lines, until Ctrl-C
    #[arg(long, short)]
    follow: bool,
    /// How many of the last lines to show
    #[arg(long, short = 'n', value_name = "N", default_value = "100")]
    lines: u32,
}

/// Stdout, less the bytes that are zero.
struct WithoutZeros;

impl Write for WithoutZeros {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        bytes
            .split(|&byte| byte == 0)
            .try_for_each(|part| std::io::stdout().write_all(part))
            .map(|()| bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        std::io::stdout().flush()
    }
}

impl Logs {
    /// Runs the command, and gives whether it succeeded.
    pub fn run(&self, common: &Common) -> Result<bool> {
        if self.follow && common.json {
            return Err(error!(Usage, "`--json` prints one document, so it cannot follow a log"));
        }
        let progress = Progress::new(&self.board);
        let mut board = Board::connect(&self.board, common, &progress)?;
        let mut models = deployed(&mut board)?;
        if self.name.is_none() && models.iter().any(|model| model.service.is_some()) {
            models.retain(|model| model.service.is_some());
        }
        let model = pick(&models, self.name.as_deref(), "--name")?;
        let command = format!(
            "journalctl --no-pager --quiet --identifier {} --lines {}",
            shell_word(&unit_name(&model.name)),
            self.lines
        );
        if self.follow {
            progress.note(format!("following the log of `{}`", model.name));
            // The zero bytes keep a quiet connection alive, and end the board's script once the connection is gone.
            let script = format!(
                "trap 'kill $! 2>/dev/null' EXIT; trap 'exit 1' HUP PIPE TERM\n{command} --follow &\n\
                 while kill -0 $! && printf '\\0'; do sleep 1; done"
            );
            let exit = board.stream(
                "following the log",
                &script,
                std::io::empty(),
                0,
                &mut WithoutZeros,
                SILENCE,
            )?;
            return Err(connection::failed("following the log", &exit));
        }
        // A journal that lies only in memory makes `journalctl` fail for a user who may not read it.
        let command = format!(
            "command -v journalctl >/dev/null || {{ echo 'there is no journalctl' >&2; exit 1; }}\n{command} || true"
        );
        let text =
            String::from_utf8_lossy(&board.output("reading the log", &command, &[], SILENCE)?).into_owned();
        if text.is_empty() {
            return Err(error!(Unavailable, "the journal shows no line of `{}`", model.name).hint(match model.service {
                Some(_) => "this user may not read it: on the board, run `sudo usermod -aG systemd-journal \"$USER\"`",
                None => "it has no service; `jdeploy service start` gives it one",
            }));
        }
        let lines: Vec<&str> = text.lines().collect();
        let document = json!({"ok": true, "boards": [{"name": self.board, "ok": true, "model": model.name, "lines": lines}]});
        say(if common.json { document.to_string() } else { lines.join("\n") }).map(|()| true)
    }
}
