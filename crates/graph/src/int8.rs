//! Finds the layers of a quantised graph that can run in INT8.
//!
//! Import writes quantisation as float operators, because every backend can run those and a release can store them.
//! A layer can run in integers if its input and its weights are both quantised symmetrically to 8 bits.

use report::Result;

use crate::Binary::{Add, Mul, Sub};
use crate::rewrite::{fold_constants, rebuild};
use crate::{Binary, Builder, Element, Graph, Node, Op, Tensor, Unary, ValueId};

/// How far from a whole multiple of its scale a weight may lie, after a few roundings in fp32.
const SLACK: f32 = 1e-3;
/// Saturates to the range of INT8.
const CLIP: Unary = Unary::Clip { min: -128.0, max: 127.0 };

/// `graph` with each symmetric rounding to 8 bits as one [`Unary::Int8`].
pub fn mark(graph: &Graph) -> Result<Graph> {
    let marked = rebuild(graph, |b, node, inputs| {
        let y = b.push(node.op.clone(), inputs)?;
        let Some((quantised, scale)) = rounding(b, y) else { return Ok(Some(y)) };
        // Import may have folded the division by the scale into the preceding layer.
        // In that case, multiply by the scale to get the unquantised value back.
        let x = match b.scaled(quantised) {
            Some((x, gain)) if (gain * scale - 1.0).abs() < 1e-6 && b.shape(x) == b.shape(y) => x,
            _ => b.with_number(Mul, quantised, scale)?,
        };
        b.unary(Unary::Int8 { scale }, x).map(Some)
    })?;
    fold_constants(&marked)
}

/// The number of layers of `graph` that can run in INT8.
pub fn layers(graph: &Graph) -> Result<usize> {
    let marked = mark(graph)?;
    Ok(marked.nodes().iter().filter(|node| weight_scales(&marked, node).is_some()).count())
}

/// Matches `y = clip(round(x), -128, 127) * scale`, with any zero point that cancels. Returns `x` and `scale`.
fn rounding(graph: &Graph, y: ValueId) -> Option<(ValueId, f32)> {
    // Splits `id = function(x, zero_point)` into `x` and the zero point. Any other value has a zero point of 0.
    let shifted = |id: ValueId, function: Binary| {
        let id = graph.before_cast(id);
        let shift = graph.operands(id, &Op::Binary(function));
        let shift = shift.and_then(|[x, zero]| Some((graph.before_cast(x), graph.number(zero)?)));
        shift.unwrap_or((id, 0.0))
    };
    let (quantised, scale) =
        graph.with_constant(y, Mul).filter(|&(_, scale)| scale.is_normal() && scale > 0.0)?;
    let (clipped, zero) = shifted(quantised, Sub);
    let [unclipped] =
        graph.operands(clipped, &Op::Unary(Unary::Clip { min: zero - 128.0, max: zero + 127.0 }))?;
    let (rounded, added) = shifted(unclipped, Add);
    let [x] = graph.operands(rounded, &Op::Unary(Unary::Round))?;
    (added == zero && graph.shape(x) == graph.shape(y)).then_some((x, scale))
}

/// The scale of each output channel's weights, or `None` if `node` is not a layer that can run in INT8.
/// `graph` must have been through [`mark`].
pub(crate) fn weight_scales(graph: &Graph, node: &Node) -> Option<Vec<f32>> {
    if !matches!(node.op, Op::Conv { .. } | Op::Linear) {
        return None;
    }
    // The layer's input must be quantised, with only reshapes, transposes and expansions in between.
    let mut sources =
        std::iter::successors(graph.producer(node.inputs[0]), |node| graph.producer(node.inputs[0]));
    let source = sources.find(|node| !node.op.rearranges())?;
    let Op::Unary(Unary::Int8 { .. }) = source.op else { return None };
    let weights = graph.constant(node.inputs[1])?;
    weights.chunks(weights.len() / graph.shape(node.inputs[1])[0]).map(recover_scale).collect()
}

/// A scale of which each of `weights` is a whole multiple from -128 to 127, or `None` if there is no such scale.
/// Import has multiplied the file's scale into the weights, so it must be recovered.
fn recover_scale(weights: &[f32]) -> Option<f32> {
    let peak = weights.iter().fold(0.0_f32, |peak, weight| peak.max(weight.abs()));
    let fits = |scale: &f32| {
        weights
            .iter()
            .map(|weight| weight / scale)
            .all(|quantised| (quantised - quantised.round()).abs() < SLACK && quantised < 127.5)
    };
    if peak == 0.0 { Some(1.0) } else { (1..=128_u8).rev().map(|levels| peak / f32::from(levels)).find(fits) }
}

/// Rewrites the result of [`mark`] so that each convolution that can run in INT8 takes whole numbers.
/// The convolution's result is then multiplied by the scales of its input and weights.
pub fn in_integers(graph: &Graph) -> Result<Graph> {
    rebuild(graph, |b, node, inputs| match node.op {
        Op::Unary(Unary::Int8 { scale }) => {
            let quantised = b.with_number(Mul, inputs[0], 1.0 / scale)?;
            let quantised = b.unary(Unary::Round, quantised)?;
            let quantised = b.unary(CLIP, quantised)?;
            b.with_number(Mul, quantised, scale).map(Some)
        }
        Op::Conv { .. } => {
            weight_scales(graph, node).map_or(Ok(None), |scales| convolution(b, &node.op, inputs, scales))
        }
        _ => Ok(None),
    })
}

/// Builds the convolution `op` on quantised inputs and weights, and multiplies its result by their scales.
/// `scales` has the scale of each output channel's weights.
/// `None` if the input's scale cannot be found, or if the bias overflows when it is divided by the scales.
fn convolution(
    b: &mut Builder,
    op: &Op,
    inputs: &[ValueId],
    mut scales: Vec<f32>,
) -> Result<Option<ValueId>> {
    let Some((x, input_scale)) = b.unscaled(inputs[0])? else { return Ok(None) };
    let divided = |b: &Builder, id: ValueId, scales: &[f32]| {
        let data = b.constant(id).expect("weights and biases are constants");
        let rows = data.chunks(data.len() / scales.len()).zip(scales);
        Tensor::new(b.shape(id), rows.flat_map(|(row, scale)| row.iter().map(move |x| x / scale)).collect())
    };
    let weights = divided(b, inputs[1], &scales).map(|quantised| quantised.round());
    scales.iter_mut().for_each(|scale| *scale *= input_scale);
    let bias = divided(b, inputs[2], &scales);
    // A dead channel's scale can be too small to divide by.
    if !bias.data.iter().all(|x| x.is_finite()) {
        return Ok(None);
    }
    let scales = Tensor::new([1, scales.len(), 1, 1], scales);
    let [weights, bias, scales] = [weights, bias, scales].map(|tensor| b.tensor(tensor));
    let sums = b.push(op.clone(), &[x, weights, bias])?;
    b.binary(Mul, sums, scales).map(Some)
}

impl Graph {
    /// The INT8 values and their scale, if `id` is a quantisation as [`in_integers`] writes it.
    pub fn dequantised(&self, id: ValueId) -> Option<(ValueId, f32)> {
        let (quantised, scale) = self.with_constant(id, Mul)?;
        let is_rounded = self.producer(quantised)?.op == Op::Unary(CLIP) && self.fits_int8(quantised);
        (is_rounded && self.shape(quantised) == self.shape(id)).then_some((quantised, scale))
    }

    /// Whether a value is sure to hold only whole numbers from -128 to 127.
    pub fn fits_int8(&self, id: ValueId) -> bool {
        self.whole(id).is_some_and(|bounds| bounds.fit(Element::Int8))
    }
}
