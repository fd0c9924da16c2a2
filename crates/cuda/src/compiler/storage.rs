//! What the readers of each value ask of its type and its layout in memory.

use std::collections::{HashMap, HashSet};

use graph::{Graph, Node, Op, ValueId};

use super::{Target, fuse};

/// Whether `node` is a convolution that reads INT8.
/// Tensor cores take four channels at a time.
/// An input of only four channels loads faster as fp16, which holds INT8's numbers exactly.
pub(super) fn reads_int8(graph: &Graph, node: &Node, target: &Target) -> bool {
    let Op::Conv { groups, .. } = node.op else { return false };
    let channels = graph.shape(node.inputs[1])[1];
    let suits = channels.is_multiple_of(4) && channels > 4 || channels == 1 && groups > 1;
    target.int8 && suits && node.inputs[..2].iter().all(|&id| graph.fits_int8(id))
}

/// The inputs of the convolutions that read INT8, traced back through reshapes, transposes and pads.
pub(super) fn int8_inputs(graph: &Graph, target: &Target) -> HashSet<ValueId> {
    let source = |&id: &ValueId| {
        let node = graph.producer(id)?;
        matches!(node.op, Op::Reshape { .. } | Op::Transpose { .. } | Op::Pad { .. }).then(|| node.inputs[0])
    };
    let layers = graph.nodes().iter().filter(|node| reads_int8(graph, node, target));
    layers.flat_map(|node| std::iter::successors(Some(node.inputs[0]), source)).collect()
}

/// Whether `op` multiplies matrices: a `MatMul` or an attention.
pub(super) fn is_product(op: &Op) -> bool {
    matches!(op, Op::MatMul | Op::Attention { .. })
}

/// The value of which `id` is a view, through any number of views. That is `id` itself if it is no view.
pub(super) fn behind_views(graph: &Graph, id: ValueId) -> ValueId {
    let view = graph.producer(id).filter(|node| fuse::is_view(&node.op) && node.inputs.len() == 1);
    view.map_or(id, |node| behind_views(graph, node.inputs[0]))
}

/// The value that the leading `parts` were split from along `axis`, if together they are all of it, in order.
pub(super) fn rejoined(graph: &Graph, parts: &[ValueId], axis: usize) -> Option<ValueId> {
    let source = graph.producer(parts[0])?.inputs[0];
    // The length along `axis` that the parts so far cover.
    let mut done = 0;
    for &part in parts {
        let node = graph.producer(part).filter(|node| node.inputs == [source])?;
        let Op::Slice { starts, steps, shape } = &node.op else { return None };
        let whole = graph.shape(source);
        let is_next = |at: usize| if at == axis { starts[at] == done } else { shape[at] == whole[at] };
        if !(0..shape.len()).all(|at| steps[at] == 1 && is_next(at)) {
            return None;
        }
        done += shape[axis];
        if done == whole[axis] {
            return Some(source);
        }
    }
    None
}

/// For each value that reaches an image operator, a matrix product or a gather's indices,
/// the axis that should have stride 1.
pub(super) fn dense_axes(graph: &Graph, target: &Target) -> HashMap<ValueId, usize> {
    let mut wanted = HashMap::new();
    for node in graph.nodes().iter().rev() {
        let shape = graph.shape(node.output());
        let result_axis = wanted.get(&node.output()).copied();
        for &id in &node.inputs {
            let from = graph.shape(id);
            let last_long_axis = from.iter().rposition(|&len| len > 1);
            let axis = match &node.op {
                Op::Conv { .. } | Op::Pool { .. } | Op::Resize { .. } => Some(target.dense_axis()),
                Op::GridSample { .. } => (id == node.inputs[0]).then(|| target.dense_axis()),
                Op::MatMul | Op::Attention { .. } => Some(from.len() - 1),
                // Neighbouring threads read neighbouring indices.
                Op::GatherElements { .. } if id == node.inputs[1] => result_axis.or(last_long_axis),
                Op::Expand { .. } => {
                    result_axis.and_then(|axis| if from[axis] > 1 { Some(axis) } else { last_long_axis })
                }
                Op::Transpose { perm } => result_axis.map(|axis| perm[axis]),
                Op::Reshape { .. } => result_axis.and_then(|axis| {
                    let result_stride = graph::strides(shape)[axis];
                    graph::strides(from)
                        .iter()
                        .zip(from)
                        .position(|(&input_stride, &len)| input_stride == result_stride && len > 1)
                }),
                Op::Norm { .. }
                | Op::Softmax { .. }
                | Op::Reduce { .. }
                | Op::Gather { .. }
                | Op::Concat { .. }
                | Op::Slice { .. }
                | Op::Pad { .. } => result_axis,
                other if other.is_pointwise() => result_axis,
                _ => None,
            };
            if let Some(axis) = axis.filter(|&axis| from.get(axis).is_some_and(|&len| len > 1)) {
                wanted.entry(id).or_insert(axis);
            }
        }
    }
    wanted
}
