//! Releases and bundles, the board's store, the choice of backend, and the messages between the
//! two command lines. This crate is internal: only the `jrun` crate is a stable interface.

pub mod choice;
mod draft;
#[cfg(feature = "cli")]
pub mod health;
mod libraries;
pub mod manifest;
pub mod protocol;
pub mod provenance;
mod request;
#[cfg(feature = "cli")]
pub mod serve_flags;
pub mod service;
#[cfg(unix)]
pub mod store;
pub mod succession;

pub use draft::{Draft, Runner};
pub use libraries::{Found, Libraries};
pub use manifest::Manifest;
pub use request::{Folders, Limit, Request};
