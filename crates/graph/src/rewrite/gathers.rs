//! Turns rearrangements that would take several copies into one gather with constant positions.
//!
//! A GPU does that gather in one kernel, which also applies the element-wise operators after it.
//! A token is the vector along a tensor's last axis, as in a transformer.

use std::collections::{HashMap, HashSet};

use report::Result;

use super::rebuild;
use crate::{Binary, Builder, DType, Graph, Node, Op, Tensor, Unary, ValueId, strides};

/// The most tokens in a tensor whose shuffles are tracked. Tracking takes one constant element for each token.
const MOST_TOKENS: usize = 1 << 20;

/// `graph` with a gather for each shuffle of whole tokens, and for each rotation of pairs of channels.
pub fn join_moves(graph: &Graph) -> Result<Graph> {
    let tokens = token_tensors(graph);
    let mut shuffles: HashMap<ValueId, Shuffle> = HashMap::new();
    rebuild(graph, |b, node, inputs| {
        if let Some(rotated) = rotation(b, &node.op, inputs)? {
            return Ok(Some(rotated));
        }
        let Some(op) = on_positions(graph, node) else { return Ok(None) };
        let mut parts = Vec::new();
        for (old, &new) in node.inputs.iter().zip(inputs) {
            match shuffles.get(old) {
                Some(&shuffle) => parts.push(shuffle),
                None if tokens.contains(old) => parts.push(Shuffle::identity(b, new)),
                None => return Ok(None),
            }
        }
        let source = parts[0].source;
        if parts.iter().any(|part| part.source != source) {
            return Ok(None);
        }
        let positions = b.push(op, &parts.iter().map(|part| part.positions).collect::<Vec<_>>())?;
        let shuffle = Shuffle { source, positions };
        shuffles.insert(node.output(), shuffle);
        if shuffle.is_strided(b) { Ok(None) } else { shuffle.gather(b, graph.shape(node.output())).map(Some) }
    })
}

/// The results of layers that work along the last axis, and what is computed from those element by element.
/// The last axis of such a tensor is contiguous, so each token can move as a whole.
fn token_tensors(graph: &Graph) -> HashSet<ValueId> {
    let mut tokens = HashSet::new();
    for node in graph.nodes() {
        let shape = graph.shape(node.output());
        let Some((_, leading)) = shape.split_last() else { continue };
        let has_tokens = match &node.op {
            Op::Linear => true,
            Op::Norm { axes, .. } => *axes == [leading.len()],
            op => op.is_pointwise() && node.inputs.iter().any(|id| tokens.contains(id)),
        };
        if has_tokens && leading.iter().product::<usize>() <= MOST_TOKENS {
            tokens.insert(node.output());
        }
    }
    tokens
}

/// If `node` only moves whole tokens, the operator that moves their positions in the same way.
/// A tensor of positions has the tokens' shape, with a last axis of length 1.
fn on_positions(graph: &Graph, node: &Node) -> Option<Op> {
    let (&channels, leading) = graph.shape(node.output()).split_last()?;
    if graph.shape(node.inputs[0]).last() != Some(&channels) {
        return None;
    }
    let shape = [leading, &[1]].concat();
    match &node.op {
        Op::Reshape { .. } => Some(Op::Reshape { shape }),
        Op::Slice { starts, steps, .. } => {
            Some(Op::Slice { starts: starts.clone(), steps: steps.clone(), shape })
        }
        Op::Transpose { perm } if perm[leading.len()] == leading.len() => Some(node.op.clone()),
        Op::Concat { axis } if *axis < leading.len() => Some(node.op.clone()),
        _ => None,
    }
}

/// Tokens of one tensor in another order, such as the shifted windows of a Swin transformer.
#[derive(Clone, Copy)]
struct Shuffle {
    source: ValueId,
    /// A constant with the position in `source` of each token.
    positions: ValueId,
}

impl Shuffle {
    /// The tokens of `source` in their own order.
    fn identity(b: &mut Builder, source: ValueId) -> Self {
        let leading = &b.shape(source)[..b.shape(source).len() - 1];
        let positions = (0..leading.iter().product::<usize>()).map(|position| position as f32).collect();
        let positions = Tensor::new([leading, &[1]].concat(), positions);
        Self { source, positions: b.typed(positions, DType::Int) }
    }

    /// Whether the positions rise evenly along each axis, so that strides can express the shuffle without a copy.
    fn is_strided(&self, graph: &Graph) -> bool {
        let positions = graph.constant(self.positions).expect("it was computed from constants");
        let shape = graph.shape(self.positions);
        shape.iter().zip(strides(shape)).filter(|(len, _)| **len > 1).all(|(&len, stride)| {
            let step = positions[stride] - positions[0];
            let mut later = (0..positions.len()).filter(|at| at / stride % len > 0);
            step > 0.0 && later.all(|at| positions[at] - positions[at - stride] == step)
        })
    }

    /// Builds the shuffled tensor, which has `shape`, as one gather of the source's tokens.
    fn gather(&self, b: &mut Builder, shape: &[usize]) -> Result<ValueId> {
        let channels = shape[shape.len() - 1];
        let count = b.shape(self.source).iter().product::<usize>() / channels;
        let rows = b.reshape(self.source, [count, channels])?;
        let positions = b.reshape(self.positions, [shape.iter().product::<usize>() / channels])?;
        let gathered = b.push(Op::Gather { axis: 0 }, &[rows, positions])?;
        b.reshape(gathered, shape)
    }
}

/// Rewrites the rotation in a rotary position embedding as a gather and a product with signs.
/// Exporters write it as a concatenation of slices of one tensor, some of them negated.
/// `None` unless `op` on `parts` is such a concatenation.
fn rotation(b: &mut Builder, op: &Op, parts: &[ValueId]) -> Result<Option<ValueId>> {
    let &Op::Concat { axis } = op else { return Ok(None) };
    let mut positions = Vec::new();
    let mut signs = Vec::new();
    let mut common = None;
    for &part in parts {
        let (slice, sign) = b.operands(part, &Op::Unary(Unary::Neg)).map_or((part, 1.0), |[x]| (x, -1.0));
        let Some(Node { op: Op::Slice { starts, steps, shape }, inputs, .. }) = b.producer(slice) else {
            return Ok(None);
        };
        positions.extend((0..shape[axis]).map(|at| starts[axis] + at * steps[axis]));
        signs.resize(positions.len(), sign);
        let with = |values: &[usize], value: usize| [&values[..axis], &[value], &values[axis + 1..]].concat();
        let length = b.shape(inputs[0])[axis];
        let whole = Op::Slice { starts: with(starts, 0), steps: with(steps, 1), shape: with(shape, length) };
        let origin = (inputs[0], whole);
        if *common.get_or_insert_with(|| origin.clone()) != origin {
            return Ok(None);
        }
    }
    let Some((source, whole)) = common else { return Ok(None) };
    if !signs.contains(&-1.0) {
        return Ok(None);
    }
    let mut shape = vec![1; b.shape(source).len()];
    shape[axis] = signs.len();
    let signs = b.tensor(Tensor::new(shape, signs));
    let whole = b.push(whole, &[source])?;
    let gathered = b.gather(whole, axis, positions)?;
    b.binary(Binary::Mul, gathered, signs).map(Some)
}
