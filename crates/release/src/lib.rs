//! Releases and bundles, and the board's store of them.
//! This crate is internal: only the `jrun` crate is a stable interface.

mod draft;
pub mod inventory;
pub mod manifest;
pub mod provenance;
mod request;
pub mod service;
#[cfg(unix)]
pub mod store;
pub mod succession;

pub use draft::{Draft, Runner};
pub use manifest::Manifest;
pub use request::{Folders, Limit, Request};
