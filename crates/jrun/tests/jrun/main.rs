//! `jrun segment`, `classify` and `serve`, run as a user runs them.

mod cameras;
mod http;
mod memory;
mod page;
mod pictures;
mod serve;
mod support;
mod videos;
