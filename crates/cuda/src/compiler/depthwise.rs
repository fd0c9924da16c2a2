//! Depthwise convolutions in which each thread computes a tile of results: `depthwise.cu` and `conv_depthwise.cu`.

use std::fmt;

use graph::{Element, Window};
use serde::{Deserialize, Serialize};

use super::Target;
use super::ir::{Conv, Step};
use super::ranking;
use super::view::{Place, View, power_of_two_factor};
use super::weights::Packing;
use super::writer::{Action, Writer};

const THREADS: usize = 128;

/// The most multiply-adds that a tile may unroll into.
const MOST_PRODUCTS: usize = 1600;
/// The most taps that are accumulated in fp16. The error is then about that of rounding the result twice more.
const MOST_PAIRED_TAPS: usize = 49;
/// The most registers that a tile may need in each thread.
const MOST_REGISTERS: usize = 168;

/// The rows and columns that a tile may have. Many networks' pictures are multiples of 7.
const SIZES: [[usize; 2]; 14] = [
    [1, 1],
    [1, 2],
    [2, 2],
    [1, 4],
    [4, 1],
    [2, 4],
    [4, 2],
    [4, 4],
    [4, 8],
    [1, 7],
    [7, 1],
    [2, 7],
    [7, 2],
    [4, 7],
];

/// One thread's results.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Tile {
    /// The tile's rows and columns.
    pub size: [usize; 2],
    pub channels: usize,
}

impl fmt::Display for Tile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}x{}", self.size[0], self.size[1], self.channels)
    }
}

/// A convolution with one filter for each channel.
pub(super) struct Layer {
    /// The step without its bias.
    pub step: Step,
    bias: View,
    pub window: Window,
    /// Whether two channels are multiplied at once, with fp16 sums.
    pub uses_half2: bool,
}

impl Layer {
    /// `None` for any other step, and for a window that is both strided and dilated along an axis.
    pub fn new(step: &Step, target: &Target) -> Option<Self> {
        let &Conv { window, groups, .. } = step.conv()?;
        let is_depthwise = groups > 1 && [step.inputs[0].shape[1], step.out.shape[1]] == [groups; 2];
        let shares_pixels = (0..2).all(|axis| window.strides[axis] == 1 || window.dilations[axis] == 1);
        let (step, bias) = step.without_bias();
        let x = &step.inputs[0];
        // The sums of a quantised layer are whole numbers far beyond fp16's range, so INT8 plans never sum in fp16.
        let uses_half2 = !target.int8
            && [x.element, step.out.element] == [Element::Float16; 2]
            && x.strides[1] == 1
            && step.epilogue.copies.is_empty()
            && power_of_two_factor(groups, x.alignment()) > 1
            && window.kernel[0] * window.kernel[1] <= MOST_PAIRED_TAPS;
        (is_depthwise && shares_pixels).then_some(Self { step, bias, window, uses_half2 })
    }

    /// The input pixels along `axis` that `results` consecutive outputs read, without padding.
    pub fn reach(&self, results: usize, axis: usize) -> usize {
        let reach = (results - 1) * self.window.strides[axis] + self.window.span(axis);
        reach.min(self.step.inputs[0].shape[2 + axis])
    }

    fn channels(&self) -> usize {
        self.step.out.shape[1]
    }

    fn is_channels_last(&self) -> bool {
        self.step.inputs[0].strides[1] == 1
    }

    /// The channels that neighbouring threads cover before they go on to the next tile.
    fn group(&self) -> usize {
        if !self.is_channels_last() {
            return 1;
        }
        // Take the first of these group sizes that divides the channels, or else all channels.
        let divisor = [64, 32, 48].into_iter().find(|&group| self.channels().is_multiple_of(group));
        divisor.unwrap_or(self.channels())
    }
}

impl Tile {
    /// The number of tiles that cover the result along each axis. The tiles of a dilated window interleave.
    pub fn counts(&self, layer: &Layer) -> [usize; 2] {
        [0, 1].map(|axis| {
            let dilation = layer.window.dilations[axis];
            layer.step.out.shape[2 + axis].div_ceil(dilation * self.size[axis]) * dilation
        })
    }

    /// The rows and columns of input pixels that the tile reads.
    fn pixels(&self, window: &Window) -> [usize; 2] {
        [0, 1].map(|axis| (self.size[axis] - 1) * window.strides[axis] + window.kernel[axis])
    }

    /// The registers that hold one pixel's channels.
    fn words(&self, layer: &Layer) -> usize {
        if layer.uses_half2 { self.channels / 2 } else { self.channels }
    }

    /// A thread's multiply-add instructions.
    fn products(&self, layer: &Layer) -> usize {
        self.size[0] * self.size[1] * self.words(layer) * layer.window.kernel[0] * layer.window.kernel[1]
    }

    /// Estimates a thread's registers: accumulators, one input row, the prefetched next row, and the weights in use.
    pub fn registers(&self, layer: &Layer) -> usize {
        let Window { kernel, strides, .. } = layer.window;
        let line = self.pixels(&layer.window)[1];
        let weights = kernel[0].min((self.size[0] - 1) * strides[0] + 1) * kernel[1];
        self.words(layer) * (self.size[0] * self.size[1] + 2 * line + weights) + 24
    }

    /// A thread's load instructions, for pixels and weights.
    fn loads(&self, window: &Window) -> usize {
        self.pixels(window).iter().product::<usize>() + window.kernel[0] * window.kernel[1]
    }

    /// A thread's instructions, roughly.
    pub fn instructions(&self, layer: &Layer) -> f64 {
        let converting = if layer.uses_half2 { 0 } else { self.channels };
        let loading = self.loads(&layer.window) * (2 + self.channels / 2 + converting);
        let epilogue = self.channels as f64 * (1.5 + layer.step.epilogue.instructions());
        let storing = (self.size[0] * self.size[1]) as f64 * (4.0 + epilogue);
        (self.products(layer) + loading + 60) as f64 + storing
    }

    /// The threads of the whole launch, one for each tile.
    fn threads(&self, layer: &Layer) -> usize {
        let [down, across] = self.counts(layer);
        layer.step.out.shape[0] * down * across * layer.channels() / self.channels
    }

    /// The blocks that fit on one multiprocessor. NVRTC is told to leave registers for that many.
    fn resident(&self, layer: &Layer, target: &Target) -> usize {
        target.resident(THREADS, self.registers(layer), 0)
    }

    /// The cache lines of 128 bytes that one load of a warp touches. Each of them takes a cycle.
    fn cache_lines_per_load(&self, layer: &Layer) -> usize {
        let x = &layer.step.inputs[0];
        let pixels = (32 * self.channels).div_ceil(layer.group());
        let apart = self.size[1] * layer.window.strides[1] * x.strides[3] * x.element_size();
        (self.channels * x.element_size()).div_ceil(4).max((pixels * apart.min(128)).div_ceil(128))
    }

    /// Estimates the kernel's clock cycles. The estimate only selects which tiles are timed.
    fn cost(&self, layer: &Layer, target: &Target) -> f64 {
        let blocks = self.threads(layer).div_ceil(THREADS).div_ceil(target.multiprocessors) as f64;
        let stores = self.size[0] * self.size[1];
        let loading =
            (THREADS / 32 * (self.loads(&layer.window) + stores) * self.cache_lines_per_load(layer)) as f64;
        let issuing = self.instructions(layer);
        let concurrent_blocks = blocks.min(self.resident(layer, target) as f64);
        blocks * (issuing.max(loading) + 0.5 * loading + (1200.0 + issuing) / concurrent_blocks)
    }

    /// The tiles that suit the layer, and that a thread has the registers for.
    pub fn fitting(layer: &Layer) -> Vec<Self> {
        let widths: &[usize] = if layer.is_channels_last() { &[8, 4, 2] } else { &[1] };
        let mut tiles = Vec::new();
        let widest = power_of_two_factor(
            layer.channels(),
            if layer.uses_half2 { layer.step.inputs[0].alignment() } else { 8 },
        );
        for &channels in widths.iter().filter(|&&width| width <= widest) {
            tiles.extend(SIZES.map(|size| Self { size, channels }));
        }
        tiles.retain(|tile| {
            tile.products(layer) <= MOST_PRODUCTS
                && tile.registers(layer) <= MOST_REGISTERS
                && (0..2).all(|axis| tile.size[axis] < 2 * layer.step.out.shape[2 + axis])
        });
        tiles
    }

    /// The tiles of [`Self::fitting`], with those that are likeliest to be fastest first.
    pub fn ranked(layer: &Layer, target: &Target) -> Vec<Self> {
        let costs = Self::fitting(layer).into_iter().map(|tile| (tile.cost(layer, target), tile));
        ranking::varied(costs.collect(), |tile| tile.channels)
    }

    /// Writes `depthwise.cu` and its constants for the writer's step, which is the layer's.
    pub fn describe(&self, writer: &mut Writer, layer: &Layer, target: &Target) {
        let taps = layer.window.kernel[0] * layer.window.kernel[1];
        let weights = View::dense(Place::Staging, target.float(), &[taps, layer.channels()], false);
        writer.window(&layer.window);
        writer.tensor("Bias", &layer.bias, (&layer.bias).into());
        writer.tensor("Weights", &weights, writer.packed(Packing::Columns));
        writer
            .text
            .ints(&[("ROWS", self.size[0]), ("COLUMNS", self.size[1]), ("V", self.channels)])
            .ints(&[("HALF2", layer.uses_half2.into())])
            .line(include_str!("../../kernels/depthwise.cu"));
    }

    /// Writes the kernel that computes `layer` with this tile.
    pub fn action(&self, layer: &Layer, target: &Target) -> Action {
        let mut writer = Writer::new(&layer.step);
        self.describe(&mut writer, layer, target);
        let [down, across] = self.counts(layer);
        writer.text.ints(&[("CHANNELS", layer.channels()), ("GROUP_CHANNELS", layer.group())]).ints(&[
            ("TILES_DOWN", down),
            ("TILES_ACROSS", across),
            ("RESIDENT_BLOCKS", self.resident(layer, target)),
        ]);
        let blocks = [self.threads(layer).div_ceil(THREADS), 1, 1];
        writer.finish(include_str!("../../kernels/conv_depthwise.cu"), blocks, THREADS, 0)
    }
}
