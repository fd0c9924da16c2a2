//! A GStreamer or ffmpeg process, and what it prints.

mod tether;

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::io::{BufRead, BufReader, PipeReader, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use report::locked;
use report::{Context, Error, Kind, Result, error};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::secret::masked_with;
use tether::Tether;

/// How many of the last lines that a process printed are kept for error messages.
const KEPT_LINES: usize = 6;
/// A printed line of more bytes than this is split, so that it cannot use up the memory.
const LONGEST_LINE: u64 = 4096;
/// How long a process gets to close its camera before it is killed. A kill can leave NVIDIA's Argus daemon stuck.
const GRACE: Duration = Duration::from_secs(3);
/// How `gst-launch-1.0` starts the line of an error that ends its pipeline.
const FATAL: &str = "ERROR: from element ";

/// The path by which a program from [`command`] opens its command's stdout.
pub const OUTPUT: &str = "/dev/fd/3";

/// The environment variable that names the X display.
/// NVIDIA's elements open the display if it is set, and fail on one that SSH or VNC forwards.
pub const DISPLAY: &str = "DISPLAY";

/// The `/proc` path by which a child can open this process's `file`. Only this user may, and it needs no quoting.
pub fn path_of(file: &impl AsFd) -> String {
    format!("/proc/{}/fd/{}", std::process::id(), file.as_fd().as_raw_fd())
}

/// A command that runs `program` with its descriptors rearranged, since NVIDIA's elements print to stdout.
/// Descriptor 3 is the pipe that the caller sets as stdout, and carries the frames.
/// The program's real stdout goes to its stderr.
/// Descriptor 4 is what the caller sets as stdin, which may be a second pipe for the program to write to.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", r#"exec "$0" "$@" 3>&1 1>&2 4<&0"#]).arg(program);
    // In its own process group, the child does not get the terminal's Ctrl-C, so we decide when it ends.
    command.process_group(0).env("LC_ALL", "C");
    command
}

/// A running process. Dropping it ends it.
pub struct Child {
    program: &'static str,
    process: std::process::Child,
    last_lines: Arc<Mutex<VecDeque<String>>>,
    /// When the process printed a [`FATAL`] line.
    failed_at: Arc<OnceLock<Instant>>,
    /// The thread that reads the process's stderr.
    listener: JoinHandle<()>,
    tether: Option<Tether>,
}

impl Child {
    /// Starts `command`. Each line that it prints goes to `on_line`, which says whether to keep it
    /// for an error message.
    pub fn start(
        program: &'static str,
        command: Command,
        on_line: impl FnMut(&str) -> bool + Send + 'static,
    ) -> Result<Self> {
        Self::start_hiding(Vec::new(), program, command, on_line)
    }

    /// Like [`Self::start`], but masks `secrets` in the lines that are kept for error messages.
    pub fn start_hiding(
        secrets: Vec<String>,
        program: &'static str,
        mut command: Command,
        mut on_line: impl FnMut(&str) -> bool + Send + 'static,
    ) -> Result<Self> {
        let (reader, writer) = std::io::pipe()?;
        let process = command
            .stderr(writer)
            .spawn()
            .context(Kind::Unavailable, format_args!("cannot start {program}"))?;
        let last_lines = Arc::new(Mutex::new(VecDeque::new()));
        let kept = last_lines.clone();
        let failed_at = Arc::new(OnceLock::new());
        let heard_at = failed_at.clone();
        let listener = thread::spawn(move || {
            for line in lines(reader) {
                if line.starts_with(FATAL) {
                    heard_at.get_or_init(Instant::now);
                }
                if line.is_empty() || !on_line(&line) {
                    continue;
                }
                let mut kept = locked(&kept);
                if kept.len() == KEPT_LINES {
                    kept.pop_front();
                }
                kept.push_back(masked_with(&line, &secrets));
            }
        });
        Ok(Self { program, process, last_lines, failed_at, listener, tether: None })
    }

    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// Attaches a [`Tether`], which ends the process even if this program is killed.
    /// An encoder needs none, since it finishes when its input ends.
    pub fn tethered(mut self) -> Result<Self> {
        self.tether = Some(Tether::new(&self.process, GRACE)?);
        Ok(self)
    }

    /// Whether the process printed a fatal error more than [`GRACE`] ago, and so should have ended.
    ///
    /// `gst-launch-1.0` can wait for ever after an error that comes before its main loop runs.
    pub fn has_given_up(&self) -> bool {
        self.failed_at.get().is_some_and(|time| time.elapsed() > GRACE)
    }

    /// Waits up to `time_limit` for the process to exit and for all of its stderr to be read.
    /// Gives `None` if the process is still running.
    pub fn wait(&mut self, time_limit: Duration) -> Option<ExitStatus> {
        let start = Instant::now();
        loop {
            let status = self.process.try_wait().ok().flatten();
            let is_done = status.is_some() && self.listener.is_finished();
            if is_done || start.elapsed() > time_limit {
                return status;
            }
            thread::sleep(Duration::from_millis(5));
        }
    }

    /// Waits for the process, and fails unless it exits successfully within `time_limit`.
    pub fn succeed(&mut self, time_limit: Duration) -> Result<()> {
        match self.wait(time_limit) {
            Some(status) if status.success() => Ok(()),
            Some(status) => Err(self.failure(&format!("{} failed ({status})", self.program))),
            None => Err(self.failure(&format!("{} did not end", self.program))),
        }
    }

    /// An error that says `what`, followed by the last lines that the process printed.
    pub fn failure(&self, what: &str) -> Error {
        error!(
            Failed,
            "{}",
            locked(&self.last_lines).iter().fold(what.to_owned(), |text, line| text + "\n  " + line)
        )
    }
}

impl Drop for Child {
    /// Sends the process group SIGINT, and then SIGKILL if the process is still running after [`GRACE`].
    fn drop(&mut self) {
        for signal in [Signal::INT, Signal::KILL] {
            if matches!(self.process.try_wait(), Ok(None))
                && kill_process_group(Pid::from_child(&self.process), signal).is_ok()
            {
                self.wait(GRACE);
            }
        }
    }
}

/// The trimmed lines of `pipe`, until it ends or fails. Invalid UTF-8 is replaced.
fn lines(pipe: PipeReader) -> impl Iterator<Item = String> {
    let mut reader = BufReader::new(pipe);
    std::iter::from_fn(move || {
        let mut line = Vec::new();
        let read = reader.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line).ok()?;
        (read > 0).then(|| String::from_utf8_lossy(&line).trim().to_owned())
    })
}
