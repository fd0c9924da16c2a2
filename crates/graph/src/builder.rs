//! Builds a graph node by node, checking shapes and folding constants on the way.

use std::ops::Deref;
use std::sync::Arc;

use report::{Result, ensure};

use crate::reference::{self, Operand};
use crate::tensor::checked_len;
use crate::{Binary, Element, Graph, MAX_RANK, Node, Op, Port, Reduction, Tensor, Unary, Value, ValueId};

/// A graph under construction. It dereferences to the graph so far.
pub struct Builder {
    graph: Graph,
    name: String,
    /// The steps that folding may still take. A few bytes of ONNX can ask for terabytes.
    budget: u64,
}

impl Default for Builder {
    fn default() -> Self {
        Self::with_budget(u64::MAX)
    }
}

impl Deref for Builder {
    type Target = Graph;

    fn deref(&self) -> &Graph {
        &self.graph
    }
}

impl Builder {
    pub(crate) fn with_budget(budget: u64) -> Self {
        Self { graph: Graph::default(), name: String::new(), budget }
    }

    /// Takes `steps` from the budget for computing constants.
    pub(crate) fn spend(&mut self, steps: u64) -> Result<()> {
        ensure!(steps <= self.budget, Unsupported, "the model's constants are too large to compute");
        self.budget -= steps;
        Ok(())
    }

    /// Names the nodes that follow.
    pub fn set_name(&mut self, name: &str) {
        name.clone_into(&mut self.name);
    }

    fn value(&mut self, value: Value) -> ValueId {
        self.graph.values.push(value);
        ValueId(self.graph.values.len() - 1)
    }

    /// Adds an input.
    pub fn input(&mut self, port: Port) -> ValueId {
        let id = self.value(Value { shape: port.shape.clone(), constant: None });
        self.graph.inputs.push(port);
        self.graph.input_values.push(id);
        id
    }

    /// Makes `id` the next output.
    pub fn output(&mut self, name: &str, element: Element, id: ValueId) {
        let shape = self.shape(id).to_vec();
        self.graph.outputs.push(Port { name: name.to_owned(), element, shape });
        self.graph.output_values.push(id);
    }

    /// Adds a constant.
    pub fn tensor(&mut self, tensor: Tensor) -> ValueId {
        self.shared(tensor.shape, Arc::new(tensor.data))
    }

    pub(crate) fn shared(&mut self, shape: Vec<usize>, data: Arc<Vec<f32>>) -> ValueId {
        self.value(Value { shape, constant: Some(data) })
    }

    /// Adds a constant of rank 0.
    pub fn scalar(&mut self, value: f32) -> ValueId {
        self.tensor(Tensor::new([], vec![value]))
    }

    /// Adds a node, or computes it now if all its inputs are constants.
    pub fn push(&mut self, op: Op, inputs: &[ValueId]) -> Result<ValueId> {
        let shapes = self.shapes(inputs);
        let shape = op.output_shape(&shapes)?;
        if checked_len(&shape)? == 0 {
            return Ok(self.tensor(Tensor::new(shape, Vec::new())));
        }
        let empty = shapes.iter().any(|shape| shape.contains(&0));
        ensure!(!empty, Unsupported, "an input has no elements");
        if changes_nothing(&op, &shapes, &shape) {
            return Ok(inputs[0]);
        }
        if let Some(constants) =
            inputs.iter().map(|&id| self.constant(id).cloned()).collect::<Option<Vec<_>>>()
        {
            if matches!(op, Op::Reshape { .. }) {
                return Ok(self.shared(shape, constants[0].clone()));
            }
            self.spend(op.work(&shapes, &shape))?;
            let operand =
                |(&id, data): (&ValueId, _)| Operand { shape: self.shape(id), data: Vec::as_slice(data) };
            let operands: Vec<_> =
                inputs.iter().zip(constants.iter().map(Arc::as_ref)).map(operand).collect();
            let data = reference::evaluate(&op, &operands, &shape);
            return Ok(self.tensor(Tensor::new(shape, data)));
        }
        ensure!(shape.len() <= MAX_RANK, Unsupported, "shape {shape:?} has more than {MAX_RANK} axes");
        let output = self.value(Value { shape, constant: None });
        self.graph.nodes.push(Node { name: self.name.clone(), op, inputs: inputs.to_vec(), output });
        Ok(output)
    }

    /// Adds a pointwise operator, first giving its inputs one rank as NumPy does.
    pub fn pointwise(&mut self, op: Op, inputs: &[ValueId]) -> Result<ValueId> {
        let rank = inputs.iter().map(|&id| self.shape(id).len()).max().unwrap_or(0);
        let inputs = inputs.iter().map(|&id| self.with_rank(id, rank)).collect::<Result<Vec<_>>>()?;
        self.push(op, &inputs)
    }

    /// Puts axes of length 1 in front until `x` has at least `rank` axes.
    pub fn with_rank(&mut self, x: ValueId, rank: usize) -> Result<ValueId> {
        let shape = self.shape(x);
        self.reshape(x, [vec![1; rank.saturating_sub(shape.len())], shape.to_vec()].concat())
    }

    /// `function(x)`.
    pub fn unary(&mut self, function: Unary, x: ValueId) -> Result<ValueId> {
        self.push(Op::Unary(function), &[x])
    }

    /// `function(a, b)`, broadcasting.
    pub fn binary(&mut self, function: Binary, a: ValueId, b: ValueId) -> Result<ValueId> {
        self.pointwise(Op::Binary(function), &[a, b])
    }

    /// `function(x, number)`.
    pub fn with_number(&mut self, function: Binary, x: ValueId, number: f32) -> Result<ValueId> {
        let number = self.scalar(number);
        self.binary(function, x, number)
    }

    /// `x` under another shape.
    pub fn reshape(&mut self, x: ValueId, shape: impl Into<Vec<usize>>) -> Result<ValueId> {
        self.push(Op::Reshape { shape: shape.into() }, &[x])
    }

    /// `x` with its axes in the order `perm`.
    pub fn transpose(&mut self, x: ValueId, perm: impl Into<Vec<usize>>) -> Result<ValueId> {
        self.push(Op::Transpose { perm: perm.into() }, &[x])
    }

    /// `x` combined along `axes`.
    pub fn reduce(&mut self, reduction: Reduction, x: ValueId, axes: &[usize]) -> Result<ValueId> {
        self.push(Op::Reduce { axes: axes.to_vec(), reduction }, &[x])
    }

    /// The graph, less whatever no output depends on.
    pub fn finish(self) -> Graph {
        let mut graph = self.graph;
        let mut live = vec![false; graph.values.len()];
        graph.output_values.iter().for_each(|id| live[id.0] = true);
        for node in graph.nodes.iter().rev() {
            if live[node.output.0] {
                node.inputs.iter().for_each(|id| live[id.0] = true);
            }
        }
        graph.nodes.retain(|node| live[node.output.0]);
        for (value, _) in graph.values.iter_mut().zip(live).filter(|(_, live)| !live) {
            value.constant = None;
        }
        graph
    }
}

fn changes_nothing(op: &Op, inputs: &[&[usize]], output: &[usize]) -> bool {
    match op {
        Op::Transpose { perm } => perm.is_sorted(),
        Op::Gather { axis, indices } => indices.iter().copied().eq(0..inputs[0][*axis]),
        Op::Concat { .. } => inputs.len() == 1,
        Op::Pool { window, .. } => *window == crate::Window::dense([1, 1]),
        Op::Reshape { .. }
        | Op::Slice { .. }
        | Op::Pad { .. }
        | Op::Expand { .. }
        | Op::Resize { .. }
        | Op::Reduce { .. } => inputs[0] == output,
        _ => false,
    }
}
