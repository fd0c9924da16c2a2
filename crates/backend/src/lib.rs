//! What every backend offers, the CPU backend that host and board share, and the accuracy check.

pub mod check;
mod cpu;

use std::fmt;

use clap::ValueEnum;
use graph::Tensor;
use report::Result;
use serde::{Deserialize, Serialize};
use vision::{Mask, Picture, Recipe};

pub use cpu::Cpu;

/// A way to run networks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// NVIDIA's TensorRT
    Tensorrt,
    /// cuDNN and our own kernels
    Cudnn,
    /// The CPU
    Cpu,
}

/// The number format that a network computes in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    /// 16-bit floats
    Fp16,
    /// 32-bit floats
    Fp32,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&vision::card::word(*self))
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&vision::card::word(*self))
    }
}

/// The time of one part of the work.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Timing {
    /// A stage of the frame, or a layer.
    pub name: String,
    /// How a layer is computed.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub method: String,
    /// Milliseconds.
    pub ms: f64,
}

/// A network that is prepared and ready to run.
///
/// The picture methods do their own work on the CPU unless the backend has a faster way. A
/// backend is given the same recipe in every call.
pub trait Backend {
    /// Sets the inputs of the runs that follow.
    fn set_inputs(&mut self, inputs: Vec<Tensor>) -> Result<()>;

    /// Runs the network and waits for it.
    fn run(&mut self) -> Result<()>;

    /// Takes the outputs of the last run.
    fn outputs(&mut self) -> Result<Vec<Tensor>>;

    /// Runs the network on `inputs`.
    fn infer(&mut self, inputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
        self.set_inputs(inputs)?;
        self.run()?;
        self.outputs()
    }

    /// The first output for `picture`.
    fn scores(&mut self, recipe: &Recipe, picture: &Picture) -> Result<Tensor> {
        Ok(self.infer(vec![recipe.input.tensor(picture)])?.swap_remove(0))
    }

    /// Fills `mask` with the class of each pixel of `picture`.
    fn segment(&mut self, recipe: &Recipe, picture: &Picture, mask: &mut Mask) -> Result<()> {
        mask.fill(recipe, &self.scores(recipe, picture)?.data, picture.size())
    }

    /// Does one frame stage by stage, waiting after each, and gives their times.
    fn stages(&mut self, recipe: &Recipe, picture: &Picture) -> Result<Vec<Timing>> {
        let mut times = Vec::new();
        timed(&mut times, "preprocess", || self.set_inputs(vec![recipe.input.tensor(picture)]))?;
        timed(&mut times, "network", || self.run())?;
        timed(&mut times, "postprocess", || {
            let scores = self.outputs()?.swap_remove(0).data;
            match recipe.output.task() {
                vision::Task::Classify => vision::top(recipe, &scores, 5).map(drop),
                vision::Task::Segment => Mask::default().fill(recipe, &scores, picture.size()),
            }
        })?;
        Ok(times)
    }

    /// The time of each layer, for a backend that can tell.
    fn layers(&mut self) -> Result<Vec<Timing>> {
        Ok(Vec::new())
    }
}

/// Does `work` and adds its time to `times`.
pub fn timed<T>(times: &mut Vec<Timing>, name: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let start = std::time::Instant::now();
    let result = work()?;
    times.push(Timing {
        name: name.to_owned(),
        method: String::new(),
        ms: start.elapsed().as_secs_f64() * 1e3,
    });
    Ok(result)
}
