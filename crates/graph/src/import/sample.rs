//! Translates `GridSample`.
//! The bilinear 2-D form with zero padding is an operator of the graph, and the other forms are built from gathers.

use report::{Result, bail};

use super::call::{Call, Handler, Item};
use crate::Op;
use crate::grid_sample::{Interpolation, Padding, Sampling};

/// The handler of the ONNX `operator`, if this file translates it.
pub(super) fn find(operator: &str) -> Option<Handler> {
    (operator == "GridSample").then_some(grid_sample)
}

fn grid_sample(call: &mut Call) -> Result<Vec<Item>> {
    let interpolation = match call.text("mode", "linear").as_str() {
        "nearest" => Interpolation::Nearest,
        "linear" | "bilinear" => Interpolation::Linear,
        "cubic" | "bicubic" => Interpolation::Cubic,
        other => bail!(Unsupported, "the mode `{other}` is not supported"),
    };
    let padding = match call.text("padding_mode", "zeros").as_str() {
        "zeros" => Padding::Zeros,
        "border" => Padding::Border,
        "reflection" => Padding::Reflection,
        other => bail!(Unsupported, "the padding mode `{other}` is not supported"),
    };
    let align_corners = call.flag("align_corners", false);
    let x = call.float(0)?;
    let grid = call.float(1)?;
    let y = match (interpolation, padding, call.b.shape(x).len()) {
        (Interpolation::Linear, Padding::Zeros, 4) => {
            call.b.push(Op::GridSample { align_corners }, &[x, grid])?
        }
        _ => Sampling { interpolation, padding, align_corners }.by_gathering(call.b, x, grid)?,
    };
    call.done(y)
}
