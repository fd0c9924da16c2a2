//! Gives a group norm the shape `[images, groups, channels, pixels]`, which is a view of a picture in NHWC.
//!
//! Exporters flatten a group's channels and pixels into one axis, which would take a copy before and after.
//! The gain, the bias and the activation get that shape too, so that the norm's kernel applies them.

use std::collections::HashMap;

use graph::{Builder, Element, Graph, Node, Op, ValueId, rewrite};
use report::Result;

use super::view::{Place, View};

/// Rewrites each group norm, and the element-wise operators after it, to work in the grouped shape.
pub(super) fn keep_channels_apart(graph: &Graph) -> Result<Graph> {
    // Maps each reshape of a grouped value to that grouped value.
    let mut grouped = HashMap::new();
    rewrite::rebuild(graph, |b, node, inputs| {
        let shape = graph.shape(node.output());
        let result = match &node.op {
            Op::Norm { .. } => norm(b, &node.op, inputs[0])?,
            Op::Reshape { .. } => grouped.get(&inputs[0]).copied(),
            Op::Unary(_) | Op::Binary(_) => pointwise(b, &node.op, inputs, shape, &grouped)?,
            _ => None,
        };
        let Some(result) = result else { return Ok(None) };
        let reshaped = b.reshape(result, shape)?;
        grouped.insert(reshaped, result);
        Ok(Some(reshaped))
    })
}

/// The norm `op` of `x` in the grouped shape, if `x` is a picture whose channels have been put into groups.
fn norm(b: &mut Builder, op: &Op, x: ValueId) -> Result<Option<ValueId>> {
    let &Op::Norm { ref axes, centre, epsilon } = op else { return Ok(None) };
    let reshape = b.producer(x).filter(|node| matches!(node.op, Op::Reshape { .. }));
    let Some(picture) = reshape.map(|node| node.inputs[0]) else { return Ok(None) };
    let (&[images, channels, height, width], &[first, groups, ..]) = (b.shape(picture), b.shape(x)) else {
        return Ok(None);
    };
    if first != images || !channels.is_multiple_of(groups) || !axes.iter().copied().eq(2..b.shape(x).len()) {
        return Ok(None);
    }
    let x = b.reshape(picture, [images, groups, channels / groups, height * width])?;
    b.push(Op::Norm { axes: vec![2, 3], centre, epsilon }, &[x]).map(Some)
}

/// Applies the pointwise `op`, whose result has `shape`, in the grouped shape instead.
///
/// Each of its `inputs` must be a reshape of a grouped value, or a constant that can take the grouped shape.
fn pointwise(
    b: &mut Builder,
    op: &Op,
    inputs: &[ValueId],
    shape: &[usize],
    grouped: &HashMap<ValueId, ValueId>,
) -> Result<Option<ValueId>> {
    let grouped_source = |id: &ValueId| if b.shape(*id) == shape { grouped.get(id) } else { None };
    let Some(&first_grouped) = inputs.iter().find_map(grouped_source) else { return Ok(None) };
    let grouped_shape = b.shape(first_grouped).to_vec();
    let mut operands = Vec::new();
    for &id in inputs {
        let broadcast = View::dense(Place::Staging, Element::Float32, b.shape(id), false).expanded(shape);
        match (grouped.get(&id), broadcast.reshaped(&grouped_shape)) {
            (Some(&grouped_input), _) if b.shape(grouped_input) == grouped_shape && b.shape(id) == shape => {
                operands.push(grouped_input)
            }
            (None, Some(view)) if b.constant(id).is_some() => {
                let length = |(&length, &stride): (&usize, &usize)| if stride == 0 { 1 } else { length };
                operands.push(
                    b.reshape(id, grouped_shape.iter().zip(&view.strides).map(length).collect::<Vec<_>>())?,
                );
            }
            _ => return Ok(None),
        }
    }
    b.push(op.clone(), &operands).map(Some)
}

/// Whether `reshape` turns the result of a group norm, perhaps after element-wise operators, back into NCHW.
pub(super) fn ends_at(graph: &Graph, reshape: &Node) -> bool {
    let from = graph.shape(reshape.inputs[0]);
    let to = graph.shape(reshape.output());
    let (&[_, groups, channels, _], &[_, all_channels, _, _]) = (from, to) else { return false };
    // Steps back from a pointwise node to the producer of its first input that is not broadcast.
    let earlier = |node: &&Node| {
        let is_whole = |id: &&ValueId| graph.shape(**id) == from;
        if !node.op.is_pointwise() {
            return None;
        }
        graph.producer(*node.inputs.iter().find(is_whole)?)
    };
    let head = std::iter::successors(graph.producer(reshape.inputs[0]), earlier).last();
    groups * channels == all_channels && head.is_some_and(|node| matches!(node.op, Op::Norm { .. }))
}
