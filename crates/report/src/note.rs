//! Remarks on how a model was read.

use std::fmt;

use serde::Serialize;

/// One remark for the user. In JSON it is written as its text alone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct Note {
    /// What it says.
    pub text: String,
    /// Whether it changes nothing for the user, so that a push shows it only with `--verbose`.
    #[serde(skip)]
    pub is_detail: bool,
}

impl Note {
    /// A remark that is always shown: an assumption, a cost, or something that is left out.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), is_detail: false }
    }

    /// A remark on our own workings, which a push shows only with `--verbose`.
    pub fn detail(text: impl Into<String>) -> Self {
        Self { text: text.into(), is_detail: true }
    }
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
