//! Counts, for the metrics, the inputs that each stage has run on and the detections that it has skipped.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Why a stage did not run on a detection.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Skip {
    /// The detection's class is not among the stage's `classes`.
    Class,
    /// The shorter side of the detection's box is under `min_size`.
    Size,
    /// The detection's box or corners enclose no area.
    Shape,
    /// Detections with higher scores have used up `max_crops`.
    Limit,
    /// The votes of earlier frames have already fixed the class or text of the detection's track.
    Settled,
}

impl Skip {
    /// Each reason, and its word in the metrics.
    pub const ALL: [(Self, &str); 5] = [
        (Self::Class, "class"),
        (Self::Size, "min_size"),
        (Self::Shape, "shape"),
        (Self::Limit, "max_crops"),
        (Self::Settled, "settled"),
    ];
}

/// One stage's counts since it was loaded. Any thread may read them.
#[derive(Debug, Default)]
pub struct StageCounts {
    inputs: AtomicU64,
    batches: AtomicU64,
    skipped: [AtomicU64; Skip::ALL.len()],
}

impl StageCounts {
    /// The number of frames or crops that the stage has run on.
    pub fn inputs(&self) -> u64 {
        self.inputs.load(Relaxed)
    }

    /// The number of times that the stage's network has run.
    pub fn batches(&self) -> u64 {
        self.batches.load(Relaxed)
    }

    /// The number of detections that the stage has skipped for this `reason`.
    pub fn skipped(&self, reason: Skip) -> u64 {
        self.skipped[reason as usize].load(Relaxed)
    }

    pub(crate) fn add_inputs(&self, count: usize) {
        self.inputs.fetch_add(count as u64, Relaxed);
    }

    pub(crate) fn add_batch(&self) {
        self.batches.fetch_add(1, Relaxed);
    }

    pub(crate) fn add_skip(&self, reason: Skip) {
        self.skipped[reason as usize].fetch_add(1, Relaxed);
    }
}
