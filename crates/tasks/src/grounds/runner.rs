//! Runs a model on the host's CPU, with any way to prepare its pictures.

use engine::{Cpu, Engine};
use graph::{Graph, Tensor};
use report::Result;
use vision::{Picture, Preprocess};

use crate::model::with_zeros;
use crate::parameters::Parameters;
use crate::{Interface, Prediction, Query};

/// Runs a graph on the CPU. The graph is loaded on first use, since many models never need to be tried out.
pub struct Runner<'a> {
    pub graph: &'a Graph,
    cpu: Option<Cpu>,
}

impl<'a> Runner<'a> {
    pub fn new(graph: &'a Graph) -> Self {
        Self { graph, cpu: None }
    }

    /// The graph's outputs for `picture`, prepared as `input`.
    pub fn outputs(&mut self, input: &Preprocess, picture: &Picture) -> Result<Vec<Tensor>> {
        let cpu = match &mut self.cpu {
            Some(cpu) => cpu,
            empty => empty.insert(Cpu::new(self.graph)?),
        };
        cpu.infer(with_zeros(self.graph.inputs(), vec![input.apply(&picture.frame())]))
    }

    /// Runs the network on the CPU, and decodes its outputs with `interface`.
    pub fn answer(
        &mut self,
        interface: &Interface,
        input: &Preprocess,
        picture: &Picture,
        parameters: &Parameters,
    ) -> Result<Prediction> {
        interface.decode(self.outputs(input, picture)?, Query { size: picture.size(), parameters }, None)
    }
}
