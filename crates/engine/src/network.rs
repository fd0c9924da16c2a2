//! What an engine is made from.

use graph::export::{self, Format};
use graph::{Graph, Port};

/// A network to run.
#[derive(Debug)]
pub enum Network {
    /// Our normalised graph.
    Graph(Graph),
    /// An ONNX file that we could not translate, which only TensorRT may know how to run.
    Foreign {
        /// The file.
        onnx: Vec<u8>,
        /// Its inputs.
        inputs: Vec<Port>,
        /// Its outputs.
        outputs: Vec<Port>,
    },
}

impl Network {
    /// The network's graph, or `None` for a [`Self::Foreign`] file.
    pub fn graph(&self) -> Option<&Graph> {
        if let Self::Graph(graph) = self { Some(graph) } else { None }
    }

    /// The ONNX file that a release stores.
    pub fn stored(&self) -> Vec<u8> {
        match self {
            Self::Graph(graph) => export::write(graph, Format::STORED).bytes,
            Self::Foreign { onnx, .. } => onnx.clone(),
        }
    }

    /// The outputs, in order.
    pub fn outputs(&self) -> &[Port] {
        match self {
            Self::Graph(graph) => graph.outputs(),
            Self::Foreign { outputs, .. } => outputs,
        }
    }

    /// The inputs, in order.
    pub fn inputs(&self) -> &[Port] {
        match self {
            Self::Graph(graph) => graph.inputs(),
            Self::Foreign { inputs, .. } => inputs,
        }
    }
}
