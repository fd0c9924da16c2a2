//! Joins the fully connected layers that project one tensor into an attention's queries, keys and values.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use graph::{Graph, Node, Op, ValueId, rewrite};
use report::Result;

/// Filter counts must be multiples of this, so that each slice of the joined result starts on 16 bytes.
const ALIGNMENT: usize = 8;

/// The fully connected layer that produces `id`, perhaps through views, if nothing else reads its result.
fn projection<'a>(graph: &'a Graph, uses: &[usize], id: ValueId) -> Option<&'a Node> {
    if uses[id.0] != 1 {
        return None;
    }
    let node = graph.producer(id)?;
    match node.op {
        Op::Reshape { .. } | Op::Transpose { .. } => projection(graph, uses, node.inputs[0]),
        Op::Linear if graph.shape(node.inputs[1])[0].is_multiple_of(ALIGNMENT) => Some(node),
        _ => None,
    }
}

/// Replaces each attention's two or three projections by one layer, which reads their input once.
pub(super) fn join(graph: &Graph) -> Result<Graph> {
    let uses = graph.uses();
    // Maps each projection's result to all projections of that attention with the same input, itself included.
    let mut siblings: HashMap<ValueId, Vec<&Node>> = HashMap::new();
    for attention in graph.nodes().iter().filter(|node| matches!(node.op, Op::Attention { .. })) {
        let layers: Vec<&Node> =
            attention.inputs[..3].iter().filter_map(|&id| projection(graph, &uses, id)).collect();
        for layer in &layers {
            let alike: Vec<&Node> =
                layers.iter().copied().filter(|other| other.inputs[0] == layer.inputs[0]).collect();
            if alike.len() > 1 {
                siblings.insert(layer.output(), alike);
            }
        }
    }

    let mut joined: HashMap<ValueId, ValueId> = HashMap::new();
    rewrite::rebuild(graph, |b, node, inputs| {
        let Some(layers) = siblings.get(&node.output()) else { return Ok(None) };
        let key = layers[0].output();
        let filters = |layer: &&Node| graph.shape(layer.inputs[1])[0];
        let whole = match joined.entry(key) {
            Entry::Occupied(whole) => *whole.get(),
            Entry::Vacant(slot) => {
                // Inputs 1 and 2 of a layer are its weights and its bias.
                let [weights, bias] = [1, 2].map(|at| {
                    let parts: Vec<ValueId> =
                        layers.iter().map(|layer| b.copy_constant(graph, layer.inputs[at])).collect();
                    b.push(Op::Concat { axis: 0 }, &parts)
                });
                *slot.insert(b.push(Op::Linear, &[inputs[0], weights?, bias?])?)
            }
        };
        let shape = graph.shape(node.output()).to_vec();
        let mut starts = vec![0; shape.len()];
        starts[shape.len() - 1] =
            layers.iter().take_while(|layer| layer.output() != node.output()).map(filters).sum();
        b.push(Op::Slice { starts, steps: vec![1; shape.len()], shape }, &[whole]).map(Some)
    })
}
