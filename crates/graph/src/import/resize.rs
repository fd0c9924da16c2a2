//! `Resize` and `Upsample`, in every mode.
//!
//! We work out where each output position lies in the input.
//! If those positions match a resize that all backends have, that resize is used.
//! Otherwise the result is a weighted sum of gathers, which is exact.

use report::{Result, bail, ensure};

use super::call::{self, Call, Handler, Item};
use crate::resample::{self, Taps};
use crate::{Coordinates, Op, Resize, Tensor, ValueId};

/// The handler of the ONNX `operator`, if this file translates it.
pub(super) fn find(operator: &str) -> Option<Handler> {
    matches!(operator, "Resize" | "Upsample").then_some(resize)
}

/// How one axis is resized: from length `from` to length `to`.
#[derive(Clone, Copy)]
struct Change {
    axis: usize,
    from: usize,
    to: usize,
    /// The scale that maps positions. It differs from `to / from` if the new length was rounded.
    scale: f32,
    /// The start and the end of the part of the axis that is read, as fractions of the axis.
    region: [f32; 2],
}

/// The attributes that apply to every axis.
struct Method {
    /// ONNX's `mode`: nearest, linear or cubic.
    mode: String,
    /// ONNX's `coordinate_transformation_mode`.
    coordinates: String,
    /// ONNX's `nearest_mode`, or "simple" for the rounding of opsets before 11.
    rounding: String,
    /// ONNX's `cubic_coeff_a`.
    cubic: f64,
    exclude_outside: bool,
    antialias: bool,
}

/// Translates `Resize` and `Upsample`.
fn resize(call: &mut Call) -> Result<Vec<Item>> {
    let old = call.opset < 11 || call.node.op_type == "Upsample";
    let method = Method {
        mode: call.text("mode", "nearest").replace("bilinear", "linear"),
        coordinates: call
            .text("coordinate_transformation_mode", if old { "asymmetric" } else { "half_pixel" }),
        rounding: call.text("nearest_mode", if old { "simple" } else { "round_prefer_floor" }),
        cubic: call.number("cubic_coeff_a", -0.75).into(),
        exclude_outside: call.flag("exclude_outside", false),
        antialias: call.flag("antialias", false),
    };
    let outside = call.number("extrapolation_value", 0.0);
    let mut x = if method.mode == "nearest" { call.value(0)? } else { call.float(0)? };
    let crops = method.coordinates == "tf_crop_and_resize";
    // Each axis that changes, with the input position of each of its output positions.
    let mut plans = Vec::new();
    for change in changes(call, old, crops)? {
        if change.from != change.to || change.scale != 1.0 || change.region != [0.0, 1.0] {
            call.b.spend(change.to as u64 * 64 + change.from as u64 * 64)?;
            plans.push((
                change,
                (0..change.to).map(|i| method.position(&change, i)).collect::<Result<Vec<_>>>()?,
            ));
        }
    }
    // For five axes, resize the first three by gathers, and then try to resize the planes with the native operator.
    if call.b.shape(x).len() == 5 && !crops {
        for (change, positions) in plans.extract_if(.., |(change, _)| change.axis < 3) {
            x = resample::apply(call.b, x, change.axis, &method.taps(&change, &positions)?)?;
        }
        if let Some(y) = native_planes(call, x, &method, &plans)? {
            return call.done(y);
        }
    }
    if let Some(y) = native(call, x, &method, &plans)? {
        return call.done(y);
    }
    for (change, positions) in &plans {
        x = resample::apply(call.b, x, change.axis, &method.taps(change, positions)?)?;
    }
    if crops {
        // Output positions that lie outside the input get the extrapolation value.
        for (change, positions) in &plans {
            let mut shape = vec![1; call.b.shape(x).len()];
            shape[change.axis] = change.to;
            let inside = positions.iter().map(|at| f32::from((0.0..=(change.from - 1) as f32).contains(at)));
            let inputs = [call.b.tensor(Tensor::new(shape, inside.collect())), x, call.b.scalar(outside)];
            x = call.b.pointwise(Op::Select, &inputs)?;
        }
    }
    call.done(x)
}

/// How the node's scales or sizes change each axis.
///
/// `old` is for `Upsample` and for `Resize` before opset 11, whose scales are the second input.
/// `crops` is for `tf_crop_and_resize`, which reads a region of interest.
fn changes(call: &mut Call, old: bool, crops: bool) -> Result<Vec<Change>> {
    let shape = call.shape(0)?;
    ensure!(!shape.contains(&0), Unsupported, "its input has no elements");
    let axes = match call.ints("axes") {
        Some(axes) => call::axes(&axes, shape.len())?,
        None => (0..shape.len()).collect(),
    };
    let scales_at = if old { 1 } else { 2 };
    let scales = match call.attribute("scales") {
        Some(attribute) => attribute.floats.clone(),
        None if call.has(scales_at) => call.constant(scales_at, "scales")?.data,
        None => Vec::new(),
    };
    let sizes = call::lengths(&call.list(3, "sizes")?.unwrap_or_default())?;
    let region = if crops && call.has(1) { call.constant(1, "region")?.data } else { Vec::new() };
    ensure!(scales.len().max(sizes.len()) == axes.len(), Input, "it needs a scale or a size for each axis");
    ensure!(region.is_empty() || region.len() == 2 * axes.len(), Input, "its region has the wrong length");

    let ratios = || axes.iter().zip(&sizes).map(|(&axis, &to)| to as f32 / shape[axis] as f32);
    let common = match call.text("keep_aspect_ratio_policy", "stretch").as_str() {
        "stretch" => None,
        "not_larger" => ratios().reduce(f32::min),
        "not_smaller" => ratios().reduce(f32::max),
        other => bail!(Input, "`keep_aspect_ratio_policy` is `{other}`"),
    };
    let change = |(i, &axis): (usize, &usize)| {
        let from = shape[axis];
        let (to, scale) = match (common, sizes.len() == axes.len()) {
            (Some(scale), _) => ((from as f32 * scale).round() as usize, scale),
            (None, true) => (sizes[i], sizes[i] as f32 / from as f32),
            (None, false) => ((from as f32 * scales[i]) as usize, scales[i]),
        };
        ensure!((1..1 << 20).contains(&to), Input, "axis {axis} would have length {to}");
        let region = if region.is_empty() { [0.0, 1.0] } else { [region[i], region[axes.len() + i]] };
        Ok(Change { axis, from, to, scale, region })
    };
    axes.iter().enumerate().map(change).collect()
}

/// Builds the resize as one [`Op::Resize`], which every backend has. `None` if that operator cannot express it.
/// `plans` holds each axis that changes, with the input position of each of its output positions.
fn native(
    call: &mut Call,
    x: ValueId,
    method: &Method,
    plans: &[(Change, Vec<f32>)],
) -> Result<Option<ValueId>> {
    let mut shape = call.b.shape(x).to_vec();
    let changed = |axis| plans.iter().any(|(change, _)| change.axis == axis);
    // Only the height and the width may change: axes 2 and 3 in NCHW, or axes 1 and 2 in NHWC.
    let changes_other_axes = changed(0) || changed(1) && changed(3);
    if shape.len() != 4 || changes_other_axes || method.coordinates == "tf_crop_and_resize" {
        return Ok(None);
    }
    let mode = match method.mode.as_str() {
        "nearest" => {
            for (change, positions) in plans {
                let repeats =
                    |(i, taps): (usize, &Vec<(usize, f32)>)| taps[0].0 == i * change.from / change.to;
                if change.to % change.from != 0
                    || !method.taps(change, positions)?.iter().enumerate().all(repeats)
                {
                    return Ok(None);
                }
            }
            Resize::Repeat
        }
        "linear"
            if plans
                .iter()
                .all(|(change, _)| change.to > 1 && (change.scale >= 1.0 || !method.antialias)) =>
        {
            let matches = |coordinates: &Coordinates| {
                plans.iter().all(|(change, positions)| {
                    let (scale, shift) = coordinates.line(change.from, change.to);
                    let clamp = |at: f64| at.clamp(0.0, (change.from - 1) as f64);
                    let close = |(i, &at): (usize, &f32)| {
                        (clamp(i as f64 * scale + shift) - clamp(at.into())).abs()
                            < 1e-6 * (4 + change.from) as f64
                    };
                    positions.iter().enumerate().all(close)
                })
            };
            let all = [Coordinates::HalfPixel, Coordinates::AlignCorners, Coordinates::Asymmetric];
            let Some(coordinates) = all.into_iter().find(matches) else { return Ok(None) };
            Resize::Linear(coordinates)
        }
        _ => return Ok(None),
    };
    plans.iter().for_each(|(change, _)| shape[change.axis] = change.to);
    if !changed(1) {
        return call.b.push(Op::Resize { size: [shape[2], shape[3]], mode }, &[x]).map(Some);
    }
    let planar = call.b.transpose(x, [0, 3, 1, 2])?;
    let y = call.b.push(Op::Resize { size: [shape[1], shape[2]], mode }, &[planar])?;
    call.b.transpose(y, [0, 2, 3, 1]).map(Some)
}

/// As [`native`], for a volume of five axes of which only the last two change.
fn native_planes(
    call: &mut Call,
    x: ValueId,
    method: &Method,
    plans: &[(Change, Vec<f32>)],
) -> Result<Option<ValueId>> {
    let shape = call.b.shape(x).to_vec();
    let planes = call.b.reshape(x, [&[shape[0] * shape[1]], &shape[2..]].concat())?;
    let lower = |(change, positions): &(Change, Vec<f32>)| {
        (Change { axis: change.axis - 1, ..*change }, positions.clone())
    };
    let Some(y) = native(call, planes, method, &plans.iter().map(lower).collect::<Vec<_>>())? else {
        return Ok(None);
    };
    call.b.reshape(y, [&shape[..3], &call.b.shape(y)[2..]].concat()).map(Some)
}

impl Method {
    /// The position in the input that output position `i` reads.
    /// It is computed in fp32, so that ties round as they do in other runtimes.
    fn position(&self, change: &Change, i: usize) -> Result<f32> {
        let i = i as f32;
        let from = change.from as f32;
        let to = change.to as f32;
        let scale = change.scale;
        let [start, end] = change.region;
        let position = match self.coordinates.as_str() {
            "pytorch_half_pixel" | "align_corners" if change.to == 1 => 0.0,
            "half_pixel" | "pytorch_half_pixel" => (i + 0.5) / scale - 0.5,
            "half_pixel_symmetric" => from / 2.0 * (1.0 - to / (scale * from)) + (i + 0.5) / scale - 0.5,
            "asymmetric" => i / scale,
            "tf_half_pixel_for_nn" => (i + 0.5) / scale,
            "align_corners" => {
                ensure!(
                    (from * scale - to).abs() < 1e-2,
                    Unsupported,
                    "ONNX and its runtimes disagree on `align_corners` with a scale that gives no whole size; \
                     resize to a size instead"
                );
                i * (from - 1.0) / (to - 1.0)
            }
            "tf_crop_and_resize" if change.to == 1 => 0.5 * (start + end) * (from - 1.0),
            "tf_crop_and_resize" => start * (from - 1.0) + i * (end - start) * (from - 1.0) / (to - 1.0),
            other => bail!(Unsupported, "the coordinate mode `{other}` is not supported"),
        };
        ensure!(position.abs() < 1e9, Input, "its region is not finite");
        Ok(position)
    }

    /// For each of the input `positions` along one axis, the input pixels that are mixed there and their weights.
    fn taps(&self, change: &Change, positions: &[f32]) -> Result<Taps> {
        let last = change.from as i64 - 1;
        let taps_at = |&at: &f32| {
            let radius = match self.mode.as_str() {
                "nearest" => {
                    return Ok(vec![((self.round(at, change.scale)? as i64).clamp(0, last) as usize, 1.0)]);
                }
                "linear" => 1.0,
                "cubic" => 2.0,
                other => bail!(Unsupported, "the mode `{other}` is not supported"),
            };
            let at = f64::from(at);
            let squeeze = if self.antialias { f64::from(change.scale.min(1.0)) } else { 1.0 };
            let reach = radius / squeeze;
            ensure!(reach <= 64.0, Unsupported, "it shrinks too much for `antialias`");
            let near = ((at - reach).floor() as i64 + 1..=(at + reach).floor() as i64)
                .filter(|i| !self.exclude_outside || (0..=last).contains(i))
                .map(|i| (i.clamp(0, last) as usize, self.weight((i as f64 - at).abs() * squeeze)));
            let total: f64 = near.clone().map(|(_, weight)| weight).sum();
            Ok(near.map(|(i, weight)| (i, (weight / total) as f32)).collect())
        };
        positions.iter().map(taps_at).collect()
    }

    /// Rounds the position `at` to a pixel, for a nearest-neighbour resize by `scale`.
    fn round(&self, at: f32, scale: f32) -> Result<f32> {
        Ok(match self.rounding.as_str() {
            "simple" if scale < 1.0 => at.ceil(),
            "floor" | "simple" => at.floor(),
            "ceil" => at.ceil(),
            "round_prefer_floor" => (at - 0.5).ceil(),
            "round_prefer_ceil" => (at + 0.5).floor(),
            other => bail!(Unsupported, "the nearest mode `{other}` is not supported"),
        })
    }

    /// The weight that the linear or cubic filter gives to a pixel at the distance `d`.
    fn weight(&self, d: f64) -> f64 {
        let a = self.cubic;
        match self.mode.as_str() {
            "linear" => (1.0 - d).max(0.0),
            _ if d <= 1.0 => ((a + 2.0) * d - (a + 3.0)) * d * d + 1.0,
            _ => a * (((d - 5.0) * d + 8.0) * d - 4.0),
        }
    }
}
