//! Rewrites that keep a graph's result. Each is a rule that a fresh copy of the graph is built through.

mod fold;
mod guards;
mod layout;
mod squares;
mod tensorrt;

use report::Result;

pub use guards::keep_guards;
pub use squares::scale_squares;
pub use tensorrt::for_tensorrt;

use crate::{Builder, Graph, Node, ValueId};

/// Copies `graph`. For each node, `rule` gets the copies of its inputs, and either builds the
/// result its own way or gives `None` to keep the node as it is.
pub fn rebuild(
    graph: &Graph,
    mut rule: impl FnMut(&mut Builder, &Node, &[ValueId]) -> Result<Option<ValueId>>,
) -> Result<Graph> {
    let mut builder = Builder::default();
    let mut copies = vec![None; graph.values.len()];
    for (port, id) in graph.inputs().iter().zip(graph.input_values()) {
        copies[id.0] = Some(builder.input(port.clone()));
    }
    for (copy, value) in copies.iter_mut().zip(&graph.values) {
        if let Some(data) = &value.constant {
            *copy = Some(builder.shared(value.shape.clone(), data.clone()));
        }
    }
    let copy =
        |copies: &[Option<ValueId>], id: &ValueId| copies[id.0].expect("nodes come after what they read");
    for node in graph.nodes() {
        builder.set_name(&node.name);
        let inputs: Vec<ValueId> = node.inputs.iter().map(|id| copy(&copies, id)).collect();
        let output = match rule(&mut builder, node, &inputs)? {
            Some(output) => output,
            None => builder.push(node.op.clone(), &inputs)?,
        };
        debug_assert_eq!(builder.shape(output), graph.shape(node.output), "a rule changed `{}`", node.name);
        copies[node.output.0] = Some(output);
    }
    for (port, id) in graph.outputs().iter().zip(graph.output_values()) {
        builder.output(&port.name, port.element, copy(&copies, id));
    }
    Ok(builder.finish())
}

/// Cancels transposes and reshapes, then folds padding, scales and shifts into convolutions.
pub fn simplify(graph: &Graph) -> Result<Graph> {
    fold_constants(&cancel_layouts(graph)?)
}

/// Moves transposes and reshapes towards the outputs, where pairs of them meet and cancel.
pub fn cancel_layouts(graph: &Graph) -> Result<Graph> {
    rebuild(graph, |builder, node, inputs| layout::push(builder, &node.op, inputs).map(Some))
}

/// Folds zero padding and per-channel constants, such as batch norm's, into convolutions.
pub fn fold_constants(graph: &Graph) -> Result<Graph> {
    let uses = graph.uses();
    rebuild(graph, |builder, node, inputs| {
        let private: Vec<bool> = node.inputs.iter().map(|id| uses[id.0] == 1).collect();
        fold::rule(builder, &node.op, inputs, &private)
    })
}
