//! The ways to compute a convolution or a chain of steps, and the calls that each makes.

use std::fmt;

use graph::{Element, Op, Unary};
use nvidia::cudnn::{ALGORITHMS, Extent, Fusion, Problem};
use serde::{Deserialize, Serialize};

use super::attention::Blocking;
use super::bottleneck::Bottleneck;
use super::depthwise::{self, Tile};
use super::expansion::Expansion;
use super::ir::{Conv, Head, Step};
use super::patch::{Layer, Patch};
use super::rows::Rows;
use super::separable::Separable;
use super::tiling::{Gemm, Tiling};
use super::view::{Place, View, power_of_two_factor};
use super::weights::Packing;
use super::writer::{Action, Operand, Work, Writer};
use super::{Target, emit, gate, long_norm, padding, prologue};

/// One way to compute a convolution, or a chain of steps.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Method {
    /// `conv_direct.cu`, in which each thread loads all that its own results need.
    Direct,
    /// `conv_dot.cu`, for a 1x1 convolution of very few pixels. Several threads share each dot product.
    Dot,
    /// `conv_tiled.cu`, with `filters` filters for each block. With `pairs` it multiplies in `half2`.
    Tiled { filters: usize, pairs: bool },
    /// `conv_mma.cu`, or on a Xavier `conv_wmma.cu`.
    Mma(Tiling),
    /// `conv_patch.cu`.
    Patch(Patch),
    /// `conv_depthwise.cu`.
    Depthwise(Tile),
    /// `conv_prologue.cu`, for an element-wise step and a convolution.
    Prologue(Patch),
    /// `conv_expansion.cu`, for a convolution and a depthwise one.
    Expansion(Expansion),
    /// `conv_rows.cu`, for a 1x1 convolution and the step before it, or for two and perhaps the step before them.
    Rows(Rows),
    /// `conv_separable.cu`, for a depthwise convolution, the 1x1 one after it and perhaps the one before.
    Separable(Separable),
    /// `conv_bottleneck.cu`, for a dense convolution and a 1x1 one.
    Bottleneck(Bottleneck),
    /// `conv_padding.cu`, for the padding of a picture and a convolution.
    Padding(Patch),
    /// For a mean and two fully connected layers: `gate_whole.cu`, or `gate_squeeze.cu` and `gate_excite.cu`.
    Gate { is_whole: bool },
    /// `attention.cu`.
    Attention(Blocking),
    /// cuDNN. If `fused`, it also applies as much of the epilogue as it can.
    /// If `staged`, it writes to dense scratch memory.
    /// With `half_sums`, it accumulates in fp16. `algorithm` is a position in [`ALGORITHMS`].
    /// A kernel of ours applies the rest of the epilogue, and copies a staged result to its place.
    Cudnn { algorithm: u8, fused: bool, staged: bool, half_sums: bool },
}

impl Method {
    /// The number of steps that the method computes at once.
    pub fn steps(self) -> usize {
        match self {
            Self::Prologue(_) | Self::Expansion(_) | Self::Bottleneck(_) | Self::Padding(_) => 2,
            Self::Rows(rows) => rows.steps(),
            Self::Separable(separable) => separable.steps(),
            Self::Gate { .. } => 3,
            _ => 1,
        }
    }

    pub fn is_cudnn(self) -> bool {
        matches!(self, Self::Cudnn { .. })
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let word = |set: bool, word: &'static str| if set { word } else { "" };
        match *self {
            Self::Direct => f.write_str("direct"),
            Self::Dot => f.write_str("dot"),
            Self::Tiled { filters, pairs } => write!(f, "tiled {filters}{}", word(pairs, " half2")),
            Self::Mma(tiling) => write!(f, "mma {tiling}"),
            Self::Patch(patch) => write!(f, "patch {patch}"),
            Self::Depthwise(tile) => write!(f, "depthwise {tile}"),
            Self::Prologue(patch) => write!(f, "prologue {patch}"),
            Self::Expansion(expansion) => write!(f, "expansion {expansion}"),
            Self::Rows(rows) => write!(f, "rows {rows}"),
            Self::Separable(separable) => separable.fmt(f),
            Self::Bottleneck(bottleneck) => write!(f, "bottleneck {bottleneck}"),
            Self::Padding(patch) => write!(f, "padding {patch}"),
            Self::Gate { is_whole } => write!(f, "gate{}", word(is_whole, " in one kernel")),
            Self::Attention(blocking) => write!(f, "Attention {blocking}"),
            Self::Cudnn { algorithm, fused, staged, half_sums } => {
                let name = ALGORITHMS.get(usize::from(algorithm)).unwrap_or(&"?");
                write!(
                    f,
                    "cuDNN {name}{}{}{}",
                    word(fused, " fused"),
                    word(staged, " staged"),
                    word(half_sums, " half")
                )
            }
        }
    }
}

/// The convolution `step` as `patch.cu` sees it. `None` if that kernel cannot load its channels in pairs.
fn layer(step: &Step, conv: &Conv) -> Option<Layer> {
    Layer::new(&step.with_paired_input(), conv, step.inputs[0].element == Element::Int8)
}

/// Our own kernels that are worth timing for a step; with `all`, many unlikely ones too.
pub(super) fn native(step: &Step, conv: &Conv, target: &Target, all: bool) -> Vec<Method> {
    let target = &target.for_step(step);
    let gemm = Gemm::of(step, conv);
    if step.inputs[0].shape[1] == conv.groups && conv.groups > 1 {
        let tiles = depthwise::Layer::new(step, target).map(|layer| Tile::ranked(&layer, target));
        let likely = if step.multiply_adds() < 4_000_000 { 2 } else { 3 };
        let tiles = tiles.into_iter().flatten().take(if all { 12 } else { likely });
        let mut methods: Vec<Method> = tiles.map(Method::Depthwise).collect();
        // With channels last, `conv_depthwise.cu` is several times as fast as the direct kernel.
        if all || methods.is_empty() || !target.channels_last() {
            methods.push(Method::Direct);
        }
        return methods;
    }
    let mut methods = Vec::new();
    let pointwise = conv.window.kernel == [1, 1] && conv.window == conv.window.unpadded() && conv.groups == 1;
    if pointwise && gemm.rows <= 8 {
        methods.push(Method::Dot);
        if !all && gemm.rows == 1 {
            return methods;
        }
    }
    let layer = if target.has_mma() { layer(step, conv) } else { None };
    let patches = layer.map_or_else(Vec::new, |layer| Patch::ranked(&layer, target));
    // The direct kernel reuses no loads, so on a large layer it is slow enough to trip a Nano's watchdog.
    let most_direct_k = match (all || !target.has_mma(), patches.is_empty()) {
        (true, _) => 64,
        (false, true) => 32,
        (false, false) => 0,
    };
    if gemm.k <= most_direct_k || gemm.filters <= 4 {
        methods.push(Method::Direct);
    }
    // Every candidate takes about as long to compile, so the largest layers get the most candidates.
    let most_patches = match step.multiply_adds() {
        _ if all => 20,
        ..20_000_000 => 3,
        20_000_000..100_000_000 => 4,
        _ => 6,
    };
    // If `conv_patch.cu` supports this layer, implicit GEMM wins only with wide strides, or with small M and large K.
    let suits_tilings = conv.window.strides[1] > 2 || pointwise && gemm.rows <= gemm.k;
    let most_tilings = match (patches.is_empty(), suits_tilings) {
        _ if all => usize::MAX,
        (true, _) => 4,
        (false, true) => 2,
        (false, false) => 0,
    };
    methods.extend(patches.into_iter().take(most_patches).map(Method::Patch));
    if target.has_tensor_cores() {
        let tilings = Tiling::ranked(&Gemm::of(&step.with_paired_input(), conv), target);
        methods.extend(tilings.into_iter().take(most_tilings).map(Method::Mma));
    }
    if !target.has_mma() {
        // The tiled kernel is tried with its widest useful blocks of filters: two widths, or one beside tensor cores.
        let widths = [16, 32, 64].into_iter().filter(|&width| width == 16 || width < 2 * gemm.filters);
        let widths = widths.rev().take(if all { 3 } else { 2 - usize::from(target.has_tensor_cores()) });
        // Products of fp16 pairs are twice as fast as fp32 on every Jetson before Orin.
        methods.extend(widths.map(|filters| Method::Tiled { filters, pairs: target.half }));
    }
    methods
}

/// The cuDNN methods that are worth timing for a step. cuDNN is slow at depthwise layers, so those get none.
pub(super) fn cudnn(step: &Step, conv: &Conv, target: &Target) -> Vec<Method> {
    let target = &target.for_step(step);
    let is_depthwise = step.inputs[0].shape[1] == conv.groups && conv.groups > 1;
    let is_regular = step.inputs[0].regular(target.channels_last()).is_some();
    if target.int8 || is_depthwise || !is_regular || conv.window.before != conv.window.after {
        return Vec::new();
    }
    // The numbers are positions in `ALGORITHMS`. In NHWC only the two implicit GEMMs use tensor cores.
    // No version of cuDNN implements DIRECT.
    let algorithms: &[u8] = if target.channels_last() { &[1, 0] } else { &[1, 0, 2, 6, 7, 5, 4] };
    let in_place = step.out.element == target.float() && step.out.regular(target.channels_last()).is_some();
    let dense = step.out.span() == step.out.elements();
    let mut methods = Vec::new();
    for &algorithm in algorithms {
        // Try every combination of the three options.
        for (fused, staged, half_sums) in (0..8).map(|bits| (bits & 1 == 0, bits & 2 != 0, bits & 4 != 0)) {
            // Staging is tried where cuDNN cannot write the result in place, or where the result has gaps.
            let suits_output = if staged { !in_place || !dense } else { in_place };
            let may_sum_in_fp16 = target.half && target.sm < 70;
            if suits_output && (!half_sums || may_sum_in_fp16) {
                methods.push(Method::Cudnn { algorithm, fused, staged, half_sums });
            }
        }
    }
    methods
}

/// The calls that compute `chain`. A single step needs no `method`, unless it is a convolution.
pub(super) fn actions(chain: &[&Step], method: Option<Method>, target: &Target) -> Vec<Action> {
    const OFFERED: &str = "the method was offered for this step";
    let step = chain[0];
    let target = &target.for_step(step);
    let Some(method) = method else {
        return long_norm::actions(step, target).unwrap_or_else(|| vec![emit::action(step, target)]);
    };
    let conv = || step.conv().expect(OFFERED);
    vec![match method {
        Method::Cudnn { algorithm, fused, staged, half_sums } => {
            return through_cudnn(step, conv(), target, algorithm, [fused, staged, half_sums]);
        }
        Method::Patch(patch) => patch.action(&layer(step, conv()).expect(OFFERED), target),
        Method::Depthwise(tile) => tile.action(&depthwise::Layer::new(step, target).expect(OFFERED), target),
        Method::Prologue(patch) => prologue::action(chain, patch, target),
        Method::Expansion(expansion) => expansion.action(chain, target),
        Method::Rows(rows) => rows.action(chain, target),
        Method::Separable(separable) => separable.action(chain, target),
        Method::Bottleneck(bottleneck) => bottleneck.action(chain, target),
        Method::Padding(patch) => padding::action(chain, patch, target),
        Method::Gate { is_whole } => return gate::actions(chain, is_whole, target),
        Method::Attention(blocking) => blocking.action(step, target),
        Method::Direct | Method::Dot | Method::Tiled { .. } | Method::Mma(_) => {
            with_weight_matrix(step, conv(), method, target)
        }
    }]
}

/// Writes the kernel for `Direct`, `Dot`, `Tiled` or `Mma`, the methods that read their weights as a plain matrix.
fn with_weight_matrix(step: &Step, conv: &Conv, method: Method, target: &Target) -> Action {
    let in_pairs = matches!(method, Method::Mma(_)) && step.inputs[0].element == Element::Int8;
    let step = if in_pairs { &step.with_paired_input() } else { step };
    let mut writer = Writer::new(step);
    let gemm = Gemm::of(step, conv);
    let group_channels = step.inputs[0].shape[1] / conv.groups;
    let channels = step.out.shape[1];
    let pitch = gemm.k.next_multiple_of(8);
    writer.window(&conv.window);
    writer.text.ints(&[
        ("CHANNELS", group_channels),
        ("FILTERS", gemm.filters),
        ("CHUNK", gemm.chunk),
        ("WEIGHT_PITCH", pitch),
    ]);
    if matches!(method, Method::Tiled { .. } | Method::Mma(_)) {
        let has_linear_pixels =
            |view: &View| view.shape[0] == 1 && view.strides[2] == step.out.shape[3] * view.strides[3];
        let are_linear = step.epilogue.views().chain([&step.out]).all(has_linear_pixels);
        writer.text.ints(&[("LINEAR_PIXELS", are_linear.into())]);
    }
    let (shape, packing) = match method {
        Method::Direct => (vec![gemm.k / group_channels, group_channels, channels], Packing::Columns),
        _ if in_pairs => (vec![channels, pitch], Packing::Int8Rows(2 * pitch)),
        _ => (vec![channels, pitch], Packing::Rows(pitch)),
    };
    writer.tensor(
        "Weights",
        &View::dense(Place::Staging, target.float(), &shape, false),
        writer.packed(packing),
    );
    let matrix_view = include_str!("../../kernels/conv_gemm.cu");
    match method {
        Method::Dot => {
            let team_size = group_channels.div_ceil(2 * gemm.chunk).next_power_of_two().min(32);
            // Several filters share the loads of the input, as long as enough threads are left.
            let spare = step.out.elements() * team_size / (768 * target.multiprocessors);
            let width = power_of_two_factor(channels, spare.clamp(1, 4));
            let items = writer.locator("locate", &step.out.shape, &[3, 2, 0, 1], (1, width));
            writer.text.ints(&[("V", width)]);
            writer.in_teams(include_str!("../../kernels/conv_dot.cu"), items, team_size, 128)
        }
        Method::Tiled { filters, pairs } => {
            let rows = if filters == 64 { 64 } else { 128 };
            writer
                .text
                .ints(&[
                    ("BM", rows),
                    ("BN", filters),
                    ("HALF2", pairs.into()),
                    ("V", power_of_two_factor(gemm.filters, 4)),
                ])
                .line(matrix_view)
                .line(include_str!("../../kernels/thread_tile.cu"));
            writer.finish(
                include_str!("../../kernels/conv_tiled.cu"),
                gemm.blocks(rows, filters, 1),
                rows * filters / 16,
                0,
            )
        }
        Method::Mma(tiling) => {
            let Tiling { tile: [rows, filters, tile_k], warps, stages, split } = tiling;
            let blocks = gemm.blocks(rows, filters, split);
            let split_tiles = if split > 1 { blocks[0] * blocks[1] } else { 0 };
            writer.pointer("PARTIALS", Operand::Scratch(4 * split_tiles * split * rows * filters));
            writer.pointer("ARRIVALS", Operand::Own(vec![0; 4 * split_tiles]));
            let width = power_of_two_factor(gemm.filters, (rows * filters / tiling.threads()).min(8));
            writer.text.ints(&[
                ("BM", rows),
                ("BN", filters),
                ("BK", tile_k),
                ("STAGES", stages),
                ("SPLIT_K", split),
                ("V", width),
            ]);
            writer.text.ints(&[("WM", warps[0]), ("WN", warps[1]), ("WK", warps[2])]).line(matrix_view);
            let accumulator = if in_pairs { "int" } else { "float" };
            writer.text.line(format!("typedef {accumulator} Accumulator;"));
            writer.text.line(include_str!("../../kernels/conv_blocks.cu"));
            let code = match target.has_mma() {
                true => include_str!("../../kernels/conv_mma.cu"),
                false => include_str!("../../kernels/conv_wmma.cu"),
            };
            writer.finish(code, blocks, tiling.threads(), tiling.shared_memory(&gemm, target))
        }
        // Only `Method::Direct` is left.
        _ => {
            let produce = include_str!("../../kernels/conv_direct.cu");
            let depthwise = group_channels == 1 && gemm.filters == 1;
            match step.out.axes_by_speed().first() {
                Some(&axis) if depthwise && axis != 1 => writer.map(produce, axis, 4, false, target),
                _ => writer.map(
                    produce,
                    1,
                    if depthwise { 8 } else { power_of_two_factor(gemm.filters, 8) },
                    true,
                    target,
                ),
            }
        }
    }
}

/// The cuDNN call for a convolution, and a kernel of ours for the part of the epilogue that cuDNN cannot apply.
/// `algorithm` and the three options are those of [`Method::Cudnn`].
fn through_cudnn(
    step: &Step,
    conv: &Conv,
    target: &Target,
    algorithm: u8,
    [fused, staged, half_sums]: [bool; 3],
) -> Vec<Action> {
    let x = &step.inputs[0];
    let epilogue = &step.epilogue;
    let channels_last = target.channels_last();
    let y = if staged {
        View::dense(Place::Staging, target.float(), &step.out.shape, channels_last)
    } else {
        step.out.clone()
    };
    // cuDNN can take the bias, a residual that is laid out like the result, and a ReLU.
    let like_y = |extra: &&View| {
        extra.element == y.element
            && extra.shape == y.shape
            && extra.regular(channels_last) == y.regular(channels_last)
    };
    let residual = epilogue.addend(1).filter(like_y);
    let additions = 1 + usize::from(residual.is_some());
    let relu = epilogue.ops.get(additions).is_some_and(|(op, inputs)| {
        *op == Op::Unary(Unary::Relu) && *inputs == [super::epilogue::OpInput::Earlier(additions - 1)]
    });
    let max_fused_ops = if fused { additions + usize::from(relu) } else { 0 };
    let (fused_ops, rest) = (0..=max_fused_ops)
        .rev()
        .find_map(|fused_ops| Some((fused_ops, epilogue.after(fused_ops)?)))
        .expect("the whole epilogue is always left");
    // The bias is the first fused operator, and the residual the second.
    let residual = if fused_ops >= 2 { residual } else { None };

    let extent = |view: &View| Extent {
        shape: view.shape.clone().try_into().expect("convolutions have four axes"),
        strides: view.regular(channels_last).expect("only regular views come here"),
    };
    let problem = Problem {
        input: extent(x),
        output: extent(&y),
        kernel: conv.window.kernel,
        pads: conv.window.before,
        strides: conv.window.strides,
        dilations: conv.window.dilations,
        groups: conv.groups,
        half: target.half,
        half_sums,
        channels_last,
        algorithm,
        fusion: (fused_ops > 0)
            .then_some(Fusion { residual: residual.is_some(), relu: fused_ops > additions }),
    };
    let weights = if channels_last { Packing::Rows(Gemm::of(step, conv).k) } else { Packing::Planar };
    let operands = vec![
        x.into(),
        Operand::Packed(0, weights),
        Operand::Packed(0, Packing::Bias),
        residual.unwrap_or(&y).into(),
        (&y).into(),
    ];
    let mut actions = vec![Action { work: Work::Cudnn(problem), operands }];
    if staged || !rest.ops.is_empty() {
        actions.push(emit::action(
            &Step { head: Head::Copy, inputs: vec![y], epilogue: rest, ..step.clone() },
            target,
        ));
    }
    actions
}
