//! The result of loading each NVIDIA library on a board.

use report::Result;
use serde::{Deserialize, Serialize};
use targets::Library;

/// The major and minor numbers of a version such as "8.2.1". A number that is missing or unreadable counts as 0.
pub fn series(version: &str) -> (u32, u32) {
    let mut numbers = version.split('.').map(|number| number.parse().unwrap_or(0));
    (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
}

/// A library that loaded.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Found {
    /// The version that it reports: "8.2.1", or "10.2" for the driver and NVRTC.
    pub version: String,
    /// Its file.
    pub file: String,
    /// For the driver, a description of the GPU. For cuDNN, how many sub-libraries loaded.
    pub detail: String,
    /// For the driver, the GPU's compute capability: 87 for an Orin.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sm: Option<u32>,
}

impl Found {
    /// The first two numbers of the version.
    pub fn series(&self) -> (u32, u32) {
        series(&self.version)
    }
}

/// Each library, or why it did not load. One that is simply absent is `Unavailable`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say it all")]
pub struct Libraries {
    pub driver: Result<Found>,
    pub nvrtc: Result<Found>,
    pub cublas: Result<Found>,
    pub cudnn: Result<Found>,
    pub tensorrt: Result<Found>,
    pub parser: Result<Found>,
}

impl Libraries {
    /// Each library, with its key in JSON and its name in messages.
    pub const ALL: [(Library, &str, &str); 6] = [
        (Library::Driver, "driver", "the CUDA driver"),
        (Library::Nvrtc, "nvrtc", "NVRTC"),
        (Library::Cublas, "cublas", "cuBLAS"),
        (Library::Cudnn, "cudnn", "cuDNN"),
        (Library::Tensorrt, "tensorrt", "TensorRT"),
        (Library::Parser, "parser", "TensorRT's ONNX parser"),
    ];

    /// Takes each library's result, in the order of [`Self::ALL`].
    pub fn new([driver, nvrtc, cublas, cudnn, tensorrt, parser]: [Result<Found>; 6]) -> Self {
        Self { driver, nvrtc, cublas, cudnn, tensorrt, parser }
    }

    /// One library's result.
    pub fn get(&self, library: Library) -> &Result<Found> {
        match library {
            Library::Driver => &self.driver,
            Library::Nvrtc => &self.nvrtc,
            Library::Cublas => &self.cublas,
            Library::Cudnn => &self.cudnn,
            Library::Tensorrt => &self.tensorrt,
            Library::Parser => &self.parser,
        }
    }

    /// One library's version, if it loaded.
    pub fn version(&self, library: Library) -> Option<String> {
        self.get(library).as_ref().ok().map(|found| found.version.clone())
    }
}
