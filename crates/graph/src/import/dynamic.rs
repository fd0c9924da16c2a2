//! Undoes ONNX Runtime's dynamic quantisation, which no TensorRT parses. The weights keep their rounding.

use std::collections::HashMap;

use crate::Element;
use crate::proto::{Attribute, Graph, Node, Tensor};

/// The note for the user on a model whose dynamic quantisation was undone.
pub(super) const NOTE: &str =
    "the model is dynamically quantised, and runs in floats with its rounded weights";

/// A node that casts the tensor named `from` to float32, and names the result `to`.
fn to_float(from: &str, to: &str) -> Node {
    Node::new("Cast", &[from], to, vec![Attribute::int("to", Element::Float32.onnx().into())])
}

/// Makes each integer layer read the floats that its input was quantised from, and sets that input's scale to 1.
/// Returns whether the graph had such a layer.
pub(super) fn undo(graph: &mut Graph) -> bool {
    let is_quantiser = |node: &Node| {
        node.op_type == "DynamicQuantizeLinear" && node.input.len() == 1 && node.output.len() == 3
    };
    let is_layer = |node: &Node| {
        matches!(&*node.op_type, "ConvInteger" | "MatMulInteger")
            && node.input.len() > 1
            && node.output.len() == 1
    };
    let quantisers = graph.node.iter().filter(|node| is_quantiser(node));
    let sources: HashMap<String, String> =
        quantisers.map(|node| (node.output[0].clone(), node.input[0].clone())).collect();
    if !graph.node.iter().any(|node| is_layer(node) && sources.contains_key(&node.input[0])) {
        return false;
    }
    let ranks: HashMap<String, usize> =
        graph.initializer.iter().map(|tensor| (tensor.name.clone(), tensor.dims.len())).collect();
    for mut current in std::mem::take(&mut graph.node) {
        if is_quantiser(&current) {
            // The quantiser stays, so that any other reader of its integers is refused with an error that names it.
            let name = std::mem::take(&mut current.output[1]);
            let data_type = Element::Float32.onnx();
            graph.initializer.push(Tensor { name, data_type, float_data: vec![1.0], ..Tensor::default() });
        } else if is_layer(&current)
            && let Some(source) = sources.get(&current.input[0])
        {
            let name = |part: &str| format!("{}/{part}", current.output[0]);
            let mut weights = name("weights");
            let is_conv = current.op_type == "ConvInteger";
            match sources.get(&current.input[1]) {
                Some(floats) => weights.clone_from(floats),
                None => graph.node.push(to_float(&current.input[1], &weights)),
            }
            if let Some(zero) = current
                .input
                .get(3)
                .filter(|zero| !zero.is_empty() && !sources.contains_key(&current.input[1]))
            {
                // Subtract the weights' zero point, which is reshaped because there may be one for each filter.
                let ones = if is_conv {
                    ranks.get(&current.input[1]).map_or(3, |rank| rank.saturating_sub(1))
                } else {
                    0
                };
                let int64_data = [vec![-1], vec![1; ones]].concat();
                let dims = vec![int64_data.len() as i64];
                graph.initializer.push(Tensor {
                    name: name("shape"),
                    data_type: Element::Int64.onnx(),
                    dims,
                    int64_data,
                    ..Tensor::default()
                });
                graph.node.extend([
                    to_float(zero, &name("zero")),
                    Node::new("Reshape", &[&name("zero"), &name("shape")], &name("zeros"), Vec::new()),
                    Node::new("Sub", &[&weights, &name("zeros")], &name("centred"), Vec::new()),
                ]);
                weights = name("centred");
            }
            current.op_type = if is_conv { "Conv" } else { "MatMul" }.into();
            current.input = vec![source.clone(), weights];
        }
        graph.node.push(current);
    }
    true
}
