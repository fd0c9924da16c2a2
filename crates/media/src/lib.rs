//! Cameras, videos and recordings. This crate is internal: only the `jrun` crate is a stable interface.

pub mod secret;
pub mod source;
#[cfg(feature = "streams")]
pub mod stream;
