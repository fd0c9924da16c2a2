//! The library's own `Backend` and `Precision`.
//! Programs match them exhaustively, so they cannot grow with those of the `engine` crate.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A way to run networks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Backend {
    /// NVIDIA's TensorRT.
    Tensorrt,
    /// Our own kernels, and cuDNN's convolutions where they are faster.
    Cudnn,
    /// The CPU.
    Cpu,
}

impl Backend {
    pub(crate) fn of(backend: engine::Backend) -> Self {
        match backend {
            engine::Backend::Tensorrt => Self::Tensorrt,
            engine::Backend::Cudnn => Self::Cudnn,
            engine::Backend::Cpu => Self::Cpu,
        }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&report::word(self))
    }
}

/// The number format of a network's floats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    /// 16-bit floats.
    Fp16,
    /// 32-bit floats.
    Fp32,
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&report::word(self))
    }
}
