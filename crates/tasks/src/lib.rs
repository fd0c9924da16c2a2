//! What a network's outputs mean: one module for each task.
//!
//! A task's module recognises its models, decodes their outputs, compares two answers, scores them
//! and draws them. This crate is internal: only the `jrun` crate is a stable interface.

mod answer;
mod array;
pub mod check;
mod classes;
pub mod classify;
mod decoder;
pub mod depth;
pub mod detect;
mod deviation;
mod drawing;
pub mod embed;
pub mod evidence;
pub mod files;
pub mod folder;
pub mod grounds;
mod input;
mod model;
mod moment;
pub mod parameters;
pub mod points;
mod prediction;
mod range;
pub mod raw;
mod recipe;
mod roles;
mod row;
pub mod segment;
pub mod stages;
mod task;
pub mod text;
pub mod truth;
mod upsample;
pub mod written;

pub use answer::{Answer, Spare};
pub use array::Array;
pub use decoder::{Compare, Comparison, Decoder, GpuDecoder, InParts, Needs, Part, Query, Receive};
pub use deviation::{Deviation, Measure};
pub use input::{Input, Sample};
pub use model::{Interface, Model, Translated, translate, with_zeros};
pub use moment::{Moment, TrackNumbers};
pub use prediction::{Prediction, Stages, Tally};
pub use recipe::{Output, Recipe};
pub use roles::Roles;
pub use row::Row;
pub use task::{Claim, Definition, Task, install};

/// The tasks. Where the evidence is equal, the earlier one is taken.
pub const BUILT_IN: [&Definition; 9] = [
    &classify::TASK,
    &segment::TASK,
    &detect::TASK,
    &depth::TASK,
    &embed::TASK,
    &text::TASK,
    &points::TASK,
    &raw::TASK,
    &stages::TASK,
];
