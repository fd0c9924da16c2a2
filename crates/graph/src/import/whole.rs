//! What is known of integers that depend on the input, such as class IDs. Backends hold them as floats.

use crate::{Binary, Builder, EXACT_IN_FP16, Element, Op, Resize, Unary, ValueId};

fn only_moves(op: &Op) -> bool {
    matches!(op, Op::Reshape { .. } | Op::Transpose { .. } | Op::Slice { .. } | Op::Gather { .. })
        || matches!(op, Op::Resize { mode: Resize::Repeat, .. })
}

/// Whether `x` plainly holds whole numbers, as the class IDs of a model that we exported do.
pub(super) fn is_whole(b: &Builder, mut x: ValueId) -> bool {
    while let Some(node) = b.producer(x) {
        match &node.op {
            Op::ArgMax { .. } | Op::Unary(Unary::Floor | Unary::Ceil | Unary::Round) => return true,
            op if only_moves(op) => x = node.inputs[0],
            _ => break,
        }
    }
    bounds(b, x, &mut 64).is_some()
}

/// Whether floats compute `x` just as integers of type `element` would: with no rounding or overflow.
pub(super) fn is_exact(b: &Builder, x: ValueId, element: Element) -> bool {
    let [least, most] = match element {
        Element::Uint8 => [0.0, 255.0],
        Element::Int8 => [-128.0, 127.0],
        Element::Uint16 => [0.0, EXACT_IN_FP16],
        _ => [-EXACT_IN_FP16, EXACT_IN_FP16],
    };
    bounds(b, x, &mut 64).is_some_and(|[low, high]| least <= low && high <= most)
}

/// The least and the greatest of the small whole numbers in `x`, if `steps` nodes suffice to tell.
fn bounds(b: &Builder, x: ValueId, steps: &mut usize) -> Option<[f32; 2]> {
    *steps = steps.checked_sub(1)?;
    let extremes: Vec<f32> = match b.constant(x) {
        Some(data) => (data.len() <= 4096).then(|| data.to_vec())?,
        None => {
            let node = b.producer(x)?;
            let mut input = |index: usize| bounds(b, node.inputs[index], steps);
            match node.op {
                Op::ArgMax { axis } => vec![0.0, b.shape(node.inputs[0])[axis] as f32 - 1.0],
                Op::Binary(Binary::Greater | Binary::Equal) => vec![0.0, 1.0],
                Op::Binary(
                    function @ (Binary::Add | Binary::Sub | Binary::Mul | Binary::Max | Binary::Min),
                ) => {
                    let (left, right) = (input(0)?, input(1)?);
                    left.iter().flat_map(|&l| right.map(|r| function.apply(l, r))).collect()
                }
                Op::Select => [input(1)?, input(2)?].concat(),
                ref op if only_moves(op) => input(0)?.to_vec(),
                _ => return None,
            }
        }
    };
    let small = extremes.iter().all(|x| x.fract() == 0.0 && x.abs() <= EXACT_IN_FP16);
    let [low, high] = [f32::min, f32::max].map(|pick| extremes.iter().copied().reduce(pick));
    small.then_some([low?, high?])
}
