//! 3-D convolutions, as 2-D ones.
//!
//! Each depth of the output becomes one picture of a batch.
//! The input planes that it reads become that picture's channels.
//! So a backend's tuned 2-D kernels do all the products, at the price of one copy of the input for each tap in depth.

use report::{Result, bail, ensure};

use super::call::{Call, Handler, Item};
use super::{conv, window};
use crate::{Builder, Op, Tensor, ValueId, Window, proto};

/// The most taps that a kernel may have along the depth axis.
const MOST_TAPS: usize = 64;

/// The handler of the ONNX `operator`, if it is a convolution.
/// One with fewer than three spatial axes goes on to `conv.rs`.
pub(super) fn find(operator: &str) -> Option<Handler> {
    Some(match operator {
        "Conv" => |call| if is_volume(call)? { conv(call) } else { conv::conv(call) },
        "ConvTranspose" => {
            |call| if is_volume(call)? { conv_transpose(call) } else { conv::conv_transpose(call) }
        }
        _ => return None,
    })
}

/// Whether the node's input has three spatial axes.
fn is_volume(call: &Call) -> Result<bool> {
    Ok(call.shape(0)?.len() == 5)
}

/// A node's input and weights, which have five axes each.
struct Operands {
    x: ValueId,
    shape: [usize; 5],
    weights: ValueId,
    weights_shape: [usize; 5],
    groups: usize,
}

impl Operands {
    /// Reads the node's input, weights and groups, and checks them.
    fn read(call: &mut Call) -> Result<Self> {
        let x = call.float(0)?;
        let weights = call.float(1)?;
        ensure!(call.b.constant(weights).is_some(), Unsupported, "its weights must be constant");
        let five_axes =
            |id| <[usize; 5]>::try_from(call.b.shape(id)).ok().filter(|shape| !shape.contains(&0));
        let Some((shape, weights_shape)) = five_axes(x).zip(five_axes(weights)) else {
            bail!(Input, "weights of shape {:?} do not fit the input", call.b.shape(weights))
        };
        let declared = window::attribute(call, "kernel_shape", 1)?;
        let is_declared_so = declared.is_none_or(|[taps, _]| taps == weights_shape[2]);
        ensure!(is_declared_so, Input, "`kernel_shape` does not match the weights");
        let groups = call.positive("group", 1)?;
        ensure!(shape[1].is_multiple_of(groups), Input, "{} channels make no {groups} groups", shape[1]);
        Ok(Self { x, shape, weights, weights_shape, groups })
    }

    /// Stacks the input planes under each of the `len` positions of `window` in depth, as the channels of one picture.
    /// Within a group, the channels are ordered by tap and then by input channel.
    fn stack(&self, b: &mut Builder, window: &Window, len: usize) -> Result<ValueId> {
        let [batch, channels, depth, height, width] = self.shape;
        let taps = window.kernel[0];
        ensure!(taps <= MOST_TAPS, Unsupported, "it has {taps} taps in depth, and the limit is {MOST_TAPS}");
        b.spend((taps * len) as u64)?;
        let planes = b.transpose(self.x, [0, 2, 1, 3, 4])?;
        let planes = b.reshape(planes, [batch, depth, self.groups, channels / self.groups, height, width])?;
        let parts = (0..taps).map(|tap| shifted(b, planes, window, tap, len)).collect::<Result<Vec<_>>>()?;
        let stacked = b.push(Op::Concat { axis: 3 }, &parts)?;
        b.reshape(stacked, [batch * len, taps * channels, height, width])
    }
}

/// The input planes that depth tap number `tap` reads at each of `len` output depths, with zeros in the padding.
/// `planes` has six axes, of which axis 1 is the depth.
fn shifted(b: &mut Builder, planes: ValueId, window: &Window, tap: usize, len: usize) -> Result<ValueId> {
    let mut shape = b.shape(planes).to_vec();
    let source = |position: usize| Some((position, window.source(0, position, tap, shape[1])?));
    let inside: Vec<(usize, usize)> = (0..len).filter_map(source).collect();
    let along_depth = |of_depth: usize, others: usize| vec![others, of_depth, others, others, others, others];
    let Some(&(first, start)) = inside.first() else {
        shape[1] = len;
        let zero = b.tensor(Tensor::new([1; 6], vec![0.0]));
        return b.push(Op::Expand { shape }, &[zero]);
    };
    shape[1] = inside.len();
    let slice = Op::Slice { starts: along_depth(start, 0), steps: along_depth(window.strides[0], 1), shape };
    let read = b.push(slice, &[planes])?;
    let after = len - first - inside.len();
    b.push(Op::Pad { before: along_depth(first, 0), after: along_depth(after, 0), value: 0.0 }, &[read])
}

/// Runs the 2-D `handler` on `inputs`, with the depth removed from each of the node's attributes.
fn on_planes(call: &mut Call, handler: Handler, inputs: &[ValueId]) -> Result<ValueId> {
    call.again(handler, inputs, |attribute: &mut proto::Attribute| {
        attribute.ints = match attribute.ints[..] {
            [_, top, left, _, bottom, right] if attribute.name == "pads" => vec![top, left, bottom, right],
            [.., height, width] => vec![height, width],
            _ => return,
        };
    })
}

/// Translates a 3-D `Conv`.
fn conv(call: &mut Call) -> Result<Vec<Item>> {
    let operands = Operands::read(call)?;
    let [batch, channels, depth, ..] = operands.shape;
    let [filters, group_channels, taps, rows, columns] = operands.weights_shape;
    // The depth is handled as the height of a picture that is one pixel wide.
    let column = [batch, channels, depth, 1];
    let window = window::sliding(call, [taps, 1], column)?;
    let len = window.output(&column, filters)?[2];
    let stacked = operands.stack(call.b, &window, len)?;

    let weights = call.b.transpose(operands.weights, [0, 2, 1, 3, 4])?;
    let weights = call.b.reshape(weights, [filters, taps * group_channels, rows, columns])?;
    let bias = Tensor::new([filters], conv::bias(call, filters)?);
    let bias = call.b.tensor(bias);
    let y = on_planes(call, conv::conv, &[stacked, weights, bias])?;
    let y = call.b.reshape(y, [&[batch, len], &call.b.shape(y)[1..]].concat())?;
    let y = call.b.transpose(y, [0, 2, 1, 3, 4])?;
    call.done(y)
}

/// Translates a 3-D `ConvTranspose`.
/// As in [`conv::conv_transpose`], each phase of the output's depth is computed as channels,
/// and then they are interleaved.
fn conv_transpose(call: &mut Call) -> Result<Vec<Item>> {
    let operands = Operands::read(call)?;
    let groups = operands.groups;
    let [batch, channels, depth, ..] = operands.shape;
    let [weight_channels, group_filters, kernel, rows, columns] = operands.weights_shape;
    ensure!(weight_channels == channels, Input, "its weights do not fit shape {:?}", operands.shape);
    let column = [batch, channels, depth, 1];
    let conv::Phases { declared, window, starts, size } = conv::Phases::read(call, [kernel, 1], column)?;
    let len = window.output(&column, channels)?[2];
    let stacked = operands.stack(call.b, &window, len)?;

    let phases = declared.strides[0];
    let taps = window.kernel[0];
    let filters = groups * group_filters;
    let bias = Tensor::new([filters], conv::bias(call, filters)?);
    let b = &mut *call.b;
    // Some phases have fewer taps than others. A plane of zeros is appended to the weights to fill those gaps.
    let zeros = Op::Pad { before: vec![0; 5], after: vec![0, 0, 1, 0, 0], value: 0.0 };
    let weights = b.push(zeros, &[operands.weights])?;
    let plane = |at: usize| {
        let distance = (taps - 1 - at / phases) * phases + at % phases;
        let dilation = declared.dilations[0];
        if distance.is_multiple_of(dilation) { kernel.min(distance / dilation) } else { kernel }
    };
    let weights = b.gather(weights, 2, (0..taps * phases).map(plane))?;
    let weights =
        b.reshape(weights, [groups, channels / groups, group_filters, taps, phases, rows * columns])?;
    let weights = b.transpose(weights, [0, 3, 1, 4, 2, 5])?;
    let weights = b.reshape(weights, [taps * channels, phases * group_filters, rows, columns])?;
    let bias = b.tensor(bias);
    let bias = b.reshape(bias, [groups, 1, group_filters])?;
    let bias = b.push(Op::Expand { shape: vec![groups, phases, group_filters] }, &[bias])?;
    let bias = b.reshape(bias, [phases * filters])?;

    let y = on_planes(call, conv::conv_transpose, &[stacked, weights, bias])?;
    let b = &mut *call.b;
    let [height, width] = [b.shape(y)[2], b.shape(y)[3]];
    let y = b.reshape(y, [batch * len, groups, phases, group_filters, height, width])?;
    let y = b.transpose(y, [0, 2, 1, 3, 4, 5])?;
    let y = b.reshape(y, [batch, len * phases, filters, height, width])?;
    let y = b.slice(y, 1, starts[0]..starts[0] + size[0])?;
    let y = b.transpose(y, [0, 2, 1, 3, 4])?;
    call.done(y)
}
