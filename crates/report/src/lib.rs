//! Errors and progress, as both command lines show them: data on stdout, the rest on stderr.
//! This crate is internal: only the `jrun` crate is a stable interface.

mod error;
mod file;
mod foreign;
#[cfg(feature = "signals")]
pub mod interrupt;
pub mod memory;
mod note;
mod progress;
pub mod prompt;
mod stderr;
mod text;

pub use error::{Context, Error, Kind, Result};
pub use file::{file_to_write, has_ending, read_file, sha256, sha256_of_file, unwritable};
pub use foreign::{one_line, printable};
pub use note::Note;
pub use progress::{Counter, Progress, hide_details, shows_details};
pub use stderr::{note, note_once};
pub use text::{
    bytes, count, from_word, large_number, parse_bytes, parse_seconds, say, shell_word, table, word,
};

/// Locks `mutex`, and ignores poisoning.
/// Use it only for data that stays valid if a thread panics while holding the lock.
pub fn locked<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
