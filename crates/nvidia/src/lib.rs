//! Run-time bindings to the CUDA driver, NVRTC, cuDNN and TensorRT: the only crate with `unsafe`.
//! This crate is internal: only the `jrun` crate is a stable interface.
//!
//! Nothing is linked. Each library is opened when it is first needed, through our own table of
//! functions, so a symbol that a later version removes can break no build. Statuses stay integers:
//! cuDNN 9 renumbered them, and an unknown value in a Rust enum is undefined behaviour.
//!
//! Device addresses are plain numbers here. A wrong one faults on the GPU and comes back as an
//! error; it cannot touch the host's memory.
#![allow(unsafe_code, reason = "this crate is the one place that calls C")]

pub mod cublas;
pub mod cudnn;
pub mod driver;
pub mod gstreamer;
mod library;
pub mod nvrtc;
mod shared_memory;
pub mod tensorrt;

pub use library::{Version, exit_now, folder_from, folder_in};
pub use shared_memory::SharedMemory;
