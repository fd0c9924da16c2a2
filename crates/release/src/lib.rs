//! Releases and bundles, and the board's store of them.
//! This crate is internal: only the `jrun` crate is a stable interface.
//!
//! A *release* is one version of a model, with its runner (`jrun`), its settings (the *card*) and a *check*:
//! sample inputs and the host's outputs for them, which a board must reproduce.
//! A *bundle* is a release as one tar. The *live* release is the one that a board answers with.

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
