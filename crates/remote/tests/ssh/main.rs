//! The crate against real OpenSSH servers on loopback.

#![cfg(unix)]

mod connecting;
mod host_keys;
mod logins;
mod scripts;
mod server;
mod terminal;
