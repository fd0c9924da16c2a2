//! The user's systemd: its programs, and the files that it reads.

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use release::store::Store;
use report::{Result, error, shell_word};

/// The folder of the user's units.
pub fn units_folder() -> PathBuf {
    std::env::home_dir().unwrap_or_default().join(".config/systemd/user")
}

/// The `Environment=` line that sets a unit's `JRUN_HOME` to `store`.
pub fn environment(store: &Store) -> String {
    format!("Environment={}", quoted(&format!("JRUN_HOME={}", store.root().display())))
}

/// The command line of a unit that runs the `jrun` of `store` with `words`.
pub fn command_line(store: &Store, words: &[String]) -> String {
    let program = store.root().join("bin/jrun").display().to_string();
    [&program]
        .into_iter()
        .chain(words)
        .map(|word| quoted(&word.replace('$', "$$")))
        .collect::<Vec<_>>()
        .join(" ")
}

/// `word` in quotes, with the escapes that a unit file needs.
fn quoted(word: &str) -> String {
    let escaped = |letter: char| match letter {
        '\\' | '"' => format!("\\{letter}"),
        '%' => "%%".to_owned(),
        _ if letter.is_ascii_control() => format!("\\x{:02x}", u32::from(letter)),
        _ => letter.to_string(),
    };
    format!("\"{}\"", word.chars().map(escaped).collect::<String>())
}

/// Runs `program`, which is usually one of systemd's. Gives its stdout, or its stderr as the error if it fails.
pub fn systemd(program: &str, words: &[&str]) -> Result<String, String> {
    let mut command = Command::new(program);
    // A login without PAM does not set this variable, even if the user's service manager is running.
    if std::env::var_os("XDG_RUNTIME_DIR").is_none() {
        command.env("XDG_RUNTIME_DIR", format!("/run/user/{}", rustix::process::getuid().as_raw()));
    }
    let output = command.args(words).stdin(Stdio::null()).output().map_err(|cause| cause.to_string())?;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}

/// This user's name, or the placeholder `USER` if it cannot be found.
fn user() -> String {
    systemd("id", &["-un"]).unwrap_or_else(|_| "USER".into())
}

/// The command that turns on lingering, which lets the user's services outlive a logout; `None` if it is on already.
pub fn lingering_needs() -> Option<String> {
    let user = user();
    (!Path::new("/var/lib/systemd/linger").join(&user).exists())
        .then(|| format!("sudo loginctl enable-linger {}", shell_word(&user)))
}

/// Turns lingering on, where the system lets a user do that.
pub fn try_to_linger() {
    if lingering_needs().is_some() {
        drop(systemd("loginctl", &["--no-ask-password", "enable-linger", &user()]));
    }
}

/// Runs `systemctl --user` with `words`, and gives its output.
pub fn systemctl(words: &[&str]) -> Result<String> {
    systemd("systemctl", &[&["--user"], words].concat()).map_err(|complaint| {
        let hint = lingering_needs().map_or("check that systemd runs on the board".into(), |command| {
            format!("to give this user a service manager, run this on the board: {command}")
        });
        error!(Unavailable, "`systemctl --user {}` failed: {complaint}", words[0]).hint(hint)
    })
}

/// Atomically writes a file that only the user can read.
pub fn write_private(path: &Path, text: &str) -> Result<()> {
    let next = path.with_file_name(".jrun-next");
    if let Some(folder) = path.parent() {
        fs_err::create_dir_all(folder)?;
    }
    let mut file =
        std::fs::OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&next)?;
    file.write_all(text.as_bytes()).and_then(|()| file.sync_all())?;
    Ok(fs_err::rename(next, path)?)
}
