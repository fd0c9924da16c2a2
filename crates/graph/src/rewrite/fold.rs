//! Folds padding and per-channel constants into convolutions and fully connected layers.

use report::Result;

use crate::{Binary, Builder, Op, ValueId};

/// Folds `op` together with the node that computes one of its inputs, and returns the result. `None` if it cannot.
/// `is_only_reader` says of each input whether `op` is its only reader.
pub(super) fn rule(
    b: &mut Builder,
    op: &Op,
    inputs: &[ValueId],
    is_only_reader: &[bool],
) -> Result<Option<ValueId>> {
    match *op {
        Op::Conv { mut window, groups } => {
            let Some(pad) = b.producer(inputs[0]) else { return Ok(None) };
            let Op::Pad { before, after, value: 0.0 } = &pad.op else { return Ok(None) };
            let ([0, 0, top, left], [0, 0, bottom, right]) = (&before[..], &after[..]) else {
                return Ok(None);
            };
            window.before = [window.before[0] + top, window.before[1] + left];
            window.after = [window.after[0] + bottom, window.after[1] + right];
            b.push(Op::Conv { window, groups }, &[pad.inputs[0], inputs[1], inputs[2]]).map(Some)
        }
        Op::Binary(function @ (Binary::Add | Binary::Mul))
            if is_only_reader[1] && b.constant(inputs[0]).is_some() =>
        {
            into_layer(b, function, inputs[1], inputs[0])
        }
        Op::Binary(function @ (Binary::Add | Binary::Sub | Binary::Mul | Binary::Div))
            if is_only_reader[0] =>
        {
            into_layer(b, function, inputs[0], inputs[1])
        }
        _ => Ok(None),
    }
}

/// Folds `function(x, constant)` into the weights and bias of the layer that computes `x`.
/// `None` unless that layer is a convolution or a `Linear`, and `constant` varies by channel only.
fn into_layer(b: &mut Builder, function: Binary, x: ValueId, constant: ValueId) -> Result<Option<ValueId>> {
    let Some(layer) = b.producer(x).cloned() else { return Ok(None) };
    let Some(numbers) = b.constant(constant).cloned() else { return Ok(None) };
    let axis = match layer.op {
        Op::Conv { .. } => 1,
        Op::Linear => b.shape(x).len() - 1,
        _ => return Ok(None),
    };
    let channels = b.shape(x)[axis];
    if numbers.len() != b.shape(constant)[axis] || numbers.len() > channels {
        return Ok(None);
    }
    // An infinite factor would turn a weight of 0 into NaN.
    if numbers.iter().any(|&number| !function.apply(1.0, number).is_finite()) {
        return Ok(None);
    }
    let mut changed = |id: ValueId| {
        b.derived(b.shape(id).to_vec(), &[id, constant], move |sources| {
            let rows = sources[0].chunks(sources[0].len() / channels).zip(sources[1].iter().cycle());
            rows.flat_map(|(row, &number)| row.iter().map(move |&x| function.apply(x, number))).collect()
        })
    };
    let weights = if matches!(function, Binary::Mul | Binary::Div) {
        changed(layer.inputs[1])
    } else {
        layer.inputs[1]
    };
    let bias = changed(layer.inputs[2]);
    b.set_name(&layer.name);
    b.push(layer.op, &[layer.inputs[0], weights, bias]).map(Some)
}
