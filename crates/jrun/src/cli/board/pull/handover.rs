//! Hands an installation over to the release's runner, once the current runner has verified its signature and hash.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use release::manifest::Content;
use release::store::holds;
use report::{Error, Result, ensure, error};

/// Whether this program is `runner`.
pub fn is_running(runner: &Content) -> bool {
    // Under QEMU, `/proc/self/exe` names this program but has the emulator's size.
    std::env::current_exe().is_ok_and(|program| holds(&program, runner))
}

/// Executes the runner at `path` in place of this process, with the same arguments. It verifies everything again.
/// Returns only if that runner does not start.
pub fn to(path: &Path) -> Error {
    let start = || -> Result<Error> {
        fs_err::set_permissions(path, std::fs::Permissions::from_mode(0o755))?;
        let version = Command::new(path).arg("--version").stdin(Stdio::null()).output()?;
        ensure!(
            version.status.success() && !version.stdout.is_empty(),
            Failed,
            "it ends with {}",
            version.status
        );
        Ok(Command::new(path).arg0("jrun").args(std::env::args_os().skip(1)).exec().into())
    };
    let cause = start().unwrap_or_else(|error| error);
    error!(Failed, "the release's runner does not start: {cause}")
        .hint(format!("make the release with `--target {}`", std::env::consts::ARCH))
}
