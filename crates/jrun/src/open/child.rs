//! Runs risky work in a child process. NVIDIA's libraries abort, hang and get killed for memory;
//! none of that may take the parent along, or go unexplained.

use std::ffi::{OsStr, OsString};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use board::protocol::{self, Event, Phase};
use release::Folders;
use release::store::Store;
use report::{Context, Error, Kind, Result, error};
use rustix::process::Signal;
use serde::de::DeserializeOwned;

/// How to start a child.
#[derive(Clone)]
pub struct Launcher {
    /// The `jrun` to run.
    pub program: PathBuf,
    pub folders: Folders,
    pub store: Store,
    /// The user's limit on each step, in place of the usual ones.
    pub timeout: Option<Duration>,
    /// When every child must have ended, whatever its step.
    pub deadline: Option<Instant>,
}

/// Why a child gave no answer.
pub struct Failure {
    pub error: Error,
    /// Whether the child timed out or was killed. Another precision would probably fail the same way, and as slowly.
    pub stalled: bool,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, stalled: false }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}

/// The environment variables that let a process find cuDNN and TensorRT in `folders`.
/// Where `folders` names none, this process's `NVIDIA_CUDNN` or `NVIDIA_TENSORRT` gives the folder.
/// Those libraries open their parts by soname, so the folders are added to `LD_LIBRARY_PATH` too.
/// Only variables that differ from this process's are listed.
pub fn library_environment(folders: &Folders) -> Vec<(&'static str, OsString)> {
    let inherited = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let mut path: Vec<PathBuf> = std::env::split_paths(&inherited).filter(|folder| folder != "").collect();
    let mut variables = Vec::new();
    let inherited_count = path.len();
    for (variable, stored) in
        [("NVIDIA_CUDNN", &folders.cudnn_dir), ("NVIDIA_TENSORRT", &folders.tensorrt_dir)]
    {
        let set = std::env::var_os(variable).filter(|value| !value.is_empty());
        let Some(base) = stored.as_ref().map(OsString::from).or(set.clone()) else { continue };
        for folder in ["lib64", "lib", ""].map(|part| PathBuf::from(&base).join(part)) {
            if folder.is_dir() && !path.contains(&folder) {
                path.insert(0, folder);
            }
        }
        if set.as_ref() != Some(&base) {
            variables.push((variable, base));
        }
    }
    if path.len() > inherited_count
        && let Ok(path) = std::env::join_paths(&path)
    {
        variables.push(("LD_LIBRARY_PATH", path));
    }
    variables
}

/// Has the kernel kill this child process when its parent ends.
#[cfg(feature = "cli")]
pub fn die_with_parent() {
    // Where this is refused, an orphan only finishes its work for nothing.
    let _ = rustix::process::set_parent_process_death_signal(Some(Signal::KILL));
}

/// Lowers this child's CPU priority and makes it the first to be killed for memory, to spare the robot's processes.
/// The child also ends with its parent.
#[cfg(feature = "cli")]
pub fn yield_to_others() {
    die_with_parent();
    let _ = rustix::process::nice(10);
    drop(std::fs::write("/proc/self/oom_score_adj", "1000"));
}

impl Launcher {
    /// A launcher with no deadline.
    pub fn new(program: PathBuf, folders: Folders, store: Store, timeout: Option<Duration>) -> Self {
        Self { program, folders, store, timeout, deadline: None }
    }

    /// Runs `jrun` with `arguments`, passes its events to `say`, and gives its answer.
    /// `step` names the child's work in errors, and `phase` sets its time limit, until the child reports others.
    pub fn run<T: DeserializeOwned>(
        &self,
        arguments: &[&OsStr],
        step: &str,
        mut phase: Phase,
        say: &dyn Fn(Event),
    ) -> Result<T, Failure> {
        let mut command = Command::new(&self.program);
        command.args(arguments).envs(library_environment(&self.folders)).env("JRUN_HOME", self.store.root());
        if std::env::var_os("CUDA_CACHE_PATH").is_none() && self.store.is_temporary() {
            command.env("CUDA_CACHE_PATH", self.store.cache());
        }
        let started = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child =
            started.context(Kind::Failed, format_args!("cannot start `{}`", self.program.display()))?;
        let stdout = child.stdout.take().expect("it is piped");
        let mut stderr = child.stderr.take().expect("it is piped");
        let (sender, events) = mpsc::channel();
        std::thread::spawn(move || {
            let mut events = BufReader::new(stdout)
                .split(b'\n')
                .map_while(Result::ok)
                .filter_map(|line| Event::parse(&line));
            events.try_for_each(|event| sender.send(event))
        });
        let stderr_reader = std::thread::spawn(move || {
            let mut bytes = Vec::new();
            drop(stderr.read_to_end(&mut bytes));
            String::from_utf8_lossy(&bytes).into_owned()
        });

        let mut step = step.to_owned();
        let result = loop {
            let limit = self.timeout.unwrap_or(phase.default_timeout());
            let left =
                self.deadline.map_or(limit, |deadline| deadline.saturating_duration_since(Instant::now()));
            match events.recv_timeout(limit.min(left)) {
                Ok(Event::Done(done)) => break protocol::answer(done).map_err(Failure::from),
                Ok(event) => {
                    match &event {
                        Event::Step(text) | Event::Update(text) => text.clone_into(&mut step),
                        Event::Phase(next) => phase = *next,
                        _ => {}
                    }
                    say(event);
                }
                Err(RecvTimeoutError::Timeout) => {
                    break Err(Failure { error: crate::watch::timed_out(&step, limit), stalled: true });
                }
                Err(RecvTimeoutError::Disconnected) => {
                    let status = child.wait().map_err(Error::from)?;
                    let error = exit_error(status, &step, &stderr_reader.join().unwrap_or_default());
                    return Err(Failure { error, stalled: status.signal() == Some(Signal::KILL.as_raw()) });
                }
            }
        };
        // A process that is stuck inside the driver may never be reaped, so we wait only briefly.
        drop(child.kill());
        let (reaped, gone) = mpsc::channel();
        std::thread::spawn(move || reaped.send(child.wait()));
        drop(gone.recv_timeout(Duration::from_secs(5)));
        result
    }
}

/// The error for a child that ended during `step` without an answer. It quotes the last four lines of `stderr`.
fn exit_error(status: ExitStatus, step: &str, stderr: &str) -> Error {
    if status.signal() == Some(Signal::KILL.as_raw()) {
        return error!(OutOfMemory, "killed while {step}: probably out of memory").hint(
            "stop the desktop (`sudo systemctl isolate multi-user.target`) or other programs, add a swap file, \
             set `--memory-limit`, or use a smaller input",
        );
    }
    let lines: Vec<&str> =
        stderr.lines().filter(|line| !line.trim().is_empty() && !line.starts_with("qemu: ")).collect();
    let last: String =
        lines[lines.len().saturating_sub(4)..].iter().map(|line| format!("\n  {line}")).collect();
    let how = match status.signal() {
        Some(signal) if signal == Signal::ABORT.as_raw() => "aborted".to_owned(),
        Some(signal) => format!("crashed (signal {signal})"),
        None => format!("ended with {status}"),
    };
    let error = error!(Failed, "{how} while {step}{}{last}", if last.is_empty() { "" } else { ":" });
    Error { hint: targets::explain(stderr).into_iter().next().map(|finding| finding.fix), ..error }
}
