//! The bounds of each operator's result, given those of its inputs.

use super::Bounds;
use crate::{Binary, Graph, Op, Pooling, Reduction, Unary, ValueId};

/// A lower bound on GELU, whose minimum is about -0.17004 in both the erf and the tanh form.
const GELU_MIN: f64 = -0.171;

/// The bounds of result number `index` of `op`. Its inputs are the values `ids`, and their bounds are `inputs`.
pub(super) fn result(graph: &Graph, op: &Op, ids: &[ValueId], inputs: &[Bounds], index: usize) -> Bounds {
    let x = inputs[0];
    let shape = graph.shape(ids[0]);
    let count = |axes: &[usize]| axes.iter().map(|&axis| shape[axis] as f64).product::<f64>();
    let including = |number: f32| x.union(Bounds::around([number.into()]));
    match *op {
        Op::Unary(function) => unary(function, x),
        Op::Binary(Binary::Mul) if ids[0] == ids[1] => x.map_sides(|x| x * x),
        Op::Binary(function) => match modulus(graph, function, ids) {
            Some(modulus) => including(0.0).clamp_to(Bounds::new(1.0 - modulus, modulus - 1.0)),
            None => binary(function, x, inputs[1]),
        },
        Op::Select => inputs[1].union(inputs[2]),
        Op::Concat { .. } => inputs.iter().copied().fold(x, Bounds::union),
        Op::Pad { value, .. } => including(value),
        Op::Conv { window, .. } if window != window.unpadded() => weighted(graph, ids, including(0.0)),
        Op::Conv { .. } | Op::Linear => weighted(graph, ids, x),
        Op::MatMul => product(x, inputs[1]).map(|term| term * count(&[shape.len() - 1])),
        Op::Pool { window, pooling: Pooling::Mean } if window != window.unpadded() => including(0.0),
        Op::GridSample { .. } => including(0.0),
        Op::Softmax { .. } => Bounds::UNIT,
        Op::Attention { .. } => inputs[2],
        Op::Norm { ref axes, epsilon, .. } if epsilon >= 0.0 => {
            Bounds::new(-1.0, 1.0).map(|x| x * count(axes).sqrt())
        }
        Op::Norm { .. } => Bounds::ANY,
        Op::Length { ref axes, mean, epsilon } => {
            let terms = if mean { 1.0 } else { count(axes) };
            x.map_sides(|x| (terms * x * x + f64::from(epsilon)).max(0.0).sqrt())
        }
        Op::Reduce { ref axes, reduction: Reduction::Sum } => x.map(|x| x * count(axes)),
        Op::Reduce { ref axes, reduction: Reduction::Prod } if x.min >= 0.0 => x.map(|x| x.powf(count(axes))),
        Op::Reduce { reduction: Reduction::Prod, .. } => Bounds::ANY,
        Op::TopK { .. } if index == 0 => x,
        Op::ArgMax { axis } | Op::TopK { axis, .. } => Bounds::new(0.0, count(&[axis]) - 1.0),
        Op::Cast { .. }
        | Op::Pool { .. }
        | Op::Resize { .. }
        | Op::Reduce { .. }
        | Op::Slice { .. }
        | Op::Gather { .. }
        | Op::GatherElements { .. }
        | Op::Reshape { .. }
        | Op::Transpose { .. }
        | Op::Expand { .. } => x,
    }
}

/// The bounds of `function` of a number within `x`.
fn unary(function: Unary, x: Bounds) -> Bounds {
    let apply = |x: f64| f64::from(function.apply(x as f32));
    match function {
        Unary::Sin | Unary::Cos => Bounds::new(-1.0, 1.0),
        Unary::IsNaN | Unary::IsInf { .. } => Bounds::UNIT,
        Unary::Gelu { .. } => Bounds::new(if x.min < 0.0 { GELU_MIN } else { 0.0 }, x.max.max(0.0)),
        Unary::Log | Unary::Sqrt => x.clamp_to(Bounds::NOT_NEGATIVE).map(apply),
        // A limit of `f32::MAX` or `f32::MIN` means that the clip has no limit on that side.
        Unary::Clip { min, max: f32::MAX } => x.map(|x| x.max(min.into())),
        Unary::Clip { min: f32::MIN, max } => x.map(|x| x.min(max.into())),
        _ => x.map_sides(apply),
    }
}

/// The bounds of `function` of a number within `a` and a number within `b`.
fn binary(function: Binary, a: Bounds, b: Bounds) -> Bounds {
    match function {
        Binary::Add => Bounds::around([a.min + b.min, a.max + b.max]),
        Binary::Sub => Bounds::around([a.min - b.max, a.max - b.min]),
        Binary::Mul => product(a, b),
        Binary::Div if b.min >= 0.0 => product(a, b.map(|b| 1.0 / b.abs())),
        Binary::Div if b.max <= 0.0 => product(a, b.map(|b| -1.0 / b.abs())),
        Binary::Quotient if !b.holds(0.0) => a.combine(b, |a, b| (a / b).trunc()),
        Binary::Pow if a.min >= 0.0 => a.map(f64::abs).combine(b, f64::powf),
        Binary::Pow if b.min == b.max && b.min > 0.0 && b.min.fract() == 0.0 => {
            a.map_sides(|a| a.powf(b.min))
        }
        // A fractional power of a negative number is NaN, so no result is negative.
        Binary::Pow if b.min == b.max && b.min.fract() != 0.0 => Bounds::NOT_NEGATIVE,
        Binary::Div | Binary::Quotient | Binary::Pow => Bounds::ANY,
        Binary::Max => a.combine(b, f64::max),
        Binary::Min => a.combine(b, f64::min),
        Binary::PRelu => a.map(|a| a.max(0.0)).union(product(a.map(|a| a.min(0.0)), b)),
        Binary::Greater | Binary::Equal => Bounds::UNIT,
    }
}

/// `a * b`, where an infinite bound stands for a large finite number, so that 0 times it is 0.
fn times(a: f64, b: f64) -> f64 {
    if a == 0.0 || b == 0.0 { 0.0 } else { a * b }
}

/// The bounds of the product of a number within `a` and a number within `b`.
fn product(a: Bounds, b: Bounds) -> Bounds {
    a.combine(b, times)
}

/// The bounds of the result of a convolution or fully connected layer whose input lies within `x`.
/// `ids` are the layer's input, weights and bias.
fn weighted(graph: &Graph, ids: &[ValueId], x: Bounds) -> Bounds {
    let Some(weights) = graph.constant(ids[1]) else { return Bounds::ANY };
    let Some(bias) = graph.constant(ids[2]) else { return Bounds::ANY };
    if x == Bounds::ANY {
        return Bounds::ANY;
    }
    let weights = weights.peek();
    let ends = weights.chunks(weights.len() / bias.len()).zip(bias.iter()).flat_map(|(filter, &bias)| {
        let [positive_sum, negative_sum] =
            [f32::max, f32::min].map(|side| filter.iter().map(|&w| f64::from(side(w, 0.0))).sum());
        // A filter's result is least where positive weights meet the least input and negative weights the greatest.
        // It is greatest the other way round.
        [(x.min, x.max), (x.max, x.min)]
            .map(|(a, b)| f64::from(bias) + times(positive_sum, a) + times(negative_sum, b))
    });
    Bounds::around(ends)
}

/// `|n|`, if `function` applied to `ids` is the remainder `x - x / n * n` for a constant `n`.
fn modulus(graph: &Graph, function: Binary, ids: &[ValueId]) -> Option<f64> {
    if function != Binary::Sub {
        return None;
    }
    let [x, multiple] = [ids[0], ids[1]].map(|id| graph.before_cast(id));
    let [quotient, n] = graph.operands(multiple, &Op::Binary(Binary::Mul))?;
    let [dividend, divisor] = graph.operands(graph.before_cast(quotient), &Op::Binary(Binary::Quotient))?;
    let n = graph.number(n)?;
    let is_remainder = graph.before_cast(dividend) == x && graph.number(divisor) == Some(n);
    is_remainder.then_some(n.abs().into())
}
