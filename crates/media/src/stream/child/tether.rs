//! Ends a decoder whose parent was killed.
//!
//! A decoder notices a closed pipe only when it writes, which it never does for a camera that has stalled.
//! The kernel's parent-death signal would follow the thread that started the decoder, and not the process.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use report::{Context, Kind, Result};

/// A shell script that waits for the end of stdin, and then ends its own process group:
/// gently, and by force after `$1` seconds.
const SCRIPT: &str = "trap '' INT HUP; read -r line; kill -INT 0; sleep $1; kill -KILL 0";

/// A shell in the decoder's process group, whose stdin only this process holds open. Dropping it ends the shell alone.
pub struct Tether(Child);

impl Tether {
    /// Starts the shell in the process group that `decoder` leads.
    /// If this program dies, `decoder` gets SIGINT, and has `grace` to close its camera before SIGKILL.
    pub fn new(decoder: &Child, grace: Duration) -> Result<Self> {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", SCRIPT, "jrun-tether"]).arg(grace.as_secs().to_string());
        command.process_group(decoder.id().cast_signed());
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        command.spawn().map(Self).context(Kind::Unavailable, "cannot start `/bin/sh`")
    }
}

impl Drop for Tether {
    fn drop(&mut self) {
        drop(self.0.kill().and_then(|()| self.0.wait()));
    }
}
