//! Errors and progress, as both command lines show them: data on stdout, the rest on stderr.

mod error;
mod file;
mod progress;
mod text;

pub use error::{Context, Error, Kind, Result};
pub use file::read_file;
pub use progress::{Counter, Progress};
pub use text::{bytes, count, note, parse_bytes, parse_seconds, printable, say, shell_word, table};
