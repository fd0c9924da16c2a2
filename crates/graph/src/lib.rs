//! ONNX in, a small typed static graph, ONNX out. This crate is internal: its interface may change.
//!
//! [`import`] fixes every shape, folds constants and spells each ONNX operator in the few
//! operators of [`Op`]. Every backend starts from that graph, and [`reference`] defines what it
//! means. Each value has a [`DType`]. Constants, inputs and outputs travel as 32-bit floats
//! whatever their type, so integers are exact up to [`EXACT_IN_FP32`].

pub mod bounds;
mod builder;
mod constant;
mod decompose;
mod dtype;
pub mod export;
mod graph;
mod grid_sample;
pub mod import;
pub mod int8;
mod interval;
pub mod npy;
mod op;
mod pointwise;
pub mod proto;
mod rebuild;
mod recognise;
pub mod reference;
mod resample;
pub mod rewrite;
mod tensor;
mod types;

pub use builder::Builder;
pub use constant::Constant;
pub use dtype::{DType, EXACT_IN_FP16, EXACT_IN_FP32};
pub use graph::{Graph, Node, Port, Value, ValueId};
pub use op::{Coordinates, Op, Pooling, Reduction, Resize, Window};
pub use pointwise::{Binary, Unary};
pub use tensor::{Element, MAX_RANK, Tensor, strides};
