//! Tells what a node does, where exporters spell one thing in several ways.

use crate::Binary::{self, Add, Max, Mul, Pow};
use crate::{Graph, Node, Op, Unary, ValueId};

impl Node {
    /// Whether it only gives its input another shape, and keeps every element.
    pub(crate) fn rearranges(&self) -> bool {
        matches!(self.op, Op::Reshape { .. } | Op::Transpose { .. } | Op::Expand { .. })
    }
}

impl Graph {
    /// The value of `id`, if it is a constant of one element.
    pub fn number(&self, id: ValueId) -> Option<f32> {
        self.constant(id).filter(|data| data.len() == 1).map(|data| data[0])
    }

    fn is_power(&self, node: &Node, exponent: f32) -> bool {
        node.op == Op::Binary(Pow) && self.number(node.inputs[1]) == Some(exponent)
    }

    /// What `node` squares, if that is what it does.
    pub fn squared(&self, node: &Node) -> Option<ValueId> {
        let with_itself = node.op == Op::Binary(Mul) && node.inputs[0] == node.inputs[1];
        (with_itself || self.is_power(node, 2.0)).then(|| node.inputs[0])
    }

    /// Whether `node` is the square root of its first input.
    pub(crate) fn is_root(&self, node: &Node) -> bool {
        node.op == Op::Unary(Unary::Sqrt) || self.is_power(node, 0.5)
    }

    /// If `node` adds a number to a value or keeps the value above one: `Add` or `Max`, and the two.
    pub(crate) fn adjusted(&self, node: &Node) -> Option<(Binary, ValueId, f32)> {
        match (&node.op, &node.inputs[..]) {
            (&Op::Unary(Unary::Clip { min, max: f32::MAX }), &[x]) => Some((Max, x, min)),
            (&Op::Binary(function @ (Add | Max)), &[a, b]) => {
                [(a, b), (b, a)].into_iter().find_map(|(x, other)| Some((function, x, self.number(other)?)))
            }
            _ => None,
        }
    }
}
