//! Functions of one tensor, element by element.

use report::{Result, bail, ensure};

use super::call::{Call, Handler, Item, all_integers};
use super::math::fold;
use crate::Binary::{Add, Div, Greater, Max, Min, Mul, Sub};
use crate::{Builder, DType, Element, Op, Tensor, Unary, ValueId};

/// The handler for `operator`, if it is an activation or another function of one tensor.
pub(super) fn find(operator: &str) -> Option<Handler> {
    Some(match operator {
        "Relu" | "Clip" | "LeakyRelu" | "HardSigmoid" | "Elu" | "Sigmoid" | "Tanh" | "Exp" | "Log"
        | "Sqrt" | "Abs" | "Neg" | "Erf" | "Floor" | "Ceil" | "Round" | "Sin" | "Cos" | "Gelu" => simple,
        "IsNaN" | "IsInf" => test,
        "HardSwish" | "Swish" | "Mish" | "Softplus" | "Softsign" | "Selu" | "Celu" | "ThresholdedRelu"
        | "Reciprocal" | "Sign" | "ImageScaler" | "Shrink" | "Erfc" => composite,
        _ => return None,
    })
}

/// Translates an operator that is exactly one [`Unary`].
fn simple(call: &mut Call) -> Result<Vec<Item>> {
    let function = match call.node.op_type.as_str() {
        "Clip" => return clip(call),
        "Relu" => Unary::Relu,
        "LeakyRelu" => Unary::LeakyRelu { alpha: call.number("alpha", 0.01) },
        "HardSigmoid" => {
            Unary::HardSigmoid { alpha: call.number("alpha", 0.2), beta: call.number("beta", 0.5) }
        }
        "Elu" => Unary::Elu { alpha: call.number("alpha", 1.0) },
        "Sigmoid" => Unary::Sigmoid,
        "Tanh" => Unary::Tanh,
        "Exp" => Unary::Exp,
        "Log" => Unary::Log,
        "Sqrt" => Unary::Sqrt,
        "Abs" => Unary::Abs,
        "Neg" => Unary::Neg,
        "Erf" => Unary::Erf,
        "Floor" => Unary::Floor,
        "Ceil" => Unary::Ceil,
        "Round" => Unary::Round,
        "Sin" => Unary::Sin,
        "Gelu" => Unary::Gelu { tanh: call.text("approximate", "none") == "tanh" },
        _ => Unary::Cos,
    };
    let items = [call.item(0)?];
    if let (Some(inputs), Unary::Neg | Unary::Abs) = (all_integers(&items), function) {
        let step = if function == Unary::Neg { i64::checked_neg } else { i64::checked_abs };
        return fold(call, &inputs, items[0].element(), |n| step(n[0]));
    }
    let x = call.float(0)?;
    let y = call.b.unary(function, x)?;
    call.done(y)
}

/// `IsNaN` and `IsInf`.
fn test(call: &mut Call) -> Result<Vec<Item>> {
    let x = call.float(0)?;
    let y = match (
        call.node.op_type.as_str(),
        call.flag("detect_negative", true),
        call.flag("detect_positive", true),
    ) {
        ("IsNaN", ..) => call.b.unary(Unary::IsNaN, x)?,
        (_, false, false) => bail!(Unsupported, "it detects neither infinity"),
        (_, negative, positive) => call.b.unary(Unary::IsInf { negative, positive }, x)?,
    };
    Ok(vec![Item::Value(y, Element::Bool)])
}

/// Translates `Clip`. Its limits are attributes in old opsets, and inputs 1 and 2 in newer ones.
/// A clip of integers, or one with computed limits, becomes a `Max` and a `Min`.
fn clip(call: &mut Call) -> Result<Vec<Item>> {
    if let Item::Unclamped(x, _) = call.item(0)? {
        return super::math::clamped(call, x, &[(1, Max), (2, Min)]);
    }
    let mut x = call.value(0)?;
    let mut limits = [call.number("min", f32::MIN), call.number("max", f32::MAX)];
    let is_integer = call.b.dtype(x) == DType::Int;
    if is_integer || (1..3).any(|index| call.has(index) && call.scalar(index, "limit").is_err()) {
        for (index, function) in [(1, Max), (2, Min)] {
            if call.has(index) {
                let limit = call.value(index)?;
                x = call.b.binary(function, x, limit)?;
            }
        }
        return call.done(x);
    }
    for (index, limit) in limits.iter_mut().enumerate() {
        *limit = call.scalar(index + 1, "limit")?.unwrap_or(*limit).clamp(f32::MIN, f32::MAX);
    }
    let y = match limits {
        [0.0, f32::MAX] => call.b.unary(Unary::Relu, x)?,
        [min, max] if min <= max => call.b.unary(Unary::Clip { min, max }, x)?,
        [_, max] => call.b.unary(Unary::Clip { min: max, max }, x)?,
    };
    call.done(y)
}

/// `log(1 + exp(x))`, in a form that cannot overflow.
fn softplus(b: &mut Builder, x: ValueId) -> Result<ValueId> {
    let small =
        [Unary::Abs, Unary::Neg, Unary::Exp].into_iter().try_fold(x, |x, function| b.unary(function, x))?;
    let sum = b.with_number(Add, small, 1.0)?;
    let log = b.unary(Unary::Log, sum)?;
    let positive = b.unary(Unary::Relu, x)?;
    b.binary(Add, positive, log)
}

/// Translates the activations that older TensorRT lacks, and other rare ones, into several simple operators.
fn composite(call: &mut Call) -> Result<Vec<Item>> {
    let x = call.float(0)?;
    let y = match call.node.op_type.as_str() {
        "Softplus" => softplus(call.b, x)?,
        "Softsign" => {
            let size = call.b.unary(Unary::Abs, x)?;
            let size = call.b.with_number(Add, size, 1.0)?;
            call.b.binary(Div, x, size)?
        }
        "Selu" => {
            let alpha = call.number("alpha", 1.673_263_2);
            let gamma = call.number("gamma", 1.050_701);
            let elu = call.b.unary(Unary::Elu { alpha }, x)?;
            call.b.with_number(Mul, elu, gamma)?
        }
        "Celu" => {
            let alpha = call.number("alpha", 1.0);
            ensure!(alpha > 0.0, Unsupported, "`alpha` must be positive");
            let scaled = call.b.with_number(Div, x, alpha)?;
            let elu = call.b.unary(Unary::Elu { alpha: 1.0 }, scaled)?;
            call.b.with_number(Mul, elu, alpha)?
        }
        "Reciprocal" => {
            let one = call.b.scalar(1.0);
            call.b.binary(Div, one, x)?
        }
        "Sign" => {
            let zero = call.b.scalar(0.0);
            let positive = call.b.binary(Greater, x, zero)?;
            let negative = call.b.binary(Greater, zero, x)?;
            call.b.binary(Sub, positive, negative)?
        }
        // Not in the standard, but tf2onnx writes it for Keras's GELU.
        "Erfc" => {
            let one = call.b.scalar(1.0);
            let erf = call.b.unary(Unary::Erf, x)?;
            call.b.binary(Sub, one, erf)?
        }
        "Shrink" => {
            let limit = call.number("lambd", 0.5);
            let bias = call.number("bias", 0.0);
            let b = &mut *call.b;
            let negated = b.unary(Unary::Neg, x)?;
            let above = [b.with_number(Greater, x, limit)?, b.with_number(Sub, x, bias)?, b.scalar(0.0)];
            let above = b.pointwise(Op::Select, &above)?;
            let inputs = [b.with_number(Greater, negated, limit)?, b.with_number(Add, x, bias)?, above];
            b.pointwise(Op::Select, &inputs)?
        }
        "ImageScaler" => {
            let bias = call.attribute("bias").map_or(vec![0.0], |attribute| attribute.floats.clone());
            let bias = call.b.tensor(Tensor::new([bias.len(), 1, 1], bias));
            let scale = call.number("scale", 1.0);
            let scaled = call.b.with_number(Mul, x, scale)?;
            call.b.binary(Add, scaled, bias)?
        }
        _ => {
            let gate = gate(call, x)?;
            call.b.binary(Mul, x, gate)?
        }
    };
    call.done(y)
}

/// Builds `g(x)` for an activation of the form `x * g(x)`: `HardSwish`, `ThresholdedRelu`, `Swish` or `Mish`.
fn gate(call: &mut Call, x: ValueId) -> Result<ValueId> {
    match call.node.op_type.as_str() {
        "HardSwish" => call.b.unary(Unary::HardSigmoid { alpha: 1.0 / 6.0, beta: 0.5 }, x),
        "ThresholdedRelu" => call.b.with_number(Greater, x, call.number("alpha", 1.0)),
        "Swish" => {
            let scaled = call.b.with_number(Mul, x, call.number("alpha", 1.0))?;
            call.b.unary(Unary::Sigmoid, scaled)
        }
        _ => {
            let soft = softplus(call.b, x)?;
            call.b.unary(Unary::Tanh, soft)
        }
    }
}
