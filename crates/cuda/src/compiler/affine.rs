//! Rewrites that save work because convolutions, resizes and means are affine maps.
//!
//! A 1x1 convolution moves to where there are fewer pixels, and convolutions with no activation between
//! them become one.

use std::collections::HashSet;

use graph::{Binary, Builder, Element, Graph, Node, Op, Pooling, Tensor, ValueId, Window};
use report::Result;

use super::readers::rebuild_with_shared;
use super::view::{Place, View};

/// The multiply-adds that splitting a convolution must save for each output element.
/// Splitting has a cost: each part needs a kernel, and its result passes through memory.
const MIN_SAVING_PER_RESULT: usize = 256;
/// The multiply-adds that splitting a convolution must save in total.
const MIN_TOTAL_SAVING: usize = 1 << 27;

/// The most multiply-adds for multiplying two layers' weight matrices, which is done each time a model is loaded.
const LARGEST_PRODUCT: usize = 1 << 25;

/// A convolution of one group.
#[derive(Clone, Copy)]
struct Layer {
    input: ValueId,
    weights: ValueId,
    bias: ValueId,
    window: Window,
}

impl Layer {
    /// `None` unless `op` is a convolution of one group.
    fn new(op: &Op, inputs: &[ValueId]) -> Option<Self> {
        let Op::Conv { window, groups: 1 } = *op else { return None };
        Some(Self { input: inputs[0], weights: inputs[1], bias: inputs[2], window })
    }

    fn is_pointwise(&self) -> bool {
        self.window == Window::dense([1, 1])
    }
}

/// The graph being built, and those of its values that have several readers.
struct Rewriter<'a> {
    b: &'a mut Builder,
    shared: &'a HashSet<ValueId>,
}

/// Applies this file's rewrites to the sums, mean poolings and 1x1 convolutions of `graph`.
pub(super) fn simplify(graph: &Graph) -> Result<Graph> {
    rebuild_with_shared(graph, |b, node, inputs, shared| {
        let mut rewriter = Rewriter { b, shared };
        match node.op {
            Op::Binary(Binary::Add) => rewriter.sum(inputs[0], inputs[1]),
            Op::Pool { window, pooling: Pooling::Mean } => rewriter.mean(window, inputs[0]),
            _ => {
                let layer = Layer::new(&node.op, inputs).filter(Layer::is_pointwise);
                layer.map(|layer| rewriter.pointwise(layer)).transpose()
            }
        }
    })
}

impl Rewriter<'_> {
    /// The node that produces `id`, if `id` has only one reader.
    fn exclusive_producer(&self, id: ValueId) -> Option<Node> {
        if self.shared.contains(&id) { None } else { self.b.producer(id).cloned() }
    }

    /// The convolution that computes `id`, if it has one group and `id` has only one reader.
    fn exclusive_layer(&self, id: ValueId) -> Option<Layer> {
        self.exclusive_producer(id).and_then(|node| Layer::new(&node.op, &node.inputs))
    }

    fn constant_data(&self, id: ValueId) -> &[f32] {
        self.b.constant(id).expect("weights and biases are constant")
    }

    /// The pixels of the NCHW tensor `id`, over its whole batch.
    fn pixels(&self, id: ValueId) -> usize {
        let shape = self.b.shape(id);
        shape[0] * shape[2] * shape[3]
    }

    /// Adds `layer` to the graph as it is, and returns its result.
    fn push(&mut self, layer: Layer) -> Result<ValueId> {
        self.b.push(Op::Conv { window: layer.window, groups: 1 }, &[layer.input, layer.weights, layer.bias])
    }

    /// The resize that produces `id`, if it upsamples and `id` has only one reader.
    fn upsampling(&self, id: ValueId) -> Option<Node> {
        let enlarges = |node: &Node| self.pixels(node.inputs[0]) < self.pixels(id);
        self.exclusive_producer(id).filter(|node| matches!(node.op, Op::Resize { .. }) && enlarges(node))
    }

    /// The convolution behind `id`, if transposes and reshapes between the two move no element.
    fn layer_behind_views(&self, id: ValueId) -> Option<Layer> {
        let mut views = Vec::new();
        let mut source = id;
        while let Some(node @ Node { op: Op::Reshape { .. } | Op::Transpose { .. }, .. }) =
            self.exclusive_producer(source)
        {
            source = node.inputs[0];
            views.push(node.op);
        }
        let layer = self.exclusive_layer(source)?;
        let dense = |id| View::dense(Place::Staging, Element::Float32, self.b.shape(id), false);
        let seen = views.iter().rev().try_fold(dense(source), |view, op| match op {
            Op::Transpose { perm } => Some(view.transposed(perm)),
            Op::Reshape { shape } => view.reshaped(shape),
            _ => None,
        })?;
        (seen == dense(id) && seen.shape[..2] == self.b.shape(source)[..2]).then_some(layer)
    }

    /// Merges `first` and the 1x1 `second` into one convolution, if that needs no more multiply-adds than the two.
    fn composed(&mut self, first: Layer, second: Layer) -> Option<Layer> {
        let filters = self.b.shape(second.weights)[0];
        let hidden_channels = self.b.shape(first.weights)[0];
        let filter_len = self.b.shape(first.weights)[1..].iter().product::<usize>();
        if filters * filter_len > hidden_channels * (filter_len + filters)
            || filters * hidden_channels * filter_len > LARGEST_PRODUCT
        {
            return None;
        }
        let mut weights = vec![0.0; filters * filter_len];
        let mut bias = self.constant_data(second.bias).to_vec();
        for (filter, factors) in self.constant_data(second.weights).chunks(hidden_channels).enumerate() {
            let inner =
                self.constant_data(first.weights).chunks(filter_len).zip(self.constant_data(first.bias));
            for (factor, (row, shift)) in factors.iter().zip(inner) {
                weights[filter * filter_len..]
                    .iter_mut()
                    .zip(row)
                    .for_each(|(sum, weight)| *sum += factor * weight);
                bias[filter] += factor * shift;
            }
        }
        let shape = [&[filters], &self.b.shape(first.weights)[1..]].concat();
        let weights = self.b.tensor(Tensor::new(shape, weights));
        let bias = self.b.tensor(Tensor::new([filters], bias));
        Some(Layer { weights, bias, ..first })
    }

    /// Adds the 1x1 `layer` to the graph.
    /// Where that saves work, it is moved before an upsampling, merged with the layer before, or split.
    fn pointwise(&mut self, layer: Layer) -> Result<ValueId> {
        if let Some(resize) = self.upsampling(layer.input) {
            let small = self.pointwise(Layer { input: resize.inputs[0], ..layer })?;
            return self.b.push(resize.op, &[small]);
        }
        if let Some(both) = self.layer_behind_views(layer.input).and_then(|first| self.composed(first, layer))
        {
            let mut shape = self.b.shape(layer.input).to_vec();
            shape[1] = self.b.shape(both.weights)[0];
            let result = self.push(both)?;
            return self.b.reshape(result, shape);
        }
        match self.exclusive_producer(layer.input) {
            Some(Node { op: Op::Concat { axis: 1 }, inputs, .. })
                if self.is_worth_splitting(layer, &inputs) =>
            {
                self.split(layer, &inputs)
            }
            _ => self.push(layer),
        }
    }

    /// Whether to [`Self::split`] the 1x1 `layer`, which reads the concatenation of `parts`.
    /// Splitting saves work for each part that is upsampled, since its layer can run before the upsampling.
    fn is_worth_splitting(&self, layer: Layer, parts: &[ValueId]) -> bool {
        let pixels = self.pixels(layer.input);
        let resizes = parts.iter().filter_map(|&part| self.upsampling(part));
        let spared =
            |resize: Node| self.b.shape(resize.inputs[0])[1] * (pixels - self.pixels(resize.inputs[0]));
        let saving_per_filter: usize = resizes.map(spared).sum();
        saving_per_filter >= MIN_SAVING_PER_RESULT * pixels
            && saving_per_filter * self.b.shape(layer.weights)[0] >= MIN_TOTAL_SAVING
    }

    /// Builds the 1x1 `layer` over the concatenation of `parts` as the sum of one layer for each part.
    fn split(&mut self, layer: Layer, parts: &[ValueId]) -> Result<ValueId> {
        let filters = self.b.shape(layer.weights)[0];
        let mut bias = layer.bias;
        let mut first_channel = 0;
        let mut total = None;
        for &input in parts {
            let channels = self.b.shape(input)[1];
            let weights = self.b.gather(layer.weights, 1, first_channel..first_channel + channels)?;
            let term = self.pointwise(Layer { input, weights, bias, ..layer })?;
            total = Some(total.map_or(Ok(term), |total| self.b.binary(Binary::Add, total, term))?);
            bias = self.b.tensor(Tensor::new([filters], vec![0.0; filters]));
            first_channel += channels;
        }
        Ok(total.expect("a concatenation has inputs"))
    }

    /// Builds the mean pooling of `x` by moving the pooling in front of the 1x1 layer that computes `x`.
    /// `None` if there is no such layer, or if the pooling is padded or has no stride.
    fn mean(&mut self, window: Window, x: ValueId) -> Result<Option<ValueId>> {
        let Some(layer) = self.exclusive_layer(x).filter(Layer::is_pointwise) else { return Ok(None) };
        // Padding would dilute the layer's bias.
        if window != window.unpadded() || window.strides == [1, 1] {
            return Ok(None);
        }
        let input = self.b.push(Op::Pool { window, pooling: Pooling::Mean }, &[layer.input])?;
        self.push(Layer { input, ..layer }).map(Some)
    }

    /// Merges the sum of two convolutions into one convolution, if that saves work.
    fn sum(&mut self, left: ValueId, right: ValueId) -> Result<Option<ValueId>> {
        let Some((first, second)) = self.exclusive_layer(left).zip(self.exclusive_layer(right)) else {
            return Ok(None);
        };
        if self.b.shape(left) != self.b.shape(right) {
            return Ok(None);
        }
        let joined = if first.input == second.input {
            self.merge_into_tap(first, second)?
                .map_or_else(|| self.merge_into_tap(second, first), |layer| Ok(Some(layer)))?
        } else {
            self.concatenate_layers(first, second)?
        };
        let Some(layer) = joined else { return Ok(None) };
        let bias = self.b.binary(Binary::Add, first.bias, second.bias)?;
        self.push(Layer { bias, ..layer }).map(Some)
    }

    /// `wide` with the weights of `narrow` added to one of its taps, as in a RepVGG block.
    /// `None` unless `narrow` is a 1x1 layer that reads the same pixels as that tap. The bias is left to the caller.
    fn merge_into_tap(&mut self, wide: Layer, narrow: Layer) -> Result<Option<Layer>> {
        let Window { kernel, strides, dilations, before: tap, .. } = wide.window;
        let fits = narrow.window == Window { strides, ..Window::dense([1, 1]) }
            && dilations == [1, 1]
            && tap[0] < kernel[0]
            && tap[1] < kernel[1];
        if !fits {
            return Ok(None);
        }
        let mut weights = self.constant_data(wide.weights).to_vec();
        for (taps, weight) in
            weights.chunks_mut(kernel[0] * kernel[1]).zip(self.constant_data(narrow.weights))
        {
            taps[tap[0] * kernel[1] + tap[1]] += weight;
        }
        let weights = Tensor::new(self.b.shape(wide.weights), weights);
        Ok(Some(Layer { weights: self.b.tensor(weights), ..wide }))
    }

    /// Merges the sum of two 1x1 layers into one layer over their concatenated inputs, as at the start of a ResNet.
    /// The inputs may have to be copied, so they must be smaller than the result that is no longer stored.
    fn concatenate_layers(&mut self, first: Layer, second: Layer) -> Result<Option<Layer>> {
        let channels = self.b.shape(first.input)[1] + self.b.shape(second.input)[1];
        // An element-wise input could no longer be fused into its layer as a prologue.
        let has_elementwise_input = |layer: Layer| {
            self.exclusive_producer(layer.input).is_some_and(|node| matches!(node.op, Op::Binary(_)))
        };
        let suits =
            [first, second].iter().all(|&layer| layer.is_pointwise() && !has_elementwise_input(layer));
        if !suits || channels > self.b.shape(first.weights)[0] {
            return Ok(None);
        }
        let input = self.b.push(Op::Concat { axis: 1 }, &[first.input, second.input])?;
        let weights = self.b.push(Op::Concat { axis: 1 }, &[first.weights, second.weights])?;
        Ok(Some(Layer { input, weights, ..first }))
    }
}
