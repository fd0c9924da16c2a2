//! Programs that keep running while a test talks to them, and waiting for what they do.

use std::io::{BufRead, BufReader, Lines};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::Value;

/// Asks `found` after each `pause` until it gives something. The deadline only keeps a broken test from hanging.
#[track_caller]
fn poll<T>(what: &str, pause: Duration, mut found: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = found() {
            return value;
        }
        assert!(start.elapsed() < Duration::from_secs(180), "gave up waiting for {what}");
        std::thread::sleep(pause);
    }
}

/// Waits for `condition`, and returns within milliseconds of it. The condition should be cheap to check.
#[track_caller]
pub fn wait_for(what: &str, mut condition: impl FnMut() -> bool) {
    poll(what, Duration::from_millis(5), || condition().then_some(()));
}

/// Waits until `found` gives something. It is asked less often, so it may send a request or run a program.
#[track_caller]
pub fn eventually<T>(found: impl FnMut() -> Option<T>) -> T {
    poll("a value", Duration::from_millis(20), found)
}

/// A process in a group of its own, as a shell's job is. Dropping it kills the group.
pub struct Running {
    /// The process.
    pub child: Child,
    /// The lines of its stdout.
    pub lines: Lines<BufReader<ChildStdout>>,
}

impl Running {
    /// Starts `command`.
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.process_group(0).stdout(Stdio::piped()).spawn().unwrap();
        Self { lines: BufReader::new(child.stdout.take().unwrap()).lines(), child }
    }

    /// Waits for its next line, which must be JSON.
    pub fn json(&mut self) -> Value {
        serde_json::from_str(&self.lines.next().expect("it has ended").unwrap()).unwrap()
    }

    /// Does what Ctrl-C does, and gives the number of further lines and the exit status.
    pub fn interrupt(&mut self) -> (usize, Option<i32>) {
        kill_process_group(Pid::from_child(&self.child), Signal::INT).unwrap();
        (self.lines.by_ref().count(), self.child.wait().unwrap().code())
    }

    /// Its peak resident memory so far.
    pub fn peak_mib(&self) -> f64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse::<f64>().unwrap()
            / 1024.0
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if matches!(self.child.try_wait(), Ok(None)) {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            let _ = self.child.wait();
        }
    }
}

/// A [`crate::Host`]'s `command` behind the words of `wrapper`, in the same folder and environment.
pub fn behind(wrapper: &[&str], command: &Command) -> Command {
    let mut outer = Command::new(wrapper[0]);
    outer.args(&wrapper[1..]).arg(command.get_program()).args(command.get_args());
    outer.env_clear().envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    outer.current_dir(command.get_current_dir().unwrap());
    outer
}
