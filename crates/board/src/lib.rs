//! What `jdeploy` and `jrun` both know of a board: its libraries, the choice of backend, its health,
//! a service's flags, and the messages of a push.
//! This crate is internal: only the `jrun` crate is a stable interface.

pub mod choice;
#[cfg(feature = "cli")]
pub mod health;
mod libraries;
pub mod protocol;
#[cfg(feature = "cli")]
pub mod serve_flags;

pub use libraries::{Found, Libraries, series};
