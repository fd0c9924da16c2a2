//! Finds `Length`, `Norm`, `Gelu`, `Attention` and `Linear` where a file writes them as several simpler operators.
//! Only this module knows those patterns, which include the ones that this crate's export writes.

mod attention;
mod gelu;
mod norm;

use report::Result;

pub use attention::join_attentions;

use crate::rebuild::rebuild;
use crate::{Binary, Builder, Graph, Op, Unary, ValueId};

/// Replaces each subgraph that spells out a `Length`, `Norm`, `Gelu`, `Attention` or `Linear` by the operator itself.
pub fn operators(graph: &Graph) -> Result<Graph> {
    let whole = rebuild(graph, |b, node, inputs| {
        let y = b.push(node.op.clone(), inputs)?;
        for rule in [norm::length, norm::normalisation, gelu::rule, attention::rule, linear] {
            if let Some(found) = rule(b, y)? {
                return Ok(Some(found));
            }
        }
        Ok(Some(y))
    })?;
    rebuild(&whole, |b, node, inputs| norm::sum_of_squares(b, &node.op, inputs))
}

/// Replaces `y` by one `Linear` on a tensor of any rank, if `y` is computed by flattening that tensor's leading
/// axes, applying a `Linear` to the matrix, and restoring the axes.
fn linear(b: &mut Builder, y: ValueId) -> Result<Option<ValueId>> {
    let before_reshape =
        |id| b.producer(id).filter(|node| matches!(node.op, Op::Reshape { .. })).map(|node| node.inputs[0]);
    let Some([rows, weights, bias]) = before_reshape(y).and_then(|product| b.operands(product, &Op::Linear))
    else {
        return Ok(None);
    };
    let Some(x) = before_reshape(rows) else { return Ok(None) };
    match (b.shape(x), b.shape(y)) {
        ([before @ .., depth], [after @ .., _])
            if before == after && before.len() > 1 && *depth == b.shape(weights)[1] =>
        {
            b.push(Op::Linear, &[x, weights, bias]).map(Some)
        }
        _ => Ok(None),
    }
}

impl Builder {
    /// If `y` is a scaled value, perhaps reshaped or transposed afterwards: rebuilds it without the factor.
    /// Returns the new value and the factor.
    pub(crate) fn unscaled(&mut self, y: ValueId) -> Result<Option<(ValueId, f32)>> {
        let Some(node) = self.producer(y).filter(|node| node.op.rearranges()).cloned() else {
            return Ok(self.scaled(y).filter(|&(x, _)| self.shape(x) == self.shape(y)));
        };
        let Some((x, factor)) = self.unscaled(node.inputs[0])? else { return Ok(None) };
        Ok(Some((self.push(node.op, &[x])?, factor)))
    }
}

impl Graph {
    /// The two inputs of the `function` that computes `y`, in both orders.
    fn either_way(&self, y: ValueId, function: Binary) -> impl Iterator<Item = [ValueId; 2]> + use<> {
        self.operands(y, &Op::Binary(function)).into_iter().flat_map(|[a, b]| [[a, b], [b, a]])
    }

    /// Matches `y = function(x, number)`, with the operands in either order. Returns `x` and the constant number.
    pub(crate) fn with_constant(&self, y: ValueId, function: Binary) -> Option<(ValueId, f32)> {
        self.either_way(y, function).find_map(|[x, other]| Some((x, self.number(other)?)))
    }

    /// `x` and the factor, if `y` is `x` multiplied or divided by a number.
    pub(crate) fn scaled(&self, y: ValueId) -> Option<(ValueId, f32)> {
        self.with_constant(y, Binary::Mul).or_else(|| {
            let [x, divisor] = self.operands(y, &Op::Binary(Binary::Div))?;
            Some((x, 1.0 / self.number(divisor)?))
        })
    }

    /// Matches `y = x + number` or `y = max(x, number)`. Returns `Add` or `Max`, then `x` and the number.
    pub(crate) fn guarded(&self, y: ValueId) -> Option<(Binary, ValueId, f32)> {
        let node = self.producer(y)?;
        match node.op {
            Op::Unary(Unary::Relu) => Some((Binary::Max, node.inputs[0], 0.0)),
            Op::Unary(Unary::Clip { min, max: f32::MAX }) => Some((Binary::Max, node.inputs[0], min)),
            Op::Binary(function @ (Binary::Add | Binary::Max)) => {
                self.with_constant(y, function).map(|(x, number)| (function, x, number))
            }
            _ => None,
        }
    }
}
