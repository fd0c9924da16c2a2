//! Interval analysis: a lower and an upper bound on the elements of each value.
//!
//! The bounds are those of exact arithmetic, so a backend's result may exceed them by its rounding error.
//! They do not say whether an element can be NaN.

mod element;
mod rules;
mod whole;

pub use element::of_element;

use crate::Graph;
pub use crate::interval::Bounds;

/// The bounds of every value of `graph`, whatever its inputs hold. Indexed by [`ValueId`](crate::ValueId).
pub fn of(graph: &Graph) -> Vec<Bounds> {
    let of_value = |value: &crate::Value| match &value.constant {
        Some(data) => Bounds::around(data.peek().iter().map(|&x| x.into())),
        None => value.whole.unwrap_or(Bounds::ANY),
    };
    let mut all: Vec<Bounds> = graph.values.iter().map(of_value).collect();
    for node in graph.nodes() {
        let inputs: Vec<Bounds> = node.inputs.iter().map(|id| all[id.0]).collect();
        for (index, id) in node.outputs.iter().enumerate() {
            all[id.0] = rules::result(graph, &node.op, &node.inputs, &inputs, index).clamp_to(all[id.0]);
        }
    }
    all
}
