//! Runs models as the stages of a pipeline. A single model is a pipeline of one stage.
//!
//! A stage is one model. It runs either on the whole frame, or on crops of an earlier stage's detections.
//!
//! A [`PipelineSpec`] is what the user names. Reading its models gives each stage's network and a
//! [`PipelineInterface`]. Once the networks are prepared, they are the [`Stage`]s of a [`Pipeline`].
//! This crate is internal: only the `jrun` crate is a stable interface.

pub mod check;
mod counts;
mod crop;
pub mod file;
mod gallery;
mod interface;
mod run;
mod source;
mod spec;
mod stage;
mod stream;
mod surface;
mod tables;
mod votes;

pub use counts::{Skip, StageCounts};
pub use interface::{PipelineInterface, StageInterface, View};
pub use run::{Pipeline, Request};
pub use spec::{PipelineModel, PipelineSpec, StageSpec};
pub use stage::{Prepared, Stage, kernels};
pub use stream::Stream;
pub use surface::Surface;
