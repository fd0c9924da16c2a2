//! The operators that only move elements. They serve integer constants as well as floats.

use super::{Operand, generate, offset};
use crate::{Op, strides};

/// An element that can serve as an index.
pub(crate) trait Index: Copy {
    /// The element as an integer, unless it is NaN.
    fn integer(self) -> Option<i64>;

    /// The position that this index names along an axis of length `len`, or `None` if it is outside the axis.
    /// A negative index counts from the end.
    fn position(self, len: usize) -> Option<usize> {
        let len = len as i64;
        self.integer().filter(|index| (-len..len).contains(index)).map(|index| index.rem_euclid(len) as usize)
    }
}

impl Index for i64 {
    fn integer(self) -> Option<i64> {
        Some(self)
    }
}

impl Index for f32 {
    fn integer(self) -> Option<i64> {
        (!self.is_nan()).then_some(self as i64)
    }
}

/// Computes `op` if it only moves elements. `fill` is what padding holds, and what a bad index picks.
pub(crate) fn rearrange<T: Index>(
    op: &Op,
    inputs: &[Operand<T>],
    shape: &[usize],
    fill: T,
) -> Option<Vec<T>> {
    let x = inputs[0];
    let x_strides = strides(x.shape);
    // Builds the result from `position(axis, i)`, which is the input position that output position `i` reads.
    let pick = |position: &dyn Fn(usize, usize) -> Option<usize>| {
        generate(shape, |index| {
            let parts = index.iter().enumerate().map(|(axis, &i)| Some(position(axis, i)? * x_strides[axis]));
            parts.sum::<Option<usize>>().map_or(fill, |at| x.data[at])
        })
    };
    Some(match op {
        Op::Reshape { .. } => x.data.to_vec(),
        Op::Expand { .. } => generate(shape, |index| x.data[offset(x.shape, index)]),
        Op::Transpose { perm } => generate(shape, |index| {
            x.data[index.iter().zip(perm).map(|(i, &axis)| i * x_strides[axis]).sum::<usize>()]
        }),
        Op::Slice { starts, steps, .. } => pick(&|axis, i| Some(starts[axis] + i * steps[axis])),
        Op::Gather { axis: along } => {
            pick(&|axis, i| if axis == *along { inputs[1].data[i].position(x.shape[axis]) } else { Some(i) })
        }
        Op::GatherElements { axis } => generate(shape, |index| {
            let position = inputs[1].data[offset(shape, index)].position(x.shape[*axis]);
            position.map_or(fill, |at| {
                x.data[offset(x.shape, &[&index[..*axis], &[at], &index[axis + 1..]].concat())]
            })
        }),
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
