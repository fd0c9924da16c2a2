//! Moves a pointwise operator in front of the transposes and reshapes of a layer's result.
//! The layer's kernel can then apply it.
//! The operator's other inputs get the inverse transposes and reshapes, which a GPU reads as mere strides.

use report::Result;

use super::{layout, rebuild};
use crate::{Builder, Graph, Node, Op, ValueId};

/// `graph` with each pointwise operator moved directly after the latest kernel whose result it reads.
pub fn join_epilogues(graph: &Graph) -> Result<Graph> {
    rebuild(graph, |b, node, inputs| match node.op {
        Op::Unary(_) | Op::Binary(_) | Op::Select => push(b, &node.op, inputs).map(Some),
        _ => layout::push(b, &node.op, inputs).map(Some),
    })
}

/// Adds the pointwise `op` in front of the transposes and reshapes of one of its inputs.
/// Of the inputs that have the result's full shape, that is the one which is computed last.
fn push(b: &mut Builder, op: &Op, inputs: &[ValueId]) -> Result<ValueId> {
    let shape = op.output_shape(&b.shapes(inputs))?;
    let whole = (0..inputs.len()).filter(|&at| b.shape(inputs[at]) == shape);
    match whole.filter_map(|at| Some((layer_behind(b, inputs[at])?, at))).max() {
        Some((_, lead)) => next_to(b, op, inputs, lead),
        None => layout::push(b, op, inputs),
    }
}

/// The node that computes `id`, if it is a reshape or a transpose.
fn view_of(graph: &Graph, id: ValueId) -> Option<&Node> {
    graph.producer(id).filter(|node| matches!(node.op, Op::Reshape { .. } | Op::Transpose { .. }))
}

/// Whether a GPU runs `op` as a kernel that computes its result, so that a pointwise operator can be fused into it.
fn is_kernel(op: &Op) -> bool {
    !op.only_moves() || matches!(op, Op::Gather { .. })
}

/// The kernel's result that `id` is, or is a transpose or reshape of. `None` if `id` does not come from a kernel.
fn layer_behind(graph: &Graph, id: ValueId) -> Option<ValueId> {
    match view_of(graph, id) {
        Some(view) => layer_behind(graph, view.inputs[0]),
        None => graph.producer(id).filter(|node| is_kernel(&node.op)).map(|_| id),
    }
}

/// Adds `op` in front of the views (transposes and reshapes) that lead to its input number `lead`.
/// It stops at the first view that cannot be undone for the other inputs.
fn next_to(b: &mut Builder, op: &Op, inputs: &[ValueId], lead: usize) -> Result<ValueId> {
    let Some(view) = view_of(b, inputs[lead]).cloned() else { return b.push(op.clone(), inputs) };
    let Some(undo) = inputs.iter().map(|&id| opposite(b, &view, id)).collect::<Option<Vec<_>>>() else {
        return b.push(op.clone(), inputs);
    };
    let undone =
        |(&id, undo)| if id == inputs[lead] { Ok(view.inputs[0]) } else { layout::push(b, undo, &[id]) };
    let sources = inputs.iter().zip(&undo).map(undone).collect::<Result<Vec<_>>>()?;
    let result = next_to(b, op, &sources, lead)?;
    layout::push(b, &view.op, &[result])
}

/// The operator that undoes the transpose or reshape `view` for `other`, which broadcasts against the view's result.
/// `None` if no reshape of `other` can do that.
fn opposite(graph: &Graph, view: &Node, other: ValueId) -> Option<Op> {
    let from = graph.shape(view.inputs[0]);
    let to = graph.shape(view.output());
    let other_shape = graph.shape(other);
    Some(match &view.op {
        Op::Transpose { perm } => Op::Transpose { perm: layout::inverse(perm) },
        _ if other_shape == to => Op::Reshape { shape: from.to_vec() },
        _ if other_shape.iter().all(|&len| len == 1) => Op::Reshape { shape: vec![1; from.len()] },
        _ => Op::Reshape { shape: layout::before_reshape(other_shape, from, to)? },
    })
}
