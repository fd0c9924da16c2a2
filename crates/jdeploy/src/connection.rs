//! A connection to one board: its facts, its runner, and orders to that runner.

use std::io::{Cursor, Read, Write};
use std::time::Duration;

use board::protocol::{self, Envelope, Event, Order, STAGE};
use release::Runner;
use remote::{Exit, Shell};
use report::{Kind, Progress, Result, bytes, error, shell_word};
use serde::de::DeserializeOwned;
use targets::System;

use crate::Common;

/// How long a board may say nothing. The runner sends a heartbeat every five seconds.
pub const SILENCE: Duration = Duration::from_secs(60);
/// How long a board may say nothing during the first script, which takes it well under a second.
const FIRST_SILENCE: Duration = Duration::from_secs(20);

/// A shell line that sets `$store` to the store's folder, found as the runner finds it.
pub const STORE: &str = "store=${JRUN_HOME:-$HOME/.local/share/jrun}\n";

/// A shell script that sets `$jrun` to the runner that the last push left.
/// If that does not run, the script exits with `DAMAGED_RUNNER` if the board has models, or else with `NO_RUNNER`.
pub fn installed() -> String {
    format!(
        "{STORE}jrun=$store/bin/jrun\n\
         if [ -z \"$(\"$jrun\" --version 2>/dev/null </dev/null)\" ]; then\n\
         for model in \"$store\"/models/*/*; do [ ! -e \"$model\" ] || exit {DAMAGED_RUNNER}; done\n\
         exit {NO_RUNNER}\nfi\n"
    )
}

/// The status of a script whose runner is not there.
const NO_RUNNER: i32 = 86;
/// The status of a script whose store has models, and a runner that does not start.
const DAMAGED_RUNNER: i32 = 87;

/// Whether a board has a runner of its own.
#[derive(PartialEq)]
pub enum Installed {
    Whole,
    Absent,
    Damaged,
}

pub struct Board<'a> {
    pub shell: Shell,
    pub progress: &'a Progress,
    /// The bytes sent so far.
    pub sent: u64,
    /// The runner that orders go to; the installed one if `None`.
    runner: Option<String>,
    /// The folder that holds a runner which is not in the store yet.
    staged: Option<String>,
}

/// Shows how much of an upload has gone.
struct Metered<'a, R> {
    inner: R,
    done: u64,
    total: u64,
    progress: &'a Progress,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let len = self.inner.read(buffer)?;
        self.done += len as u64;
        if len > 0 && self.total > 1 << 20 {
            self.progress.update(format!(
                "uploading: {} of {}",
                bytes(self.done.min(self.total)),
                bytes(self.total)
            ));
        }
        Ok(len)
    }
}

/// Splits a runner's output into events.
struct Listener<'a> {
    line: Vec<u8>,
    done: Option<Result<serde_json::Value>>,
    progress: &'a Progress,
}

impl Write for Listener<'_> {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        for part in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.line.extend_from_slice(part);
            if part.ends_with(b"\n") {
                match Event::parse(&std::mem::take(&mut self.line)) {
                    Some(Event::Done(done)) => self.done = Some(done),
                    Some(event) => event.show(self.progress),
                    None => {}
                }
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// The error for a script that failed in `step`, with the fix if its complaint is a known one.
pub fn failed(step: &str, exit: &Exit) -> report::Error {
    match exit.status {
        NO_RUNNER => {
            return error!(Stale, "the board has no runner").hint("deploy a model with `jdeploy push`");
        }
        DAMAGED_RUNNER => return error!(Stale, "the board's runner is damaged").hint("push the model again"),
        _ => {}
    }
    let lines: Vec<&str> = exit.stderr.trim().lines().collect();
    let last: String =
        lines[lines.len().saturating_sub(6)..].iter().map(|line| format!("\n  {line}")).collect();
    let error = error!(
        Failed,
        "{step} ended with status {}{}{last}",
        exit.status,
        if last.is_empty() { "" } else { ":" }
    );
    report::Error {
        hint: targets::explain(&exit.stderr).into_iter().next().map(|finding| finding.fix),
        ..error
    }
}

impl<'a> Board<'a> {
    pub fn connect(name: &str, common: &Common, progress: &'a Progress) -> Result<Self> {
        progress.update("connecting");
        let shell = Shell::connect(
            name,
            &remote::Options { ssh_config: common.ssh_config.clone(), interactive: true },
        )?;
        Ok(Self { shell, progress, sent: 0, runner: None, staged: None })
    }

    /// Runs `script` with `size` bytes of `input`.
    pub fn stream(
        &mut self,
        step: &str,
        script: &str,
        input: impl Read + Send,
        size: u64,
        output: &mut dyn Write,
        silence: Duration,
    ) -> Result<Exit> {
        let mut metered = Metered { inner: input, done: 0, total: size, progress: self.progress };
        let exit = self.shell.run(step, script, &mut metered, output, silence);
        self.sent += metered.done + script.len() as u64;
        exit
    }

    /// Runs `script`, which must succeed, and gives its output.
    pub fn output(&mut self, step: &str, script: &str, input: &[u8], silence: Duration) -> Result<Vec<u8>> {
        let mut output = Vec::new();
        let exit = self.stream(step, script, input, input.len() as u64, &mut output, silence)?;
        if exit.status == 0 { Ok(output) } else { Err(failed(step, &exit)) }
    }

    /// What the shell can tell of the board. `timeout` is the user's limit on any step.
    pub fn probe(&mut self, timeout: Option<Duration>) -> Result<System> {
        self.progress.update("probing");
        let output =
            self.output("probing the board", targets::PROBE, &[], timeout.unwrap_or(FIRST_SILENCE))?;
        Ok(System::parse(&String::from_utf8_lossy(&output)))
    }

    /// Makes `runner` the one that takes orders.
    /// It is run from the store if it is there, and otherwise uploaded to a temporary folder.
    /// That folder is on the store's disk, since /tmp may forbid programs. The store itself is not touched.
    /// If `resumable`, the part of an interrupted upload that arrived is kept for the next one.
    pub fn stage(&mut self, runner: &Runner, resumable: bool) -> Result<()> {
        self.unstage();
        let hash = shell_word(&runner.content.sha256);
        let size = runner.content.size;
        let prelude = format!(
            "{STORE}whole() {{ [ $(wc -c <\"$1\") = {size} ] && \
             {{ ! command -v sha256sum >/dev/null || [ \"$(sha256sum <\"$1\" | cut -c1-64)\" = {hash} ]; }}; }}\n\
             base=${{JRUN_HOME:-$HOME}}\n\
             while [ ! -d \"$base\" ]; do base=$(dirname \"$base\"); done\n\
             [ -w \"$base\" ] || base=${{TMPDIR:-/tmp}}\n\
             part=$base/{STAGE}{hash}\n"
        );
        let find = format!(
            "{prelude}find \"$base/\" -maxdepth 1 -name '{STAGE}*' -mmin +300 -exec rm -rf {{}} + 2>/dev/null\n\
             file=$store/blobs/{hash}\n\
             if [ -x \"$file\" ] && whole \"$file\"; then printf %s \"$file\"\n\
             elif [ -O \"$part\" ]; then wc -c <\"$part\"; fi"
        );
        let mut path =
            String::from_utf8_lossy(&self.output("looking for the runner", &find, &[], SILENCE)?)
                .into_owned();
        if !path.contains('/') {
            let arrived =
                path.trim().parse().ok().filter(|&arrived| resumable && arrived < size).unwrap_or(0);
            let uploaded = match self.upload(runner, &prelude, arrived, resumable) {
                // The part that arrived earlier is damaged, or another push took it.
                Err(error) if arrived > 0 && error.kind == Kind::Failed => {
                    self.upload(runner, &prelude, 0, resumable)
                }
                other => other,
            };
            path = uploaded
                .map_err(|error| error.or_hint("check the board's free disk space, and try again"))?;
            self.staged = path.strip_suffix("/jrun").map(str::to_owned);
        }
        self.runner = Some(path);
        Ok(())
    }

    /// Sends `runner` from `offset` on, and gives its path on the board.
    /// With `resumable`, an upload that is cut short is kept there for the next attempt.
    fn upload(&mut self, runner: &Runner, prelude: &str, offset: u64, resumable: bool) -> Result<String> {
        let rest = &runner.bytes[offset as usize..];
        let size = runner.content.size;
        let verb = if offset > 0 { "resuming the upload of" } else { "uploading" };
        self.progress.step(format!("{verb} the runner ({})", bytes(rest.len() as u64)));
        let script = format!(
            "{prelude}folder=$(mktemp -d \"$base/{STAGE}XXXXXX\") || exit\n\
             trap 'rm -rf \"$folder\"' EXIT; trap 'exit 1' HUP PIPE TERM\n\
             [ {offset} = 0 ] || mv \"$part\" \"$folder/jrun\" || exit\n\
             cat >>\"$folder/jrun\" && chmod 755 \"$folder/jrun\" || exit\n\
             if {resumable} && [ $(wc -c <\"$folder/jrun\") -lt {size} ]; then mv \"$folder/jrun\" \"$part\"; exit 1; fi\n\
             whole \"$folder/jrun\" || {{ echo 'the runner arrived damaged' >&2; exit 1; }}\n\
             printf %s \"$folder/jrun\" && trap - EXIT"
        );
        Ok(String::from_utf8_lossy(&self.output("uploading the runner", &script, rest, SILENCE)?)
            .into_owned())
    }

    /// Removes the temporary folder that `stage` uploaded a runner to, if there is one.
    fn unstage(&mut self) {
        if let Some(folder) = self.staged.take() {
            // If the connection is gone, a later push removes the folder.
            drop(self.output(
                "tidying up",
                &format!("rm -rf -- {}", shell_word(&folder)),
                &[],
                FIRST_SILENCE,
            ));
        }
    }

    /// The state of the runner that the last push left.
    pub fn installed_runner(&mut self) -> Result<Installed> {
        let step = "looking for the runner";
        let exit = self.stream(step, &installed(), std::io::empty(), 0, &mut std::io::sink(), SILENCE)?;
        match exit.status {
            0 => Ok(Installed::Whole),
            NO_RUNNER => Ok(Installed::Absent),
            DAMAGED_RUNNER => Ok(Installed::Damaged),
            _ => Err(failed(step, &exit)),
        }
    }

    /// The start of a script that sets `jrun` to the runner which takes orders.
    pub fn find_runner(&self) -> String {
        let find =
            |path: &String| format!("jrun={}\n[ -e \"$jrun\" ] || exit {NO_RUNNER}\n", shell_word(path));
        self.runner.as_ref().map_or_else(installed, find)
    }

    /// Gives the runner an order. If the runner is not there, the error is `Stale`.
    pub fn ask<T: DeserializeOwned>(&mut self, step: &str, order: &Order) -> Result<T> {
        self.send(step, order, (std::io::empty(), 0))
    }

    /// Gives the runner an order that is followed by an upload of the given size.
    pub fn send<T: DeserializeOwned>(
        &mut self,
        step: &str,
        order: &Order,
        (upload, size): (impl Read + Send, u64),
    ) -> Result<T> {
        let envelope = Envelope { version: env!("CARGO_PKG_VERSION").to_owned(), order };
        let line = serde_json::to_string(&envelope).expect("an order is plain data") + "\n";
        let script = self.find_runner() + "exec \"$jrun\" agent";
        let mut listener = Listener { line: Vec::new(), done: None, progress: self.progress };
        let exit = self.stream(step, &script, Cursor::new(line).chain(upload), size, &mut listener, SILENCE);
        match (listener.done, exit) {
            (Some(done), _) => protocol::answer(done),
            (None, exit) => Err(failed(&format!("{step}: the runner"), &exit?)),
        }
    }
}

impl Drop for Board<'_> {
    fn drop(&mut self) {
        self.unstage();
    }
}
