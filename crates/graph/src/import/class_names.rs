//! Outputs that hold class names, as Azure's Custom Vision and other converters from Core ML write them.

use crate::proto::{Entry, Graph, ValueInfo};

/// ONNX's number for the element type of text.
const STRING: i32 = 8;

/// Replaces the output of a `ZipMap`, which maps class names to scores, by the plain scores.
/// Also drops the outputs of text, since they only repeat the best class's name.
/// Returns the class names as an entry for the model's metadata, or `None` if there is no such map or it has no names.
pub(super) fn take(graph: &mut Graph) -> Option<Entry> {
    let is_output = |name: &String| graph.output.iter().any(|info| info.name == *name);
    let map = graph
        .node
        .iter()
        .find(|node| node.op_type == "ZipMap" && node.output.first().is_some_and(is_output))?;
    let scores = map.input.first()?;
    let is_text = |info: &ValueInfo| {
        info.r#type
            .as_ref()
            .and_then(|kind| kind.tensor_type.as_ref())
            .is_some_and(|tensor| tensor.elem_type == STRING)
    };
    graph.output.retain(|info| !is_text(info) && info.name != map.output[0] && info.name != *scores);
    graph.output.insert(0, ValueInfo { name: scores.clone(), r#type: None });
    let names = &map.attribute.iter().find(|attribute| attribute.name == "classlabels_strings")?.strings;
    Some(Entry { key: "labels".into(), value: String::from_utf8_lossy(&names.join(&b'\n')).into_owned() })
}
