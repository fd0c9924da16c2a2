//! The `jrun` that users start.
//!
//! A power cut can leave the runner's file empty, and a shell runs an empty file as a script that succeeds.
//! So users start a small script, which first checks that the store's runner starts.
//! That runner checks the release's runner against the manifest, and then executes it.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use report::{Result, shell_word};

use super::files::{Hashes, clear, is_executable, link_or_copy, names_in, replace, sync};
use super::{Locked, Release, Store};
use crate::manifest::RUNNER;

/// The launcher script's path in the store.
const SCRIPT: &str = "bin/jrun";
/// The path of a link to the last push's runner. That runner is in the same folder, named by its hash.
const RUNNER_LINK: &str = "libexec/jrun";
/// The start of every launcher script, by which we recognise our own.
const HEADING: &str = "#!/bin/sh\n# Starts the jrun that `jdeploy push` brought. A push writes this file.\n";

/// The launcher script for the runner at the shell expression `word`.
/// The braces turn a truncated script into a syntax error.
fn script(word: &str) -> String {
    format!(
        r#"{HEADING}{{
jrun={word}
[ -z "$("$jrun" --version 2>/dev/null)" ] || exec "$jrun" "$@"
printf 'error: the runner `%s` is damaged\nhint: push the model again\n' "$jrun" >&2
exit 1
}}
"#
    )
}

/// The text of the store's own launcher. It finds the runner relative to itself, so that a store can be moved.
fn store_script() -> String {
    script(&format!("$(readlink -f \"$0\") && jrun=${{jrun%/{SCRIPT}}}/{RUNNER_LINK}"))
}

/// Whether `path` is an executable file that holds exactly `text`.
fn has_text(path: &Path, text: &str) -> bool {
    is_executable(path) && std::fs::read(path).is_ok_and(|bytes| bytes == text.as_bytes())
}

/// Writes the executable script `text` to `path`, unless it is there already.
fn install(path: &Path, text: &str) -> std::io::Result<()> {
    if has_text(path, text) {
        return Ok(());
    }
    replace(path, |next| {
        fs_err::write(next, text)?;
        fs_err::set_permissions(next, Permissions::from_mode(0o755))?;
        sync(next)
    })
}

/// Whether `program --version` succeeds and prints something, which an empty file does not.
fn starts(program: &Path) -> bool {
    let version = Command::new(program).arg("--version").stdin(Stdio::null()).output();
    version.is_ok_and(|output| output.status.success() && !output.stdout.is_empty())
}

impl Store {
    /// The path of the store's own launcher script.
    fn script(&self) -> PathBuf {
        self.root.join(SCRIPT)
    }

    /// The path and the text for the launcher script on `PATH`.
    /// `None` if this store puts none there, or if a `jrun` of the user's own is at that path.
    fn script_on_path(&self) -> Option<(&Path, String)> {
        let path = self.on_path.as_deref()?;
        // A file that is only a part of the heading is our script, cut short by a power cut.
        let is_ours =
            |bytes: Vec<u8>| bytes.starts_with(HEADING.as_bytes()) || HEADING.as_bytes().starts_with(&bytes);
        let ours = match path.read_link() {
            Ok(target) => target == self.script() || !path.exists(),
            Err(_) => !path.exists() || std::fs::read(path).is_ok_and(is_ours),
        };
        ours.then(|| (path, script(&shell_word(&self.root.join(RUNNER_LINK).to_string_lossy()))))
    }

    /// The start of a shell command that runs this store's `jrun`, whatever `PATH` is.
    pub fn command(&self) -> String {
        let word = |path: &Path| shell_word(&path.to_string_lossy());
        match self.script_on_path() {
            Some((path, _)) if path.exists() => word(path),
            _ if self.on_path.is_some() => word(&self.script()),
            _ => format!("env JRUN_HOME={} {}", word(&self.root), word(&self.script())),
        }
    }

    /// Whether [`RUNNER_LINK`] leads to an executable file whose name is its own hash.
    fn has_whole_runner(&self, hashes: &mut Hashes) -> bool {
        let link = self.root.join(RUNNER_LINK);
        let named = link.read_link().ok();
        is_executable(&link)
            && named.is_some_and(|name| hashes.of(&link).is_some_and(|hash| name == Path::new(hash)))
    }

    /// The launcher's files that are damaged, by their paths from the store.
    pub(super) fn damaged_launcher(&self, hashes: &mut Hashes) -> Vec<String> {
        let script = self.script();
        let mut damaged = Vec::new();
        if has_text(&script, &store_script()) {
            damaged.extend((!self.has_whole_runner(hashes)).then(|| RUNNER_LINK.to_owned()));
        } else {
            // Earlier versions put the runner itself at the script's path. That is no damage, as long as it starts.
            let is_script = std::fs::read(&script).is_ok_and(|bytes| bytes.starts_with(b"#"));
            let is_earlier = !(is_script && self.root.join(RUNNER_LINK).is_symlink()) && starts(&script);
            damaged.extend((!is_earlier).then(|| SCRIPT.to_owned()));
        }
        let broken =
            |(path, text): &(&Path, String)| path.is_file() && !path.is_symlink() && !has_text(path, text);
        damaged.extend(self.script_on_path().filter(broken).map(|(path, _)| path.display().to_string()));
        damaged
    }
}

impl Locked {
    /// Makes this release's runner the `jrun` that users start, and mends the scripts that lead to it.
    pub fn publish(&self, release: &Release) -> Result<()> {
        self.publish_runner(&release.path(RUNNER), &release.manifest.files[RUNNER].sha256)
    }

    /// Makes the runner at `path`, whose SHA-256 is `hash`, the `jrun` that users start, and repairs the scripts.
    pub fn publish_runner(&self, path: &Path, hash: &str) -> Result<()> {
        let link = self.root.join(RUNNER_LINK);
        replace(&link.with_file_name(hash), |next| link_or_copy(path, next))?;
        replace(&link, |next| fs_err::os::unix::fs::symlink(hash, next))?;
        install(&self.script(), &store_script())?;
        if let Some((path, text)) = self.script_on_path() {
            // If this fails, messages show the path of the store's own script instead.
            drop(install(path, &text));
        }
        self.publish_clients()?;
        let mut earlier = names_in(link.parent().expect("it is in a folder"));
        earlier.retain(|name| name != hash && name != RUNNER);
        Ok(earlier.iter().try_for_each(|name| clear(&link.with_file_name(name)))?)
    }
}
