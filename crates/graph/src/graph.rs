//! The static graph that every backend starts from.

use std::sync::Arc;

use report::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::{Element, Op, Tensor, Unary};

/// Names a value of one graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ValueId(pub usize);

/// A tensor in the graph: an input, a constant or a node's result.
#[derive(Clone, Debug)]
pub struct Value {
    /// Its shape, always fixed.
    pub shape: Vec<usize>,
    /// Its elements, if it is a constant.
    pub constant: Option<Arc<Vec<f32>>>,
}

/// One use of an operator.
#[derive(Clone, Debug)]
pub struct Node {
    /// The name of the source model's node that this came from.
    pub name: String,
    /// What it computes.
    pub op: Op,
    /// What it reads.
    pub inputs: Vec<ValueId>,
    /// Its result.
    pub output: ValueId,
}

/// An input or output, as the source model declares it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Port {
    /// Its name.
    pub name: String,
    /// Its element type. The graph itself computes in floats.
    pub element: Element,
    /// Its shape.
    pub shape: Vec<usize>,
}

impl Port {
    /// The number of elements.
    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    /// Checks that `tensors` fit `ports` in number and shape.
    pub fn check_all(ports: &[Self], tensors: &[Tensor]) -> Result<()> {
        let wanted = report::count(ports.len(), "input");
        ensure!(tensors.len() == ports.len(), Input, "the model takes {wanted}, not {}", tensors.len());
        for (Self { name, shape, .. }, tensor) in ports.iter().zip(tensors) {
            ensure!(
                *shape == tensor.shape,
                Input,
                "input `{name}` has shape {shape:?}, not {:?}",
                tensor.shape
            );
        }
        Ok(())
    }
}

/// A network with fixed shapes. Made by a [`Builder`](crate::Builder), which checks each node.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    pub(crate) values: Vec<Value>,
    pub(crate) nodes: Vec<Node>,
    pub(crate) inputs: Vec<Port>,
    pub(crate) outputs: Vec<Port>,
    pub(crate) input_values: Vec<ValueId>,
    pub(crate) output_values: Vec<ValueId>,
}

impl Graph {
    /// The nodes, each after those that it reads.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The inputs, in the source model's order.
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// The outputs, in the source model's order.
    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    /// The value behind each input.
    pub fn input_values(&self) -> &[ValueId] {
        &self.input_values
    }

    /// The value behind each output.
    pub fn output_values(&self) -> &[ValueId] {
        &self.output_values
    }

    /// A value's shape.
    pub fn shape(&self, id: ValueId) -> &[usize] {
        &self.values[id.0].shape
    }

    /// A value's elements, if it is a constant.
    pub fn constant(&self, id: ValueId) -> Option<&Arc<Vec<f32>>> {
        self.values[id.0].constant.as_ref()
    }

    /// The node that computes a value.
    pub fn producer(&self, id: ValueId) -> Option<&Node> {
        // A node's result is the newest value when it is added, so nodes are sorted by it.
        self.nodes.binary_search_by_key(&id, |node| node.output).ok().map(|index| &self.nodes[index])
    }

    /// How often each value is read, by nodes and as an output. Indexed by [`ValueId`].
    pub fn uses(&self) -> Vec<usize> {
        let mut uses = vec![0; self.values.len()];
        for id in self.nodes.iter().flat_map(|node| &node.inputs).chain(&self.output_values) {
            uses[id.0] += 1;
        }
        uses
    }

    /// The number of constant elements.
    pub fn parameters(&self) -> usize {
        self.values.iter().filter_map(|value| value.constant.as_ref()).map(|data| data.len()).sum()
    }

    /// The multiply-adds of all convolutions and matrix products.
    pub fn multiply_adds(&self) -> u64 {
        let heavy = self.nodes.iter().filter(|node| matches!(node.op, Op::Conv { .. } | Op::MatMul));
        heavy.map(|node| node.op.work(&self.shapes(&node.inputs), self.shape(node.output))).sum()
    }

    /// The most computed elements that are needed at one time, running the nodes in order.
    pub fn peak_activations(&self) -> usize {
        let len =
            |id: &ValueId| if self.constant(*id).is_some() { 0 } else { self.shape(*id).iter().product() };
        let (mut uses, mut live) = (self.uses(), self.input_values.iter().map(len).sum::<usize>());
        let mut peak = live;
        for node in &self.nodes {
            live += len(&node.output);
            peak = peak.max(live);
            for id in &node.inputs {
                uses[id.0] -= 1;
                live -= if uses[id.0] == 0 { len(id) } else { 0 };
            }
        }
        peak
    }

    /// Whether the graph rounds activations, so that tiny differences can flip whole steps.
    pub fn is_quantised(&self) -> bool {
        self.nodes.iter().any(|node| node.op == Op::Unary(Unary::Round))
    }

    pub(crate) fn shapes(&self, ids: &[ValueId]) -> Vec<&[usize]> {
        ids.iter().map(|&id| self.shape(id)).collect()
    }
}
