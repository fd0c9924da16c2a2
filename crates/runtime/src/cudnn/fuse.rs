//! Decides which nodes share a kernel, and reshapes convolutions into what GPUs do well.

use graph::{Graph, Op, Tensor, ValueId, rewrite};
use report::Result;

use super::Target;

/// The most side tensors of one kernel; its other operands take the remaining pointers.
const MOST_SIDES: usize = 9;
const MOST_NODES: usize = 24;

/// Whether `op` only gives another view of its input, or gathers views into one buffer.
pub(super) fn is_view(op: &Op) -> bool {
    matches!(
        op,
        Op::Reshape { .. } | Op::Transpose { .. } | Op::Slice { .. } | Op::Expand { .. } | Op::Concat { .. }
    )
}

/// Gives dense convolutions symmetric padding, which is all that cuDNN takes, and gives a picture
/// a fourth channel for tensor cores. The added `Pad` replaces the copy that converts the input.
pub(super) fn adapt(graph: &Graph, target: &Target) -> Result<Graph> {
    rewrite::rebuild(graph, |b, node, inputs| {
        let Op::Conv { mut window, groups: 1 } = node.op else { return Ok(None) };
        let [filters, depth, height, width] = b.shape(inputs[1]).try_into().expect("weights have four axes");
        let extra = if target.channels_last() && depth == 3 { 1 } else { 0 };
        // Our own kernels take any padding, and on tensor cores they are never far behind.
        let uneven = window.before != window.after && !target.has_mma();
        if extra == 0 && !uneven {
            return Ok(None);
        }
        let (mut before, mut after) = (vec![0; 4], vec![0, extra, 0, 0]);
        for axis in (0..2).filter(|_| window.before != window.after).collect::<Vec<_>>() {
            let both = window.before[axis].min(window.after[axis]);
            (before[2 + axis], after[2 + axis]) = (window.before[axis] - both, window.after[axis] - both);
            (window.before[axis], window.after[axis]) = (both, both);
        }
        let x = b.push(Op::Pad { before, after, value: 0.0 }, &inputs[..1])?;
        let old = b.constant(inputs[1]).expect("weights are constant").chunks(depth * height * width);
        let data =
            old.flat_map(|filter| filter.iter().copied().chain(vec![0.0; extra * height * width])).collect();
        let weights = b.tensor(Tensor::new([filters, depth + extra, height, width], data));
        b.push(Op::Conv { window, groups: 1 }, &[x, weights, inputs[2]]).map(Some)
    })
}

/// Groups the nodes into kernels, in an order in which they can run. A group is one node and
/// the pointwise nodes that follow it, as far as only the last result is needed elsewhere.
pub(super) fn groups(graph: &Graph) -> Vec<Vec<usize>> {
    let (nodes, uses) = (graph.nodes(), graph.uses());
    let mut readers = vec![Vec::new(); uses.len()];
    for (index, node) in nodes.iter().enumerate() {
        node.inputs.iter().for_each(|id| readers[id.0].push(index));
    }
    let (mut taken, mut groups) = (vec![false; nodes.len()], Vec::new());
    for (first, head) in nodes.iter().enumerate() {
        if taken[first] {
            continue;
        }
        let (mut group, mut closed, mut sides) = (vec![first], 1, head.inputs.len());
        while !is_view(&head.op) && group.len() < MOST_NODES {
            let made = |id: &ValueId| group.iter().any(|&member| nodes[member].output == *id);
            let joins = |&&next: &&usize| {
                let node = &nodes[next];
                let fits = node.op.is_pointwise() && graph.shape(node.output) == graph.shape(head.output);
                fits && !taken[next] && next > group[group.len() - 1]
            };
            let Some(&next) =
                group.iter().flat_map(|&member| &readers[nodes[member].output.0]).filter(joins).min()
            else {
                break;
            };
            sides += nodes[next].inputs.iter().filter(|id| !made(id) && graph.number(**id).is_none()).count();
            if sides > MOST_SIDES {
                break;
            }
            group.push(next);
            let private = |&member: &usize| {
                let id = nodes[member].output.0;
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
