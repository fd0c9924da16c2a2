//! The bounds of one element of a value.
//! They are tighter than the bounds of the whole value if it is a concatenation of parts with different ranges.

use super::{Bounds, rules};
use crate::{Graph, Node, Op, ValueId, strides};

/// How many nodes one element is followed through. This limits both the time and the depth of recursion.
const MAX_NODES: usize = 400;

/// The bounds of the element of `value` at `position`.
///
/// The element is followed backwards through operators that move elements or work element by element.
/// Where it can be followed no further, such as at a convolution's result, `leaf` gives the bounds of that value.
pub fn of_element(
    graph: &Graph,
    value: ValueId,
    position: &[usize],
    leaf: &dyn Fn(ValueId) -> Bounds,
) -> Bounds {
    Walk { graph, leaf, nodes_left: MAX_NODES }.element(value, position)
}

/// The state of [`of_element`] while it follows one element backwards through the graph.
struct Walk<'a> {
    graph: &'a Graph,
    leaf: &'a dyn Fn(ValueId) -> Bounds,
    nodes_left: usize,
}

/// The index of `position` among the elements of a tensor of `shape`.
fn flat_index(shape: &[usize], position: &[usize]) -> usize {
    strides(shape).iter().zip(position).map(|(stride, at)| stride * at).sum()
}

impl Walk<'_> {
    /// The bounds of the element of `value` at `position`.
    fn element(&mut self, value: ValueId, position: &[usize]) -> Bounds {
        let graph = self.graph;
        if let Some(data) = graph.constant(value) {
            return Bounds::around([data[flat_index(graph.shape(value), position)].into()]);
        }
        let Some(node) = graph.producer(value) else { return (self.leaf)(value) };
        if self.nodes_left == 0 {
            return (self.leaf)(value);
        }
        self.nodes_left -= 1;
        if node.op.is_pointwise() {
            let inputs: Vec<Bounds> =
                node.inputs.iter().map(|&id| self.element(id, &self.broadcast(id, position))).collect();
            return rules::result(graph, &node.op, &node.inputs, &inputs, 0);
        }
        match self.moved_from(node, position) {
            Some((source, position)) => self.element(source, &position),
            None => (self.leaf)(value),
        }
    }

    /// The position in `value` that is broadcast to `position`.
    fn broadcast(&self, value: ValueId, position: &[usize]) -> Vec<usize> {
        self.graph.shape(value).iter().zip(position).map(|(len, at)| at % len).collect()
    }

    /// The input and the position that `node` copies to `position`, if it only moves elements.
    fn moved_from(&self, node: &Node, position: &[usize]) -> Option<(ValueId, Vec<usize>)> {
        let mut source = node.inputs[0];
        let shape = self.graph.shape(source);
        let mut from = position.to_vec();
        match &node.op {
            Op::Reshape { shape: reshaped } => {
                let index = flat_index(reshaped, position);
                from = strides(shape).iter().zip(shape).map(|(stride, len)| index / stride % len).collect();
            }
            Op::Transpose { perm } => perm.iter().zip(position).for_each(|(&axis, &at)| from[axis] = at),
            Op::Expand { .. } => from = self.broadcast(source, position),
            Op::Slice { starts, steps, .. } => {
                from = (0..shape.len()).map(|axis| starts[axis] + steps[axis] * position[axis]).collect();
            }
            &Op::Gather { axis } => {
                let index = self.graph.constant(node.inputs[1])?[position[axis]] as i64;
                from[axis] = index.rem_euclid(shape[axis] as i64) as usize;
            }
            &Op::Concat { axis } => {
                for &part in &node.inputs {
                    source = part;
                    let len = self.graph.shape(part)[axis];
                    if from[axis] < len {
                        break;
                    }
                    from[axis] -= len;
                }
            }
            _ => return None,
        }
        Some((source, from))
    }
}
