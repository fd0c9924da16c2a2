//! Errors and progress, as both command lines show them: data on stdout, the rest on stderr.
//! This crate is internal: only the `jrun` crate is a stable interface.

mod error;
mod file;
mod foreign;
pub mod memory;
mod progress;
pub mod prompt;
mod text;

pub use error::{Context, Error, Kind, Result};
pub use file::{has_ending, read_file, sha256};
pub use foreign::{one_line, printable};
pub use progress::{Counter, Progress};
pub use text::{
    bytes, count, from_word, note, note_once, parse_bytes, parse_seconds, say, shell_word, table, word,
};
