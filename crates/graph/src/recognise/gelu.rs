//! Recognises GELU.
//! Exporters order its factors and write its cube in many ways, so a candidate is evaluated and not matched.
//! A subgraph is GELU if it is smooth, depends on one value only, and agrees with GELU at some sample points.

use report::Result;

use crate::Binary::{Add, Div, Mul, Pow, Sub};
use crate::{Builder, Graph, Op, Unary, ValueId};

/// The inputs at which a candidate is compared with GELU.
const SAMPLES: [f32; 13] = [1.0, -30.0, -5.0, -2.7, -2.0, -1.0, -0.3, 0.0, 0.4, 2.0, 2.7, 5.0, 30.0];
/// How far a candidate may be from GELU at a sample.
/// It admits constants that were rounded to fp16, yet tells GELU's erf and tanh forms apart, which differ by 4.7e-4.
const TOLERANCE: f32 = 1.5e-4;
/// The most values that one evaluation visits.
const MAX_VISITS: usize = 40;

/// Replaces `y` by a `Gelu` if it computes one. The input is looked for among the factors of `y`.
pub(super) fn rule(b: &mut Builder, y: ValueId) -> Result<Option<ValueId>> {
    let factors = |id: ValueId| match b.producer(id) {
        Some(node) if matches!(node.op, Op::Binary(Mul | Div)) => node.inputs.clone(),
        _ => Vec::new(),
    };
    let near = factors(y);
    let candidates = near.iter().copied().chain(near.iter().flat_map(|&id| factors(id)));
    let forms = candidates.flat_map(|x| [false, true].map(|tanh| (x, Unary::Gelu { tanh })));
    let is_gelu = |&(x, gelu): &(ValueId, Unary)| {
        let agrees = |&sample: &f32| {
            evaluate(b, y, x, sample, &mut { MAX_VISITS })
                .is_some_and(|value| (value - gelu.apply(sample)).abs() <= TOLERANCE)
        };
        b.constant(x).is_none() && SAMPLES.iter().all(agrees)
    };
    forms.into_iter().find(is_gelu).map(|(x, gelu)| b.unary(gelu, x)).transpose()
}

/// The value of `y` where `x` is `sample`, if `y` is a smooth function of `x` alone.
fn evaluate(graph: &Graph, y: ValueId, x: ValueId, sample: f32, visits_left: &mut usize) -> Option<f32> {
    *visits_left = visits_left.checked_sub(1)?;
    if y == x {
        return Some(sample);
    }
    let Some(node) = graph.producer(y) else { return graph.number(y) };
    if !matches!(
        node.op,
        Op::Binary(Add | Sub | Mul | Div | Pow) | Op::Unary(Unary::Neg | Unary::Erf | Unary::Tanh)
    ) {
        return None;
    }
    let inputs = node.inputs.iter().map(|&id| evaluate(graph, id, x, sample, visits_left));
    node.op.apply(&inputs.collect::<Option<Vec<_>>>()?)
}
