//! A `jrun serve` on a loopback port.

use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};

use crate::http::{Reply, request};
use crate::{Host, Running};

/// A running server. Dropping it ends it.
pub struct Server {
    /// Its process.
    pub running: Running,
    /// Where it listens, as `127.0.0.1:PORT`.
    pub address: String,
}

impl Server {
    /// Starts the `jrun serve` of `host`, with the words of `flags`.
    pub fn start(host: &Host, flags: &str) -> Self {
        Self::start_with(host, &flags.split_whitespace().collect::<Vec<_>>())
    }

    /// The same, with `words` that may hold spaces.
    pub fn start_with(host: &Host, words: &[&str]) -> Self {
        Self::spawn(host.jrun_command("serve --json").args(words))
    }

    /// Starts `command`, which is a `jrun serve --json` that names no address.
    pub fn spawn(command: &mut Command) -> Self {
        let mut running = Running::start(command.args(["--listen", "127.0.0.1:0"]));
        let address = running.json()["url"].as_str().unwrap().replace("http://", "");
        Self { running, address }
    }

    /// Ends it as systemd does.
    pub fn stop(mut self) {
        kill_process(Pid::from_child(&self.running.child), Signal::TERM).unwrap();
        assert!(self.running.child.wait().unwrap().success());
    }

    /// Gets `path`.
    pub fn get(&self, path: &str) -> Reply {
        request(&self.address, &format!("GET {path}"), "", &[])
    }

    /// Posts `body` to `path`.
    pub fn post(&self, path: &str, body: &[u8]) -> Reply {
        request(&self.address, &format!("POST {path}"), "", body)
    }
}
