//! Rewrites that keep a graph's result. Each is a rule that a fresh copy of the graph is built through.

mod attention;
mod batch;
mod epilogues;
mod fold;
mod gathers;
mod guards;
mod indices;
mod integers;
pub(crate) mod layout;
mod overflow;
mod phases;
mod tensorrt;

use report::Result;

pub use attention::gather_attention_scales;
pub use batch::{with_batch, without_batch};
pub use epilogues::join_epilogues;
pub use gathers::join_moves;
pub use guards::keep_guards;
pub use indices::guard_indices;
pub use layout::inverse;
pub use overflow::expose_overflow;
pub use phases::put_phases_first;
pub use tensorrt::for_tensorrt;

pub use crate::recognise::join_attentions;
use crate::{Builder, Graph, Node, Op, ValueId, recognise};

/// Copies `graph`. For each node of one result, `rule` gets the copies of its inputs, and either builds
/// the result its own way or gives `None` to keep the node as it is. Results keep their types and names.
pub fn rebuild(
    graph: &Graph,
    mut rule: impl FnMut(&mut Builder, &Node, &[ValueId]) -> Result<Option<ValueId>>,
) -> Result<Graph> {
    rebuild_all(graph, |builder, node, inputs| match node.outputs.len() {
        1 => Ok(rule(builder, node, inputs)?.map(|output| vec![output])),
        _ => Ok(None),
    })
}

/// As [`rebuild`], with a `rule` that sees every node and gives all of its results.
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

/// Recognises the operators that a file spells out, cancels transposes and reshapes, and folds padding,
/// scales and shifts into convolutions and fully connected layers.
pub fn simplify(graph: &Graph) -> Result<Graph> {
    fold_constants(&sink_layouts(&recognise::operators(graph)?)?)
}

fn sink_layouts(graph: &Graph) -> Result<Graph> {
    rebuild(graph, |builder, node, inputs| layout::push(builder, &node.op, inputs).map(Some))
}

/// Decomposes each node that a backend `lacks`, and then each that it lacks among their parts.
pub fn decompose(graph: &Graph, lacks: impl Fn(&Graph, &Node) -> bool) -> Result<Graph> {
    let mut graph = graph.clone();
    let mut changed = graph.nodes().iter().any(|node| lacks(&graph, node));
    while std::mem::take(&mut changed) {
        graph = rebuild(&graph, |builder, node, inputs| {
            let parts = if lacks(&graph, node) { node.op.decompose(builder, inputs)? } else { None };
            changed |= parts.is_some();
            Ok(parts)
        })?;
    }
    Ok(graph)
}

/// Moves transposes and reshapes towards the outputs, where pairs of them meet and cancel. Unlike
/// [`simplify`], it moves them past a `Norm` too, which may then no longer be along the last axes.
pub fn cancel_layouts(graph: &Graph) -> Result<Graph> {
    rebuild(graph, |builder, node, inputs| match node.op {
        Op::Norm { .. } => layout::push_norm(builder, &node.op, inputs[0]).map(Some),
        _ => layout::push(builder, &node.op, inputs).map(Some),
    })
}

/// Folds zero padding and per-channel constants, such as batch norm's, into the layers beside them.
pub fn fold_constants(graph: &Graph) -> Result<Graph> {
    let uses = graph.uses();
    rebuild(graph, |builder, node, inputs| {
        let private: Vec<bool> = node.inputs.iter().map(|id| uses[id.0] == 1).collect();
        fold::rule(builder, &node.op, inputs, &private)
    })
}
