//! Keeps a model's own tests for NaN and infinity from hiding an overflow in fp16.
//!
//! `Where(IsNaN(x), 0, x)` would turn an overflow into a plausible 0.
//! So in fp16 each such test is replaced by false: `x` passes unchanged, and any NaN or infinity reaches the output.

use report::{Result, error};

use super::rebuild;
use crate::{DType, Graph, Op, Tensor, Unary, ValueId};

/// `graph` with its tests for NaN and infinity replaced by false, for a run in fp16.
/// Fails if a tested value would then no longer reach an output, since an overflow in it could not be seen.
pub fn expose_overflow(graph: &Graph) -> Result<Graph> {
    let mut tested = Vec::new();
    let exposed = rebuild(graph, |b, node, inputs| {
        match node.op {
            // A NaN in the input, such as a hole in a depth map, is no overflow.
            Op::Unary(Unary::IsNaN) if !is_input(b, inputs[0]) => {}
            Op::Unary(Unary::IsInf { .. }) => {}
            Op::Select
                if b.constant(inputs[0]).is_some_and(|mask| mask.iter().all(|&holds| holds == 0.0)) =>
            {
                let shape = graph.shape(node.output()).to_vec();
                return b.push(Op::Expand { shape }, &inputs[2..]).map(Some);
            }
            _ => return Ok(None),
        }
        tested.push((node.op.name(), node.name.clone(), inputs[0]));
        let shape = b.shape(inputs[0]);
        let never = Tensor::new(shape, vec![0.0; shape.iter().product()]);
        Ok(Some(b.typed(never, DType::Bool)))
    })?;
    let uses = exposed.uses();
    match tested.into_iter().find(|(.., id)| uses[id.0] == 0) {
        None => Ok(exposed),
        Some((operator, name, _)) => Err(error!(
            Unsupported,
            "{operator} `{name}` could hide an overflow in fp16, since nothing else reads what it tests"
        )
        .hint("use `--precision fp32`")),
    }
}

/// Whether `x` holds nothing but elements of one input.
fn is_input(graph: &Graph, x: ValueId) -> bool {
    let mut sources = std::iter::successors(graph.producer(x), |node| graph.producer(node.inputs[0]));
    sources.all(|node| node.op.rearranges() || matches!(node.op, Op::Slice { .. }))
}
