//! Pixels and cards: pictures, frames, regions, preprocessing, labels and drawing. It knows no task.
//! This crate is internal: only the `jrun` crate is a stable interface.

mod canvas;
pub mod card;
pub mod catalog;
pub mod checkpoint;
pub mod colorimetry;
mod deep;
mod deep_input;
mod export_folder;
mod frame;
pub mod geometry;
mod jpeg;
pub mod labels;
mod limits;
pub mod metadata;
mod origin_text;
mod picture;
mod preprocess;
pub mod region;
mod resize;
mod rgb;
mod spec;
mod stated;
pub mod text;
mod tiff;
mod warp;
pub mod yaml;

pub use canvas::{Canvas, Label, Legend, LegendRow, Point, blend, with_opacity};
pub use card::{Card, Settings};
pub use colorimetry::{Colorimetry, YuvMatrix};
pub use frame::{Frame, PixelFormat};
pub use origin_text::Topic;
pub use picture::{Picture, encode_png};
pub use preprocess::Preprocess;
pub use region::Region;
pub use spec::{Origin, Spec};
pub use stated::Stated;
pub use warp::Warp;
