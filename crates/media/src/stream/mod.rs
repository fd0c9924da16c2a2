//! Reads frames from a source, and records them, through GStreamer or ffmpeg in a child process.

mod caps;
mod child;
mod clock;
mod color;
mod container;
mod ebml;
pub mod feed;
mod ffmpeg;
pub mod format;
pub mod frames;
mod gstreamer;
mod losses;
mod mux;
pub mod private;
pub mod recorder;
pub mod self_test;
pub mod tools;
