//! Lines and zones, and where their events go. This crate is internal: only the `jrun` crate is a stable interface.
//!
//! A [`Counter`] turns one source's tracks into events. With the feature `delivery`, a `Watcher` adds their
//! snapshots and clips, and a `Delivery` keeps all that on disk and sends it on.

mod counter;
#[cfg(feature = "delivery")]
pub mod delivery;
mod drawing;
mod file;
mod geometry;
mod line;
mod rule;
mod zone;

pub use counter::{Counter, Event, Tally};
pub use drawing::draw;
pub use file::{Output, Rules};
pub use rule::{EventKind, Rule};
