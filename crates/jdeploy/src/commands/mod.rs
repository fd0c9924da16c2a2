//! One module for each command, or for a few that belong together.

pub mod apply;
pub mod bench;
pub mod bundle;
pub mod compare;
pub mod enroll;
pub mod inspect;
pub mod manage;
pub mod publish;
pub mod push;
pub mod quantize;
pub mod rollback;
pub mod run;
pub mod secret;
pub mod service;
pub mod status;
pub mod verify;
