//! Moves the factors that a model applies to queries and keys into the attention's own scale.
//!
//! Each separate factor would cost a pass over memory.
//! Moving the factors is safe only on a backend that keeps the scores in fp32.

use report::Result;

use super::rebuild;
use crate::{Graph, Node, Op};

/// Folds the factors of the queries and keys into the scale of each `Attention` node that `chosen` accepts.
pub fn gather_attention_scales(graph: &Graph, chosen: impl Fn(&Node) -> bool) -> Result<Graph> {
    rebuild(graph, |b, node, inputs| match node.op {
        Op::Attention { mut scale } if chosen(node) => {
            let mut inputs = inputs.to_vec();
            for input in &mut inputs[..2] {
                if let Some((plain, factor)) = b.unscaled(*input)? {
                    *input = plain;
                    scale *= factor;
                }
            }
            b.push(Op::Attention { scale }, &inputs).map(Some)
        }
        _ => Ok(None),
    })
}
