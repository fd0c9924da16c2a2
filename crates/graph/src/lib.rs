//! ONNX in, a small static graph, ONNX out.
//!
//! [`import`] fixes every shape, folds constants and spells each ONNX operator in the few
//! operators of [`Op`]. Every backend starts from that graph, and [`reference`] defines what it
//! means. Values are 32-bit floats; integers and booleans are floats that hold whole numbers.

mod builder;
pub mod export;
mod graph;
pub mod import;
pub mod npy;
mod op;
mod patterns;
mod pointwise;
pub mod proto;
pub mod reference;
mod resample;
pub mod rewrite;
mod tensor;

pub use builder::Builder;
pub use graph::{Graph, Node, Port, Value, ValueId};
pub use op::{Coordinates, Op, Pooling, Reduction, Resize, Window};
pub use pointwise::{Binary, Unary};
pub use tensor::{EXACT_IN_FP16, Element, MAX_RANK, Tensor, strides};
