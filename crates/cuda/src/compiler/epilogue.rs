//! The element-wise operators that a kernel applies to each result before storing it.

use std::f32::consts::FRAC_1_SQRT_2;

use graph::{Binary, Op, Unary};
use half::f16;

use super::view::View;
use crate::kernel::literal;

/// What an operator of an epilogue reads.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum OpInput {
    /// The result of the step's main operator, before the epilogue.
    Head,
    /// One of the epilogue's extra input tensors, such as a bias or a residual.
    Extra(usize),
    Number(f32),
    /// The result of an earlier operator.
    Earlier(usize),
}

/// Some channels of the result, which are also stored as INT8.
#[derive(Clone, Debug)]
pub(super) struct Rounded {
    pub view: View,
    /// The index of the first copied channel.
    pub first: usize,
    /// The factor that is applied before rounding.
    pub factor: f32,
}

/// The operators that follow the scaling of an INT8 layer's input. A store as INT8 rounds and clamps by itself.
const ROUNDING: [Op; 2] = [Op::Unary(Unary::Round), Op::Unary(Unary::Clip { min: -128.0, max: 127.0 })];

/// A list of pointwise operators, of which the last gives the result.
#[derive(Clone, Debug, Default)]
pub(super) struct Epilogue {
    /// The tensors that the operators read besides the result of the step's main operator.
    pub extras: Vec<View>,
    /// The operators in order, each with its inputs.
    pub ops: Vec<(Op, Vec<OpInput>)>,
    /// The INT8 copies of the result that are stored beside it.
    pub copies: Vec<Rounded>,
}

impl Epilogue {
    /// The tensors that the epilogue reads or writes, except the step's result.
    pub fn views(&self) -> impl Iterator<Item = &View> {
        self.extras.iter().chain(self.copies.iter().map(|copy| &copy.view))
    }

    pub fn views_mut(&mut self) -> impl Iterator<Item = &mut View> {
        self.extras.iter_mut().chain(self.copies.iter_mut().map(|copy| &mut copy.view))
    }

    /// The epilogue's final value: the last operator's result, or the main operator's if the epilogue is empty.
    fn result(&self) -> OpInput {
        self.ops.len().checked_sub(1).map_or(OpInput::Head, OpInput::Earlier)
    }

    /// Multiplies the result by `factor`, and rounds it to INT8.
    pub fn round(&mut self, factor: f32) {
        let scaled = self.push(Op::Binary(Binary::Mul), vec![self.result(), OpInput::Number(factor)]);
        ROUNDING.into_iter().fold(scaled, |x, op| self.push(op, vec![x]));
    }

    /// The input of the final rounding to INT8, if the epilogue ends with one.
    fn unrounded(&self) -> Option<OpInput> {
        let [.., (round, x), (clip, rounded)] = &self.ops[..] else { return None };
        ([round, clip] == ROUNDING.each_ref() && *rounded == [OpInput::Earlier(self.ops.len() - 2)])
            .then(|| x[0])
    }

    /// The factor, if the epilogue consists only of [`Self::round`].
    pub fn rounding_factor(&self) -> Option<f32> {
        let [(Op::Binary(Binary::Mul), operands), _, _] = &self.ops[..] else { return None };
        let [OpInput::Head, OpInput::Number(factor)] = operands[..] else { return None };
        (self.unrounded()? == OpInput::Earlier(0)).then_some(factor)
    }

    /// Registers `view` as an extra input, unless it is one already, and returns the `OpInput` that reads it.
    pub fn extra(&mut self, view: View) -> OpInput {
        OpInput::Extra(self.extras.iter().position(|extra| *extra == view).unwrap_or_else(|| {
            self.extras.push(view);
            self.extras.len() - 1
        }))
    }

    /// Appends `op`, and returns the `OpInput` that reads its result.
    pub fn push(&mut self, op: Op, operands: Vec<OpInput>) -> OpInput {
        self.ops.push((op, operands));
        OpInput::Earlier(self.ops.len() - 1)
    }

    /// The extra input that operator `index` adds to the previous operator's result, if it is such an addition.
    pub fn addend(&self, index: usize) -> Option<&View> {
        match self.ops.get(index).map(|(op, operands)| (op, &operands[..]))? {
            (
                Op::Binary(Binary::Add),
                &[OpInput::Earlier(earlier), OpInput::Extra(extra)]
                | &[OpInput::Extra(extra), OpInput::Earlier(earlier)],
            ) => (earlier + 1 == index).then(|| &self.extras[extra]),
            _ => None,
        }
    }

    /// If operator `index` computes `x * f(x)`, returns `x` and `f`.
    fn self_gated(&self, index: usize) -> Option<(OpInput, Unary)> {
        let (Op::Binary(Binary::Mul), &[a, b]) = (&self.ops[index].0, &self.ops[index].1[..]) else {
            return None;
        };
        let gated = |(x, gate): (OpInput, OpInput)| {
            let OpInput::Earlier(gate) = gate else { return None };
            let (Op::Unary(function), inputs) = &self.ops[gate] else { return None };
            (*inputs == [x]).then_some((x, *function))
        };
        [(a, b), (b, a)].into_iter().find_map(gated)
    }

    /// If the last operator is a ReLU or a clip, returns its input and its bounds.
    fn last_clamp(&self) -> Option<(OpInput, [f32; 2])> {
        match self.ops.last()? {
            (Op::Unary(Unary::Relu), operands) => Some((operands[0], [0.0, f32::INFINITY])),
            (Op::Unary(Unary::Clip { min, max }), operands) => Some((operands[0], [*min, *max])),
            _ => None,
        }
    }

    /// The fast approximation that replaces operator `index` unless the result is fp32: its CUDA name and its input.
    fn approximation(&self, index: usize) -> Option<(&'static str, OpInput)> {
        match &self.ops[index] {
            (Op::Unary(Unary::Gelu { tanh: false }), operands) => Some(("fast_gelu", operands[0])),
            (Op::Unary(Unary::Gelu { tanh: true }), operands) => Some(("fast_tanh_gelu", operands[0])),
            _ => match self.self_gated(index)? {
                (x, Unary::Sigmoid) => Some(("fast_silu", x)),
                _ => None,
            },
        }
    }

    /// Whether the epilogue has an activation that kernels approximate.
    pub fn is_approximate(&self) -> bool {
        (0..self.ops.len()).any(|index| self.approximation(index).is_some())
    }

    /// Estimates the instructions that the epilogue takes for each result.
    pub fn instructions(&self) -> f64 {
        let instructions = |(op, _): &(Op, Vec<OpInput>)| match op {
            Op::Unary(Unary::Gelu { .. }) => 9.0,
            Op::Unary(Unary::Sigmoid | Unary::Tanh) => 4.0,
            _ => 1.5,
        };
        self.ops.iter().map(instructions).sum()
    }

    /// Whether no operator of the epilogue jumps or grows without bound, as a rounding or a division by a tensor does.
    pub fn is_smooth(&self) -> bool {
        use Binary::{Add, Div, Max, Min, Mul, PRelu, Sub};
        use Unary::{Abs, Clip, Elu, Gelu, HardSigmoid, LeakyRelu, Neg, Relu, Sigmoid, Tanh};
        self.ops.iter().all(|(op, operands)| match op {
            Op::Binary(Add | Sub | Mul | Max | Min | PRelu) => true,
            Op::Binary(Div) => matches!(operands[1], OpInput::Number(_)),
            Op::Unary(Relu | Clip { .. } | LeakyRelu { .. } | HardSigmoid { .. } | Abs | Neg) => true,
            Op::Unary(Sigmoid | Tanh | Elu { .. } | Gelu { .. }) => true,
            _ => false,
        })
    }

    /// The epilogue without its first `done` operators. `None` if the rest reads their intermediate values.
    pub fn after(&self, done: usize) -> Option<Self> {
        let mut rest = Self { copies: self.copies.clone(), ..Self::default() };
        for (op, operands) in &self.ops[done..] {
            let operands = operands.iter().map(|&input| match input {
                OpInput::Head => (done == 0).then_some(input),
                OpInput::Earlier(earlier) if earlier + 1 == done => Some(OpInput::Head),
                OpInput::Earlier(earlier) => earlier.checked_sub(done).map(OpInput::Earlier),
                OpInput::Extra(extra) => Some(rest.extra(self.extras[extra].clone())),
                OpInput::Number(_) => Some(input),
            });
            let operands = operands.collect::<Option<_>>()?;
            rest.push(op.clone(), operands);
        }
        Some(rest)
    }

    /// Computes the epilogue on the host, from the main operator's result `head` and one value of each extra input.
    pub fn apply(&self, head: f32, extras: &[f32]) -> f32 {
        let mut results: Vec<f32> = Vec::new();
        for (op, operands) in &self.ops {
            let value = |input: &OpInput| match *input {
                OpInput::Head => head,
                OpInput::Extra(extra) => extras[extra],
                OpInput::Number(number) => number,
                OpInput::Earlier(earlier) => results[earlier],
            };
            results.push(
                op.apply(&operands.iter().map(value).collect::<Vec<_>>())
                    .expect("the operators are pointwise"),
            );
        }
        results.pop().unwrap_or(head)
    }

    /// The CUDA C of this epilogue's generated functions, followed by `epilogue.cu`, which calls them.
    /// The tensor types `Extra0`.., `Copy0`.. and `Out` must be declared before it.
    pub fn code(&self) -> String {
        let count = self.extras.len();
        let loads: String =
            (0..count).map(|i| format!("  extras.of[{i}] = Extra{i}::load<A, N>(args, at);\n")).collect();
        let name = |input: &OpInput| match *input {
            OpInput::Head => "values.v[l]".to_owned(),
            OpInput::Extra(extra) => format!("extras.of[{extra}].v[l]"),
            OpInput::Number(number) => literal(number),
            OpInput::Earlier(earlier) => format!("t{earlier}"),
        };
        let mut body = String::new();
        for (index, (op, operands)) in self.ops.iter().enumerate() {
            let mut value = expression(op, &operands.iter().map(name).collect::<Vec<_>>());
            if let Some((function, x)) = self.approximation(index) {
                value = format!("Out::SIZE < 4 ? {function}({}) : {value}", name(&x));
            }
            // A hard swish. `__saturatef` turns NaN into 0, but multiplying by `x` restores the NaN.
            if let Some((x, Unary::HardSigmoid { alpha, beta })) = self.self_gated(index) {
                value =
                    format!("{0} * __saturatef({0} * {1} + {2})", name(&x), literal(alpha), literal(beta));
            }
            body += &format!("    const float t{index} = {value};\n");
        }
        let mut result = name(&self.result());
        // A store as INT8 rounds by itself, so it takes the value from before the rounding.
        if self.copies.is_empty()
            && let Some(x) = self.unrounded()
        {
            result = format!("Out::SIZE == 1 ? {} : {result}", name(&x));
        }
        let mut bounds = [f32::NEG_INFINITY, f32::INFINITY];
        if let Some((x, clamp_bounds)) = self.last_clamp() {
            result = format!("!CLAMPED ? {} : {result}", name(&x));
            bounds = clamp_bounds;
        }
        let [lowest, highest] = bounds.map(|bound| f16::from_f32(bound).to_bits());
        // True if the epilogue is empty, or is a single clamp of the main operator's result.
        let only_clamps =
            self.ops.len() == usize::from(self.last_clamp().is_some_and(|(x, _)| x == OpInput::Head));
        let copy = |(index, Rounded { view, first, factor }): (usize, &Rounded)| {
            format!(
                "  store_copy<Copy{index}, A, {first}, {}>(args, at, values, {}, exists);\n",
                view.shape[1],
                literal(*factor)
            )
        };
        let copies: String = self.copies.iter().enumerate().map(copy).collect();
        format!(
            "template <int N> struct ExtraInputs {{ Vec<N> of[{}]; }};\n\
             template <int A, int N> inline ExtraInputs<N> load_extras(\
             const Args& args, const Coord& at) {{\n  \
               ExtraInputs<N> extras = {{}};\n{loads}  return extras;\n}}\n\
             template <bool CLAMPED, int N> inline Vec<N> apply_operators(\
             Vec<N> values, const ExtraInputs<N>& extras) {{\n  \
               UNROLL for (int l = 0; l < N; l++) {{\n{body}    values.v[l] = {result};\n  }}\n  return values;\n}}\n\
             template <int A, int N> inline void store_copies(\
             const Args& args, const Coord& at, const Vec<N>& values, bool exists) {{\n{copies}}}\n\
             constexpr unsigned LOWEST = {lowest}, HIGHEST = {highest}, COPIES = {};\n\
             constexpr bool ONLY_CLAMPS = {only_clamps};\n{}",
            count.max(1),
            self.copies.len(),
            include_str!("../../kernels/epilogue.cu")
        )
    }
}

/// The CUDA C expression that applies the pointwise `op` to `operands`.
fn expression(op: &Op, operands: &[String]) -> String {
    let x = &operands[0];
    let y = operands.get(1).map_or("", String::as_str);
    let clip = |x: &str, min, max| format!("min_nan(max_nan({x}, {}), {})", literal(min), literal(max));
    match *op {
        Op::Unary(function) => match function {
            Unary::Relu => format!("max_nan({x}, 0.0f)"),
            Unary::Clip { min, max } => clip(x, min, max),
            Unary::LeakyRelu { alpha } => format!("{x} < 0.0f ? {x} * {} : {x}", literal(alpha)),
            Unary::HardSigmoid { alpha, beta } => {
                clip(&format!("{x} * {} + {}", literal(alpha), literal(beta)), 0.0, 1.0)
            }
            Unary::Elu { alpha } => format!("{x} < 0.0f ? {} * expm1f({x}) : {x}", literal(alpha)),
            Unary::Sigmoid => format!("fast_reciprocal(1.0f + fast_exp(-{x}))"),
            Unary::Neg => format!("-{x}"),
            Unary::Abs => format!("fabsf({x})"),
            Unary::Round => format!("rintf({x})"),
            Unary::Gelu { tanh: false } => {
                format!("{x} * (0.5f * erff({x} * {}) + 0.5f)", literal(FRAC_1_SQRT_2))
            }
            Unary::Gelu { tanh: true } => {
                let [linear, cubic] = Unary::GELU_TANH.map(literal);
                format!("{x} * (0.5f * tanhf({x} * ({linear} + {cubic} * {x} * {x})) + 0.5f)")
            }
            Unary::Int8 { .. } => unreachable!("lowering spells it out"),
            Unary::IsNaN => format!("{x} != {x}"),
            Unary::IsInf { negative, positive } => {
                format!("({negative} && {x} == -infinity()) || ({positive} && {x} == infinity())")
            }
            Unary::Tanh
            | Unary::Exp
            | Unary::Log
            | Unary::Sqrt
            | Unary::Erf
            | Unary::Floor
            | Unary::Ceil
            | Unary::Sin
            | Unary::Cos => {
                format!("{}f({x})", op.name().to_lowercase())
            }
        },
        Op::Binary(function) => match function {
            Binary::Add => format!("{x} + {y}"),
            Binary::Sub => format!("{x} - {y}"),
            Binary::Mul => format!("{x} * {y}"),
            Binary::Div => format!("{x} / {y}"),
            // Up to 2^24, no quotient of whole numbers is rounded up to the next one.
            Binary::Quotient => format!("truncf({x} / {y})"),
            Binary::Pow => format!("powf({x}, {y})"),
            Binary::Max => format!("max_nan({x}, {y})"),
            Binary::Min => format!("min_nan({x}, {y})"),
            Binary::PRelu => format!("{x} < 0.0f ? {x} * {y} : {x}"),
            // A comparison with NaN would give a plain 0, which reads as class 0.
            Binary::Greater => format!("{x} != {x} ? {x} : {y} != {y} ? {y} : {x} > {y}"),
            Binary::Equal => format!("{x} != {x} ? {x} : {y} != {y} ? {y} : {x} == {y}"),
        },
        Op::Cast { .. } => x.clone(),
        // The only pointwise operator left selects: it gives `y` where `x` is not 0, and else its third operand.
        _ => format!("{x} != {x} ? {x} : {x} != 0.0f ? {y} : {}", operands[2]),
    }
}
