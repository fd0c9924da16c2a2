//! Decides which nodes share a kernel.

use std::collections::HashMap;

use graph::{Binary, Graph, Node, Op, ValueId};

/// The most extra input tensors of one kernel. Its other operands take the remaining pointers.
const MAX_EXTRA_INPUTS: usize = 9;
/// A kernel takes on no further nodes once it has this many.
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

/// The result that a node's kernel writes. For a `TopK` that is the positions, and a later gather fetches the values.
pub(super) fn result(node: &Node) -> ValueId {
    node.outputs[node.outputs.len() - 1]
}

/// Maps each dequantised residual to its INT8 tensor and scale.
/// The `Add` that uses it dequantises it, so it needs no kernel.
pub(super) fn residuals(graph: &Graph) -> HashMap<ValueId, (ValueId, f32)> {
    let uses = graph.uses();
    let additions = graph.nodes().iter().filter(|node| node.op == Op::Binary(Binary::Add));
    let addends: Vec<ValueId> = additions.flat_map(|node| node.inputs.iter().copied()).collect();
    let quantised = |&id: &ValueId| {
        let (int8_values, scale) = graph.dequantised(id)?;
        let is_only_added = addends.iter().filter(|&&other| other == id).count() == uses[id.0];
        is_only_added.then_some((id, (int8_values, scale)))
    };
    addends.iter().filter_map(quantised).collect()
}

/// The index of the pointwise node that produces `id`, if `id` has one reader and the node's inputs are in memory.
/// That node would need a kernel of its own, so it is fused into the reader's kernel.
fn unfused_producer(graph: &Graph, uses: &[usize], id: ValueId) -> Option<usize> {
    let node = graph.producer(id).filter(|node| node.op.is_pointwise() && !is_view(&node.op))?;
    let is_stored = |input: &ValueId| {
        let is_broadcast = graph.shape(*input) != graph.shape(id);
        uses[input.0] > 1 || is_broadcast || graph.producer(*input).is_none_or(|node| is_view(&node.op))
    };
    let position = graph.nodes().partition_point(|earlier| earlier.output() < id);
    (uses[id.0] == 1 && node.inputs.iter().all(is_stored)).then_some(position)
}

/// Groups the nodes into kernels, in an order in which they can run.
/// A group is one node and the pointwise nodes after it. Only its last result may be read outside the group.
/// Each group lists its nodes by index. The `residuals` need no kernel, and so are in no group.
pub(super) fn groups(graph: &Graph, residuals: &HashMap<ValueId, (ValueId, f32)>) -> Vec<Vec<usize>> {
    let nodes = graph.nodes();
    let uses = graph.uses();
    let mut readers = vec![Vec::new(); uses.len()];
    for (index, node) in nodes.iter().enumerate() {
        node.inputs.iter().for_each(|id| readers[id.0].push(index));
    }
    let mut taken: Vec<bool> = nodes.iter().map(|node| residuals.contains_key(&result(node))).collect();
    // A pointwise node starts a kernel only if no other kernel has taken it.
    let mut heads: Vec<usize> = (0..nodes.len()).collect();
    heads.sort_by_key(|&index| nodes[index].op.is_pointwise());
    let mut groups = Vec::new();
    for first in heads {
        if taken[first] {
            continue;
        }
        let head = &nodes[first];
        let fits = |&index: &usize| {
            let node = &nodes[index];
            node.op.is_pointwise()
                && graph.shape(node.output()) == graph.shape(head.output())
                && !taken[index]
        };
        let mut group = vec![first];
        // The group grows on trial. `valid_len` is its greatest length at which only the last result was read outside.
        let mut valid_len = 1;
        let mut extra_inputs = head.inputs.len();
        while !is_view(&head.op) && group.len() < MAX_NODES {
            let later = group.iter().flat_map(|&member| &readers[result(&nodes[member]).0]).copied();
            let Some(next) = later.filter(|next| fits(next) && *next > group[group.len() - 1]).min() else {
                break;
            };
            let producers = nodes[next].inputs.iter().filter_map(|&id| unfused_producer(graph, &uses, id));
            let joining: Vec<usize> =
                producers.filter(|index| fits(index) && !group.contains(index)).collect();
            for member in joining.into_iter().chain([next]) {
                let is_computed_inside =
                    |id: &ValueId| group.iter().any(|&earlier| result(&nodes[earlier]) == *id);
                extra_inputs += nodes[member]
                    .inputs
                    .iter()
                    .filter(|id| !is_computed_inside(id) && graph.number(**id).is_none())
                    .count();
                group.push(member);
            }
            if extra_inputs > MAX_EXTRA_INPUTS {
                break;
            }
            let is_read_only_inside = |&member: &usize| {
                let id = result(&nodes[member]).0;
                readers[id].iter().filter(|reader| group.contains(reader)).count() == uses[id]
            };
            if group[..group.len() - 1].iter().all(is_read_only_inside) {
                valid_len = group.len();
            }
        }
        group.truncate(valid_len);
        group.iter().for_each(|&member| taken[member] = true);
        groups.push(group);
    }
    groups.sort_by_key(|group| group[group.len() - 1]);
    groups
}
