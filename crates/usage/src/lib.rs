//! The help of both command lines, and what they make of habits from Ultralytics.
//! This crate is internal: only the `jrun` crate is a stable interface.

mod habits;
mod help;

use std::ffi::OsString;

use clap::error::{ContextKind, ErrorKind};
use clap::{Command, FromArgMatches};

pub use habits::translate;
pub use help::{Page, with_help};

/// Parses `words`, which start with the program's name. For help or wrong usage, prints that and exits.
pub fn parse<T: FromArgMatches>(command: Command, words: &[OsString]) -> T {
    let parsed = command.try_get_matches_from(words).and_then(|matches| T::from_arg_matches(&matches));
    parsed.unwrap_or_else(|mut error| {
        // For an unknown flag, clap would suggest passing it as a file's name.
        if error.kind() == ErrorKind::UnknownArgument {
            error.remove(ContextKind::Suggested);
        }
        error.exit()
    })
}
