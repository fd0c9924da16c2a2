//! Reads frames from a source, and records them, through GStreamer or ffmpeg in a child process.

pub mod appsink;
pub mod buffer;
mod child;
mod clock;
mod color_tags;
mod container;
mod ebml;
pub mod feed;
mod ffmpeg;
pub mod format;
pub mod frames;
mod gstreamer;
mod losses;
mod mux;
mod options;
pub mod private;
mod pump;
pub mod recorder;
pub mod reel;
pub mod self_test;
pub mod tools;
