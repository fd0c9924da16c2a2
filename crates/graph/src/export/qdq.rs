//! Writes a graph with some layers in INT8, as pairs of `QuantizeLinear` and `DequantizeLinear`.
//!
//! Scales are symmetric: one for a layer's input, and one for each channel of its weights.
//! The weights are stored as floats and followed by their own Q/DQ pair, which every TensorRT from 8.0 on accepts.
//! A residual is quantised with the layer that it is added to.
//! Otherwise TensorRT would run that addition as a separate kernel, in fp32.

use std::collections::HashMap;

use prost::Message;

use super::{Format, attribute, model};
use crate::{Binary, Element, Graph, Node, Op, ValueId, proto};

/// The greatest magnitude of a symmetric 8-bit integer.
pub const INT8_STEPS: f32 = 127.0;

/// How one layer is quantised.
#[derive(Clone, Debug)]
pub struct Int8Layer {
    /// The quantisation scale of the layer's input.
    pub input_scale: f32,
    /// The quantisation scale of each output channel's weights.
    pub weight_scales: Vec<f32>,
    /// The bias that replaces the float model's.
    pub bias: Vec<f32>,
    /// The quantisation scale of the layer's [`residual`], if it has one.
    pub residual_scale: Option<f32>,
}

/// The layers that can be quantised, in order: convolutions and fully connected ones.
pub fn weighted_layers(graph: &Graph) -> impl Iterator<Item = &Node> {
    graph.nodes().iter().filter(|node| matches!(node.op, Op::Conv { .. } | Op::Linear))
}

/// The tensor that is added directly to the result of the convolution `layer`, if nothing else reads that result.
/// If two such results are added, the second operand is the residual of the first.
pub fn residual(graph: &Graph, layer: &Node) -> Option<ValueId> {
    let sum = graph.nodes().iter().find(|node| node.inputs.contains(&layer.output()))?;
    let (Op::Binary(Binary::Add), &[a, b]) = (&sum.op, &sum.inputs[..]) else { return None };
    let uses = graph.uses();
    let can_add = |id: ValueId| {
        uses[id.0] == 1 && graph.producer(id).is_some_and(|node| matches!(node.op, Op::Conv { .. }))
    };
    let (conv_result, other) = [(a, b), (b, a)].into_iter().find(|&(conv_result, _)| can_add(conv_result))?;
    let other_is_computed = graph.producer(other).is_some();
    let same_shape = graph.shape(a) == graph.shape(b);
    (conv_result == layer.output() && other_is_computed && same_shape).then_some(other)
}

/// Writes `graph` as ONNX in [`Format::STORED`], with Q/DQ pairs around the layers that are quantised.
/// `layers` has an entry for each of the graph's [`weighted_layers`]. A layer whose entry is `None` stays in floats.
pub fn write_quantised(graph: &Graph, layers: &[Option<&Int8Layer>]) -> Vec<u8> {
    let (mut model, _) = model(graph, Format::STORED);
    let prefix = format!("{}q", model.metadata_props[0].value);
    let file = model.graph.as_mut().expect("a model that we wrote has a graph");
    let nodes = std::mem::take(&mut file.node);
    let mut quantiser = Quantiser { file, prefix, pairs: HashMap::new() };
    let mut layers = layers.iter();
    let mut residual_scales = HashMap::new();
    for mut node in nodes {
        if matches!(&*node.op_type, "Conv" | "Gemm")
            && let Some(layer) = layers.next().expect("each layer has an entry")
        {
            node.input[0] = quantiser.pair(&node.input[0], &[], &[layer.input_scale]);
            node.input[1] = quantiser.pair(&node.input[1], &[layer.bias.len()], &layer.weight_scales);
            node.input[2] = quantiser.constant(Element::Float32, &[layer.bias.len()], &layer.bias);
            residual_scales.extend(layer.residual_scale.map(|scale| (node.output[0].clone(), scale)));
        } else if let Some(conv_operand) =
            node.input.iter().position(|name| residual_scales.contains_key(name))
        {
            // This node adds a quantised convolution's result to a residual, which is its other operand.
            let scale = residual_scales[&node.input[conv_operand]];
            node.input[1 - conv_operand] = quantiser.pair(&node.input[1 - conv_operand], &[], &[scale]);
        }
        quantiser.file.node.push(node);
    }
    let proto::Graph { node, initializer, .. } = file;
    initializer.retain(|tensor| node.iter().any(|node| node.input.contains(&tensor.name)));
    model.encode_to_vec()
}

/// Adds Q/DQ pairs and their constants to an ONNX graph.
struct Quantiser<'a> {
    file: &'a mut proto::Graph,
    /// The prefix of the names that are generated here.
    prefix: String,
    /// Maps a tensor and its scales' bits to the result of its Q/DQ pair, which all readers share.
    pairs: HashMap<(String, Vec<u32>), String>,
}

impl Quantiser<'_> {
    /// Writes a constant, and returns its generated name.
    fn constant(&mut self, element: Element, shape: &[usize], data: &[f32]) -> String {
        let name = format!("{}c{}", self.prefix, self.file.initializer.len());
        self.file.initializer.push(proto::Tensor::new(&name, element, shape, element.encode(data)));
        name
    }

    /// Writes a Q/DQ pair after `tensor`. The `scales` have the given `shape`, and apply along the tensor's first axis.
    /// Returns the name of `tensor` after quantising and dequantising it.
    fn pair(&mut self, tensor: &str, shape: &[usize], scales: &[f32]) -> String {
        let key = (tensor.to_owned(), scales.iter().map(|scale| scale.to_bits()).collect());
        if let Some(result) = self.pairs.get(&key) {
            return result.clone();
        }
        let scale = self.constant(Element::Float32, shape, scales);
        let zero = self.constant(Element::Int8, shape, &vec![0.0; scales.len()]);
        let mut result = tensor.to_owned();
        for operator in ["QuantizeLinear", "DequantizeLinear"] {
            let name = format!("{}{}", self.prefix, self.file.node.len());
            let axis = shape.iter().map(|_| attribute::int("axis", 0)).collect();
            let node = proto::Node::new(operator, &[&result, &scale, &zero], &name, axis);
            self.file.node.push(proto::Node { name: name.clone(), ..node });
            result = name;
        }
        self.pairs.insert(key, result.clone());
        result
    }
}
