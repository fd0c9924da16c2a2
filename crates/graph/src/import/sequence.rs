//! Lists of tensors whose length is known, which exporters write for `split`, `chunk` and `unbind`.

use std::rc::Rc;

use report::{Result, bail, ensure};

use super::call::{self, Call, Handler, Item};
use super::select::cut;
use crate::{Element, Op, Tensor};

/// The most parts that `SplitToSequence` may make.
const MAX_LEN: usize = 4096;

/// The handler of the ONNX `operator`, if this file translates it.
pub(super) fn find(operator: &str) -> Option<Handler> {
    Some(match operator {
        "SplitToSequence" => split,
        "SequenceConstruct" => |call| sequence(call.items()?),
        "SequenceLength" => |call| {
            Ok(vec![Item::integers(Tensor::new([], vec![members(call)?.len() as i64]), Element::Int64)])
        },
        "SequenceAt" => |call| {
            let items = members(call)?;
            let at = call.required_list(1, "position")?;
            let len = items.len() as i64;
            let Some(at) = at.first().filter(|at| (-len..len).contains(at)) else {
                bail!(Input, "position {at:?} is outside a sequence of {len}")
            };
            Ok(vec![items[at.rem_euclid(len) as usize].clone()])
        },
        "ConcatFromSequence" => join,
        _ => return None,
    })
}

/// Wraps `items` as a node's one result, a sequence. It may be neither empty nor nested.
fn sequence(items: Vec<Item>) -> Result<Vec<Item>> {
    let nested = items.iter().any(|item| matches!(item, Item::Sequence(_)));
    ensure!(!nested && !items.is_empty(), Unsupported, "a sequence must hold tensors");
    Ok(vec![Item::Sequence(items.into())])
}

/// The tensors of the sequence that is the node's first input.
fn members(call: &Call) -> Result<Rc<[Item]>> {
    let Item::Sequence(items) = call.item(0)? else { bail!(Input, "its input is no sequence") };
    Ok(items)
}

/// Translates `SplitToSequence`.
fn split(call: &mut Call) -> Result<Vec<Item>> {
    let shape = call.shape(0)?;
    let axis = call.axis(0, shape.len())?;
    let keep = call.flag("keepdims", true) || call.has(1);
    let mut lengths = call.list(1, "split")?.unwrap_or(vec![1]);
    let len = shape[axis] as i64;
    // A scalar `split` is the length of every part, and the last part takes what is left.
    let is_scalar = !call.has(1) || call.shape(1)?.is_empty();
    if is_scalar && let [each @ (1..)] = &lengths[..] {
        let starts = (0..len).step_by(*each as usize).take(MAX_LEN + 1);
        lengths = starts.map(|start| (len - start).min(*each)).collect();
    }
    ensure!(lengths.len() <= MAX_LEN, Unsupported, "it has more than {MAX_LEN} parts");
    let whole = lengths.iter().all(|part| (0..=len).contains(part)) && lengths.iter().sum::<i64>() == len;
    ensure!(whole, Input, "its parts do not add up to {len}");
    let parts = cut(call, axis, lengths.into_iter().map(|len| len as usize).collect())?;
    if keep {
        return sequence(parts);
    }
    let rest = [&shape[..axis], &shape[axis + 1..]].concat();
    sequence(parts.into_iter().map(|part| call.reshaped(part, rest.clone())).collect::<Result<_>>()?)
}

/// Translates `ConcatFromSequence`, which concatenates the tensors, or stacks them along a new axis.
fn join(call: &mut Call) -> Result<Vec<Item>> {
    let mut items = members(call)?.to_vec();
    let stack = call.flag("new_axis", false);
    let rank = call.shape_of(&items[0]).len();
    let axis = call::axis(call.int("axis", 0), rank + usize::from(stack))?;
    if stack {
        for item in &mut items {
            let mut shape = call.shape_of(item);
            ensure!(shape.len() == rank, Input, "its tensors differ in their number of axes");
            shape.insert(axis, 1);
            *item = call.reshaped(item.clone(), shape)?;
        }
    }
    Ok(vec![call.moved(Op::Concat { axis }, &items)?])
}
