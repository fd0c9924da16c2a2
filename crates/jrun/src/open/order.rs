//! What a child process is asked to prepare and check.

use cuda::Tuning;
use engine::{Backend, Precision};
use release::Limit;
use serde::{Deserialize, Serialize};

use super::model::ReadOptions;

/// One backend and precision to prepare and check.
/// Runners of different versions pass this to each other, so no key may be removed or change its meaning.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TrialOrder {
    /// Whether the model's path is a release's folder.
    pub deployed: bool,
    pub reading: ReadOptions,
    /// The stage's number.
    #[serde(default)]
    pub stage: usize,
    /// The batch sizes above 1 that a GPU is to prepare.
    #[serde(default)]
    pub batches: Vec<usize>,
    pub backend: Backend,
    pub precision: Precision,
    pub device: usize,
    pub memory_limit: Option<Limit>,
    pub tuning: Tuning,
    pub check: bool,
    #[serde(default)]
    pub without_cudnn: bool,
    /// Whether the verdict is to give the network's time.
    #[serde(default)]
    pub timed: bool,
}

impl TrialOrder {
    /// Whether the trial compares the engine's answers with the expected ones.
    pub fn is_checked(&self) -> bool {
        self.check && self.reading.shapes.is_none()
    }

    /// The usual order, for a release's folder if `deployed`, or else for a model's file.
    #[cfg(feature = "cli")]
    pub fn usual(deployed: bool, memory_limit: Option<Limit>) -> Self {
        Self {
            deployed,
            reading: ReadOptions::default(),
            stage: 0,
            batches: Vec::new(),
            backend: Backend::Cpu,
            precision: Precision::Fp32,
            device: 0,
            memory_limit,
            tuning: Tuning::default(),
            check: true,
            without_cudnn: false,
            timed: false,
        }
    }
}
