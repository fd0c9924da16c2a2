//! The operator set, and the shape of each operator's result.

use report::{Result, bail, ensure};

use crate::{Binary, DType, EXACT_IN_FP32, Unary};

/// A window that slides over the last two axes of an NCHW tensor. Each pair is `[height, width]`.
/// A tap is one of the input positions that the window reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    /// Taps along each axis.
    pub kernel: [usize; 2],
    /// The step between two outputs.
    pub strides: [usize; 2],
    /// The step between two taps.
    pub dilations: [usize; 2],
    /// Padding above and to the left.
    pub before: [usize; 2],
    /// Padding below and to the right.
    pub after: [usize; 2],
}

impl Window {
    /// A dense window that moves one step at a time, with no padding.
    pub fn dense(kernel: [usize; 2]) -> Self {
        Self { kernel, strides: [1, 1], dilations: [1, 1], before: [0, 0], after: [0, 0] }
    }

    /// The number of input positions from the first tap to the last, inclusive. `axis` is 0 for height and 1 for width.
    pub fn span(&self, axis: usize) -> usize {
        (self.kernel[axis] - 1) * self.dilations[axis] + 1
    }

    /// The input position that tap number `tap` reads for output `position`, or `None` if the tap falls in the padding.
    /// `axis` is 0 for height and 1 for width, and `len` is the input's length along it.
    pub fn source(&self, axis: usize, position: usize, tap: usize, len: usize) -> Option<usize> {
        let padded = position * self.strides[axis] + tap * self.dilations[axis];
        padded.checked_sub(self.before[axis]).filter(|&at| at < len)
    }

    /// A `Pad` operator that adds the window's padding, filled with `value`, to an NCHW tensor.
    pub fn padding(&self, value: f32) -> Op {
        Op::Pad { before: [[0, 0], self.before].concat(), after: [[0, 0], self.after].concat(), value }
    }

    /// The window without its padding.
    #[must_use]
    pub fn unpadded(self) -> Self {
        Self { before: [0, 0], after: [0, 0], ..self }
    }

    /// The shape of the result, which has `channels` channels, when the window slides over an NCHW input of shape `x`.
    pub(crate) fn output(&self, x: &[usize], channels: usize) -> Result<Vec<usize>> {
        let mut shape = vec![x[0], channels];
        for axis in 0..2 {
            let padded = x[2 + axis] + self.before[axis] + self.after[axis];
            ensure!(
                self.kernel[axis] > 0 && self.span(axis) <= padded,
                Input,
                "a window of {:?} does not fit an input of shape {x:?}",
                self.kernel
            );
            shape.push((padded - self.span(axis)) / self.strides[axis] + 1);
        }
        Ok(shape)
    }
}

/// What a pool makes of its window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pooling {
    /// The largest element.
    Max,
    /// The mean over the whole window, with the padding as zeros.
    Mean,
}

/// How a reduction combines elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it all")]
pub enum Reduction {
    Sum,
    Mean,
    Max,
    Min,
    Prod,
}

/// Where an output pixel lies in the input, as ONNX's `coordinate_transformation_mode` says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is the ONNX mode of the same name")]
pub enum Coordinates {
    HalfPixel,
    AlignCorners,
    Asymmetric,
}

impl Coordinates {
    /// The `(scale, shift)` of a resize from length `from` to length `to`.
    /// Output position `i` reads input position `i * scale + shift`.
    pub fn line(self, from: usize, to: usize) -> (f64, f64) {
        let ratio = from as f64 / to as f64;
        match self {
            Self::HalfPixel => (ratio, 0.5 * ratio - 0.5),
            Self::AlignCorners => ((from - 1) as f64 / (to - 1).max(1) as f64, 0.0),
            Self::Asymmetric => (ratio, 0.0),
        }
    }
}

/// The resizes that every backend has natively. Import builds the other modes from `Gather`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resize {
    /// Each pixel is repeated a whole number of times.
    Repeat,
    /// Bilinear interpolation, clamped at the edges.
    Linear(Coordinates),
}

/// An operator. `TopK` has two results, and every other has one.
///
/// A negative index counts from the end of its axis. An index that is outside its axis picks NaN.
/// Where the data are integers and the backend's integers have no NaN, such an index picks the nearer end of the axis.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Op {
    /// Inputs: an NCHW tensor, constant weights `[out, in / groups, height, width]` and a constant bias.
    Conv { window: Window, groups: usize },
    /// Pools an NCHW tensor. The window has no dilation, and its padding is smaller than itself.
    Pool { window: Window, pooling: Pooling },
    /// Resizes an NCHW tensor to `size`: height, width.
    Resize { size: [usize; 2], mode: Resize },
    /// A function of each element.
    Unary(Unary),
    /// A function of two tensors of one rank. Axes of length 1 broadcast.
    Binary(Binary),
    /// The second input where the first is not 0, else the third. Broadcasts as `Binary` does.
    Select,
    /// The same numbers under another type. It does not round, so they must be numbers of that type.
    Cast { to: DType },
    /// A fully connected layer along the last of two or more axes. Inputs: the data, constant weights
    /// `[out, in]` and a constant bias.
    Linear,
    /// The Euclidean length `sqrt(sum(x²) + epsilon)` along `axes`, which stay with length 1.
    /// If `mean` is set, the mean replaces the sum. A backend must not let the squares overflow in fp16.
    Length { axes: Vec<usize>, mean: bool, epsilon: f32 },
    /// `x / sqrt(mean(x²) + epsilon)` along `axes`, after taking away the mean of `x` if `centre`.
    /// A gain and a bias are operators of their own.
    Norm { axes: Vec<usize>, centre: bool, epsilon: f32 },
    /// `softmax(scale * query * keyᵀ + mask) * value`, over the last two axes of tensors of one rank.
    /// The other axes broadcast, and the mask is optional.
    Attention { scale: f32 },
    /// Samples an NCHW tensor bilinearly at a grid `[n, height, width, 2]` of points `(x, y)`. The
    /// tensor spans -1 to 1, and has zeros around it.
    GridSample { align_corners: bool },
    /// The `k` largest elements along `axis`, largest first, and their positions. Equal elements keep their order.
    TopK { axis: usize, k: usize },
    /// Softmax along one axis.
    Softmax { axis: usize },
    /// Combines along `axes`, which stay with length 1.
    Reduce { axes: Vec<usize>, reduction: Reduction },
    /// The first position of the maximum along `axis`, which stays with length 1.
    ArgMax { axis: usize },
    /// The matrix product over the last two axes of two tensors of one rank. The others broadcast.
    MatMul,
    /// Joins its inputs along `axis`.
    Concat { axis: usize },
    /// Takes `shape` elements along each axis, from `starts`, `steps` apart.
    Slice { starts: Vec<usize>, steps: Vec<usize>, shape: Vec<usize> },
    /// Takes the positions along `axis` that its second input, a vector, names.
    Gather { axis: usize },
    /// Takes one element along `axis` for each index. The indices have the data's length along other axes.
    GatherElements { axis: usize },
    /// Surrounds its input with `value`.
    Pad { before: Vec<usize>, after: Vec<usize>, value: f32 },
    /// The same elements under another shape.
    Reshape { shape: Vec<usize> },
    /// Axis `i` of the result is axis `perm[i]` of the input.
    Transpose { perm: Vec<usize> },
    /// Repeats axes of length 1 to reach `shape`, which has the input's rank.
    Expand { shape: Vec<usize> },
}

impl Op {
    /// A short name for messages and tables.
    pub fn name(&self) -> String {
        let text = match self {
            Self::Unary(function) => format!("{function:?}"),
            Self::Binary(function) => format!("{function:?}"),
            Self::Reduce { reduction, .. } => format!("Reduce{reduction:?}"),
            Self::Pool { pooling: Pooling::Max, .. } => "MaxPool".into(),
            Self::Pool { .. } => "AveragePool".into(),
            other => format!("{other:?}"),
        };
        text.split(' ').next().unwrap_or_default().to_owned()
    }

    /// Whether each element of the result depends only on the same element of each input.
    pub fn is_pointwise(&self) -> bool {
        matches!(self, Self::Unary(_) | Self::Binary(_) | Self::Select | Self::Cast { .. })
    }

    /// Whether the operator is a reshape, a transpose or an expansion, which keep every element of their one input.
    pub(crate) fn rearranges(&self) -> bool {
        matches!(self, Self::Reshape { .. } | Self::Transpose { .. } | Self::Expand { .. })
    }

    /// The value of a pointwise operator at one element; `None` for the other operators.
    pub fn apply(&self, inputs: &[f32]) -> Option<f32> {
        match self {
            Self::Unary(function) => Some(function.apply(inputs[0])),
            Self::Binary(function) => Some(function.apply(inputs[0], inputs[1])),
            Self::Select => Some(if inputs[0] != 0.0 { inputs[1] } else { inputs[2] }),
            Self::Cast { .. } => Some(inputs[0]),
            _ => None,
        }
    }

    /// The operations that the operator takes, which are multiply-adds for a convolution or a product.
    pub fn work(&self, inputs: &[&[usize]], output: &[usize]) -> u64 {
        let len = |shape: &[usize]| shape.iter().product::<usize>() as u64;
        match self {
            Self::Conv { .. } | Self::Linear => len(output) * len(&inputs[1][1..]),
            Self::Pool { window, .. } => len(output).saturating_mul(len(&window.kernel)),
            Self::MatMul => len(output) * inputs[0][output.len() - 1] as u64,
            Self::Attention { .. } => {
                let last = output.len() - 1;
                len(&output[..last]) * (inputs[1][last - 1] * (inputs[0][last] + output[last])) as u64
            }
            Self::Reduce { .. } | Self::Length { .. } | Self::ArgMax { .. } => len(inputs[0]),
            Self::TopK { axis, .. } => len(inputs[0]) * u64::from(inputs[0][*axis].max(2).ilog2()),
            _ => len(output),
        }
    }

    /// The result's shape, or why these inputs do not fit. Axis numbers must be within the rank.
    pub(crate) fn output_shape(&self, inputs: &[&[usize]]) -> Result<Vec<usize>> {
        let x = inputs[0];
        // The first input's shape, with another length along one axis.
        let with = |axis: usize, len: usize| [&x[..axis], &[len], &x[axis + 1..]].concat();
        if matches!(
            self,
            Self::Conv { .. } | Self::Pool { .. } | Self::Resize { .. } | Self::GridSample { .. }
        ) {
            ensure!(x.len() == 4, Unsupported, "only 2-D inputs are supported, not shape {x:?}");
        }
        if let Self::Gather { axis }
        | Self::GatherElements { axis }
        | Self::ArgMax { axis }
        | Self::TopK { axis, .. } = *self
        {
            let len = x[axis];
            ensure!(
                len as f64 <= EXACT_IN_FP32,
                Unsupported,
                "it indexes an axis of {len} elements, and the limit is 2^24"
            );
        }
        Ok(match self {
            Self::Conv { window, groups } => {
                let weights = inputs[1];
                let bias = inputs[2];
                ensure!(
                    weights[1].checked_mul(*groups) == Some(x[1]) && weights[0].is_multiple_of(*groups),
                    Input,
                    "weights of shape {weights:?} in {groups} groups do not fit an input of shape {x:?}"
                );
                ensure!(
                    bias == [weights[0]],
                    Input,
                    "a bias of shape {bias:?} does not fit weights {weights:?}"
                );
                window.output(x, weights[0])?
            }
            Self::Pool { window, .. } => window.output(x, x[1])?,
            Self::Resize { size, .. } => vec![x[0], x[1], size[0], size[1]],
            Self::Unary(_) | Self::Cast { .. } | Self::Softmax { .. } | Self::Norm { .. } => x.to_vec(),
            Self::Linear => {
                let weights = inputs[1];
                let fits = x.len() >= 2 && x.last() == weights.get(1) && inputs[2] == &weights[..1];
                ensure!(fits, Input, "weights of shape {weights:?} do not fit an input of shape {x:?}");
                with(x.len() - 1, weights[0])
            }
            Self::Attention { .. } => {
                let scores = attention_scores(inputs)?;
                crate::tensor::checked_len(&scores)?;
                Self::MatMul.output_shape(&[&scores, inputs[2]])?
            }
            Self::GridSample { .. } => match *inputs[1] {
                [batch, height, width, 2] if batch == x[0] => vec![batch, x[1], height, width],
                ref grid => bail!(Input, "a grid of shape {grid:?} does not fit an input of shape {x:?}"),
            },
            Self::TopK { axis, k } => {
                ensure!(*k <= x[*axis], Input, "it cannot take {k} of {} elements", x[*axis]);
                with(*axis, *k)
            }
            Self::Binary(_) | Self::Select => broadcast(inputs)?,
            Self::Reduce { axes, .. } | Self::Length { axes, .. } => {
                (0..x.len()).map(|axis| if axes.contains(&axis) { 1 } else { x[axis] }).collect()
            }
            Self::ArgMax { axis } => with(*axis, 1),
            Self::MatMul => {
                let y = inputs[1];
                let batch = x.len() - 2;
                ensure!(x[batch + 1] == y[batch], Input, "cannot multiply shapes {x:?} and {y:?}");
                [broadcast(&[&x[..batch], &y[..batch]])?, vec![x[batch], y[batch + 1]]].concat()
            }
            Self::Concat { axis } => {
                let fits = |other: &&[usize]| other.len() == x.len() && with(*axis, other[*axis]) == *other;
                ensure!(inputs.iter().all(fits), Input, "cannot join shapes {inputs:?} along axis {axis}");
                with(*axis, inputs.iter().map(|shape| shape[*axis]).sum())
            }
            Self::Slice { shape, .. } => shape.clone(),
            Self::Gather { axis } => with(*axis, inputs[1][0]),
            Self::GatherElements { axis } => {
                let indices = inputs[1];
                let fits = indices.len() == x.len() && with(*axis, indices[*axis]) == indices;
                ensure!(fits, Input, "indices of shape {indices:?} do not fit shape {x:?}");
                indices.to_vec()
            }
            Self::Pad { before, after, .. } => (0..x.len()).map(|i| before[i] + x[i] + after[i]).collect(),
            Self::Reshape { shape } => {
                let same = crate::tensor::checked_len(shape)? == x.iter().product::<usize>();
                ensure!(same, Input, "cannot reshape {x:?} to {shape:?}");
                shape.clone()
            }
            Self::Transpose { perm } => {
                let whole = perm.len() == x.len() && (0..x.len()).all(|axis| perm.contains(&axis));
                ensure!(whole, Input, "{perm:?} is no order of the axes of shape {x:?}");
                perm.iter().map(|&axis| x[axis]).collect()
            }
            Self::Expand { shape } => broadcast(&[x, shape])?,
        })
    }
}

/// The order of `rank` axes that transposes each matrix in the last two.
pub(crate) fn swap_last_two(rank: usize) -> Vec<usize> {
    (0..rank - 2).chain([rank - 1, rank - 2]).collect()
}

/// The shape of an attention's scores, given those of its inputs.
pub(crate) fn attention_scores(inputs: &[&[usize]]) -> Result<Vec<usize>> {
    let keys: Vec<usize> = swap_last_two(inputs[1].len()).into_iter().map(|axis| inputs[1][axis]).collect();
    let scores = Op::MatMul.output_shape(&[inputs[0], &keys])?;
    broadcast(&[&[&scores[..]], &inputs[3..]].concat())
}

/// The shape that tensors of one rank broadcast to.
pub(crate) fn broadcast(shapes: &[&[usize]]) -> Result<Vec<usize>> {
    let mut result = shapes[0].to_vec();
    for shape in shapes {
        for (len, &other) in result.iter_mut().zip(*shape) {
            if *len == 1 {
                *len = other;
            } else if other != 1 && other != *len {
                bail!(Input, "shapes {shapes:?} do not broadcast");
            }
        }
    }
    Ok(result)
}
