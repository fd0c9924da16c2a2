//! The static graph that every backend starts from.

use std::sync::Arc;

use report::{Result, ensure, error};
use serde::{Deserialize, Serialize};

use crate::interval::Bounds;
use crate::{Constant, DType, Element, Op, Tensor, Unary};

/// Names a value of one graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ValueId(pub usize);

/// A tensor in the graph: an input, a constant or a node's result.
#[derive(Clone, Debug)]
pub struct Value {
    /// Its shape, always fixed.
    pub shape: Vec<usize>,
    /// What its elements are.
    pub dtype: DType,
    /// The name of the source model's tensor that has the same shape and elements, if there is one.
    pub name: Option<Arc<str>>,
    /// Its elements, if it is a constant.
    pub constant: Option<Constant>,
    /// Its least and greatest possible element, if it is sure to hold whole numbers only.
    pub(crate) whole: Option<Bounds>,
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
    /// Its results, which all have one shape.
    pub outputs: Vec<ValueId>,
}

impl Node {
    /// Its first result, and for every operator but `TopK` the only one.
    pub fn output(&self) -> ValueId {
        self.outputs[0]
    }
}

/// An input or output, as the source model declares it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Port {
    /// Its name.
    pub name: String,
    /// Its element type in the file. A [`Tensor`] carries it as floats.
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
    pub fn constant(&self, id: ValueId) -> Option<&Constant> {
        self.values[id.0].constant.as_ref()
    }

    /// The value of a constant of one element.
    pub fn number(&self, id: ValueId) -> Option<f32> {
        self.constant(id).filter(|data| data.len() == 1).map(|data| data[0])
    }

    /// A value's element type.
    pub fn dtype(&self, id: ValueId) -> DType {
        self.values[id.0].dtype
    }

    /// A value's name in the source model. One that a rewrite made, or holds in another layout, has none.
    pub fn name(&self, id: ValueId) -> Option<&str> {
        self.values[id.0].name.as_deref()
    }

    /// The computed values that have a name, in the order of computation.
    pub fn named_values(&self) -> impl Iterator<Item = (&str, ValueId)> {
        self.nodes.iter().flat_map(|node| &node.outputs).filter_map(|&id| Some((self.name(id)?, id)))
    }

    /// A copy of the graph whose outputs are the tensors named in `taps`, without the nodes that those do not need.
    pub fn with_outputs(&self, taps: &[&str]) -> Result<Self> {
        ensure!(!taps.is_empty(), Input, "no tensor is named as an output");
        let mut graph = Self { outputs: Vec::new(), output_values: Vec::new(), ..self.clone() };
        for &tap in taps {
            let (element, id) = match self.outputs.iter().position(|port| port.name == tap) {
                Some(index) => (self.outputs[index].element, self.output_values[index]),
                None => {
                    let computed = self.named_values().map(|(_, id)| id);
                    let found = computed
                        .chain(self.input_values.iter().copied())
                        .find(|&id| self.name(id) == Some(tap));
                    let id = found.ok_or_else(|| {
                        error!(Input, "the graph has no tensor `{tap}`")
                            .hint("check the name; a tensor that was folded into its neighbour is gone")
                    })?;
                    let element = match self.dtype(id) {
                        DType::Bool => Element::Bool,
                        DType::Int => Element::Int64,
                        DType::Float => Element::Float32,
                    };
                    (element, id)
                }
            };
            graph.outputs.push(Port { name: tap.to_owned(), element, shape: self.shape(id).to_vec() });
            graph.output_values.push(id);
        }
        Ok(graph.pruned())
    }

    /// A copy of the graph whose one output is `value`, as float32, without the nodes that `value` does not need.
    pub fn ending_at(&self, value: ValueId) -> Self {
        let port =
            Port { name: "scores".into(), element: Element::Float32, shape: self.shape(value).to_vec() };
        Self { outputs: vec![port], output_values: vec![value], ..self.clone() }.pruned()
    }

    /// Removes the last `count` outputs, and returns each with its value. The nodes that compute them stay.
    pub fn take_outputs(&mut self, count: usize) -> Vec<(Port, ValueId)> {
        let first = self.outputs.len() - count;
        self.outputs.split_off(first).into_iter().zip(self.output_values.split_off(first)).collect()
    }

    /// The graph without the nodes and constants that no output depends on. Every [`ValueId`] stays valid.
    pub(crate) fn pruned(mut self) -> Self {
        let mut live = vec![false; self.values.len()];
        self.output_values.iter().for_each(|id| live[id.0] = true);
        let is_needed = |node: &Node, live: &[bool]| node.outputs.iter().any(|id| live[id.0]);
        for node in self.nodes.iter().rev() {
            if is_needed(node, &live) {
                node.inputs.iter().for_each(|id| live[id.0] = true);
            }
        }
        self.nodes.retain(|node| is_needed(node, &live));
        for (value, _) in self.values.iter_mut().zip(live).filter(|(_, live)| !live) {
            value.constant = None;
        }
        self
    }

    /// The node that computes a value.
    pub fn producer(&self, id: ValueId) -> Option<&Node> {
        // A node's results get the highest IDs so far when it is added, so the nodes are sorted by their results' IDs.
        let after = self.nodes.partition_point(|node| node.output() <= id);
        self.nodes[..after].last().filter(|node| node.outputs.contains(&id))
    }

    /// The `N` inputs of the node that computes a value, if its operator is `op`.
    pub(crate) fn operands<const N: usize>(&self, id: ValueId, op: &Op) -> Option<[ValueId; N]> {
        self.producer(id).filter(|node| node.op == *op)?.inputs[..].try_into().ok()
    }

    /// The value that a `Cast` made `id` from, or else `id` itself.
    pub(crate) fn before_cast(&self, id: ValueId) -> ValueId {
        self.operands(id, &Op::Cast { to: self.dtype(id) }).map_or(id, |[source]| source)
    }

    /// How often each value is read, by nodes and as an output. Indexed by [`ValueId`].
    pub fn uses(&self) -> Vec<usize> {
        let mut uses = vec![0; self.values.len()];
        for id in self.nodes.iter().flat_map(|node| &node.inputs).chain(&self.output_values) {
            uses[id.0] += 1;
        }
        uses
    }

    /// The number of elements in all float constants. Integer constants, such as indices, do not count.
    pub fn parameters(&self) -> usize {
        let floats = self.values.iter().filter(|value| value.dtype == DType::Float);
        floats.filter_map(|value| value.constant.as_ref()).map(|data| data.len()).sum()
    }

    /// The multiply-adds of all convolutions and matrix products.
    pub fn multiply_adds(&self) -> u64 {
        let heavy = self.nodes.iter().filter(|node| {
            matches!(node.op, Op::Conv { .. } | Op::MatMul | Op::Linear | Op::Attention { .. })
        });
        heavy.map(|node| self.work(node)).sum()
    }

    /// The operations that `node` takes, which are multiply-adds for a convolution or a product.
    pub fn work(&self, node: &Node) -> u64 {
        node.op.work(&self.shapes(&node.inputs), self.shape(node.output()))
    }

    /// The most computed elements that are needed at one time, running the nodes in order.
    pub fn peak_activations(&self) -> usize {
        let len =
            |id: &ValueId| if self.constant(*id).is_some() { 0 } else { self.shape(*id).iter().product() };
        let mut uses = self.uses();
        let mut live: usize = self.input_values.iter().map(len).sum();
        let mut peak = live;
        for node in &self.nodes {
            live += node.outputs.iter().map(len).sum::<usize>();
            peak = peak.max(live);
            for id in &node.inputs {
                uses[id.0] -= 1;
                live -= if uses[id.0] == 0 { len(id) } else { 0 };
            }
        }
        peak
    }

    /// Whether the graph rounds activations, so that a tiny difference can change a value by a whole quantisation step.
    pub fn is_quantised(&self) -> bool {
        self.nodes.iter().any(|node| node.op == Op::Unary(Unary::Round))
    }

    /// The shape of each of the values `ids`.
    pub(crate) fn shapes(&self, ids: &[ValueId]) -> Vec<&[usize]> {
        ids.iter().map(|&id| self.shape(id)).collect()
    }
}
