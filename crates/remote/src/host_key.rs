//! Whether to trust the machine that answered.

use std::io::Write;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use report::{Context, Kind, Result, error, shell_word};
use ssh2::{HashType, MethodType, Session};

use crate::config::Config;
use crate::known_hosts::{self, Entry, Marker, key_type};
use report::prompt;

/// What the `known_hosts` files say about one board.
pub struct HostKeys<'a> {
    config: &'a Config,
    /// The board, as `known_hosts` spells it.
    name: String,
    entries: Vec<Entry>,
    /// The entries for the host without its port. They can trust or revoke a key, but never mark it as changed.
    portless: Vec<Entry>,
}

impl<'a> HostKeys<'a> {
    /// Reads the board's entries from the user's and the system's `known_hosts` files.
    pub fn load(config: &'a Config) -> Result<Self> {
        if config.unless_none("revokedhostkeys").is_some() {
            return Err(error!(Unsupported, "the SSH setting `RevokedHostKeys` is not supported")
                .hint("list those keys in known_hosts as `@revoked * KEY`, and unset it for this board"));
        }
        let files: Vec<PathBuf> =
            ["userknownhostsfile", "globalknownhostsfile"].iter().flat_map(|key| config.paths(key)).collect();
        let host = config.host.to_ascii_lowercase();
        let (name, portless) = match (config.get("hostkeyalias"), config.port) {
            (Some(alias), _) => (alias.to_ascii_lowercase(), Vec::new()),
            (None, 22) => (host, Vec::new()),
            (None, port) => (format!("[{host}]:{port}"), known_hosts::look_up(&files, &host)),
        };
        Ok(Self { config, entries: known_hosts::look_up(&files, &name), name, portless })
    }

    /// Makes `session` ask first for the key types that `known_hosts` has for the board.
    /// A key of any other type would look like a changed key.
    pub fn prefer_known_types(&self, session: &Session) -> Result<()> {
        let what = "cannot choose a host key type";
        let mut algorithms = session.supported_algs(MethodType::HostKey).context(Kind::Failed, what)?;
        let allowed = self.config.get("hostkeyalgorithms");
        algorithms.retain(|name| {
            !name.contains("-cert-") && allowed.is_none_or(|list| list.split(',').any(|one| one == *name))
        });
        algorithms.sort_by_key(|&name| {
            let kind = if name.starts_with("rsa-sha2") { "ssh-rsa" } else { name };
            let lacks = |entries: &[Entry]| {
                !entries
                    .iter()
                    .any(|entry| entry.marker == Marker::Trusted && key_type(&entry.key) == Some(kind))
            };
            (lacks(&self.entries), lacks(&self.portless), kind != "ssh-ed25519")
        });
        session.method_pref(MethodType::HostKey, &algorithms.join(",")).map_err(|cause| {
            error!(Unsupported, "{what}: {}", cause.message())
                .hint("let `HostKeyAlgorithms` allow a plain ed25519, ECDSA or RSA key")
        })
    }

    /// Checks the server's host key against `known_hosts`, after the handshake.
    pub fn verify(&self, session: &Session) -> Result<()> {
        let place = self.config.place();
        let (key, _) = session.host_key().ok_or_else(|| error!(Failed, "{place} sent no host key"))?;
        let digest =
            BASE64_STANDARD_NO_PAD.encode(session.host_key_hash(HashType::Sha256).unwrap_or_default());
        let fingerprint = format!("{} SHA256:{digest}", key_type(key).unwrap_or_default());
        let says = |entry: &Entry, marker| entry.marker == marker && entry.key == key;
        // Any key that is trusted for this board. If the server's key is not trusted, the board's key has changed.
        let other = self.entries.iter().find(|entry| entry.marker == Marker::Trusted);
        let portless = if other.is_none() { &self.portless[..] } else { &[] };
        let mut applicable = self.entries.iter().chain(portless);

        if let Some(Entry { file, line, .. }) = applicable.clone().find(|entry| says(entry, Marker::Revoked))
        {
            return Err(error!(Failed, "the host key of {place} is revoked in {}:{line}", file.display())
                .hint("give the board new host keys, and do not trust it until then"));
        }
        if applicable.any(|entry| says(entry, Marker::Trusted)) {
            return Ok(());
        }
        if let Some(Entry { file, line, .. }) = other {
            let file = file.display().to_string();
            return Err(error!(
                Failed,
                "the host key of {place} has changed: it sent {fingerprint}, and {file}:{line} holds another"
            )
            .hint(format!(
                "another machine may be answering in its place; if the board was reflashed, run `ssh-keygen -f {} -R {}`",
                shell_word(&file),
                shell_word(&self.name)
            )));
        }
        let loopback = matches!(self.config.host.as_str(), "localhost" | "127.0.0.1" | "::1");
        if loopback && self.config.is_on("nohostauthenticationforlocalhost") {
            return Ok(());
        }
        self.confirm_unknown_key(&fingerprint)?;
        self.remember(key, &fingerprint);
        Ok(())
    }

    /// Applies `StrictHostKeyChecking` to a key that is not on file.
    fn confirm_unknown_key(&self, fingerprint: &str) -> Result<()> {
        let config = self.config;
        let setting = "stricthostkeychecking";
        let unknown = format!("the host key of {} is not known: it sent {fingerprint}", config.place());
        if config.is_off(setting) || config.get(setting) == Some("accept-new") {
            return Ok(());
        }
        if config.may_prompt && !config.is_on(setting) {
            let answer = prompt::line(&format!("{unknown}\nTrust it and go on (yes/no)? "));
            if answer.eq_ignore_ascii_case("yes") {
                return Ok(());
            }
        }
        let hint = if self.entries.iter().any(|entry| entry.marker == Marker::Authority) {
            "host certificates are not supported: add the board's own key to known_hosts"
        } else if config.is_on(setting) {
            "add the board's key to known_hosts, or set `StrictHostKeyChecking accept-new` for it"
        } else {
            "connect once from a terminal and answer `yes`, or set `StrictHostKeyChecking accept-new` for it"
        };
        Err(error!(Failed, "{unknown}").hint(hint))
    }

    /// Adds `key` to the user's first `known_hosts` file, and says so. A failure is only a warning.
    fn remember(&self, key: &[u8], fingerprint: &str) {
        let Some(file) = self.config.paths("userknownhostsfile").into_iter().next() else { return };
        let line = known_hosts::line(&self.name, key, self.config.is_on("hashknownhosts"));
        report::note(match append(&file, &line) {
            Ok(()) => format!("added {fingerprint} of {} to {}", self.config.place(), file.display()),
            Err(cause) => format!("warning: cannot add the host key to {}: {cause}", file.display()),
        });
    }
}

/// Appends `line` to `file` on a line of its own. A missing folder is created, for this user alone.
fn append(file: &Path, line: &str) -> std::io::Result<()> {
    if let Some(folder) = file.parent() {
        let mut builder = std::fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(folder)?;
    }
    let unfinished = std::fs::read(file).is_ok_and(|text| text.last().is_some_and(|&byte| byte != b'\n'));
    let text = if unfinished { format!("\n{line}") } else { line.to_owned() };
    // One write, so that lines from boards that connect at once do not mix.
    std::fs::File::options().create(true).append(true).open(file)?.write_all(text.as_bytes())
}
