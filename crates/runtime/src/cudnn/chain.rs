//! The element-wise operators that a kernel applies to each result before storing it.

use graph::{Binary, Op, Unary};

use super::view::View;
use crate::kernel::literal;

/// What an operator of a chain reads.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Term {
    /// The kernel's own result.
    Head,
    /// One of the chain's side tensors.
    Side(usize),
    Number(f32),
    /// The result of an earlier operator.
    Link(usize),
}

/// Pointwise operators, of which the last gives the result.
#[derive(Clone, Debug, Default)]
pub(super) struct Chain {
    pub sides: Vec<View>,
    pub links: Vec<(Op, Vec<Term>)>,
}

impl Chain {
    pub fn side(&mut self, view: View) -> Term {
        Term::Side(self.sides.iter().position(|side| *side == view).unwrap_or_else(|| {
            self.sides.push(view);
            self.sides.len() - 1
        }))
    }

    pub fn push(&mut self, op: Op, terms: Vec<Term>) -> Term {
        self.links.push((op, terms));
        Term::Link(self.links.len() - 1)
    }

    /// The side that link `index` adds to the link before it, if that is what it does.
    pub fn addend(&self, index: usize) -> Option<&View> {
        match self.links.get(index).map(|(op, terms)| (op, &terms[..]))? {
            (
                Op::Binary(Binary::Add),
                &[Term::Link(link), Term::Side(side)] | &[Term::Side(side), Term::Link(link)],
            ) => (link + 1 == index).then(|| &self.sides[side]),
            _ => None,
        }
    }

    /// What is left once the first `done` links are computed; `None` if it needs their inner values.
    pub fn after(&self, done: usize) -> Option<Self> {
        let mut rest = Self::default();
        for (op, terms) in &self.links[done..] {
            let terms = terms.iter().map(|&term| match term {
                Term::Head => (done == 0).then_some(term),
                Term::Link(link) if link + 1 == done => Some(Term::Head),
                Term::Link(link) => link.checked_sub(done).map(Term::Link),
                Term::Side(side) => Some(rest.side(self.sides[side].clone())),
                Term::Number(_) => Some(term),
            });
            let terms = terms.collect::<Option<_>>()?;
            rest.push(op.clone(), terms);
        }
        Some(rest)
    }

    /// The chain's result on the host.
    pub fn apply(&self, head: f32, sides: &[f32]) -> f32 {
        let mut results: Vec<f32> = Vec::new();
        for (op, terms) in &self.links {
            let value = |term: &Term| match *term {
                Term::Head => head,
                Term::Side(side) => sides[side],
                Term::Number(number) => number,
                Term::Link(link) => results[link],
            };
            results
                .push(op.apply(&terms.iter().map(value).collect::<Vec<_>>()).expect("links are pointwise"));
        }
        results.pop().unwrap_or(head)
    }

    /// CUDA C for `Sides`, `fetch` and `finish`, given the tensors `Side0`.. and `Out`.
    pub fn code(&self) -> String {
        let count = self.sides.len();
        let loads: String =
            (0..count).map(|i| format!("  sides.of[{i}] = Side{i}::load<A, N>(args, at);\n")).collect();
        let name = |term: &Term| match *term {
            Term::Head => "values.v[l]".to_owned(),
            Term::Side(side) => format!("sides.of[{side}].v[l]"),
            Term::Number(number) => literal(number),
            Term::Link(link) => format!("t{link}"),
        };
        let mut body = String::new();
        for (index, (op, terms)) in self.links.iter().enumerate() {
            body += &format!(
                "    const float t{index} = {};\n",
                expression(op, &terms.iter().map(name).collect::<Vec<_>>())
            );
        }
        let result = name(&self.links.len().checked_sub(1).map_or(Term::Head, Term::Link));
        format!(
            "template <int N> struct Sides {{ Vec<N> of[{}]; }};\n\
             template <int A, int N> inline Sides<N> fetch(const Args& args, const At& at) {{\n  \
               Sides<N> sides = {{}};\n{loads}  return sides;\n}}\n\
             template <int A, int N> inline void finish(const Args& args, const At& at, Vec<N> values, const Sides<N>& sides) {{\n  \
               UNROLL for (int l = 0; l < N; l++) {{\n{body}    values.v[l] = {result};\n  }}\n  \
               Out::store<A, N>(args, at, values);\n}}",
            count.max(1)
        )
    }
}

fn expression(op: &Op, terms: &[String]) -> String {
    let (x, y) = (&terms[0], terms.get(1).map_or("", String::as_str));
    let clip = |x: &str, min, max| format!("smaller(larger({x}, {}), {})", literal(min), literal(max));
    match *op {
        Op::Unary(function) => match function {
            Unary::Relu => format!("{x} < 0.0f ? 0.0f : {x}"),
            Unary::Clip { min, max } => clip(x, min, max),
            Unary::LeakyRelu { alpha } => format!("{x} < 0.0f ? {x} * {} : {x}", literal(alpha)),
            Unary::HardSigmoid { alpha, beta } => {
                clip(&format!("{x} * {} + {}", literal(alpha), literal(beta)), 0.0, 1.0)
            }
            Unary::Elu { alpha } => format!("{x} < 0.0f ? {} * expm1f({x}) : {x}", literal(alpha)),
            Unary::Sigmoid => format!("1.0f / (1.0f + expf(-{x}))"),
            Unary::Neg => format!("-{x}"),
            Unary::Abs => format!("fabsf({x})"),
            Unary::Round => format!("rintf({x})"),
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
            Binary::Pow => format!("powf({x}, {y})"),
            Binary::Max => format!("larger({x}, {y})"),
            Binary::Min => format!("smaller({x}, {y})"),
            Binary::PRelu => format!("{x} < 0.0f ? {x} * {y} : {x}"),
            // A comparison with NaN would give a plain 0, which reads as class 0.
            Binary::Greater => format!("{x} != {x} ? {x} : {y} != {y} ? {y} : {x} > {y}"),
            Binary::Equal => format!("{x} != {x} ? {x} : {y} != {y} ? {y} : {x} == {y}"),
        },
        _ => format!("{x} != {x} ? {x} : {x} != 0.0f ? {y} : {}", terms[2]),
    }
}
