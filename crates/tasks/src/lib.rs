//! One module for each task, and the pipeline and check that serve them all.
//!
//! A task's module recognises its models, decodes their outputs, compares two answers, scores them
//! and draws them. Nothing else knows one task from another. This crate is internal: only the `jrun`
//! crate is a stable interface.

mod array;
pub mod check;
mod classes;
pub mod classify;
mod decoder;
mod decoding;
pub mod depth;
pub mod detect;
mod deviation;
pub mod embed;
pub mod evidence;
pub mod files;
mod floats;
pub mod folder;
pub mod grounds;
mod input;
mod model;
pub mod parameters;
mod pipeline;
mod prediction;
mod preprocess;
pub mod raw;
mod recipe;
mod row;
pub mod segment;
mod sequence;
mod task;
pub mod truth;
mod upsample;
pub mod written;

pub use array::Array;
pub use decoder::{Comparison, Decoder, Follow, GpuDecoder, Query, Receive};
pub use decoding::Decoding;
pub use deviation::{Deviation, Measure};
pub use floats::{Floats, Loan};
pub use input::{Input, Sample, Ticket};
pub use model::{Interface, Model, Translated, translate};
pub use pipeline::{Ahead, Pipeline};
pub use prediction::Prediction;
pub use recipe::{Output, Recipe};
pub use row::Row;
pub use sequence::{Moment, Sequence, TrackNumbers};
pub use task::{Claim, Definition, Task, install};

/// The tasks. Where the evidence is equal, the earlier one is taken.
pub const BUILT_IN: [&Definition; 6] =
    [&classify::TASK, &segment::TASK, &detect::TASK, &depth::TASK, &embed::TASK, &raw::TASK];
