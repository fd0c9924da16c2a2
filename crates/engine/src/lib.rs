//! Engines run tensors, and know nothing of pictures or tasks. This crate has their interface, and
//! the CPU engine that host and board share. It is internal: only the `jrun` crate is a stable interface.

mod cpu;
pub mod device;
mod network;

use std::fmt;

use graph::Tensor;
use report::Result;
use serde::{Deserialize, Serialize};

pub use cpu::Cpu;
use device::Plan;
pub use network::Network;

/// A way to run networks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum Backend {
    /// NVIDIA's TensorRT
    Tensorrt,
    /// Our own kernels, and cuDNN's convolutions where they are faster
    Cudnn,
    /// The CPU
    Cpu,
}

/// The number format that a network computes in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    /// 16-bit floats
    Fp16,
    /// 32-bit floats
    Fp32,
    /// 8-bit integers in a model's quantised layers, and 16-bit floats in the rest
    Int8,
}

impl Precision {
    /// Whether its floats have 16 bits.
    pub fn is_half(self) -> bool {
        self != Self::Fp32
    }

    /// Whether `output` shows a numerical failure, given that the inputs were finite.
    /// NaN always does. Infinity does in 16-bit floats, where it is probably an overflow.
    // This crate is compiled for size, so the loop is vectorised only in a caller.
    #[inline]
    pub fn shows_numerical_failure(self, output: &Tensor) -> bool {
        if self.is_half() { output.any(|x| !x.is_finite()) } else { output.any(f32::is_nan) }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&report::word(self))
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&report::word(self))
    }
}

/// The time that one step of processing a frame took.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Timing {
    /// The step's name.
    pub name: String,
    /// Milliseconds.
    pub ms: f64,
}

/// What one layer of a prepared network does. A layer may be several fused nodes of the model.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Work {
    /// The name of the first of the model's nodes in this layer.
    pub name: String,
    /// How it is computed.
    pub method: String,
    /// The multiply-adds of its convolutions and matrix products.
    pub multiply_adds: u64,
    /// The size of the tensors and weights that it reads and writes, each counted once.
    pub bytes: u64,
}

/// The time of one layer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LayerTiming {
    /// What the layer does.
    #[serde(flatten)]
    pub work: Work,
    /// Milliseconds.
    pub ms: f64,
}

/// A network that is prepared and ready to run, with any number of inputs and outputs.
pub trait Engine {
    /// Sets the inputs of the runs that follow.
    fn set_inputs(&mut self, inputs: Vec<Tensor>) -> Result<()>;

    /// Gives back the input tensors, if the engine kept them, so that the caller can reuse their memory.
    fn take_inputs(&mut self) -> Vec<Tensor> {
        Vec::new()
    }

    /// Runs the network and waits for it.
    fn run(&mut self) -> Result<()>;

    /// Takes the first `count` outputs of the last run, or all of them if there are fewer.
    fn outputs(&mut self, count: usize) -> Result<Vec<Tensor>>;

    /// Runs the network on `inputs`, and gives all its outputs.
    fn infer(&mut self, inputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
        self.set_inputs(inputs)?;
        self.run()?;
        self.outputs(usize::MAX)
    }

    /// The time of each layer. Empty for an engine that cannot time its layers.
    fn layers(&mut self) -> Result<Vec<LayerTiming>> {
        Ok(Vec::new())
    }

    /// The milliseconds of one run on the current inputs, by the GPU's clock. `None` unless the engine is on a GPU.
    fn latency(&mut self) -> Result<Option<f32>> {
        Ok(None)
    }

    /// The same network with its inputs and outputs as device buffers. `None` unless the engine is on a GPU.
    fn plan(&self) -> Option<&dyn Plan> {
        None
    }
}

/// Does `work` and, if it succeeds, adds its time to `times` under `name`.
pub fn timed<T>(times: &mut Vec<Timing>, name: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let start = std::time::Instant::now();
    let result = work()?;
    times.push(Timing { name: name.to_owned(), ms: start.elapsed().as_secs_f64() * 1e3 });
    Ok(result)
}
