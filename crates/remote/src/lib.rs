//! Runs commands on a board, over SSH or on this machine.
//! This crate is internal: only the `jrun` crate is a stable interface.

#![forbid(unsafe_code)]

mod address;
mod channel;
mod config;
mod frame;
mod host_key;
mod known_hosts;
mod link;
mod local;
mod login;
mod transport;

use std::io::{Read, Write};
use std::path::PathBuf;
use std::time::Duration;

use report::Result;

use address::Address;
use config::Config;
use frame::Frame;
use link::Link;

/// How to connect.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The file to read in place of `~/.ssh/config`.
    pub ssh_config: Option<PathBuf>,
    /// Whether to ask about host keys, passphrases and passwords, if there is a terminal.
    pub interactive: bool,
}

/// How a script ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Exit {
    /// Its exit status, or 128 plus the signal that killed it.
    pub status: i32,
    /// What it wrote to stderr: at least the last MiB.
    pub stderr: String,
}

/// A way to run scripts on one machine.
pub struct Shell {
    /// The SSH connection; `None` if scripts run on this machine.
    link: Option<Link>,
    ssh_words: Vec<String>,
}

impl Shell {
    /// Connects to `local`, anything `ssh` takes, or `user@host:port` (also `[v6]:port` and `ssh://`).
    pub fn connect(board: &str, options: &Options) -> Result<Self> {
        if board == "local" {
            return Ok(Self { link: None, ssh_words: Vec::new() });
        }
        let address = Address::parse(board)?;
        let link = Link::open(&Config::resolve(&address, options)?)?;
        let mut ssh_words = vec!["ssh".to_owned()];
        if let Some(file) = &options.ssh_config {
            ssh_words.extend(["-F".to_owned(), file.display().to_string()]);
        }
        ssh_words.extend(address.ssh_arguments());
        Ok(Self { link: Some(link), ssh_words })
    }

    /// Whether scripts run on this machine.
    pub fn is_local(&self) -> bool {
        self.link.is_none()
    }

    /// The words of an `ssh` command that reaches this board. Empty for `local`.
    pub fn ssh_words(&self) -> Vec<String> {
        self.ssh_words.clone()
    }

    /// Runs a POSIX script under `sh`, whatever the login shell is.
    ///
    /// `stdin` is streamed to it, then closed; the script need not read it. `stdout` gets only what the
    /// script itself wrote, as it arrives. A read of `stdin` that is under way is waited for, so it must
    /// not block for ever.
    ///
    /// Fails, naming `step`, if the link drops or nothing moves in either direction for `silence`. The
    /// script is then not killed, but its input and outputs are closed. Unless the link dropped, this
    /// shell can run further scripts.
    pub fn run(
        &mut self,
        step: &str,
        script: &str,
        stdin: &mut (dyn Read + Send),
        stdout: &mut dyn Write,
        silence: Duration,
    ) -> Result<Exit> {
        let mut frame = Frame::new(stdout);
        let status = frame.header(script).and_then(|header| {
            let mut input = header.as_bytes().chain(stdin);
            match &mut self.link {
                Some(link) => channel::run(link, &mut input, &mut frame, silence),
                None => local::run(&mut input, &mut frame, silence),
            }
        });
        status.and_then(|status| frame.finish(status)).map_err(|error| error.within(step))
    }
}
