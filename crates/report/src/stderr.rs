//! Prints lines on stderr without garbling the progress bars there.

use std::collections::BTreeSet;
use std::io::Write;
use std::sync::{LazyLock, Mutex};

use indicatif::MultiProgress;

use crate::foreign::{printable, unbroken_quotes};
use crate::locked;

/// All progress bars of this process.
pub(crate) static LINES: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// What stands between an error's message and its hint.
pub(crate) const HINT: &str = "\nhint: ";

/// Prints a line on stderr.
pub fn note(line: impl AsRef<str>) {
    // A stray backtick in an error's message must not pair with one in its hint.
    let parts: Vec<String> = line.as_ref().split(HINT).map(unbroken_quotes).collect();
    let line = printable(&parts.join(HINT)) + "\n";
    // A failed write is ignored, since stderr is where it would be reported.
    LINES.suspend(|| drop(std::io::stderr().write_all(line.as_bytes())));
}

/// Prints a line on stderr, unless this function has already printed the same line.
pub fn note_once(line: impl AsRef<str>) {
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if locked(&SAID).insert(line.as_ref().to_owned()) {
        note(line);
    }
}
