//! The board's side of a push: probing, proving and installing, mostly in child processes.

pub mod agent;
pub mod child;
pub mod install;
pub mod survey;
pub mod trial;

use std::process::{Command, Stdio};

use report::{Context, Kind, Result};
use targets::System;

/// The facts that the shell can find about this machine.
pub fn system() -> Result<System> {
    let probe = Command::new("/bin/sh").args(["-c", targets::PROBE]).stdin(Stdio::null()).output();
    Ok(System::parse(&String::from_utf8_lossy(&probe.context(Kind::Failed, "cannot run /bin/sh")?.stdout)))
}
