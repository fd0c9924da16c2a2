//! Linear attention as one step, and its kernel, `linear_attention.cu`.
//!
//! Exporters pad the values with a column of ones, and compute `queries * (transposed keys * values)`.
//! They then divide the result by its last column. Those products overflow fp16, so the kernel keeps them in fp32.

use graph::{Binary, Op, Unary};

use super::epilogue::{Epilogue, OpInput};
use super::ir::{Head, Schedule, Step};
use super::products::transposed;
use super::view::View;
use super::writer::{Action, Writer};

const THREADS: usize = 256;

/// The lengths that a query or a value may have. A block's threads divide evenly among their 4x4 tiles.
const HEAD_SIZES: [usize; 4] = [8, 16, 32, 64];

/// Matches the pattern, and records the positions of the steps that the fused step replaces.
struct Matcher<'a> {
    schedule: &'a Schedule,
    replaced: Vec<usize>,
}

impl<'a> Matcher<'a> {
    /// Marks as replaced, and returns, the only step that writes the buffer behind `view`.
    /// `None` unless exactly one step writes that buffer and exactly `readers` views read it.
    fn take_writer(&mut self, view: &View, readers: usize) -> Option<&'a Step> {
        let [position] = self.schedule.writers(view, readers)?[..] else { return None };
        self.replaced.push(position);
        Some(&self.schedule.steps[position])
    }

    /// The two factors of the matrix product that `view` holds. `view` may be the transpose of what the step stores.
    /// `readers` is as for [`Self::take_writer`]. `None` if no plain product writes `view`.
    fn factors(&mut self, view: &View, readers: usize) -> Option<[View; 2]> {
        let step = self.take_writer(view, readers)?;
        if !matches!(step.head, Head::MatMul { .. }) || !step.epilogue.ops.is_empty() {
            return None;
        }
        if step.out == *view {
            return Some([step.inputs[0].clone(), step.inputs[1].clone()]);
        }
        (transposed(&step.out) == *view).then(|| [transposed(&step.inputs[1]), transposed(&step.inputs[0])])
    }

    /// The attention's values, if `padded` is those values with a column of ones appended.
    fn unpadded(&mut self, padded: &View) -> Option<View> {
        let step = self.take_writer(padded, 1)?;
        let Head::Other(Op::Pad { before, after, value: 1.0 }) = &step.head else { return None };
        let order = step.out.order_of(padded)?;
        let adds_one_column = before.iter().all(|&count| count == 0)
            && after.iter().sum::<usize>() == 1
            && after[order[order.len() - 1]] == 1;
        (adds_one_column && step.epilogue.ops.is_empty()).then(|| step.inputs[0].transposed(&order))
    }

    /// If a lone ReLU produces `view`, returns that step's position and its input.
    fn relu_before(&self, view: &View) -> Option<(usize, View)> {
        let [position] = self.schedule.writers(view, 1)?[..] else { return None };
        let step = &self.schedule.steps[position];
        let is_relu =
            matches!(step.head, Head::Copy) && matches!(step.epilogue.ops[..], [(Op::Unary(Unary::Relu), _)]);
        let order = step.out.order_of(view)?;
        is_relu.then(|| (position, step.inputs[0].transposed(&order)))
    }
}

/// Matches the linear attention that ends at `division`.
/// Returns the fused step, and the positions of the steps that it replaces.
pub(super) fn joined(schedule: &Schedule, division: &Step) -> Option<(Step, Vec<usize>)> {
    let [(Op::Binary(Binary::Div), operands)] = &division.epilogue.ops[..] else { return None };
    let rank = division.out.shape.len();
    let divides_by_tensor = operands[..] == [OpInput::Head, OpInput::Extra(0)];
    if !matches!(division.head, Head::Copy) || !divides_by_tensor || rank < 2 {
        return None;
    }
    let mut matcher = Matcher { schedule, replaced: Vec::new() };
    let divisor = &division.epilogue.extras[0];
    let add_epsilon = matcher.take_writer(divisor, 1)?;
    let [(Op::Binary(Binary::Add), operands)] = &add_epsilon.epilogue.ops[..] else { return None };
    let [OpInput::Head, OpInput::Number(epsilon)] = operands[..] else { return None };
    if !matches!(add_epsilon.head, Head::Copy) || add_epsilon.out != *divisor {
        return None;
    }

    // Exporters may put tokens in rows or in columns. `by_token` gives the view that has a row for each token.
    let by_token = |view: &View| if divisor.shape[rank - 1] == 1 { view.clone() } else { transposed(view) };
    let numerators = by_token(&division.inputs[0]);
    let denominators = by_token(&add_epsilon.inputs[0]);
    let width = numerators.shape[rank - 1];
    let mut shape = numerators.shape.clone();
    shape[rank - 1] = 1;
    if denominators != numerators.part(rank - 1, width, &shape) {
        return None;
    }
    shape[rank - 1] = width + 1;
    let [mut queries, key_value_product] = matcher.factors(&numerators.expanded(&shape), 2)?;
    let [mut keys, padded] = matcher.factors(&key_value_product, 1)?;
    let values = matcher.unpadded(&padded)?;
    if !HEAD_SIZES.contains(&width) || !HEAD_SIZES.contains(&queries.shape[rank - 1]) {
        return None;
    }

    let relus = matcher.relu_before(&queries).zip(matcher.relu_before(&keys));
    let rectifies = relus.is_some();
    if let Some(((query_relu, raw_queries), (key_relu, raw_keys))) = relus {
        matcher.replaced.extend([query_relu, key_relu]);
        queries = raw_queries;
        keys = raw_keys;
    }
    let step = Step {
        head: Head::LinearAttention { epsilon, rectifies },
        inputs: vec![queries, transposed(&keys), values],
        epilogue: Epilogue::default(),
        out: by_token(&division.out),
        ..division.clone()
    };
    Some((step, matcher.replaced))
}

/// The kernel for a linear attention `step`. With `rectifies`, queries and keys pass through a ReLU first.
pub(super) fn action(step: &Step, epsilon: f32, rectifies: bool) -> Action {
    let shape = &step.out.shape;
    let rank = shape.len();
    let keys = &step.inputs[1];
    let mut writer = Writer::new(step);
    writer.tensor("Values", &step.inputs[2], (&step.inputs[2]).into());
    let heads = writer.locator("locate", shape, &(0..rank - 2).rev().collect::<Vec<_>>(), (0, 1));
    writer
        .text
        .ints(&[("RANK", rank), ("QUERIES", shape[rank - 2]), ("KEYS", keys.shape[rank - 2])])
        .ints(&[
            ("HEAD_SIZE", keys.shape[rank - 1]),
            ("VALUE_SIZE", shape[rank - 1]),
            ("RECTIFIES", rectifies.into()),
        ])
        .float("EPSILON", epsilon);
    writer.finish(include_str!("../../kernels/linear_attention.cu"), [heads, 1, 1], THREADS, 0)
}
