//! Rewrites that keep a graph's result. Each builds a new graph by applying a rule to every node; see [`rebuild`].

mod attention;
mod batch;
mod epilogues;
mod fold;
mod gathers;
mod guards;
pub(crate) mod indices;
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

pub use crate::rebuild::{rebuild, rebuild_all};
pub use crate::recognise::join_attentions;
use crate::{Graph, Node, Op, recognise};

/// Recognises the operators that a file spells out, cancels transposes and reshapes, and folds padding,
/// scales and shifts into convolutions and fully connected layers.
pub fn simplify(graph: &Graph) -> Result<Graph> {
    fold_constants(&sink_layouts(&recognise::operators(graph)?)?)
}

/// Moves transposes and reshapes towards the outputs, where pairs of them meet and cancel.
fn sink_layouts(graph: &Graph) -> Result<Graph> {
    rebuild(graph, |builder, node, inputs| layout::push(builder, &node.op, inputs).map(Some))
}

/// Decomposes each node for which `lacks` is true into simpler operators, and repeats that on the new nodes.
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
        let is_only_reader: Vec<bool> = node.inputs.iter().map(|id| uses[id.0] == 1).collect();
        fold::rule(builder, &node.op, inputs, &is_only_reader)
    })
}
