//! `jrun segment`, `classify` and `serve`, run as a user runs them.

mod cameras;
mod damage;
mod footage;
mod health;
mod http;
mod jetson;
mod limits;
mod memory;
mod page;
mod pictures;
mod recordings;
mod serve;
mod sources;
mod support;
mod videos;
mod webcam;
