//! The CPU backend, which exports our graph as ONNX and runs that with the `rten` crate.

use graph::export::{self, Format};
use graph::{Binary, Graph, Op, Port, Tensor, Unary, rewrite};
use report::{Context, Kind, Result};
use rten::{Model, ModelOptions, op_registry};
use rten_tensor::{Layout, TensorView};

use crate::Engine;

/// The bytes of stack that rten's planner may take for each node, since it recurses along the graph.
const STACK_PER_NODE: usize = 8 << 10;

/// A network on the CPU, in fp32.
pub struct Cpu {
    model: Model,
    /// The graph's inputs, which the input tensors are checked against.
    ports: Vec<Port>,
    inputs: Vec<Tensor>,
    outputs: Vec<Tensor>,
    /// The bytes of stack for the first run, in which rten makes its plan. `None` after that run.
    planning_stack: Option<usize>,
}

/// Does `work` on a new thread that has `size` bytes of stack, and waits for it.
fn with_stack<T: Send>(size: usize, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(size).spawn_scoped(scope, work)?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

impl Cpu {
    /// The bytes that the weights of `graph` and its activations at their peak take, in fp32.
    pub fn footprint(graph: &Graph) -> u64 {
        4 * (graph.parameters() + graph.peak_activations()) as u64
    }

    /// Loads `graph` into rten. Fails if the machine lacks the memory to run it.
    pub fn new(graph: &Graph) -> Result<Self> {
        report::memory::admit(Self::footprint(graph), "the weights and activations on the CPU")?;
        // Register only the operators that `graph::export` writes. The rest would add megabytes to the runner.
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

/// Rewrites the operators for which rten's result differs from the ONNX specification's.
fn for_rten(graph: &Graph) -> Result<Graph> {
    let rounds = |op: &Op| matches!(op, Op::Unary(Unary::Round | Unary::Floor | Unary::Ceil));
    let has_rounding = graph.nodes().iter().any(|node| rounds(&node.op));
    rewrite::rebuild(&rewrite::guard_indices(graph)?, |b, node, inputs| {
        let shape = b.shape(inputs[0]).to_vec();
        Ok(Some(match node.op {
            // ONNX takes the first of equal maxima and rten the last, so search the reversed axis.
            Op::ArgMax { axis } => {
                let reversed = b.gather(inputs[0], axis, (0..shape[axis]).rev())?;
                let position = b.push(Op::ArgMax { axis }, &[reversed])?;
                let last = b.integer(shape[axis] - 1);
                b.binary(Binary::Sub, last, position)?
            }
            // For a single row, rten sums the last columns in another order than the rest.
            // Scores that should be equal would then differ in their last bits, so use a convolution instead.
            Op::Linear if shape[..shape.len() - 1].iter().all(|&len| len == 1) => {
                return node.op.decompose(b, inputs);
            }
            // rten's `IsInf` cannot tell positive from negative infinity.
            Op::Unary(Unary::IsInf { negative, positive }) if negative != positive => {
                return node.op.decompose(b, inputs);
            }
            // rten divides by a scalar by multiplying with its reciprocal, which may change the last bit.
            // A later `Round`, `Floor` or `Ceil` could then be off by one, so make the divisor a vector.
            Op::Binary(Binary::Div) if has_rounding && b.shape(inputs[1]).iter().all(|&len| len == 1) => {
                let long_axis = shape.iter().rposition(|&len| len > 1);
                let shape = (0..shape.len())
                    .map(|axis| if Some(axis) == long_axis { shape[axis] } else { 1 })
                    .collect();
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
