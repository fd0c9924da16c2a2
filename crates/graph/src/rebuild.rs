//! Copies a graph node by node, as every rewrite does.

use report::Result;

use crate::{Builder, Graph, Node, ValueId};

/// Copies `graph`, and lets `rule` replace any node that has one result.
/// `rule` gets the node and the copies of its inputs. It returns the value that it built, or `None` to keep the node.
/// Results keep their types and names.
pub fn rebuild(
    graph: &Graph,
    mut rule: impl FnMut(&mut Builder, &Node, &[ValueId]) -> Result<Option<ValueId>>,
) -> Result<Graph> {
    rebuild_all(graph, |builder, node, inputs| match node.outputs.len() {
        1 => Ok(rule(builder, node, inputs)?.map(|output| vec![output])),
        _ => Ok(None),
    })
}

/// Rebuilds a graph as [`rebuild`] does, with a `rule` that sees every node and gives all of its results.
pub fn rebuild_all(
    graph: &Graph,
    mut rule: impl FnMut(&mut Builder, &Node, &[ValueId]) -> Result<Option<Vec<ValueId>>>,
) -> Result<Graph> {
    let mut builder = Builder::default();
    let mut copies = vec![None; graph.values.len()];
    for (port, id) in graph.inputs().iter().zip(graph.input_values()) {
        copies[id.0] = Some(builder.input(port.clone()));
    }
    for (copy, value) in copies.iter_mut().zip(&graph.values).filter(|(_, value)| value.constant.is_some()) {
        *copy = Some(builder.shared(value.clone()));
    }
    let copy =
        |copies: &[Option<ValueId>], id: &ValueId| copies[id.0].expect("nodes come after what they read");
    for node in graph.nodes() {
        builder.set_name(&node.name);
        let inputs: Vec<ValueId> = node.inputs.iter().map(|id| copy(&copies, id)).collect();
        let outputs = match rule(&mut builder, node, &inputs)? {
            Some(outputs) => outputs,
            None => builder.push_all(node.op.clone(), &inputs)?,
        };
        for (&old, new) in node.outputs.iter().zip(outputs) {
            debug_assert_eq!(builder.shape(new), graph.shape(old), "a rule changed `{}`", node.name);
            let new = builder.cast(new, graph.dtype(old));
            if let Some(name) = graph.name(old) {
                builder.name_value(new, name);
            }
            copies[old.0] = Some(new);
        }
    }
    for (port, id) in graph.outputs().iter().zip(graph.output_values()) {
        builder.output(&port.name, port.element, copy(&copies, id));
    }
    Ok(builder.finish())
}
