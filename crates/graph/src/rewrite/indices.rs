//! Makes computed indices safe for a runtime that does not check them, and writes `GatherElements` as `Gather`.

use report::Result;

use super::rebuild;
use crate::Binary::{Add, Equal, Greater, Max, Min, Mul};
use crate::bounds::Bounds;
use crate::{Builder, DType, Graph, Op, Tensor, ValueId, strides};

/// `graph` with each computed index made non-negative and clamped to its axis.
/// Where an index was outside its axis, a gather of floats gives NaN.
pub fn guard_indices(graph: &Graph) -> Result<Graph> {
    rebuild(graph, |b, node, inputs| {
        let (Op::Gather { axis } | Op::GatherElements { axis }) = node.op else { return Ok(None) };
        let x = inputs[0];
        let indices = inputs[1];
        let len = b.shape(x)[axis] as f32;
        let bounds = b.whole(indices).unwrap_or(Bounds::ANY);
        if b.constant(indices).is_some() && bounds.is_within(Bounds::new(0.0, (len - 1.0).into())) {
            return Ok(None);
        }
        let indices = from_start(b, indices, b.shape(x)[axis])?;
        // Even indices whose bounds are in range are clamped.
        // One that is computed from a NaN, as by `ArgMax`, could be any number in another runtime.
        let safe = clamped(b, indices, b.shape(x)[axis])?;
        let picked = b.push(node.op.clone(), &[x, safe])?;
        let is_float =
            b.dtype(b.before_cast(x)) == DType::Float && graph.dtype(node.output()) == DType::Float;
        if !is_float || bounds.is_within(Bounds::new((-len).into(), (len - 1.0).into())) {
            return Ok(Some(picked));
        }
        let mut shape = b.shape(picked).to_vec();
        if let Op::Gather { .. } = node.op {
            shape.iter_mut().enumerate().filter(|(other, _)| *other != axis).for_each(|(_, len)| *len = 1);
        }
        let [safe, indices] = [b.reshape(safe, &*shape)?, b.reshape(indices, shape)?];
        let choice = [b.binary(Equal, safe, indices)?, picked, b.scalar(f32::NAN)];
        b.pointwise(Op::Select, &choice).map(Some)
    })
}

/// The `indices` into an axis of `len` elements, with `len` added to the negative ones, which count from the end.
pub(crate) fn from_start(b: &mut Builder, indices: ValueId, len: usize) -> Result<ValueId> {
    if b.whole(indices).is_some_and(|bounds| bounds.min >= 0.0) {
        return Ok(indices);
    }
    let zero = b.integer(0);
    let choice = [b.binary(Greater, zero, indices)?, b.with_number(Add, indices, len as f32)?, indices];
    b.push(Op::Select, &choice)
}

/// The `indices` clamped to an axis of `len` elements.
pub(crate) fn clamped(b: &mut Builder, indices: ValueId, len: usize) -> Result<ValueId> {
    let raised = b.with_number(Max, indices, 0.0)?;
    b.with_number(Min, raised, len as f32 - 1.0)
}

/// `GatherElements` as a `Gather` from the flattened `x`. The `indices` must have been through [`guard_indices`].
pub(super) fn gather_flat(b: &mut Builder, x: ValueId, indices: ValueId, axis: usize) -> Result<ValueId> {
    let shape = b.shape(indices).to_vec();
    let len = b.shape(x)[axis];
    let outer = shape[..axis].iter().product();
    let inner = strides(&shape)[axis];
    let line_starts = (0..outer * inner).map(|line| (line / inner * len * inner + line % inner) as f32);
    let line_starts = b.typed(Tensor::new([outer, 1, inner], line_starts.collect()), DType::Int);
    let indices = b.reshape(indices, [outer, shape[axis], inner])?;
    let offsets = b.with_number(Mul, indices, inner as f32)?;
    let positions = b.binary(Add, offsets, line_starts)?;
    let inputs = [b.reshape(x, [outer * len * inner])?, b.reshape(positions, [shape.iter().product()])?];
    let picked = b.push(Op::Gather { axis: 0 }, &inputs)?;
    b.reshape(picked, shape)
}
