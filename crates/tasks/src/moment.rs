//! Where a frame lies in its stream, and the numbers of the tracks that run through it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// Where a frame lies in its stream.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    /// The frame's number. Numbers rise, and they skip a value for each dropped frame.
    pub number: u64,
    /// The time since any fixed start. It is zero throughout for pictures, which have no times.
    pub time: Duration,
}

/// Gives out the numbers of tracks, from 1 on. Its copies share one count, so no number comes twice.
#[derive(Clone, Default)]
pub struct TrackNumbers(Arc<AtomicU64>);

impl TrackNumbers {
    /// A number that has not been given out yet.
    pub fn take(&self) -> u64 {
        self.0.fetch_add(1, Relaxed) + 1
    }
}
