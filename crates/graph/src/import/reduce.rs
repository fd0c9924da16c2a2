//! Reductions, softmax, argmax and top-k.

use report::{Result, bail, error};

use super::call::{self, Call, Handler, Item};
use crate::Binary::{Add, Mul, Sub};
use crate::{Builder, Element, Op, Reduction, Tensor, Unary, ValueId};

/// The handler of the ONNX `operator`, if this file translates it.
pub(super) fn find(operator: &str) -> Option<Handler> {
    Some(match operator {
        "ReduceSum" | "ReduceMean" | "ReduceMax" | "ReduceMin" | "ReduceProd" | "ReduceL1" | "ReduceL2"
        | "ReduceSumSquare" | "ReduceLogSum" | "ReduceLogSumExp" => reduce,
        "Softmax" | "LogSoftmax" => softmax,
        "ArgMax" | "ArgMin" => position,
        "TopK" => top_k,
        "CumSum" => running_sum,
        _ => return None,
    })
}

/// The shape of a reduction of `shape` along `axes`, as `keepdims` asks.
fn reduced(call: &Call, shape: &[usize], axes: &[usize]) -> Vec<usize> {
    let keep = call.flag("keepdims", true);
    (0..shape.len())
        .filter_map(|axis| if axes.contains(&axis) { keep.then_some(1) } else { Some(shape[axis]) })
        .collect()
}

/// Translates the `Reduce...` operators. Sums and totals of integer constants are computed here, exactly.
fn reduce(call: &mut Call) -> Result<Vec<Item>> {
    let shape = call.shape(0)?;
    let operator = &call.node.op_type["Reduce".len()..];
    let mut axes = call::axes(&call.list(1, "axes")?.unwrap_or_default(), shape.len())?;
    if !call.flag("noop_with_empty_axes", false) && axes.is_empty() {
        axes.extend(0..shape.len());
    }
    axes.sort_unstable();
    let result = reduced(call, &shape, &axes);
    let is_total = result.iter().product::<usize>() == 1;
    if let Item::Integers(tensor, element) = call.item(0)?
        && is_total
    {
        call.b.spend(tensor.data.len() as u64)?;
        let mut all = tensor.data.iter().copied();
        let total = match operator {
            "Sum" => all.try_fold(0, i64::checked_add),
            "Prod" => all.try_fold(1, i64::checked_mul),
            "Max" => all.max(),
            "Min" => all.min(),
            _ => bail!(Unsupported, "it is not supported on integers"),
        };
        let total = total.ok_or_else(|| error!(Input, "its integer constants overflow"))?;
        return Ok(vec![Item::integers(Tensor::new(result, vec![total]), element)]);
    }
    if let Item::Integers(_, element) = call.item(0)?
        && operator == "Sum"
    {
        let x = call.value(0)?;
        let sum = call.b.reduce(Reduction::Sum, x, &axes)?;
        super::math::check_exact(call.b, sum, element)?;
        let sums =
            call.b.constant(sum).expect("constants are folded").iter().map(|&sum| sum as i64).collect();
        return Ok(vec![Item::integers(Tensor::new(result, sums), element)]);
    }
    let x = if matches!(operator, "Max" | "Min") { call.value(0)? } else { call.float(0)? };
    let b = &mut *call.b;
    let y = match operator {
        "Mean" => b.reduce(Reduction::Mean, x, &axes)?,
        "Max" => b.reduce(Reduction::Max, x, &axes)?,
        "Min" => b.reduce(Reduction::Min, x, &axes)?,
        "Prod" => b.reduce(Reduction::Prod, x, &axes)?,
        "LogSumExp" => {
            let (peak, _, rest) = log_sum_exp(b, x, &axes)?;
            b.binary(Add, peak, rest)?
        }
        _ => {
            let terms = match operator {
                "L1" => b.unary(Unary::Abs, x)?,
                "L2" | "SumSquare" => b.binary(Mul, x, x)?,
                _ => x,
            };
            let sum = b.reduce(Reduction::Sum, terms, &axes)?;
            match operator {
                "L2" => b.unary(Unary::Sqrt, sum)?,
                "LogSum" => b.unary(Unary::Log, sum)?,
                _ => sum,
            }
        }
    };
    let y = b.reshape(y, result)?;
    call.done(y)
}

/// The parts of a log-sum-exp along `axes` that cannot overflow: `max(x)`,
/// `x - max(x)` and `log(sum(exp(x - max(x))))`.
fn log_sum_exp(b: &mut Builder, x: ValueId, axes: &[usize]) -> Result<(ValueId, ValueId, ValueId)> {
    let peak = b.reduce(Reduction::Max, x, axes)?;
    let shifted = b.binary(Sub, x, peak)?;
    let powers = b.unary(Unary::Exp, shifted)?;
    let sum = b.reduce(Reduction::Sum, powers, axes)?;
    Ok((peak, shifted, b.unary(Unary::Log, sum)?))
}

/// `Softmax` and `LogSoftmax`.
fn softmax(call: &mut Call) -> Result<Vec<Item>> {
    let mut x = call.float(0)?;
    let shape = call.shape(0)?;
    let mut axis = call.axis(if call.opset < 13 { 1 } else { -1 }, shape.len())?;
    // Before opset 13, all axes from `axis` on count as one.
    if call.opset < 13 {
        match (axis..shape.len()).filter(|&axis| shape[axis] != 1).collect::<Vec<_>>()[..] {
            [] => {}
            [only] => axis = only,
            _ => x = call.b.reshape(x, [&shape[..axis], &[shape[axis..].iter().product()]].concat())?,
        }
    }
    let y = if call.node.op_type == "Softmax" {
        call.b.push(Op::Softmax { axis }, &[x])?
    } else {
        let (_, shifted, rest) = log_sum_exp(call.b, x, &[axis])?;
        call.b.binary(Sub, shifted, rest)?
    };
    let y = call.b.reshape(y, shape)?;
    call.done(y)
}

/// `ArgMax` and `ArgMin`.
fn position(call: &mut Call) -> Result<Vec<Item>> {
    let mut x = call.value(0)?;
    let shape = call.shape(0)?;
    let axis = call.axis(0, shape.len())?;
    let last = call.flag("select_last_index", false);
    if call.node.op_type == "ArgMin" {
        x = call.b.unary(Unary::Neg, x)?;
    }
    if last {
        call.b.spend(2 * shape[axis] as u64)?;
        x = call.b.gather(x, axis, (0..shape[axis]).rev())?;
    }
    let mut y = call.b.push(Op::ArgMax { axis }, &[x])?;
    if last {
        let end = call.b.integer(shape[axis].saturating_sub(1));
        y = call.b.binary(Sub, end, y)?;
    }
    let y = call.b.reshape(y, reduced(call, &shape, &[axis]))?;
    Ok(vec![Item::Value(y, Element::Int64)])
}

/// `TopK`. The smallest elements are the largest of their negatives. The results are always sorted.
fn top_k(call: &mut Call) -> Result<Vec<Item>> {
    let axis = call.axis(-1, call.shape(0)?.len())?;
    let k = if call.has(1) { call.required_list(1, "k")? } else { vec![call.int("k", -1)] };
    let [k] = call::lengths(&k)?[..] else { bail!(Input, "`k` is {k:?}") };
    let largest = call.flag("largest", true);
    // Reading the attribute marks it as handled. Sorted results are right for either of its values.
    call.attribute("sorted");
    let signed = |b: &mut Builder, x| if largest { Ok(x) } else { b.unary(Unary::Neg, x) };
    let x = call.value(0)?;
    let x = signed(call.b, x)?;
    let results = call.b.push_all(Op::TopK { axis, k }, &[x])?;
    let values = signed(call.b, results[0])?;
    Ok(vec![Item::Value(values, call.item(0)?.element()), Item::Value(results[1], Element::Int64)])
}

/// `CumSum`, as a product with a triangular matrix of ones. Integer constants are summed exactly instead.
fn running_sum(call: &mut Call) -> Result<Vec<Item>> {
    let shape = call.shape(0)?;
    let axis = call::axis(call.required_list(1, "axis")?.first().copied().unwrap_or(0), shape.len())?;
    let exclusive = call.flag("exclusive", false);
    let reverse = call.flag("reverse", false);
    let len = shape[axis];
    // Whether the element at position `term` is part of the sum at position `sum`.
    let counts = |term: usize, sum: usize| if term == sum { !exclusive } else { (term > sum) == reverse };
    if let Item::Integers(tensor, element) = call.item(0)? {
        call.b.spend((tensor.data.len() * len) as u64)?;
        let stride = crate::strides(&shape)[axis];
        let sum = |at: usize| {
            let index = at / stride % len;
            let terms = (0..len).filter(|&term| counts(term, index));
            terms.map(|term| tensor.data[at - index * stride + term * stride]).try_fold(0, i64::checked_add)
        };
        let sums: Option<Vec<i64>> = (0..tensor.data.len()).map(sum).collect();
        let sums = sums.ok_or_else(|| error!(Input, "its integer constants overflow"))?;
        return Ok(vec![Item::integers(Tensor::new(shape, sums), element)]);
    }
    let x = call.float(0)?;
    let b = &mut *call.b;
    b.spend((len * len) as u64)?;
    let ones = (0..len * len).map(|at| f32::from(counts(at / len, at % len)));
    let ones = b.tensor(Tensor::new([len, len], ones.collect()));
    let mut swap: Vec<usize> = (0..shape.len()).collect();
    swap.swap(axis, shape.len() - 1);
    let rows = b.transpose(x, swap.clone())?;
    let sums = super::conv::matmul(b, rows, ones)?;
    let y = b.transpose(sums, swap)?;
    call.done(y)
}
