//! Where a release came from. It lies beside the manifest, which must be the same on every board.

use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

/// The push or the installation that made a release.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Provenance {
    /// When, in UTC, by the clock of the machine where the command was typed.
    pub time: String,
    /// Who typed the command, as `user@host`.
    pub by: String,
    /// The model or the bundle on that machine.
    pub file: String,
    /// What `--note` said.
    pub note: Option<String>,
}

impl Provenance {
    /// The provenance of a release which this user makes from `file` now.
    pub fn now(file: &Path, note: Option<String>) -> Self {
        let [user, host] = [whoami::fallible::username(), whoami::fallible::hostname()]
            .map(|name| name.unwrap_or_else(|_| "?".into()));
        Self {
            time: utc(UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()),
            by: format!("{user}@{host}"),
            // A built-in model has a name and no path.
            file: file.canonicalize().unwrap_or_else(|_| file.to_owned()).display().to_string(),
            note,
        }
    }

    /// The provenance of a release that `signer` has published at `place`, with this `sequence` number.
    #[cfg(feature = "cli")]
    pub fn signed(sequence: u64, signer: &ssh_key::PublicKey, place: String, note: Option<String>) -> Self {
        let by = Some(signer.comment().to_string()).filter(|comment| !comment.is_empty());
        Self {
            time: utc(sequence),
            by: by.unwrap_or_else(|| crate::signature::fingerprint(signer)),
            file: place,
            note,
        }
    }
}

/// A Unix time as RFC 3339 text.
pub fn utc(seconds: u64) -> String {
    const END_OF_9999: u64 = 253_402_300_799;
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(seconds.min(END_OF_9999))).to_string()
}

/// Reads `--note`.
pub fn parse_note(text: &str) -> Result<String, &'static str> {
    let is_short_line = text.chars().count() <= 200 && !text.contains(char::is_control);
    is_short_line.then(|| text.to_owned()).ok_or("write one line of at most 200 characters")
}
