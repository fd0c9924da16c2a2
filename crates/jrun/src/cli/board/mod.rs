//! The board's side of a push, of a pull and of `verify`.

pub mod agent;
pub mod assess;
pub mod full;
pub mod install;
pub mod probe;
pub mod pull;
pub mod self_test;
mod service;
mod succession;
mod systemd;
