//! The CPU backend: rten, fed our normalised graph.

use graph::export::{self, Format};
use graph::{Binary, Graph, Op, Port, Tensor, Unary, rewrite};
use report::{Context, Kind, Result};
use rten::{Model, ModelOptions, op_registry};
use rten_tensor::{Layout, TensorView};

use crate::Engine;

/// The stack that rten's planner may take for each node, since it recurses along the graph.
const STACK_PER_NODE: usize = 8 << 10;

/// A network on the CPU, in fp32.
pub struct Cpu {
    model: Model,
    ports: Vec<Port>,
    inputs: Vec<Tensor>,
    outputs: Vec<Tensor>,
    /// The stack for the first run, in which rten makes its plan.
    planning_stack: Option<usize>,
}

/// Does `work` on a thread with so many bytes of stack.
fn with_stack<T: Send>(size: usize, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(size).spawn_scoped(scope, work)?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

impl Cpu {
    /// The bytes that the weights and activations of `graph` take.
    pub fn footprint(graph: &Graph) -> u64 {
        4 * (graph.parameters() + graph.peak_activations()) as u64
    }

    /// Prepares `graph`.
    pub fn new(graph: &Graph) -> Result<Self> {
        report::memory::admit(Self::footprint(graph), "the weights and activations on the CPU")?;
        // Only what `graph::export` writes: the rest would add megabytes to the runner.
        let operators = || {
            op_registry!(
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
                GatherElements,
                Gemm,
                GlobalAveragePool,
                Greater,
                GridSample,
                HardSigmoid,
                Identity,
                IsInf,
                IsNaN,
                LayerNormalization,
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
                TopK,
                Transpose,
                Where
            )
        };
        let lowered = for_rten(graph)?;
        let stack = (2 << 20) + STACK_PER_NODE * lowered.nodes().len();
        let onnx = export::write(&lowered, Format::FLOAT).bytes;
        let model = with_stack(stack, || {
            let loaded = ModelOptions::with_ops(operators()).load(onnx);
            loaded.context(Kind::Unsupported, "the CPU backend cannot load the model")
        })?;
        let ports = graph.inputs().to_vec();
        Ok(Self { model, ports, inputs: Vec::new(), outputs: Vec::new(), planning_stack: Some(stack) })
    }
}

/// Spells differently what rten computes otherwise than ONNX says.
fn for_rten(graph: &Graph) -> Result<Graph> {
    let rounds = |op: &Op| matches!(op, Op::Unary(Unary::Round | Unary::Floor | Unary::Ceil));
    let has_steps = graph.nodes().iter().any(|node| rounds(&node.op));
    rewrite::rebuild(&rewrite::guard_indices(graph)?, |b, node, inputs| {
        let shape = b.shape(inputs[0]).to_vec();
        Ok(Some(match node.op {
            // rten takes the last of equal maxima.
            Op::ArgMax { axis } => {
                let reversed = b.gather(inputs[0], axis, (0..shape[axis]).rev())?;
                let (position, last) =
                    (b.push(Op::ArgMax { axis }, &[reversed])?, b.integer(shape[axis] - 1));
                b.binary(Binary::Sub, last, position)?
            }
            // rten's product of one row sums its last columns in another order, which parts equal scores.
            Op::Linear if shape[..shape.len() - 1].iter().all(|&len| len == 1) => {
                return node.op.decompose(b, inputs);
            }
            // rten's test takes no sign.
            Op::Unary(Unary::IsInf { negative, positive }) if negative != positive => {
                return node.op.decompose(b, inputs);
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

impl Engine for Cpu {
    fn set_inputs(&mut self, inputs: Vec<Tensor>) -> Result<()> {
        Port::check_all(&self.ports, &inputs)?;
        self.inputs = inputs;
        Ok(())
    }

    fn take_inputs(&mut self) -> Vec<Tensor> {
        std::mem::take(&mut self.inputs)
    }

    fn run(&mut self) -> Result<()> {
        let views = self
            .inputs
            .iter()
            .map(|tensor| TensorView::from_data(&tensor.shape[..], &tensor.data[..]).into());
        let inputs = self.model.input_ids().iter().copied().zip(views).collect();
        let run = || {
            self.model
                .run(inputs, self.model.output_ids(), None)
                .context(Kind::Failed, "the CPU backend failed")
        };
        let outputs = match self.planning_stack.take() {
            Some(size) => with_stack(size, run)?,
            None => run()?,
        };
        let float = |value: rten::Value| {
            let tensor = rten_tensor::Tensor::<f32>::try_from(value)
                .context(Kind::Failed, "the CPU backend's output")?;
            Ok(Tensor::new(tensor.shape().to_vec(), tensor.into_data()))
        };
        self.outputs = outputs.into_iter().map(float).collect::<Result<_>>()?;
        Ok(())
    }

    fn outputs(&mut self, count: usize) -> Result<Vec<Tensor>> {
        self.outputs.truncate(count);
        Ok(std::mem::take(&mut self.outputs))
    }
}
