//! `jrun segment`, `classify` and `serve`, run as a user runs them.

mod cameras;
mod damaged_inputs;
mod video_formats;
mod health;
mod http;
mod nvidia_plugins;
mod server_limits;
mod memory;
mod web_page;
mod pictures;
mod recordings;
mod serve;
mod several_cameras;
mod support;
mod videos;
mod webcam;
