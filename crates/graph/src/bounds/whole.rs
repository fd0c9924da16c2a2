//! Which values hold whole numbers only, and how large those can be. Worked out as each node is added.

use std::collections::HashSet;

use super::{Bounds, rules};
use crate::Binary::{Add, Max, Min, Mul, Quotient, Sub};
use crate::Unary::{Abs, Ceil, Clip, Floor, Neg, Relu, Round};
use crate::{DType, Element, Graph, Op, Pooling, Reduction, Resize, ValueId};
use crate::{EXACT_IN_FP16, EXACT_IN_FP32};

impl Bounds {
    /// The bounds that every value of type `dtype` lies within; `None` for floats, which need not be whole numbers.
    pub(crate) fn of_type(dtype: DType) -> Option<Self> {
        match dtype {
            DType::Bool => Some(Self::UNIT),
            DType::Int => Some(Self::ANY),
            DType::Float => None,
        }
    }

    /// The bounds of `data`, or `None` unless all its elements are whole numbers.
    pub(crate) fn of_whole(data: &[f32]) -> Option<Self> {
        data.iter().all(|x| x.fract() == 0.0).then(|| Self::around(data.iter().map(|&x| x.into())))
    }

    /// Whether every whole number in this interval is exact both in fp32 and in the integer type `element`.
    pub(crate) fn fit(self, element: Element) -> bool {
        self.is_within(Self::of_element(element)) && self.magnitude() <= EXACT_IN_FP32
    }
}

impl Graph {
    /// The bounds of a value, if it is sure to hold whole numbers only.
    pub(crate) fn whole(&self, id: ValueId) -> Option<Bounds> {
        self.values[id.0].whole
    }

    /// Whether a value holds whole numbers that fp16 might round.
    pub(crate) fn exceeds_fp16(&self, id: ValueId) -> bool {
        self.whole(id).is_some_and(|bounds| bounds.magnitude() > EXACT_IN_FP16)
    }

    /// The values that must not be held in fp16.
    /// Those are integers beyond [`EXACT_IN_FP16`], and the whole-numbered floats that they are computed from.
    /// So are the floats that such integers are cast to, concatenated with or moved into.
    pub fn beyond_fp16(&self) -> HashSet<ValueId> {
        let is_large_integer = |&id: &ValueId| self.dtype(id) == DType::Int && self.exceeds_fp16(id);
        let mut found: HashSet<ValueId> =
            (0..self.values.len()).map(ValueId).filter(is_large_integer).collect();
        for node in self.nodes() {
            let data = || node.op.data_inputs(&node.inputs);
            let passes_on = node.op.only_moves() || matches!(node.op, Op::Select | Op::Pad { .. });
            let keeps_large =
                data().any(|id| found.contains(&id)) && (passes_on || self.exceeds_fp16(node.output()));
            // Large whole numbers can also arise from small ones, as when an index is multiplied by a stride.
            // Rounded activations do not count, since their bounds are infinite.
            let grows_large = self.whole(node.output()).is_some_and(|bounds| {
                bounds.magnitude() > EXACT_IN_FP16 && bounds.magnitude() <= EXACT_IN_FP32
            });
            if keeps_large || grows_large {
                found.insert(node.output());
            }
        }
        for node in self.nodes().iter().rev() {
            if found.contains(&node.output()) {
                found.extend(node.op.data_inputs(&node.inputs).filter(|&id| self.exceeds_fp16(id)));
            }
        }
        found
    }

    /// The bounds of result number `index` of `op` on `inputs`, if that holds whole numbers only.
    pub(crate) fn whole_result(&self, op: &Op, inputs: &[ValueId], index: usize) -> Option<Bounds> {
        let keeps_whole = match *op {
            Op::Unary(Clip { min, max }) => Bounds::of_whole(&[min, max]).is_some(),
            Op::Pad { value, .. } => value.fract() == 0.0,
            Op::Unary(Relu | Abs | Neg)
            | Op::Binary(Add | Sub | Mul | Max | Min | Quotient)
            | Op::Select
            | Op::Cast { .. }
            | Op::TopK { .. }
            | Op::Pool { pooling: Pooling::Max, .. }
            | Op::Resize { mode: Resize::Repeat, .. }
            | Op::Reduce { reduction: Reduction::Max | Reduction::Min, .. } => true,
            _ => op.only_moves(),
        };
        // Only `TopK` has a second result, which holds positions.
        let makes_whole = index == 1 || matches!(op, Op::ArgMax { .. } | Op::Unary(Floor | Ceil | Round));
        let is_whole =
            makes_whole || keeps_whole && op.data_inputs(inputs).all(|id| self.whole(id).is_some());
        // An input has known bounds if it holds whole numbers, or if it is the result of a clip.
        let known = |&id: &ValueId| match self.producer(id).map(|node| &node.op) {
            _ if self.whole(id).is_some() => self.whole(id),
            Some(clip @ Op::Unary(Clip { .. })) => Some(rules::result(self, clip, &[id], &[Bounds::ANY], 0)),
            _ => None,
        };
        is_whole.then(|| {
            let bounds: Vec<Bounds> = inputs.iter().map(|id| known(id).unwrap_or(Bounds::ANY)).collect();
            let result = rules::result(self, op, inputs, &bounds, index);
            if *op == (Op::Cast { to: DType::Bool }) { result.clamp_to(Bounds::UNIT) } else { result }
        })
    }
}
