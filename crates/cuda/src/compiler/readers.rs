//! Rebuilds a graph for a rewrite that may only take over values with a single reader.

use std::collections::HashSet;

use graph::{Builder, Graph, Node, ValueId, rewrite};
use report::Result;

/// Copies `graph` node by node, and lets `rule` build each node's result in its own way or keep it with `None`.
///
/// `rule` is given the builder, the old node, and the node's inputs in the new graph.
/// Its last argument holds the new values that have several readers, among those that nodes have read so far.
pub(super) fn rebuild_with_shared(
    graph: &Graph,
    mut rule: impl FnMut(&mut Builder, &Node, &[ValueId], &HashSet<ValueId>) -> Result<Option<ValueId>>,
) -> Result<Graph> {
    let uses = graph.uses();
    let mut shared = HashSet::new();
    rewrite::rebuild(graph, |b, node, inputs| {
        shared.extend(node.inputs.iter().zip(inputs).filter(|(old, _)| uses[old.0] > 1).map(|(_, new)| *new));
        rule(b, node, inputs, &shared)
    })
}
