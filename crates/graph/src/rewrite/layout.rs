//! Moves transposes and reshapes towards the outputs, past the operators that give the same result in any layout.
//!
//! An NHWC export wraps each convolution in two transposes.
//! Once the transpose after one convolution has moved past the activation and the residual sum,
//! it meets the transpose before the next convolution, and the two cancel.
//! Successive transposes, reshapes or slices merge into one.

use report::Result;

use crate::{Builder, Op, ValueId};

/// Adds `op`, with any transpose or reshape of its inputs moved after it where that is possible.
pub(crate) fn push(b: &mut Builder, op: &Op, inputs: &[ValueId]) -> Result<ValueId> {
    let producer_of = |b: &Builder, id: ValueId| b.producer(id).map(|node| (node.op.clone(), node.inputs[0]));
    match (op, producer_of(b, inputs[0])) {
        (Op::Reshape { .. }, Some((Op::Reshape { .. }, source))) => return push(b, op, &[source]),
        (Op::Reshape { .. }, Some((Op::Transpose { perm }, source)))
            if keeps_order(b.shape(source), &perm) =>
        {
            return push(b, op, &[source]);
        }
        (Op::Transpose { perm }, Some((Op::Transpose { perm: first }, source))) => {
            return push(b, &Op::Transpose { perm: permute(&first, perm) }, &[source]);
        }
        (Op::Transpose { perm }, Some((Op::Reshape { .. }, source)))
            if keeps_order(b.shape(inputs[0]), perm) =>
        {
            return push(b, &Op::Reshape { shape: permute(b.shape(inputs[0]), perm) }, &[source]);
        }
        (Op::Slice { starts, steps, shape }, Some((Op::Slice { starts: from, steps: by, .. }, source))) => {
            let starts = (0..shape.len()).map(|i| from[i] + starts[i] * by[i]).collect();
            let steps = steps.iter().zip(by).map(|(step, by)| step * by).collect();
            return push(b, &Op::Slice { starts, steps, shape: shape.clone() }, &[source]);
        }
        _ => {}
    }
    for &input in inputs {
        let sunk = match producer_of(b, input) {
            Some((Op::Transpose { perm }, _)) => below_transpose(b, op, inputs, &perm)?,
            Some((Op::Reshape { .. }, source)) if op.is_pointwise() => {
                below_reshape(b, op, inputs, input, source)?
            }
            _ => None,
        };
        if let Some(sunk) = sunk {
            return Ok(sunk);
        }
    }
    b.push(op.clone(), inputs)
}

/// Adds the `Norm` `op`, with any transpose of `x` moved after it.
pub(super) fn push_norm(b: &mut Builder, op: &Op, x: ValueId) -> Result<ValueId> {
    match (op, b.producer(x).map(|node| (node.op.clone(), node.inputs[0]))) {
        (&Op::Norm { ref axes, centre, epsilon }, Some((Op::Transpose { perm }, source))) => {
            let y = b.push(Op::Norm { axes: permute(&perm, axes), centre, epsilon }, &[source])?;
            b.transpose(y, perm)
        }
        _ => b.push(op.clone(), &[x]),
    }
}

/// The entries of `values` at the positions that `perm` lists.
fn permute(values: &[usize], perm: &[usize]) -> Vec<usize> {
    perm.iter().map(|&axis| values[axis]).collect()
}

/// The permutation that undoes `perm`.
pub fn inverse(perm: &[usize]) -> Vec<usize> {
    let mut back = vec![0; perm.len()];
    perm.iter().enumerate().for_each(|(i, &axis)| back[axis] = i);
    back
}

/// Given a reshape `from` -> `to` and a `shape` that broadcasts against `to`: the equivalent shape against `from`.
/// `None` unless the reshape only adds or drops axes of length 1.
pub(super) fn before_reshape(shape: &[usize], from: &[usize], to: &[usize]) -> Option<Vec<usize>> {
    let [old, new] =
        [from, to].map(|shape| (0..shape.len()).filter(|&axis| shape[axis] != 1).collect::<Vec<_>>());
    (permute(from, &old) == permute(to, &new)).then(|| {
        let mut before = vec![1; from.len()];
        old.into_iter().zip(new).for_each(|(old, new)| before[old] = shape[new]);
        before
    })
}

/// Whether transposing `shape` moves axes of length 1 only.
fn keeps_order(shape: &[usize], perm: &[usize]) -> bool {
    perm.iter().filter(|&&axis| shape[axis] != 1).is_sorted()
}

/// Computes `op` on its inputs as they were before the transpose `perm`, and transposes the result.
/// `None` if `op` depends on the layout, or if an input would need a copy to get into that earlier order.
fn below_transpose(b: &mut Builder, op: &Op, inputs: &[ValueId], perm: &[usize]) -> Result<Option<ValueId>> {
    let back = inverse(perm);
    let moved_axes = |axes: &[usize]| (0..perm.len()).filter(|&axis| axes.contains(&back[axis])).collect();
    let moved = match op {
        Op::Unary(_) | Op::Binary(_) | Op::Select | Op::Cast { .. } => op.clone(),
        Op::Softmax { axis } => Op::Softmax { axis: perm[*axis] },
        Op::ArgMax { axis } => Op::ArgMax { axis: perm[*axis] },
        Op::Concat { axis } => Op::Concat { axis: perm[*axis] },
        Op::Gather { axis } => Op::Gather { axis: perm[*axis] },
        Op::Length { axes, mean, epsilon } => {
            Op::Length { axes: moved_axes(axes), mean: *mean, epsilon: *epsilon }
        }
        Op::Reduce { axes, reduction } => Op::Reduce { axes: moved_axes(axes), reduction: *reduction },
        Op::Pad { before, after, value } => {
            Op::Pad { before: permute(before, &back), after: permute(after, &back), value: *value }
        }
        Op::Slice { starts, steps, shape } => Op::Slice {
            starts: permute(starts, &back),
            steps: permute(steps, &back),
            shape: permute(shape, &back),
        },
        _ => return Ok(None),
    };
    let same = Op::Transpose { perm: perm.to_vec() };
    let free = |&id: &ValueId| {
        b.constant(id).is_some()
            || keeps_order(b.shape(id), &back)
            || b.producer(id).is_some_and(|node| node.op == same)
    };
    let (data, indices) = inputs.split_at(if matches!(op, Op::Gather { .. }) { 1 } else { inputs.len() });
    if !data.iter().all(free) {
        return Ok(None);
    }
    let undo = Op::Transpose { perm: back };
    let sources = data.iter().map(|&id| push(b, &undo, &[id])).collect::<Result<Vec<_>>>()?;
    let result = b.push(moved, &[&sources, indices].concat())?;
    push(b, &same, &[result]).map(Some)
}

/// Computes the pointwise `op` before the reshape of `source` into `reshaped`, and reshapes the result.
/// `None` unless that reshape only adds or drops axes of length 1,
/// and the other inputs are constants or reshaped alike.
fn below_reshape(
    b: &mut Builder,
    op: &Op,
    inputs: &[ValueId],
    reshaped: ValueId,
    source: ValueId,
) -> Result<Option<ValueId>> {
    let from = b.shape(source).to_vec();
    let to = b.shape(reshaped).to_vec();
    let follows = |&id: &ValueId| match b.producer(id) {
        Some(node) => matches!(node.op, Op::Reshape { .. }) && b.shape(node.inputs[0]) == from,
        None => b.constant(id).is_some(),
    };
    if !inputs.iter().all(follows) || op.output_shape(&b.shapes(inputs))? != to {
        return Ok(None);
    }
    let mut sources = Vec::new();
    for &id in inputs {
        let Some(shape) = before_reshape(b.shape(id), &from, &to) else { return Ok(None) };
        sources.push(push(b, &Op::Reshape { shape }, &[id])?);
    }
    let result = b.push(op.clone(), &sources)?;
    b.reshape(result, to).map(Some)
}
