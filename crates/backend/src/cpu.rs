//! The CPU backend: rten, fed our normalised graph.

use graph::export::{self, Format};
use graph::{Binary, Graph, Op, Port, Tensor, Unary, rewrite};
use report::{Context, Kind, Result};
use rten::{Model, ModelOptions, op_registry};
use rten_tensor::{Layout, TensorView};

use crate::Backend;

/// A network on the CPU, in fp32.
pub struct Cpu {
    model: Model,
    ports: Vec<Port>,
    inputs: Vec<Tensor>,
    outputs: Vec<Tensor>,
}

impl Cpu {
    /// Prepares `graph`.
    pub fn new(graph: &Graph) -> Result<Self> {
        // Only what `graph::export` writes: the rest would add megabytes to the runner.
        let operators = op_registry!(
            Abs,
            Add,
            ArgMax,
            AveragePool,
            Cast,
            Ceil,
            Clip,
            Concat,
            Conv,
            Cos,
            Div,
            Elu,
            Equal,
            Erf,
            Exp,
            Expand,
            Floor,
            Gather,
            GlobalAveragePool,
            Greater,
            HardSigmoid,
            Identity,
            LeakyRelu,
            Log,
            MatMul,
            Max,
            MaxPool,
            Min,
            Mul,
            Neg,
            PRelu,
            Pad,
            Pow,
            ReduceMax,
            ReduceMean,
            ReduceMin,
            ReduceProd,
            ReduceSum,
            Relu,
            Reshape,
            Resize,
            Round,
            Sigmoid,
            Sin,
            Slice,
            Softmax,
            Sqrt,
            Sub,
            Tanh,
            Transpose,
            Where
        );
        let model = ModelOptions::with_ops(operators)
            .load(export::write(&for_rten(graph)?, Format::FLOAT).bytes)
            .context(Kind::Unsupported, "the CPU backend cannot load the model")?;
        Ok(Self { model, ports: graph.inputs().to_vec(), inputs: Vec::new(), outputs: Vec::new() })
    }
}

/// Spells differently what rten computes otherwise than ONNX says.
fn for_rten(graph: &Graph) -> Result<Graph> {
    let rounds = |op: &Op| matches!(op, Op::Unary(Unary::Round | Unary::Floor | Unary::Ceil));
    let has_steps = graph.nodes().iter().any(|node| rounds(&node.op));
    rewrite::rebuild(graph, |b, node, inputs| {
        let shape = b.shape(inputs[0]).to_vec();
        Ok(Some(match node.op {
            // rten takes the last of equal maxima.
            Op::ArgMax { axis } => {
                let reversed =
                    b.push(Op::Gather { axis, indices: (0..shape[axis]).rev().collect() }, inputs)?;
                let (position, last) =
                    (b.push(Op::ArgMax { axis }, &[reversed])?, b.scalar((shape[axis] - 1) as f32));
                b.binary(Binary::Sub, last, position)?
            }
            // rten multiplies by the reciprocal of a lone divisor, and that last bit can flip a step.
            Op::Binary(Binary::Div) if has_steps && b.shape(inputs[1]).iter().all(|&len| len == 1) => {
                let long = shape.iter().rposition(|&len| len > 1);
                let shape =
                    (0..shape.len()).map(|axis| if Some(axis) == long { shape[axis] } else { 1 }).collect();
                let divisors = b.push(Op::Expand { shape }, &inputs[1..])?;
                b.binary(Binary::Div, inputs[0], divisors)?
            }
            _ => return Ok(None),
        }))
    })
}

impl Backend for Cpu {
    fn set_inputs(&mut self, inputs: Vec<Tensor>) -> Result<()> {
        Port::check_all(&self.ports, &inputs)?;
        self.inputs = inputs;
        Ok(())
    }

    fn run(&mut self) -> Result<()> {
        let views = self
            .inputs
            .iter()
            .map(|tensor| TensorView::from_data(&tensor.shape[..], &tensor.data[..]).into());
        let inputs = self.model.input_ids().iter().copied().zip(views).collect();
        let outputs = self
            .model
            .run(inputs, self.model.output_ids(), None)
            .context(Kind::Failed, "the CPU backend failed")?;
        let float = |value: rten::Value| {
            let tensor = rten_tensor::Tensor::<f32>::try_from(value)
                .context(Kind::Failed, "the CPU backend's output")?;
            Ok(Tensor::new(tensor.shape().to_vec(), tensor.into_data()))
        };
        self.outputs = outputs.into_iter().map(float).collect::<Result<_>>()?;
        Ok(())
    }

    fn outputs(&mut self) -> Result<Vec<Tensor>> {
        Ok(std::mem::take(&mut self.outputs))
    }
}
