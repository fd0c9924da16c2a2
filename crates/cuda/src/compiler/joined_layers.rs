//! Moves element-wise operators in front of a concatenation of layers, so that each layer's kernel applies them.
//!
//! A layer is a convolution with the element-wise operators after it. `shared` holds the values with several readers.

use std::collections::HashSet;

use graph::{Builder, Graph, Node, Op, ValueId};
use report::Result;

use super::readers::rebuild_with_shared;

/// Whether `id` comes from a convolution, perhaps through element-wise operators, with no `shared` value on the way.
fn ends_a_layer(graph: &Graph, id: ValueId, shared: &HashSet<ValueId>) -> bool {
    if shared.contains(&id) {
        return false;
    }
    graph.producer(id).is_some_and(|node| match node.op {
        Op::Conv { .. } => true,
        Op::Unary(_) | Op::Binary(_) => ends_a_layer(graph, node.inputs[0], shared),
        _ => false,
    })
}

/// The layer's result that `op` can be applied to in place of `part`, which is one input of a concatenation.
///
/// That is `part` itself or, if `op` is unary, the value that `part` reshapes, as in a detector's head.
/// `None` if no layer gives that value, or if another node reads it too.
fn layer_of(graph: &Graph, op: &Op, part: ValueId, shared: &HashSet<ValueId>) -> Option<ValueId> {
    let result = match (op, graph.producer(part)?) {
        (Op::Unary(_), Node { op: Op::Reshape { .. }, inputs, .. }) if !shared.contains(&part) => inputs[0],
        _ => part,
    };
    ends_a_layer(graph, result, shared).then_some(result)
}

/// Rewrites `op(concat(layers), constants)` as `concat(op(layer, constants), ..)`.
/// `None` unless the first of `inputs` is a concatenation of layers, and the other inputs are constants.
fn for_each_layer(
    b: &mut Builder,
    op: &Op,
    inputs: &[ValueId],
    shared: &HashSet<ValueId>,
) -> Result<Option<ValueId>> {
    let joined = inputs[0];
    let constants = &inputs[1..];
    let Some(Node { op: Op::Concat { axis }, inputs: parts, .. }) = b.producer(joined).cloned() else {
        return Ok(None);
    };
    let layers: Option<Vec<ValueId>> = parts.iter().map(|&part| layer_of(b, op, part, shared)).collect();
    let Some(layers) = layers else { return Ok(None) };
    if !constants.iter().all(|&id| b.constant(id).is_some()) {
        return Ok(None);
    }
    let mut results = Vec::new();
    let mut start = 0;
    for (part, layer) in parts.into_iter().zip(layers) {
        let shape = b.shape(part).to_vec();
        let mut operands = vec![layer];
        for &constant in constants {
            let is_broadcast = b.shape(constant)[axis] == 1;
            operands.push(if is_broadcast {
                constant
            } else {
                b.gather(constant, axis, start..start + shape[axis])?
            });
        }
        start += shape[axis];
        let result = b.push(op.clone(), &operands)?;
        results.push(b.reshape(result, shape)?);
    }
    b.push(Op::Concat { axis }, &results).map(Some)
}

/// Moves each element-wise operator that reads a concatenation of convolutions to those convolutions.
pub(super) fn take_epilogues(graph: &Graph) -> Result<Graph> {
    rebuild_with_shared(graph, |b, node, inputs, shared| {
        // An output needs a kernel that turns it into planes of fp32, and that kernel applies the operator.
        let suits = matches!(node.op, Op::Unary(_) | Op::Binary(_))
            && !graph.output_values().contains(&node.output())
            && !shared.contains(&inputs[0])
            && b.shape(inputs[0]) == graph.shape(node.output());
        if suits { for_each_layer(b, &node.op, inputs, shared) } else { Ok(None) }
    })
}
