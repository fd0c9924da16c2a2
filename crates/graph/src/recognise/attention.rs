//! Attention: a softmax between two matrix products.

use report::Result;

use crate::op::swap_last_two;
use crate::rebuild::rebuild;
use crate::rewrite::layout;
use crate::{Binary, Builder, Graph, Op, Unary, ValueId};

/// The most sums and reshapes that are followed from a softmax back to its product.
const MAX_NODES: usize = 5;

/// Builds an `Attention` in place of `y`, if `y` ends the usual form of an attention, with at most one mask.
/// A scale that the model applies to queries or keys stays there, where it keeps the scores within fp16.
pub(super) fn rule(b: &mut Builder, y: ValueId) -> Result<Option<ValueId>> {
    let Some([weights, values]) = b.operands(y, &Op::MatMul) else { return Ok(None) };
    attend(b, weights, values, 1)
}

/// Fuses the attentions that import leaves as separate operators.
/// They are the ones that have their channels first, several masks, or reshapes between the masks.
/// Fusing pays only where an attention is one kernel, so heads larger than `max_head_size` are left alone.
pub fn join_attentions(graph: &Graph, max_head_size: usize) -> Result<Graph> {
    rebuild(graph, |b, node, inputs| {
        let (Op::MatMul, &[left, right]) = (&node.op, inputs) else { return Ok(None) };
        let swap = Op::Transpose { perm: swap_last_two(b.shape(left).len()) };
        let (weights, values, channels_first) = match b.operands(right, &swap) {
            Some([weights]) if softmax_input(b, weights).is_some() => {
                (weights, layout::push(b, &swap, &[left])?, true)
            }
            _ => (left, right, false),
        };
        let Some(y) = attend(b, weights, values, MAX_NODES)? else { return Ok(None) };
        let operands = b.producer(y).map_or(&[][..], |node| &node.inputs[..3]);
        if operands.iter().any(|&id| b.shape(id).last() > Some(&max_head_size)) {
            return Ok(None);
        }
        if channels_first { layout::push(b, &swap, &[y]).map(Some) } else { Ok(Some(y)) }
    })
}

/// What a softmax is taken of: `scale * queries * keys`, plus some masks.
struct Scores {
    queries: ValueId,
    /// The keys, transposed: a column for each key.
    keys: ValueId,
    scale: f32,
    /// The product's shape.
    shape: Vec<usize>,
    /// Each mask, and the shape of the scores where it is added.
    masks: Vec<(ValueId, Vec<usize>)>,
    /// Whether the scores are reshaped between the product and the softmax.
    is_reshaped: bool,
}

impl Scores {
    /// Matches the scores `y`, looking back through at most `max_nodes` sums and reshapes.
    /// A reshape may only regroup the batch axes.
    fn behind(graph: &Graph, y: ValueId, max_nodes: usize) -> Option<Self> {
        let (product, scale) = graph.scaled(y).unwrap_or((y, 1.0));
        if let Some([queries, keys]) = graph.operands(product, &Op::MatMul) {
            let shape = graph.shape(y).to_vec();
            return Some(Self { queries, keys, scale, shape, masks: Vec::new(), is_reshaped: false });
        }
        let max_nodes = max_nodes.checked_sub(1)?;
        let shape = graph.shape(y);
        if let Some([x]) = graph.operands(y, &Op::Reshape { shape: shape.to_vec() }) {
            let keeps_matrices = graph.shape(x).last_chunk::<2>()? == shape.last_chunk()?;
            let scores = if keeps_matrices { Self::behind(graph, x, max_nodes) } else { None };
            return scores.map(|scores| Self { is_reshaped: true, ..scores });
        }
        graph.either_way(y, Binary::Add).find_map(|[x, mask]| {
            let mut scores = Self::behind(graph, x, max_nodes)?;
            scores.masks.push((mask, graph.shape(x).to_vec()));
            Some(scores)
        })
    }

    /// The sum of the masks, in a shape that broadcasts against the product. `None` if there is no mask.
    fn mask(&self, b: &mut Builder) -> Result<Option<ValueId>> {
        let mut sum = None;
        for (mask, added_to) in &self.masks {
            let mut mask = *mask;
            if self.is_reshaped && *added_to != self.shape {
                let matrix = b.shape(mask)[added_to.len() - 2..].to_vec();
                let with_matrix = |shape: &[usize]| [&shape[..shape.len() - 2], &matrix].concat();
                mask = b.push(Op::Expand { shape: with_matrix(added_to) }, &[mask])?;
                mask = b.reshape(mask, with_matrix(&self.shape))?;
            }
            sum = Some(sum.map_or(Ok(mask), |sum| b.binary(Binary::Add, sum, mask))?);
        }
        Ok(sum)
    }
}

/// The input of the softmax, if `y` is a softmax along its last axis.
fn softmax_input(graph: &Graph, y: ValueId) -> Option<ValueId> {
    let [scores] = graph.operands(y, &Op::Softmax { axis: graph.shape(y).len() - 1 })?;
    Some(scores)
}

/// `weights * values` as one `Attention`, if the weights are a softmax at most `max_nodes` nodes after a product.
fn attend(b: &mut Builder, weights: ValueId, values: ValueId, max_nodes: usize) -> Result<Option<ValueId>> {
    let softmax = without_nan(b, weights).unwrap_or(weights);
    let scores = softmax_input(b, softmax).and_then(|scores| Scores::behind(b, scores, max_nodes));
    let Some(scores) = scores else { return Ok(None) };
    // A mask may broadcast the scores to a larger batch than the product has, but not if the scores are also reshaped.
    if scores.is_reshaped && b.shape(softmax) != scores.shape {
        return Ok(None);
    }
    let mask = scores.mask(b)?;
    // The model turns the NaN of a fully masked row into 0, which `Attention` does not do.
    if softmax != weights && mask.is_some_and(|mask| may_hide_a_row(b, mask)) {
        return Ok(None);
    }
    let keys = layout::push(b, &Op::Transpose { perm: swap_last_two(scores.shape.len()) }, &[scores.keys])?;
    let inputs: Vec<ValueId> = [scores.queries, keys, values].into_iter().chain(mask).collect();
    b.push(Op::Attention { scale: scores.scale }, &inputs).map(Some)
}

/// Matches `y = where(isnan(x), 0, x)` and returns `x`. PyTorch writes this for rows that are fully masked.
fn without_nan(graph: &Graph, y: ValueId) -> Option<ValueId> {
    let [is_nan, zero, x] = graph.operands(y, &Op::Select)?;
    (graph.operands(is_nan, &Op::Unary(Unary::IsNaN))? == [x] && graph.number(zero)? == 0.0).then_some(x)
}

/// Whether `mask` might mask out a whole row of scores: it is not a constant, or one of its rows has no finite element.
fn may_hide_a_row(graph: &Graph, mask: ValueId) -> bool {
    let width = graph.shape(mask).last().copied().unwrap_or(1);
    graph.constant(mask).is_none_or(|data| data.chunks(width).any(|row| !row.iter().any(|x| x.is_finite())))
}
