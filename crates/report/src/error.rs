//! The one error type: what failed and why, what to try, and a kind for callers to act on.

use std::fmt::{self, Display};
use std::process::ExitCode;

use serde::{Deserialize, Serialize};

use crate::foreign::for_error;
use crate::stderr::HINT;

/// The result of anything that can fail in front of a user.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The class of a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// The command line is wrong.
    Usage,
    /// A file or value that the user gave is wrong.
    Input,
    /// The request is valid, but this tool or backend cannot do it.
    Unsupported,
    /// A machine, library or tool is missing or cannot be reached.
    Unavailable,
    /// A network produced NaN or infinity.
    NotFinite,
    /// Memory ran out, or the memory limit was reached.
    OutOfMemory,
    /// A cached engine or plan is missing, damaged or made for other software.
    Stale,
    /// Anything else.
    #[serde(other)]
    Failed,
}

/// A failure, in a form that can also travel between processes and machines.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error {
    /// The class of the failure.
    pub kind: Kind,
    /// What failed and why.
    pub message: String,
    /// What to try.
    pub hint: Option<String>,
}

impl Error {
    /// An error with no hint.
    pub fn new(kind: Kind, message: impl Into<String>) -> Self {
        Self { kind, message: for_error(&message.into()), hint: None }
    }

    /// Sets what to try.
    #[must_use]
    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(for_error(&hint.into()));
        self
    }

    /// Sets what to try, unless a more specific hint is already there.
    #[must_use]
    pub fn or_hint(mut self, hint: impl Into<String>) -> Self {
        self.hint.get_or_insert_with(|| for_error(&hint.into()));
        self
    }

    /// Puts `what`, which says what was being done, in front of the message.
    #[must_use]
    pub fn within(mut self, what: impl Display) -> Self {
        self.message = format!("{}: {}", for_error(&what.to_string()), self.message);
        self
    }

    /// The `error:` and `hint:` lines.
    pub fn render(&self) -> String {
        match &self.hint {
            Some(hint) => format!("error: {}{HINT}{hint}", self.message),
            None => format!("error: {}", self.message),
        }
    }

    /// Prints the error, and returns the exit status for it: 2 for a wrong command line, and else 1.
    pub fn exit(&self) -> ExitCode {
        crate::note(self.render());
        ExitCode::from(if self.kind == Kind::Usage { 2 } else { 1 })
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        use std::io::ErrorKind::{PermissionDenied, QuotaExceeded, ReadOnlyFilesystem, StorageFull};
        let plain = Self::new(Kind::Failed, error.to_string());
        match error.kind() {
            StorageFull | QuotaExceeded => plain.hint("free some disk space and try again"),
            PermissionDenied | ReadOnlyFilesystem => plain.hint("check that this user may use that path"),
            _ => plain,
        }
    }
}

/// Turns another library's error into our [`Error`].
pub trait Context<T> {
    /// Maps an error to an [`Error`] of `kind`, whose message is `what`, a colon and the original message.
    fn context(self, kind: Kind, what: impl Display) -> Result<T>;
}

impl<T, E: Display> Context<T> for Result<T, E> {
    fn context(self, kind: Kind, what: impl Display) -> Result<T> {
        self.map_err(|cause| Error::new(kind, format!("{what}: {cause}")))
    }
}

/// An [`Error`] of the named [`Kind`] with a formatted message.
#[macro_export]
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::new($crate::Kind::$kind, format!($($message)+))
    };
}

/// Returns an [`error!`].
#[macro_export]
macro_rules! bail {
    ($($error:tt)+) => { return Err($crate::error!($($error)+)) };
}

/// Returns an [`error!`] unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            $crate::bail!($($error)+)
        }
    };
}
