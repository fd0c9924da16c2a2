//! Releases and bundles, the board's store, the choice of backend, and the messages between the
//! two command lines.

pub mod choice;
mod draft;
pub mod health;
mod libraries;
pub mod manifest;
pub mod protocol;
mod request;
#[cfg(unix)]
pub mod store;

pub use draft::{Draft, Runner};
pub use libraries::{Found, Libraries};
pub use manifest::Manifest;
pub use request::{Folders, Limit, Request};
