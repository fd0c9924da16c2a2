//! Translates the normalisation operators.

use report::{Result, ensure};

use super::call::{self, Call, Handler, Item};
use crate::Binary::{Add, Div, Max, Mul, Pow, Sub};
use crate::{Op, Pooling, Reduction, Unary, ValueId, Window};

/// The handler of the ONNX `operator`, if this file translates it.
pub(super) fn find(operator: &str) -> Option<Handler> {
    Some(match operator {
        "BatchNormalization" => batch,
        "InstanceNormalization" | "GroupNormalization" => group,
        "LayerNormalization" | "RMSNormalization" => layer,
        "MeanVarianceNormalization" => mean_variance,
        "LpNormalization" => unit_length,
        "LRN" => local_response,
        _ => return None,
    })
}

/// Input `index`, shaped to line up with axis 1 of a tensor of `rank` axes.
fn per_channel(call: &mut Call, index: usize, rank: usize) -> Result<ValueId> {
    let id = call.float(index)?;
    let mut shape = call.b.shape(id).to_vec();
    ensure!(rank >= 2 && shape.len() < rank, Input, "input {index} has shape {shape:?}");
    shape.resize(rank - 1, 1);
    call.b.reshape(id, shape)
}

/// `BatchNormalization`, as a scale and a shift.
fn batch(call: &mut Call) -> Result<Vec<Item>> {
    let training =
        call.flag("training_mode", false) || call.node.output.iter().skip(1).any(|name| !name.is_empty());
    // With `spatial = 0` the statistics have more axes, which `per_channel` keeps.
    let spatial = call.flag("spatial", true);
    let x = call.float(0)?;
    let rank = call.shape(0)?.len();
    let epsilon = call.number("epsilon", 1e-5);
    // NFNet and BiT standardise their constant weights in training mode. Any other use of that mode is a mistake.
    let meant = !training || spatial && call.b.constant(x).is_some();
    ensure!(meant, Unsupported, "it is in training mode; call `model.eval()` before the export");
    let gain = per_channel(call, 1, rank)?;
    let bias = per_channel(call, 2, rank)?;
    let (mean, variance) = if training {
        let axes: Vec<usize> = (0..rank).filter(|&axis| axis != 1).collect();
        let mean = call.b.reduce(Reduction::Mean, x, &axes)?;
        let centred = call.b.binary(Sub, x, mean)?;
        let square = call.b.binary(Mul, centred, centred)?;
        (mean, call.b.reduce(Reduction::Mean, square, &axes)?)
    } else {
        (per_channel(call, 3, rank)?, per_channel(call, 4, rank)?)
    };
    let variance = call.b.with_number(Add, variance, epsilon)?;
    let deviation = call.b.unary(Unary::Sqrt, variance)?;
    let scale = call.b.binary(Div, gain, deviation)?;
    let offset = call.b.binary(Mul, mean, scale)?;
    let shift = call.b.binary(Sub, bias, offset)?;
    let scaled = call.b.binary(Mul, x, scale)?;
    let y = call.b.binary(Add, scaled, shift)?;
    call.done(y)
}

/// `InstanceNormalization` and `GroupNormalization`.
fn group(call: &mut Call) -> Result<Vec<Item>> {
    let x = call.float(0)?;
    let shape = call.shape(0)?;
    let epsilon = call.number("epsilon", 1e-5);
    ensure!(shape.len() >= 2 && !shape.contains(&0), Input, "its input has shape {shape:?}");
    let groups = call.positive("num_groups", shape[1] as i64)?;
    ensure!(
        shape[1].is_multiple_of(groups),
        Input,
        "{} channels do not split into {groups} groups",
        shape[1]
    );
    let split = if groups == shape[1] {
        shape.clone()
    } else {
        vec![shape[0], groups, shape[1] / groups, shape[2..].iter().product()]
    };
    let axes: Vec<usize> = (2..split.len()).collect();
    let grouped = call.b.reshape(x, split.clone())?;
    let normal = call.b.push(Op::Norm { axes, centre: true, epsilon }, &[grouped])?;
    // Opset 18 has one gain for each group, opset 21 one for each channel.
    let frame = if call.shape(1)? == [groups] { split } else { shape.clone() };
    let gain = per_channel(call, 1, frame.len())?;
    let bias = per_channel(call, 2, frame.len())?;
    let y = call.b.reshape(normal, frame)?;
    let y = call.b.binary(Mul, y, gain)?;
    let y = call.b.binary(Add, y, bias)?;
    let y = call.b.reshape(y, shape)?;
    call.done(y)
}

/// `LayerNormalization` and `RMSNormalization`.
fn layer(call: &mut Call) -> Result<Vec<Item>> {
    let x = call.float(0)?;
    let rank = call.shape(0)?.len();
    let epsilon = call.number("epsilon", 1e-5);
    let axes: Vec<usize> = (call.axis(-1, rank)?..rank).collect();
    let centre = call.node.op_type != "RMSNormalization";
    let normal = call.b.push(Op::Norm { axes: axes.clone(), centre, epsilon }, &[x])?;
    let mut y = normal;
    // Apply the gain, which is input 1, and the optional bias, which is input 2, unless they change nothing.
    for (index, function, neutral) in [(1, Mul, 1.0), (2, Add, 0.0)] {
        if index == 1 || call.has(index) {
            let operand = call.float(index)?;
            let is_neutral = call.b.constant(operand).is_some_and(|data| data.iter().all(|&x| x == neutral));
            y = if is_neutral { y } else { call.b.binary(function, y, operand)? };
        }
    }
    if call.node.output.len() == 1 {
        return call.done(y);
    }
    let mean = call.b.reduce(Reduction::Mean, x, &axes)?;
    let centred = call.b.binary(Sub, x, mean)?;
    let deviation = call.b.push(Op::Length { axes, mean: true, epsilon }, &[centred])?;
    let one = call.b.scalar(1.0);
    let inverse = call.b.binary(Div, one, deviation)?;
    Ok([call.done(y)?, call.done(mean)?, call.done(inverse)?].concat())
}

/// `MeanVarianceNormalization`.
fn mean_variance(call: &mut Call) -> Result<Vec<Item>> {
    let axes = call::axes(&call.ints("axes").unwrap_or(vec![0, 2, 3]), call.shape(0)?.len())?;
    let x = call.float(0)?;
    let y = call.b.push(Op::Norm { axes, centre: true, epsilon: 1e-18 }, &[x])?;
    call.done(y)
}

/// `LpNormalization`.
fn unit_length(call: &mut Call) -> Result<Vec<Item>> {
    let x = call.float(0)?;
    let axis = call.axis(-1, call.shape(0)?.len())?;
    let euclidean = call.int("p", 2) == 2;
    let terms = if euclidean { call.b.binary(Mul, x, x)? } else { call.b.unary(Unary::Abs, x)? };
    let sum = call.b.reduce(Reduction::Sum, terms, &[axis])?;
    let length = if euclidean { call.b.unary(Unary::Sqrt, sum)? } else { sum };
    let length = call.b.with_number(Max, length, f32::MIN_POSITIVE)?;
    let y = call.b.binary(Div, x, length)?;
    call.done(y)
}

/// `LRN`. The sum over neighbouring channels is a pool, once the channels are reshaped to be the height.
fn local_response(call: &mut Call) -> Result<Vec<Item>> {
    let x = call.float(0)?;
    let shape = call.shape(0)?;
    let size = call.positive("size", 0)?;
    ensure!(shape.len() >= 2, Input, "its input has shape {shape:?}");
    let alpha = call.number("alpha", 1e-4);
    let beta = call.number("beta", 0.75);
    let bias = call.number("bias", 1.0);
    let window = Window { before: [(size - 1) / 2, 0], after: [size / 2, 0], ..Window::dense([size, 1]) };
    // Multiplying by `alpha` before squaring keeps the square within the range of fp16.
    let scaled = call.b.with_number(Mul, x, alpha)?;
    let square = call.b.binary(Mul, scaled, x)?;
    let column = call.b.reshape(square, [shape[0], 1, shape[1], shape[2..].iter().product()])?;
    let mean = call.b.push(Op::Pool { window, pooling: Pooling::Mean }, &[column])?;
    let mean = call.b.reshape(mean, shape)?;
    let base = call.b.with_number(Add, mean, bias)?;
    let divisor = call.b.with_number(Pow, base, beta)?;
    let y = call.b.binary(Div, x, divisor)?;
    call.done(y)
}
