//! Decides which nodes share a kernel.

use std::collections::HashMap;

use graph::{Binary, Graph, Node, Op, ValueId};

/// The most side tensors of one kernel; its other operands take the remaining pointers.
const MAX_SIDES: usize = 9;
const MAX_NODES: usize = 24;

/// Whether `op` only gives another view of its input, or gathers views into one buffer. Kernels hold
/// every type as floats, so a cast changes nothing.
pub(super) fn is_view(op: &Op) -> bool {
    matches!(
        op,
        Op::Reshape { .. }
            | Op::Transpose { .. }
            | Op::Slice { .. }
            | Op::Expand { .. }
            | Op::Concat { .. }
            | Op::Cast { .. }
    )
}

/// The result that a node's kernel writes. For a `TopK` that is the positions; a gather takes the values.
pub(super) fn result(node: &Node) -> ValueId {
    node.outputs[node.outputs.len() - 1]
}

/// The quantised residuals, each with its steps and their scale. They take no kernel: a sum reads the steps.
pub(super) fn residuals(graph: &Graph) -> HashMap<ValueId, (ValueId, f32)> {
    let uses = graph.uses();
    let sums = graph.nodes().iter().filter(|node| node.op == Op::Binary(Binary::Add));
    let addends: Vec<ValueId> = sums.flat_map(|node| node.inputs.iter().copied()).collect();
    let quantised = |&id: &ValueId| {
        let (steps, scale) = graph.dequantised(id)?;
        let is_only_added = addends.iter().filter(|&&other| other == id).count() == uses[id.0];
        is_only_added.then_some((id, (steps, scale)))
    };
    addends.iter().filter_map(quantised).collect()
}

/// Groups the nodes into kernels, in an order in which they can run. A group is one node and
/// the pointwise nodes that follow it, as far as only the last result is needed elsewhere.
pub(super) fn groups(graph: &Graph, residuals: &HashMap<ValueId, (ValueId, f32)>) -> Vec<Vec<usize>> {
    let (nodes, uses) = (graph.nodes(), graph.uses());
    let mut readers = vec![Vec::new(); uses.len()];
    for (index, node) in nodes.iter().enumerate() {
        node.inputs.iter().for_each(|id| readers[id.0].push(index));
    }
    let mut taken: Vec<bool> = nodes.iter().map(|node| residuals.contains_key(&result(node))).collect();
    let mut groups = Vec::new();
    for (first, head) in nodes.iter().enumerate() {
        if taken[first] {
            continue;
        }
        let (mut group, mut closed, mut sides) = (vec![first], 1, head.inputs.len());
        while !is_view(&head.op) && group.len() < MAX_NODES {
            let made = |id: &ValueId| group.iter().any(|&member| result(&nodes[member]) == *id);
            let joins = |&&next: &&usize| {
                let node = &nodes[next];
                let fits = node.op.is_pointwise() && graph.shape(node.output()) == graph.shape(head.output());
                fits && !taken[next] && next > group[group.len() - 1]
            };
            let Some(&next) =
                group.iter().flat_map(|&member| &readers[result(&nodes[member]).0]).filter(joins).min()
            else {
                break;
            };
            sides += nodes[next].inputs.iter().filter(|id| !made(id) && graph.number(**id).is_none()).count();
            if sides > MAX_SIDES {
                break;
            }
            group.push(next);
            let private = |&member: &usize| {
                let id = result(&nodes[member]).0;
                readers[id].iter().filter(|reader| group.contains(reader)).count() == uses[id]
            };
            if group[..group.len() - 1].iter().all(private) {
                closed = group.len();
            }
        }
        group.truncate(closed);
        group.iter().for_each(|&member| taken[member] = true);
        groups.push(group);
    }
    groups.sort_by_key(|group| group[group.len() - 1]);
    groups
}
