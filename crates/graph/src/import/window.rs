//! The window attributes that convolutions and pools share.

use report::{Result, bail, ensure};

use super::call::Call;
use crate::{ValueId, Window};

/// The node's first input as NCHW, and that shape. A 1-D input gets a height of 1.
pub(super) fn planar(call: &mut Call) -> Result<(ValueId, [usize; 4])> {
    let x = call.float(0)?;
    let shape = match *call.b.shape(x) {
        [n, c, w] => [n, c, 1, w],
        [n, c, h, w] => [n, c, h, w],
        ref other => {
            bail!(Unsupported, "a window may have one to three axes, and its input has {} axes", other.len())
        }
    };
    ensure!(!shape.contains(&0), Unsupported, "its input has no elements");
    Ok((call.b.reshape(x, shape)?, shape))
}

/// Returns `y` as the node's result, without the height that [`planar`] gave to a 1-D input.
pub(super) fn restore(call: &mut Call, y: ValueId) -> Result<Vec<super::call::Item>> {
    let mut shape = call.b.shape(y).to_vec();
    if call.shape(0)?.len() == 3 {
        shape.remove(2);
    }
    let y = call.b.reshape(y, shape)?;
    call.done(y)
}

/// Converts `list`, the attribute `name` with one number for each spatial axis, to `[height, width]`.
/// `default` is the least number allowed, and also fills in the height of a 1-D node.
/// For a 3-D node the result is `[depth, default]`, since the window over its planes is read separately.
fn pair(call: &Call, name: &str, list: &[i64], default: usize) -> Result<[usize; 2]> {
    let sane = list.iter().all(|&n| (default as i64..1 << 15).contains(&n));
    ensure!(sane && list.len() + 2 == call.shape(0)?.len(), Input, "`{name}` is {list:?}");
    Ok(match *list {
        [width] => [default, width as usize],
        [height, width] => [height as usize, width as usize],
        [depth, _, _] => [depth as usize, default],
        _ => bail!(Input, "`{name}` is {list:?}"),
    })
}

/// The attribute `name` as [`pair`] reads it, or `None` if the node lacks it. Each number must be at least `default`.
pub(super) fn attribute(call: &Call, name: &str, default: usize) -> Result<Option<[usize; 2]>> {
    call.ints(name).map(|list| pair(call, name, &list, default)).transpose()
}

/// How `auto_pad` asks to split the padding that keeps the size.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Same {
    /// An odd pixel of padding goes at the end.
    Upper,
    /// An odd pixel of padding goes at the start.
    Lower,
}

/// The node's window with its explicit padding.
/// If `auto_pad` asks to keep the size, the window has no padding yet, and the second result says how to split it.
pub(super) fn declared(call: &Call, kernel: [usize; 2]) -> Result<(Window, Option<Same>)> {
    let mut window = Window::dense(kernel);
    window.strides = attribute(call, "strides", 1)?.unwrap_or([1, 1]);
    window.dilations = attribute(call, "dilations", 1)?.unwrap_or([1, 1]);
    let pads = call.ints("pads");
    let same = match call.text("auto_pad", "NOTSET").as_str() {
        "NOTSET" => None,
        "VALID" => return Ok((window, None)),
        "SAME_UPPER" => Some(Same::Upper),
        "SAME_LOWER" => Some(Same::Lower),
        other => bail!(Input, "`auto_pad` is `{other}`"),
    };
    if same.is_none()
        && let Some(pads) = pads
    {
        let (before, after) = pads.split_at(pads.len() / 2);
        window.before = pair(call, "pads", before, 0)?;
        window.after = pair(call, "pads", after, 0)?;
    }
    Ok((window, same))
}

/// The window over an input of `shape`, with `auto_pad` worked out.
pub(super) fn sliding(call: &Call, kernel: [usize; 2], shape: [usize; 4]) -> Result<Window> {
    let (mut window, same) = declared(call, kernel)?;
    let Some(same) = same else { return Ok(window) };
    for axis in 0..2 {
        let len = shape[2 + axis];
        let stride = window.strides[axis];
        let total = ((len.div_ceil(stride) - 1) * stride + window.span(axis)).saturating_sub(len);
        window.before[axis] = if same == Same::Upper { total / 2 } else { total.div_ceil(2) };
        window.after[axis] = total - window.before[axis];
    }
    Ok(window)
}
