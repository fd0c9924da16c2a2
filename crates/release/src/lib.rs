//! Releases and bundles, and the board's store of them.
//! This crate is internal: only the `jrun` crate is a stable interface.

mod draft;
#[cfg(feature = "cli")]
pub mod enrolment;
pub mod inventory;
pub mod manifest;
pub mod provenance;
#[cfg(feature = "cli")]
pub mod publication;
mod request;
pub mod service;
#[cfg(feature = "cli")]
pub mod signature;
#[cfg(unix)]
pub mod store;
pub mod succession;

pub use draft::{Draft, Runner, tar_entries};
pub use manifest::Manifest;
pub use request::{Folders, Limit, Request};
