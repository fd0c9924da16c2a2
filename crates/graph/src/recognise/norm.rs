//! Sums of squares, their roots, and the normalisations that divide by those.

use report::Result;

use crate::Binary::{Add, Div, Max, Mul, Sub};
use crate::{Builder, DType, Graph, Op, Reduction, Unary, ValueId};

/// How many nodes may lie between the squares and the root.
const MAX_DEPTH: usize = 8;

/// Replaces `y` by a `Length` if it is the root of a sum or mean of squares.
pub(super) fn length(b: &mut Builder, y: ValueId) -> Result<Option<ValueId>> {
    b.operands(y, &Op::Unary(Unary::Sqrt)).map_or(Ok(None), |[x]| root(b, x, 0.0, MAX_DEPTH))
}

/// Builds `sqrt(x + epsilon)` from a `Length`, or returns `None` if `x` does not come from a sum of squares.
/// The search goes back through at most `depth` nodes.
fn root(b: &mut Builder, x: ValueId, epsilon: f32, depth: usize) -> Result<Option<ValueId>> {
    if depth == 0 {
        return Ok(None);
    }
    let Some(node) = b.producer(x).cloned() else { return Ok(None) };
    if let Some((function, inner, number)) = b.guarded(x).filter(|&(.., number)| number >= 0.0) {
        let found = root(b, inner, if function == Add { epsilon + number } else { epsilon }, depth - 1)?;
        return match found {
            Some(length) if function == Max && number > 0.0 => {
                b.with_number(Max, length, (number + epsilon).sqrt()).map(Some)
            }
            other => Ok(other),
        };
    }
    if let Some((inner, factor)) = b.scaled(x).filter(|&(_, factor)| factor > 0.0 && factor.is_normal()) {
        let found = root(b, inner, epsilon / factor, depth - 1)?;
        return found.map(|length| b.with_number(Mul, length, factor.sqrt())).transpose();
    }
    if let Some((base, axes)) = variance(b, x) {
        let centred = b.centred(base, &axes)?;
        return b.push(Op::Length { axes, mean: true, epsilon }, &[centred]).map(Some);
    }
    let inner = node.inputs[0];
    match node.op {
        Op::Reduce { axes, reduction: reduction @ (Reduction::Sum | Reduction::Mean) } => {
            // If the terms are themselves sums of squares, each term is the square of its own `Length`.
            let base =
                squared(b, inner).map_or_else(|| root(b, inner, 0.0, depth - 1), |base| Ok(Some(base)))?;
            let length = Op::Length { axes, mean: reduction == Reduction::Mean, epsilon };
            base.map(|base| b.push(length, &[base])).transpose()
        }
        op if op.rearranges() => {
            root(b, inner, epsilon, depth - 1)?.map(|length| b.push(op, &[length])).transpose()
        }
        _ => Ok(None),
    }
}

/// Rewrites a sum of squares that has no root as the square of a `Length`. Its terms then never pass through fp16.
pub(super) fn sum_of_squares(b: &mut Builder, op: &Op, inputs: &[ValueId]) -> Result<Option<ValueId>> {
    let Op::Reduce { axes, reduction: reduction @ (Reduction::Sum | Reduction::Mean) } = op else {
        return Ok(None);
    };
    let Some(base) = squared(b, inputs[0]) else { return Ok(None) };
    // Integers are left alone, because a root followed by a square would not give the exact integer back.
    if b.dtype(b.before_cast(base)) != DType::Float {
        return Ok(None);
    }
    let length = b.push(
        Op::Length { axes: axes.clone(), mean: *reduction == Reduction::Mean, epsilon: 0.0 },
        &[base],
    )?;
    b.binary(Mul, length, length).map(Some)
}

/// Replaces `y` by a `Norm` if it is a value divided by its root mean square, or multiplied by the reciprocal.
pub(super) fn normalisation(b: &mut Builder, y: ValueId) -> Result<Option<ValueId>> {
    let times_reciprocal = b.either_way(y, Mul).find_map(|[x, reciprocal]| {
        let [one, divisor] = b.operands(reciprocal, &Op::Binary(Div))?;
        (b.number(one) == Some(1.0)).then_some([x, divisor])
    });
    let Some([x, divisor]) = b.operands(y, &Op::Binary(Div)).or(times_reciprocal) else { return Ok(None) };
    let Some(node) = b.producer(divisor).cloned() else { return Ok(None) };
    let Op::Length { axes, mean: true, epsilon } = node.op else { return Ok(None) };
    // Some models take the mean away twice, once for each side of the division.
    let (x, centre) = match [x, node.inputs[0]].map(|side| uncentred(b, side, &axes)) {
        [Some(above), Some(below)] if above == below => (above, true),
        _ if x == node.inputs[0] => (x, false),
        _ => return Ok(None),
    };
    b.push(Op::Norm { axes, centre, epsilon }, &[x]).map(Some)
}

/// Matches `y = x * x` and returns `x`.
fn squared(graph: &Graph, y: ValueId) -> Option<ValueId> {
    graph.operands(y, &Op::Binary(Mul)).filter(|[a, b]| a == b).map(|[x, _]| x)
}

/// Matches `y = mean(x)` and returns `x` and the axes of the mean.
fn averaged(graph: &Graph, y: ValueId) -> Option<(ValueId, &[usize])> {
    let node = graph.producer(y)?;
    let Op::Reduce { axes, reduction: Reduction::Mean } = &node.op else { return None };
    Some((node.inputs[0], axes))
}

/// Matches `y = x - mean(x)`, with the mean along `axes`, and returns `x`.
fn uncentred(graph: &Graph, y: ValueId, axes: &[usize]) -> Option<ValueId> {
    let [x, mean] = graph.operands(y, &Op::Binary(Sub))?;
    (averaged(graph, mean)? == (x, axes)).then_some(x)
}

/// `x` and the axes, if `y` is `mean(x²) - mean(x)²`, as Flax and Keras write a variance.
fn variance(graph: &Graph, y: ValueId) -> Option<(ValueId, Vec<usize>)> {
    let [mean_square, squared_mean] = graph.operands(y, &Op::Binary(Sub))?;
    let (squares, axes) = averaged(graph, mean_square)?;
    let x = squared(graph, squares)?;
    (averaged(graph, squared(graph, squared_mean)?)? == (x, axes)).then(|| (x, axes.to_vec()))
}
