//! `jrun` alone, as a user meets it on a board: pictures, videos, cameras and the server.

mod cameras;
mod damaged_inputs;
mod health;
mod memory;
mod nvidia_plugins;
mod pictures;
mod recordings;
mod serve;
mod server_limits;
mod several_cameras;
mod video_formats;
mod videos;
mod web_page;
mod webcam;
