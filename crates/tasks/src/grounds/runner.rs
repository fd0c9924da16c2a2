//! Runs a model on the host's CPU, with any way to prepare its pictures.

use engine::{Cpu, Engine};
use graph::{Graph, Tensor};
use report::Result;
use vision::{Picture, Preprocess};

use crate::parameters::Parameters;
use crate::{Interface, Prediction, Query, Recipe};

/// A graph on the CPU. It is loaded when it is first asked, since many models need no trial.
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
        cpu.infer(vec![input.apply(&picture.frame())])
    }

    /// What `interface` makes of those outputs.
    pub fn answer(
        &mut self,
        interface: &Interface,
        input: &Preprocess,
        picture: &Picture,
        parameters: &Parameters,
    ) -> Result<Prediction> {
        let mut outputs = self.outputs(input, picture)?;
        outputs.truncate(interface.decoding.0.outputs());
        if !outputs.iter().flat_map(|tensor| &tensor.data).all(|number| number.is_finite()) {
            return Err(Recipe::not_finite());
        }
        let mut prediction = Prediction::blank(interface);
        let query = Query { size: picture.size(), parameters };
        interface.decoding.0.decode(outputs, query, &mut *prediction.answer).map(|()| prediction)
    }
}
