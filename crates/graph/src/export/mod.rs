//! Writes a [`Graph`] as ONNX, with static shapes and only long-established operators.

mod attribute;
mod operators;
mod qdq;
mod writer;

use prost::Message;
use report::Result;

use crate::{Graph, Node, Op, Unary, proto, rewrite};
pub use qdq::{INT8_STEPS, Int8Layer, residual, weighted_layers, write_quantised};
use writer::Writer;

/// The `producer_name` of the ONNX files that this crate writes.
pub(crate) const PRODUCER: &str = "jdeploy";
/// The metadata key for the prefix of a stored graph's generated tensor names.
/// In a stored graph that lacks the key, all inner names are generated.
pub(crate) const MADE_UP_PREFIX: &str = "jdeploy.made_up_prefix";

/// The element types of the written model's inputs and outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ports {
    /// The types of the source model. Inner tensors keep their names and types too.
    Source,
    /// All float32, which is how backends exchange tensors.
    Float,
}

/// How to write a graph.
#[derive(Clone, Copy, Debug)]
pub struct Format {
    /// The least ONNX opset: 13, or 11 for TensorRT 7. Opset 11 also avoids the forms that TensorRT 7 misreads.
    /// A graph with a `GridSample` or a layer normalisation is written at 17, and one that quantises fp16 needs 19.
    pub opset: i64,
    /// The types at the boundary.
    pub ports: Ports,
    /// Compute in float16 between the ports, for a runtime that takes its precision from the file.
    pub half: bool,
}

impl Format {
    /// The form in which a release stores its graph.
    pub const STORED: Self = Self { opset: 13, ports: Ports::Source, half: false };
    /// The form for a runtime that takes and gives float32.
    pub const FLOAT: Self = Self { opset: 13, ports: Ports::Float, half: false };
}

/// An ONNX file, and the source node behind each of its nodes.
pub struct Exported {
    /// The file.
    pub bytes: Vec<u8>,
    /// For each node of the file, its operator and the name that it came from.
    pub origins: Vec<String>,
}

/// The ONNX file that TensorRT `major.minor` is given for `graph`, to run in fp16 if `half`.
/// Tensors that [`crate::int8::mark`] has marked get Q/DQ pairs, and so do the weights of the layers that read them.
pub fn for_tensorrt(graph: &Graph, (major, minor): (u32, u32), half: bool) -> Result<Exported> {
    let (lowered, opset) = rewrite::for_tensorrt(graph, (major, minor), half)?;
    // Before TensorRT 11, fp16 is a flag of the engine builder and the file stays in fp32.
    let half = half && major >= 11;
    let quantises_halves =
        half && lowered.nodes().iter().any(|node| matches!(node.op, Op::Unary(Unary::Int8 { .. })));
    Ok(write(
        &lowered,
        Format { opset: if quantises_halves { 19 } else { opset }, ports: Ports::Float, half },
    ))
}

/// Whether `node` is a `Norm` that can be written as ONNX's `LayerNormalization`.
/// That operator needs a gain and a bias for each normalised element, so a norm over whole planes would take megabytes.
pub(crate) fn is_layer_norm(graph: &Graph, node: &Node) -> bool {
    /// The most elements that may be normalised together.
    const MAX_LINE: usize = 8192;
    let Op::Norm { axes, centre: true, .. } = &node.op else { return false };
    let shape = graph.shape(node.output());
    let are_last = !axes.is_empty() && axes.iter().all(|axis| axis + axes.len() >= shape.len());
    are_last && axes.iter().map(|&axis| shape[axis]).product::<usize>() <= MAX_LINE
}

/// Whether ONNX has no operator for `node` up to opset 17.
/// Such a node is written as simpler operators, which import fuses again.
fn onnx_lacks(graph: &Graph, node: &Node) -> bool {
    match node.op {
        Op::Norm { .. } => !is_layer_norm(graph, node),
        Op::Length { .. } | Op::Attention { .. } | Op::Unary(Unary::Gelu { .. }) => true,
        _ => false,
    }
}

/// The opset to write `graph` at: `at_least`, raised to 17 if an operator needs that.
/// Raising it is safe, because every other operator is written the same way from opset 13 to 17.
pub(crate) fn opset_for(graph: &Graph, at_least: i64) -> i64 {
    let is_recent = |node: &Node| matches!(node.op, Op::GridSample { .. }) || is_layer_norm(graph, node);
    if graph.nodes().iter().any(is_recent) { at_least.max(17) } else { at_least }
}

/// Writes `graph`. The same graph always gives the same bytes.
pub fn write(graph: &Graph, format: Format) -> Exported {
    let (model, origins) = model(graph, format);
    Exported { bytes: model.encode_to_vec(), origins }
}

/// The file for `graph`, and its [`Exported::origins`].
fn model(graph: &Graph, format: Format) -> (proto::Model, Vec<String>) {
    let graph =
        rewrite::decompose(graph, onnx_lacks).expect("the builder has checked the shapes of the parts");
    let opset = opset_for(&graph, format.opset);
    let mut writer = Writer::new(&graph, Format { opset, ..format });
    writer.write_all();
    let prefix = proto::Entry { key: MADE_UP_PREFIX.into(), value: writer.prefix };
    let model = proto::Model {
        ir_version: match opset {
            ..13 => 6,
            13 => 7,
            14..19 => 8,
            _ => 9,
        },
        producer_name: PRODUCER.into(),
        graph: Some(writer.file),
        opset_import: vec![proto::OperatorSet { domain: Some(String::new()), version: opset }],
        metadata_props: (format.ports == Ports::Source).then_some(prefix).into_iter().collect(),
        ..Default::default()
    };
    (model, writer.origins)
}
