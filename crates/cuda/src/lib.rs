//! The GPU engines: our own kernel compiler, which may call cuDNN's convolutions, and TensorRT.
//! This crate is internal: only the `jrun` crate is a stable interface.

pub mod cache;
pub mod compiler;
mod device;
mod gpu_engine;
mod kernel;
mod staging;
mod tensorrt;

use std::path::PathBuf;
use std::rc::Rc;

use engine::{Backend, Engine, Network, Precision};
use graph::{Tensor, int8};
use nvidia::driver::{Driver, Gpu};
use report::{Result, error};
use serde::{Deserialize, Serialize};

use device::Cuda;
pub use kernel::Kernel;
pub use staging::copy;

/// Which convolutions the tuner may choose among.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum Convolutions {
    /// The likeliest of our own, and cuDNN's if they save a tenth of the time, or a quarter with 4 GiB or less
    #[default]
    Auto,
    /// The same, however little cuDNN's save
    Fastest,
    /// cuDNN's wherever it has one
    Cudnn,
    /// Our own only, so cuDNN is never loaded
    Own,
    /// cuDNN's and ours, the unlikely ones too; slow to prepare
    All,
}

/// How pictures and answers travel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum Transfer {
    /// Copied on a Nano or TX2, mapped on later Jetsons; a separate GPU stages pictures and maps answers
    #[default]
    Auto,
    /// Copied to and from the GPU's memory
    Copy,
    /// Copied by way of pinned memory
    Staged,
    /// In memory that both sides address
    Mapped,
}

/// Choices that the GPU backends otherwise make for themselves.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::Args))]
#[cfg_attr(feature = "cli", command(next_help_heading = "GPU tuning"))]
#[serde(default)]
pub struct Tuning {
    /// Which convolutions the cuDNN backend may choose among
    #[cfg_attr(feature = "cli", arg(long, default_value = "auto"))]
    pub convolutions: Convolutions,
    /// Use the layout and kernels of an older GPU, such as 53 for a Nano's
    #[cfg_attr(feature = "cli", arg(long, value_name = "SM"))]
    pub plan_for_sm: Option<u32>,
    /// How pictures and masks travel
    #[cfg_attr(feature = "cli", arg(long, default_value = "auto"))]
    pub transfer: Transfer,
    /// Launch each kernel on its own, without a CUDA graph
    #[cfg_attr(feature = "cli", arg(long))]
    pub no_cuda_graph: bool,
}

/// What a backend says while it prepares.
pub enum Status<'a> {
    /// A new step begins.
    Step(&'a str),
    /// A step begins that builds a TensorRT engine, and may take hours.
    Building(&'a str),
    /// A cached engine or plan is of no use, and is made again.
    Remaking(&'a str),
    /// The running step has come this far.
    Update(&'a str),
    /// Something that the user should know.
    Note(&'a str),
    /// One of our kernels gave wrong results, so the tuner does not use it.
    WrongKernel(&'a str),
}

/// Everything that opening a network takes.
pub struct Setup<'a> {
    /// The network.
    pub network: &'a Network,
    /// The SHA-256 of the network's stored form, which names its engines and plans.
    pub hash: &'a str,
    /// The backend to use. No other is tried if it fails.
    pub backend: Backend,
    /// The precision.
    pub precision: Precision,
    /// The GPU's number.
    pub device: usize,
    /// The most GPU memory that the model may take, in bytes.
    pub memory_limit: Option<u64>,
    /// The user's overrides of what the backend would choose.
    pub tuning: Tuning,
    /// Whether cuDNN is known not to load, so that only our own convolutions are there.
    pub without_cudnn: bool,
    /// The folder for engines, plans and kernels.
    pub cache: PathBuf,
    /// Whether a missing engine or plan is made now. If not, that is a `Stale` error.
    pub build: bool,
    /// The [`Artefact::file`] whose answers passed the check against the host's, if there is one.
    /// When `build` is off, that file is loaded without working out its name from the network again.
    pub checked: Option<&'a str>,
    /// Inputs on which the network has overflowed in fp16. Our kernels then keep in fp32 the tensors that
    /// need it, and a plan that was `checked` remembers those.
    pub overflowing_samples: &'a [Vec<Tensor>],
    /// Receives the progress reports.
    pub status: &'a dyn Fn(Status),
}

/// Identifies the cached TensorRT engine or tuned plan that a backend runs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Artefact {
    /// Its file in the cache; empty for the CPU.
    pub file: String,
    /// Changes whenever the file is made anew.
    pub fingerprint: String,
    /// Whether it was made just now.
    pub built: bool,
}

/// Prepares a network on a GPU backend, with a queue and a memory limit of its own.
pub fn open(setup: &Setup) -> Result<(Box<dyn Engine>, Artefact)> {
    Runtime::default().prepare(setup)
}

/// Prepares networks that share one queue, one memory limit and their buffers.
#[derive(Default)]
pub struct Runtime {
    /// The GPU. It is opened for the first network, whose setup gives its number, memory limit and transfer mode.
    device: Option<Rc<Cuda>>,
}

impl Runtime {
    /// The shared GPU, which is opened on first use.
    fn device(&mut self, setup: &Setup) -> Result<Rc<Cuda>> {
        if let Some(device) = &self.device {
            return Ok(device.clone());
        }
        (setup.status)(Status::Update("starting the GPU"));
        let gpu = Gpu::open(setup.device, setup.memory_limit)?;
        let compiler = kernel::Compiler::new(&gpu, Driver::get()?.version()?, &setup.cache).into();
        Ok(self.device.insert(Rc::new(Cuda { gpu, compiler, transfer: setup.tuning.transfer })).clone())
    }

    /// Prepares a network on a GPU backend.
    pub fn prepare(&mut self, setup: &Setup) -> Result<(Box<dyn Engine>, Artefact)> {
        let graph = match (setup.backend, setup.network.graph()) {
            (Backend::Tensorrt, _) => None,
            (Backend::Cudnn, Some(graph)) => Some(graph),
            (Backend::Cudnn, None) => {
                return Err(error!(Unsupported, "only TensorRT can run an unchecked model"));
            }
            (Backend::Cpu, _) => return Err(error!(Usage, "the CPU is no GPU backend")),
        };
        // Only a build needs this test: a cached INT8 engine has passed it before.
        if setup.precision == Precision::Int8
            && setup.build
            && setup.network.graph().map_or(Ok(0), int8::layers)? == 0
        {
            return Err(error!(
                Unsupported,
                "no layer of the model is quantised to INT8 with a zero point of 0"
            )
            .hint("use `--precision fp16`, or quantise the float model with `jdeploy quantize`"));
        }
        let device = self.device(setup)?;
        let gpu = &device.gpu;
        let (program, artefact) = match graph {
            // Each network gets a compiler of its own, so that the tuner's many kernels are unloaded afterwards.
            Some(graph) => {
                let mut compiler =
                    kernel::Compiler::new(gpu, device.compiler.borrow().driver(), &setup.cache);
                compiler::open(graph, gpu, &mut compiler, setup)?
            }
            None => tensorrt::open(gpu, setup)?,
        };
        Ok((Box::new(gpu_engine::GpuEngine::new(device, program.into(), setup)?), artefact))
    }
}
