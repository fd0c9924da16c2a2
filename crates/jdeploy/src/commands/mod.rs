//! One module for each command, or for a few that belong together.

pub mod bundle;
pub mod inspect;
pub mod manage;
pub mod push;
pub mod run;
pub mod verify;
