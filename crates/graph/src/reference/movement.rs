//! The operators that only move elements. They serve integer constants as well as floats.

use super::{Operand, generate, offset};
use crate::{Op, strides};

/// Computes `op` if it only moves elements. `fill` is what padding holds.
pub(crate) fn rearrange<T: Copy>(op: &Op, inputs: &[Operand<T>], shape: &[usize], fill: T) -> Option<Vec<T>> {
    let x = inputs[0];
    let steps_of_x = strides(x.shape);
    let pick = |position: &dyn Fn(usize, usize) -> Option<usize>| {
        generate(shape, |index| {
            let parts =
                index.iter().enumerate().map(|(axis, &i)| Some(position(axis, i)? * steps_of_x[axis]));
            parts.sum::<Option<usize>>().map_or(fill, |at| x.data[at])
        })
    };
    Some(match op {
        Op::Reshape { .. } => x.data.to_vec(),
        Op::Expand { .. } => generate(shape, |index| x.data[offset(x.shape, index)]),
        Op::Transpose { perm } => generate(shape, |index| {
            x.data[index.iter().zip(perm).map(|(i, &axis)| i * steps_of_x[axis]).sum::<usize>()]
        }),
        Op::Slice { starts, steps, .. } => pick(&|axis, i| Some(starts[axis] + i * steps[axis])),
        Op::Gather { axis: along, indices } => {
            pick(&|axis, i| Some(if axis == *along { indices[i] } else { i }))
        }
        Op::Pad { before, .. } => pick(&|axis, i| i.checked_sub(before[axis]).filter(|&i| i < x.shape[axis])),
        Op::Concat { axis } => {
            let mut data = Vec::new();
            for outer in 0..shape[..*axis].iter().product() {
                for input in inputs {
                    let len = input.shape[*axis..].iter().product::<usize>();
                    data.extend_from_slice(&input.data[outer * len..][..len]);
                }
            }
            data
        }
        _ => return None,
    })
}
