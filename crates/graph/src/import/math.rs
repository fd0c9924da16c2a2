//! Element-wise operators: arithmetic, comparisons, casts and quantisation.

use report::{Result, bail, ensure, error};

use super::call::{Call, Handler, Item, all_integers, inexact};
use crate::Binary::{Add, Div, Equal, Greater, Max, Min, Mul, PRelu, Pow, Quotient, Sub};
use crate::bounds::Bounds;
use crate::reference::{Operand, zip_broadcast};
use crate::tensor::checked_len;
use crate::{Binary, Builder, DType, Element, Op, Tensor, Unary, ValueId};

/// The handler of the ONNX `operator`, if this file translates it.
pub(super) fn find(operator: &str) -> Option<Handler> {
    Some(match operator {
        "Add" | "Sum" => |call| arithmetic(call, Add),
        "Sub" => |call| arithmetic(call, Sub),
        "Mul" => |call| arithmetic(call, Mul),
        "Div" => |call| arithmetic(call, Div),
        "Max" => |call| arithmetic(call, Max),
        "Min" => |call| arithmetic(call, Min),
        "Pow" => |call| arithmetic(call, Pow),
        "PRelu" => |call| arithmetic(call, PRelu),
        "Mean" => mean,
        "Mod" => modulo,
        "Greater" | "Less" | "Equal" | "GreaterOrEqual" | "LessOrEqual" | "And" | "Or" | "Xor" | "Not" => {
            logic
        }
        "Where" => |call| choose(call, [call.item(0)?, call.item(1)?, call.item(2)?]),
        "Cast" | "CastLike" => cast,
        "QuantizeLinear" | "DequantizeLinear" => quantisation,
        _ => return None,
    })
}

/// Combines integer constants element by element, with broadcasting, into one constant of type `element`.
/// `combine` returns `None` for an overflow or a division by zero, which is an error.
pub(super) fn fold(
    call: &mut Call,
    inputs: &[Operand<i64>],
    element: Element,
    combine: impl Fn(&[i64]) -> Option<i64>,
) -> Result<Vec<Item>> {
    let rank = inputs.iter().map(|input| input.shape.len()).max().unwrap_or(0);
    let shapes: Vec<Vec<usize>> =
        inputs.iter().map(|x| [&vec![1; rank - x.shape.len()], x.shape].concat()).collect();
    let shape = crate::op::broadcast(&shapes.iter().map(Vec::as_slice).collect::<Vec<_>>())?;
    call.b.spend((checked_len(&shape)? * (inputs.len() + 4)) as u64)?;
    let inputs: Vec<_> =
        inputs.iter().zip(&shapes).map(|(x, shape)| Operand { shape, data: x.data }).collect();
    let data: Option<Vec<i64>> = zip_broadcast(&inputs, &shape, combine).into_iter().collect();
    let data = data.ok_or_else(|| error!(Input, "its integer constants overflow or divide by zero"))?;
    Ok(vec![Item::integers(
        Tensor::new(shape, data.into_iter().map(|n| wrap(n, element)).collect()),
        element,
    )])
}

/// `n` converted to the integer type `element`.
fn wrap(n: i64, element: Element) -> i64 {
    match element {
        Element::Bool => (n != 0).into(),
        Element::Uint8 => (n as u8).into(),
        Element::Int8 => (n as i8).into(),
        Element::Uint16 => (n as u16).into(),
        Element::Int16 => (n as i16).into(),
        // Exporters cast "the end of the axis" to int32 and rely on it staying large.
        Element::Int32 => n.clamp(i32::MIN.into(), i32::MAX.into()),
        _ => n,
    }
}

/// Translates an arithmetic operator by applying `function` to its inputs from left to right.
/// Integer constants are computed exactly. Computed integers are refused unless their result is sure to be exact.
fn arithmetic(call: &mut Call, function: Binary) -> Result<Vec<Item>> {
    let mut items = call.items()?;
    let variadic = matches!(call.node.op_type.as_str(), "Sum" | "Mean" | "Max" | "Min");
    ensure!(variadic || items.len() == 2, Input, "it takes two inputs");
    let peaks = match (&items[0], function) {
        (Item::Peaks(peaks), Add | Sub) => Some(peaks.clone()),
        _ => None,
    };
    if let Some(peaks) = &peaks {
        items[0] = peaks.offset.clone();
    }
    if let Some(inputs) = all_integers(&items) {
        let step = |a: i64, &b: &i64| match function {
            Add => a.checked_add(b),
            Sub => a.checked_sub(b),
            Mul => a.checked_mul(b),
            Div => a.checked_div(b),
            Pow => a.checked_pow(b.try_into().ok()?),
            Max => Some(a.max(b)),
            Min => Some(a.min(b)),
            _ => None,
        };
        let result = fold(call, &inputs, items[0].element(), |n| n[1..].iter().try_fold(n[0], step))?;
        let Some(peaks) = peaks else { return Ok(result) };
        return Ok(vec![peaks.with_offset(&call.shape_of(&result[0]), result[0].clone())?]);
    }
    if let (Max | Min, [Item::Unclamped(x, _), _]) = (function, &items[..]) {
        return clamped(call, *x, &[(1, function)]);
    }
    let mut y = call.value(0)?;
    let element = items[0].element();
    for index in 1..items.len() {
        let other = call.value(index)?;
        y = match function {
            Pow => power(call.b, y, other)?,
            Div if !element.is_float() => quotient(call.b, y, other)?,
            _ => call.b.binary(function, y, other)?,
        };
    }
    let is_wide = matches!(element, Element::Int32 | Element::Int64);
    if is_wide
        && matches!(function, Add | Sub)
        && items.len() == 2
        && check_exact(call.b, y, element).is_err()
    {
        // The sum is computed in floats, which do not wrap around as a backend's integers would.
        let [left, right] = [call.value(0)?, call.value(1)?].map(|id| call.b.cast(id, DType::Float));
        return Ok(vec![Item::Unclamped(call.b.binary(function, left, right)?, element)]);
    }
    if !matches!(function, Max | Min) {
        check_exact(call.b, y, element)?;
    }
    call.done(y)
}

/// Clamps `x`, the sum held by an [`Item::Unclamped`]. The result is a plain value if it is now sure to be exact.
/// Each of `limits` is the index of an optional input that holds a limit, and the `Max` or `Min` that applies it.
pub(super) fn clamped(call: &mut Call, mut x: ValueId, limits: &[(usize, Binary)]) -> Result<Vec<Item>> {
    for &(index, function) in limits {
        if call.has(index) {
            let limit = call.value(index)?;
            x = call.b.binary(function, x, limit)?;
        }
    }
    let element = call.item(0)?.element();
    let is_exact = check_exact(call.b, x, element).is_ok();
    Ok(vec![if is_exact { Item::Value(x, element) } else { Item::Unclamped(x, element) }])
}

/// `x` to the power of `exponent`. The exponents 2, 0.5 and -0.5 become products and square roots.
fn power(b: &mut Builder, x: ValueId, exponent: ValueId) -> Result<ValueId> {
    // An exponent of higher rank would raise the result's rank, which only `Pow` does.
    let keeps_rank = b.shape(exponent).len() <= b.shape(x).len();
    let number = if keeps_rank { b.number(exponent) } else { None };
    match number {
        Some(2.0) => b.binary(Mul, x, x),
        Some(0.5) => b.unary(Unary::Sqrt, x),
        Some(-0.5) => {
            let one = b.scalar(1.0);
            let root = b.unary(Unary::Sqrt, x)?;
            b.binary(Div, one, root)
        }
        _ => b.binary(Pow, x, exponent),
    }
}

/// Integer division, which rounds towards 0. Fails if the divisor could be 0.
fn quotient(b: &mut Builder, x: ValueId, divisor: ValueId) -> Result<ValueId> {
    let may_be_zero = b.whole(divisor).is_none_or(|bounds| bounds.holds(0.0));
    ensure!(!may_be_zero, Unsupported, "integer division is supported only by a divisor that cannot be 0");
    b.binary(Quotient, x, divisor)
}

/// Fails if `y` holds integers that could overflow the type `element`, or be too large to be exact in fp32.
pub(super) fn check_exact(b: &Builder, y: ValueId, element: Element) -> Result<()> {
    let is_exact = element.is_float() || b.whole(y).is_some_and(|bounds| bounds.fit(element));
    if is_exact { Ok(()) } else { Err(inexact(element)) }
}

/// Translates `Mean`, the element-wise mean of all inputs, which must be floats.
fn mean(call: &mut Call) -> Result<Vec<Item>> {
    call.float(0)?;
    let sum = arithmetic(call, Add)?[0].value(call.b)?;
    let y = call.b.with_number(Div, sum, call.arity() as f32)?;
    call.done(y)
}

/// Translates `Mod` on integers. With `fmod` the remainder has the dividend's sign, and otherwise the divisor's.
fn modulo(call: &mut Call) -> Result<Vec<Item>> {
    let items = [call.item(0)?, call.item(1)?];
    let truncated = call.flag("fmod", false);
    let Some(inputs) = all_integers(&items) else {
        return computed_modulo(call, truncated);
    };
    fold(call, &inputs, items[0].element(), |n| {
        let rest = n[0].checked_rem(n[1])?;
        Some(if !truncated && rest != 0 && (rest < 0) != (n[1] < 0) { rest + n[1] } else { rest })
    })
}

/// Translates a `Mod` whose inputs are not both integer constants.
/// The remainder has the dividend's sign if `truncated`, and otherwise the divisor's.
fn computed_modulo(call: &mut Call, truncated: bool) -> Result<Vec<Item>> {
    let element = call.item(0)?.element();
    ensure!(!element.is_float(), Unsupported, "it is supported on integers only");
    let x = call.value(0)?;
    let divisor = call.value(1)?;
    let b = &mut *call.b;
    check_exact(b, x, element)?;
    let times = quotient(b, x, divisor)?;
    let multiple = b.binary(Mul, times, divisor)?;
    check_exact(b, multiple, Element::Int32)?;
    let mut rest = b.binary(Sub, x, multiple)?;
    let [x_may_be_negative, is_negative] =
        [x, divisor].map(|id| b.whole(id).is_none_or(|bounds| bounds.min < 0.0));
    if !truncated && (x_may_be_negative || is_negative) {
        let zero = b.integer(0);
        let wrong_sign =
            if is_negative { b.binary(Greater, rest, zero)? } else { b.binary(Greater, zero, rest)? };
        let moved = b.binary(Add, rest, divisor)?;
        rest = b.pointwise(Op::Select, &[wrong_sign, moved, rest])?;
    }
    call.done(rest)
}

/// Comparisons and boolean operators.
fn logic(call: &mut Call) -> Result<Vec<Item>> {
    let operator = call.node.op_type.as_str();
    let zero = Item::integers(Tensor::new([], vec![0]), Element::Bool);
    let items = [call.item(0)?, if operator == "Not" { zero } else { call.item(1)? }];
    if let Some(inputs) = all_integers(&items) {
        return fold(call, &inputs, Element::Bool, |n| {
            Some(i64::from(match operator {
                "Greater" => n[0] > n[1],
                "Less" => n[0] < n[1],
                "GreaterOrEqual" => n[0] >= n[1],
                "LessOrEqual" => n[0] <= n[1],
                "And" => n[0] != 0 && n[1] != 0,
                "Or" => n[0] != 0 || n[1] != 0,
                "Xor" => n[0] != n[1],
                _ => n[0] == n[1],
            }))
        });
    }
    let x = items[0].value(call.b)?;
    let y = items[1].value(call.b)?;
    let b = &mut *call.b;
    let are_booleans = items.iter().all(|item| item.element() == Element::Bool);
    ensure!(are_booleans || !matches!(operator, "And" | "Or" | "Xor"), Input, "its inputs must be booleans");
    let (x, y) = if operator.starts_with("Less") { (y, x) } else { (x, y) };
    let result = match operator {
        // Old exporters write `x == x` to test for NaN.
        // It becomes `IsNaN`, so that the rewrite which exposes fp16 overflows finds it.
        "Equal" if x == y && b.dtype(x) == DType::Float => {
            let is_nan = b.unary(Unary::IsNaN, x)?;
            b.not(is_nan)?
        }
        "Greater" | "Less" => b.binary(Greater, x, y)?,
        "GreaterOrEqual" | "LessOrEqual" => {
            let greater = b.binary(Greater, x, y)?;
            let equal = b.binary(Equal, x, y)?;
            b.binary(Max, greater, equal)?
        }
        "And" => b.binary(Min, x, y)?,
        "Or" => b.binary(Max, x, y)?,
        "Xor" => {
            let difference = b.binary(Sub, x, y)?;
            b.unary(Unary::Abs, difference)?
        }
        _ => b.binary(Equal, x, y)?,
    };
    Ok(vec![Item::Value(result, Element::Bool)])
}

/// Translates a `Where` on `items`: the second item where the first is true, and the third elsewhere.
pub(super) fn choose(call: &mut Call, items: [Item; 3]) -> Result<Vec<Item>> {
    let element = items[1].element();
    if let Some(inputs) = all_integers(&items) {
        return fold(call, &inputs, element, |n| Some(if n[0] != 0 { n[1] } else { n[2] }));
    }
    let inputs = items.iter().map(|item| item.value(call.b)).collect::<Result<Vec<_>>>()?;
    Ok(vec![Item::Value(call.b.pointwise(Op::Select, &inputs)?, element)])
}

/// Translates `Cast` and `CastLike`.
/// A cast between float types changes nothing, because the backend's precision decides how values are held.
fn cast(call: &mut Call) -> Result<Vec<Item>> {
    let item = call.item(0)?;
    let to = if call.node.op_type == "Cast" {
        Element::from_onnx(call.int("to", 0))?
    } else {
        call.item(1)?.element()
    };
    if to.is_float() {
        return Ok(vec![Item::Value(item.value(call.b)?, to)]);
    }
    let x = match item {
        Item::Integers(ref tensor, _) => {
            return fold(call, &[Operand { shape: &tensor.shape, data: &tensor.data }], to, |n| Some(n[0]));
        }
        Item::Peaks(_) if matches!(to, Element::Int32 | Element::Int64) => return Ok(vec![item]),
        _ => item.value(call.b)?,
    };
    if call.b.constant(x).is_some() {
        let whole = |&x: &f32| if to == Element::Bool { (x != 0.0).into() } else { wrap(x as i64, to) };
        return Ok(vec![Item::integers(call.constant(0, "input")?.map(whole), to)]);
    }
    let b = &mut *call.b;
    let y = if to == Element::Bool && b.whole(x).is_some_and(|bounds| bounds.is_within(Bounds::UNIT)) {
        x
    } else if to == Element::Bool {
        let size = b.unary(Unary::Abs, x)?;
        b.with_number(Greater, size, 0.0)?
    } else {
        truncated(b, x)?
    };
    Ok(vec![Item::Value(y, to)])
}

/// `x` as integers, rounded towards 0.
pub(super) fn truncated(b: &mut Builder, mut x: ValueId) -> Result<ValueId> {
    if b.whole(x).is_none() {
        let inputs = [b.with_number(Greater, x, 0.0)?, b.unary(Unary::Floor, x)?, b.unary(Unary::Ceil, x)?];
        x = b.push(Op::Select, &inputs)?;
    }
    Ok(b.cast(x, DType::Int))
}

/// Translates `QuantizeLinear` and `DequantizeLinear` into arithmetic on floats.
fn quantisation(call: &mut Call) -> Result<Vec<Item>> {
    ensure!(call.int("block_size", 0) == 0, Unsupported, "blocked quantisation is not supported");
    let x = call.value(0)?;
    let x = call.b.cast(x, DType::Float);
    let scale = call.float(1)?;
    let axis = call.int("axis", 1);
    let zero = if call.has(2) { call.value(2)? } else { call.b.scalar(0.0) };
    let rank = call.b.shape(x).len();
    // Reshapes a scale or a zero point to broadcast against `x`: it is one number, or one for each index of `axis`.
    let mut along_axis = |id: ValueId| {
        let len: usize = call.b.shape(id).iter().product();
        if len == 1 {
            return call.b.reshape(id, []);
        }
        let trailing = rank - super::call::axis(axis, rank)? - 1;
        call.b.reshape(id, [vec![len], vec![1; trailing]].concat())
    };
    let scale = along_axis(scale)?;
    let zero = along_axis(zero)?;
    let declared =
        Some(call.int("output_dtype", 0)).filter(|&code| code != 0).map(Element::from_onnx).transpose()?;
    if call.node.op_type == "DequantizeLinear" {
        let quantised = call.b.binary(Sub, x, zero)?;
        return Ok(vec![Item::Value(
            call.b.binary(Mul, quantised, scale)?,
            declared.unwrap_or(call.item(1)?.element()),
        )]);
    }
    let element = if call.has(2) { call.item(2)?.element() } else { declared.unwrap_or(Element::Uint8) };
    let (min, max) = match element {
        Element::Uint8 => (0.0, 255.0),
        Element::Int8 => (-128.0, 127.0),
        Element::Uint16 => (0.0, 65535.0),
        Element::Int16 => (-32768.0, 32767.0),
        other => bail!(Unsupported, "quantising to {other} is not supported"),
    };
    let quantised = call.b.binary(Div, x, scale)?;
    let quantised = call.b.unary(Unary::Round, quantised)?;
    let shifted = call.b.binary(Add, quantised, zero)?;
    Ok(vec![Item::Value(call.b.unary(Unary::Clip { min, max }, shifted)?, element)])
}
