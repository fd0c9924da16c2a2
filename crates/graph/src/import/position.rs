//! Positions along an axis, which ONNX may count from its end.

use report::{Result, ensure};

/// The position that `index` names along an axis of length `len`. A negative index counts from the end.
pub(super) fn position(index: i64, len: usize) -> Result<usize> {
    let len = len as i64;
    ensure!((-len..len).contains(&index), Input, "index {index} is outside an axis of length {len}");
    Ok(index.rem_euclid(len) as usize)
}
