//! Finds the values that stay in fp32 in an fp16 network, because fp16 would spoil them unnoticed.

use std::collections::HashSet;

use graph::Binary::{Add, Max, Sub};
use graph::{Graph, Op, Unary, ValueId};

/// Positions, since fp16 holds whole numbers only up to 2048; and squares, with their sums, up to the
/// root. A square overflows from 256 on, and dividing by an infinite deviation gives a plausible 0.
pub(super) fn values(graph: &Graph) -> HashSet<ValueId> {
    let mut squares = HashSet::new();
    for node in graph.nodes() {
        let is_square = match node.op {
            Op::Reduce { .. }
            | Op::Reshape { .. }
            | Op::Transpose { .. }
            | Op::Binary(Add | Sub | Max)
            | Op::Unary(Unary::Clip { .. }) => {
                node.inputs.iter().all(|&id| squares.contains(&id) || graph.constant(id).is_some())
            }
            _ => graph.squared(node).is_some(),
        };
        if is_square {
            squares.insert(node.output);
        }
    }
    let positions = graph.nodes().iter().filter(|node| matches!(node.op, Op::ArgMax { .. }));
    positions.map(|node| node.output).chain(squares).collect()
}
