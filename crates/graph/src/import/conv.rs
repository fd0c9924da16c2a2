//! Convolutions and matrix products. A product with constant weights becomes `Linear`.

use report::{Result, bail, ensure};

use super::call::{Call, Handler, Item};
use super::window::{self, Same};
use crate::tensor::checked_len;
use crate::{Binary, Builder, Op, Tensor, ValueId, Window};

/// The handler of the ONNX `operator`, if this file translates it.
pub(super) fn find(operator: &str) -> Option<Handler> {
    Some(match operator {
        "Gemm" => gemm,
        "MatMul" => |call| {
            let a = call.float(0)?;
            let b = call.float(1)?;
            let y = matmul(call.b, a, b)?;
            call.done(y)
        },
        _ => return None,
    })
}

/// The constant weights of a 1-D or 2-D convolution, reshaped to four axes, and that shape. A 1-D kernel gets height 1.
fn weights(call: &mut Call) -> Result<(ValueId, [usize; 4])> {
    let w = call.float(1)?;
    ensure!(call.b.constant(w).is_some(), Unsupported, "its weights must be constant");
    let shape = match (call.b.shape(w), call.shape(0)?.len()) {
        (&[a, b, w], 3) if a * b * w > 0 => [a, b, 1, w],
        (&[a, b, h, w], 4) if a * b * h * w > 0 => [a, b, h, w],
        (other, _) => bail!(Input, "weights of shape {other:?} do not fit the input"),
    };
    let declared = window::attribute(call, "kernel_shape", 1)?;
    ensure!(
        declared.is_none_or(|kernel| kernel == shape[2..]),
        Input,
        "`kernel_shape` does not match the weights"
    );
    Ok((call.b.reshape(w, shape)?, shape))
}

/// A convolution's bias, which is its input 2, or zeros if it has none.
pub(super) fn bias(call: &mut Call, channels: usize) -> Result<Vec<f32>> {
    let bias = if call.has(2) { call.constant(2, "bias")?.data } else { vec![0.0; channels] };
    ensure!(bias.len() == channels, Input, "it has {channels} channels but {} biases", bias.len());
    Ok(bias)
}

/// Translates a 1-D or 2-D `Conv`.
pub(super) fn conv(call: &mut Call) -> Result<Vec<Item>> {
    let (x, shape) = window::planar(call)?;
    let (w, [channels, _, height, width]) = weights(call)?;
    let window = window::sliding(call, [height, width], shape)?;
    let bias = Tensor::new([channels], bias(call, channels)?);
    let bias = call.b.tensor(bias);
    let groups = call.positive("group", 1)?;
    let y = call.b.push(Op::Conv { window, groups }, &[x, w, bias])?;
    window::restore(call, y)
}

/// A transposed convolution as an ordinary one that computes its output phases; see [`conv_transpose`].
pub(super) struct Phases {
    /// The node's own window.
    pub declared: Window,
    /// The window of the ordinary convolution that computes the phases.
    pub window: Window,
    /// Where the result starts among the interleaved phases.
    pub starts: [usize; 2],
    /// The result's height and width.
    pub size: [usize; 2],
}

impl Phases {
    /// The phases for weights of size `kernel`, and an input of `shape`.
    pub fn read(call: &Call, kernel: [usize; 2], shape: [usize; 4]) -> Result<Self> {
        let (declared, same) = window::declared(call, kernel)?;
        let extra = window::attribute(call, "output_padding", 0)?.unwrap_or([0, 0]);
        // `output_shape` may start with the batch and the channels.
        // For a 3-D convolution only the depth is handled here, and it takes the place of the height.
        let axes = call.shape(0)?.len() - 2;
        let wanted = match call.ints("output_shape").unwrap_or_default()[..] {
            [.., depth, _, _] if axes == 3 => [Some(depth), None],
            [.., height, width] if axes == 2 => [Some(height), Some(width)],
            [.., width] if axes == 1 => [None, Some(width)],
            [] => [None; 2],
            ref list => bail!(Input, "`output_shape` is {list:?}"),
        };

        let mut window = Window::dense([1, 1]);
        let mut starts = [0; 2];
        let mut size = [0; 2];
        for axis in 0..2 {
            let len = shape[2 + axis] as i64;
            let stride = declared.strides[axis] as i64;
            let full = (len - 1) * stride + (declared.span(axis) + extra[axis]) as i64;
            let (crop, out) = match wanted[axis].or(same.map(|_| len * stride)) {
                Some(out) => {
                    let total = full.saturating_sub(out).max(0);
                    (if same == Some(Same::Upper) { total / 2 } else { total - total / 2 }, out)
                }
                None => (
                    declared.before[axis] as i64,
                    full - (declared.before[axis] + declared.after[axis]) as i64,
                ),
            };
            ensure!((1..1 << 24).contains(&out), Input, "its output would have length {out}");
            let taps = declared.span(axis).div_ceil(declared.strides[axis]);
            window.kernel[axis] = taps;
            window.before[axis] = taps - 1;
            window.after[axis] = ((crop + out + stride - 1) / stride - len).max(0) as usize;
            starts[axis] = crop as usize;
            size[axis] = out as usize;
        }
        Ok(Self { declared, window, starts, size })
    }
}

/// Translates a 1-D or 2-D `ConvTranspose` into an ordinary convolution and a pixel shuffle.
///
/// With stride `s`, each input pixel gives a block of `s x s` output pixels. A phase is one position in that block.
/// The ordinary convolution computes each phase as channels of its own, and the shuffle interleaves them.
/// That avoids multiplying by inserted zeros, and no backend needs a second kind of convolution.
pub(super) fn conv_transpose(call: &mut Call) -> Result<Vec<Item>> {
    let (x, shape) = window::planar(call)?;
    let (w, [in_channels, group_channels, height, width]) = weights(call)?;
    let groups = call.positive("group", 1)?;
    ensure!(
        in_channels == shape[1] && in_channels.is_multiple_of(groups),
        Input,
        "its weights do not fit shape {shape:?}"
    );
    let Phases { declared, window, starts, size } = Phases::read(call, [height, width], shape)?;
    let starts = [[0, 0], starts].concat();
    let size = [[shape[0], group_channels * groups], size].concat();

    let [rows, columns] = declared.strides;
    let group_in_channels = in_channels / groups;
    let phased = [size[1], rows, columns, group_in_channels, window.kernel[0], window.kernel[1]];
    call.b.spend(checked_len(&phased)? as u64)?;
    let mut data = vec![0.0; phased.iter().product()];
    let phased_strides = crate::strides(&phased);
    // Each weight moves to the filter of its phase, with the order of the taps reversed.
    for (at, &weight) in call.b.constant(w).expect("`weights` checked it").iter().enumerate() {
        let input = at / (height * width) / group_channels;
        let channel = at / (height * width) % group_channels;
        let row = at / width % height * declared.dilations[0];
        let column = at % width * declared.dilations[1];
        let tap = [window.kernel[0] - 1 - row / rows, window.kernel[1] - 1 - column / columns];
        let output = input / group_in_channels * group_channels + channel;
        let index = [output, row % rows, column % columns, input % group_in_channels, tap[0], tap[1]];
        data[index.iter().zip(&phased_strides).map(|(i, stride)| i * stride).sum::<usize>()] = weight;
    }
    let channels = size[1] * rows * columns;
    let bias = bias(call, size[1])?.into_iter().flat_map(|bias| vec![bias; rows * columns]).collect();
    let bias = call.b.tensor(Tensor::new([channels], bias));
    let w =
        call.b.tensor(Tensor::new([channels, group_in_channels, window.kernel[0], window.kernel[1]], data));
    let phases = call.b.push(Op::Conv { window, groups }, &[x, w, bias])?;
    let h = call.b.shape(phases)[2];
    let w = call.b.shape(phases)[3];
    let y = call.b.reshape(phases, [size[0], size[1], rows, columns, h, w])?;
    let y = call.b.transpose(y, [0, 1, 4, 2, 5, 3])?;
    let y = call.b.reshape(y, [size[0], size[1], h * rows, w * columns])?;
    let y = call.b.push(Op::Slice { starts, steps: vec![1; 4], shape: size }, &[y])?;
    window::restore(call, y)
}

/// The product of `x`, of two or more axes, with constant weights `[out, in]`.
fn linear(b: &mut Builder, x: ValueId, weights: ValueId) -> Result<ValueId> {
    let channels = b.shape(weights)[0];
    b.spend(channels as u64)?;
    let bias = b.tensor(Tensor::new([channels], vec![0.0; channels]));
    b.push(Op::Linear, &[x, weights, bias])
}

/// Translates `Gemm`, which is `alpha * A * B + beta * C` with either matrix optionally transposed.
fn gemm(call: &mut Call) -> Result<Vec<Item>> {
    let mut a = call.float(0)?;
    let w = call.float(1)?;
    ensure!(call.b.shape(a).len() == 2 && call.b.shape(w).len() == 2, Input, "its inputs are not matrices");
    if call.flag("transA", false) {
        a = call.b.transpose(a, [1, 0])?;
    }
    let transposed = call.flag("transB", false);
    let alpha = call.number("alpha", 1.0);
    let beta = call.number("beta", 1.0);
    if transposed && [alpha, beta] == [1.0; 2] && call.has(2) {
        let bias = call.float(2)?;
        let is_layer = [w, bias].iter().all(|&id| call.b.constant(id).is_some());
        if is_layer && call.b.shape(bias) == &call.b.shape(w)[..1] {
            let y = call.b.push(Op::Linear, &[a, w, bias])?;
            return call.done(y);
        }
    }
    let mut y = if transposed && call.b.constant(w).is_some() {
        linear(call.b, a, w)?
    } else {
        let w = if transposed { call.b.transpose(w, [1, 0])? } else { w };
        matmul(call.b, a, w)?
    };
    if alpha != 1.0 {
        y = call.b.with_number(Binary::Mul, y, alpha)?;
    }
    if call.has(2) {
        let c = call.float(2)?;
        let c = if beta == 1.0 { c } else { call.b.with_number(Binary::Mul, c, beta)? };
        y = call.b.binary(Binary::Add, y, c)?;
    }
    call.done(y)
}

/// The matrix product of `x` and `y`, by NumPy's rules. It becomes a `Linear` if `y` is a constant matrix.
pub(super) fn matmul(b: &mut Builder, x: ValueId, y: ValueId) -> Result<ValueId> {
    let left = b.shape(x).to_vec();
    let right = b.shape(y).to_vec();
    ensure!(!left.is_empty() && !right.is_empty(), Input, "a scalar is no matrix");
    if let (Some(_), &[_, channels]) = (b.constant(y), &right[..]) {
        let rows = b.with_rank(x, 2)?;
        let weights = b.transpose(y, [1, 0])?;
        let product = linear(b, rows, weights)?;
        return b.reshape(product, [&left[..left.len() - 1], &[channels]].concat());
    }
    // A vector counts as one row on the left or one column on the right. The added axis is dropped from the result.
    let y = if right.len() == 1 { b.reshape(y, [right[0], 1])? } else { y };
    let rank = left.len().max(b.shape(y).len());
    let inputs = [b.with_rank(x, rank)?, b.with_rank(y, rank)?];
    let product = b.push(Op::MatMul, &inputs)?;
    let is_added_column = |axis: usize| axis == rank - 1 && right.len() == 1;
    let is_added_row = |axis: usize| axis == rank - 2 && left.len() == 1;
    let kept = |axis: &usize| !is_added_column(*axis) && !is_added_row(*axis);
    let shape: Vec<usize> = (0..rank).filter(kept).map(|axis| b.shape(product)[axis]).collect();
    b.reshape(product, shape)
}
