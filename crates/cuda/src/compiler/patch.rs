//! How `patch.cu` divides a convolution among blocks and warps, and which configurations are worth timing.
//!
//! A block computes a rectangle of results from a patch of input pixels that it holds in shared memory.
//! The convolution is an implicit GEMM, whose K runs over the window's taps (positions) and the channels.
//! K is loaded tile by tile, and a K step is the 16 elements of K that one tensor-core instruction takes.

use std::fmt;

use graph::Window;
use serde::{Deserialize, Serialize};

use super::Target;
use super::ir::{Conv, Step};
use super::ranking::{self, BlockTime};
use super::tiling::Gemm;
use super::view::{View, power_of_two_factor};
use super::weights::{Fragments, Packing};
use super::writer::{Action, Writer};

/// The most K steps, of 16 each, that one tile may unroll into.
const MAX_K_STEPS: usize = 49;
/// A window with more taps than [`MAX_K_STEPS`] may have one K step for each tap, up to this many.
const MOST_TAPS: usize = 121;

/// The most copies that a thread makes for one tile.
const MOST_COPIES: usize = 24;

/// The most 16x16 accumulator fragments that a warp's registers hold.
const MOST_FRAGMENTS: usize = 21;

/// How a block's four or eight warps may split the GEMM's M (pixels), N (filters) and K.
#[rustfmt::skip]
const WARPS: [[usize; 3]; 11] = [
    [4, 1, 1], [2, 2, 1], [1, 4, 1], [8, 1, 1], [4, 2, 1], [2, 4, 1],
    [1, 2, 2], [2, 2, 2], [1, 4, 2], [1, 2, 4], [1, 1, 4],
];

/// A launch configuration of `patch.cu`. Triples are the GEMM's M (pixels), N (filters) and K.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Patch {
    /// The rows and columns of a block's results.
    pub size: [usize; 2],
    /// A warp's fragments of 16 pixels, and of 16 filters.
    pub fragments: [usize; 2],
    /// How many ways the block's warps split M, N and K.
    pub warps: [usize; 3],
    /// The length along K of one tap in a tile.
    #[serde(rename = "terms")]
    pub tile_k: usize,
    /// The buffers in shared memory that the tiles stream through.
    pub stages: usize,
    /// Whether the weights also pass through shared memory.
    pub staged: bool,
}

impl fmt::Display for Patch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { size: [rows, columns], warps: [a, b, c], tile_k, stages, staged, .. } = self;
        let filters = self.filters();
        let staged = if *staged { ", staged" } else { "" };
        write!(f, "{rows}x{columns}x{filters}x{tile_k}, warps {a}x{b}x{c}, {stages} stages{staged}")
    }
}

/// A convolution as the kernel sees it.
pub(super) struct Layer {
    step: Step,
    /// The accumulators' initial value. INT8 accumulators start from 0, and leave the bias to the epilogue.
    bias: Option<View>,
    window: Window,
    groups: usize,
    /// The input channels of one group.
    channels: usize,
    /// The filters of one group.
    filters: usize,
    /// How many of the input's channels one load can take.
    chunk: usize,
    /// Whether a whole row of the window counts as one tap.
    folds_row: bool,
    int8: bool,
    /// Whether each block applies element-wise operators to its patch.
    prologue: bool,
}

impl Layer {
    /// With `int8`, each input element of `step` holds two channels. `None` if the channels cannot be loaded in pairs.
    /// The pixels of a 1x1 layer are put into one row, where its strides allow that.
    pub fn new(step: &Step, conv: &Conv, int8: bool) -> Option<Self> {
        let mut layer = Self::with_rows(step, conv, int8)?;
        // With all pixels in one row, every patch is full. A fully connected layer has its tokens in the batch.
        if layer.window == Window::dense([1, 1]) {
            let pixels = step.out.elements() / step.out.shape[1];
            layer.step = layer.step.with_pixels([1, 1, pixels]).unwrap_or(layer.step);
        }
        Some(layer)
    }

    /// An fp16 layer whose images and rows stay apart, even if its window is one pixel.
    pub fn keeping_rows(step: &Step, conv: &Conv) -> Option<Self> {
        Self::with_rows(step, conv, false)
    }

    /// The layer with its images and rows as they are. `int8` and `None` are as for [`Self::new`].
    fn with_rows(step: &Step, conv: &Conv, int8: bool) -> Option<Self> {
        let step = step.without_strides();
        let window = step.conv()?.window;
        let (step, bias) = if int8 {
            (step, None)
        } else {
            let (step, bias) = step.without_bias();
            (step, Some(bias))
        };
        let Gemm { filters, chunk, groups, .. } = Gemm::of(&step, conv);
        let channels = step.inputs[0].shape[1] / groups;
        let folds_row =
            channels < 16 && (window.strides[1] * channels).is_multiple_of(8) && window.dilations[1] == 1;
        let layer =
            Self { step, bias, window, groups, channels, filters, chunk, folds_row, int8, prologue: false };
        (chunk > 1).then_some(layer)
    }

    /// Marks the layer as one whose blocks apply element-wise operators to their input first.
    pub fn with_prologue(self) -> Self {
        Self { prologue: true, ..self }
    }

    pub fn step(&self) -> &Step {
        &self.step
    }

    /// Whether a whole row of the window counts as one tap, as it does for an input with few channels.
    pub fn folds_row(&self) -> bool {
        self.folds_row
    }

    /// The taps of the window. A folded row counts as one.
    fn taps(&self) -> usize {
        self.window.kernel[0] * if self.folds_row { 1 } else { self.window.kernel[1] }
    }

    /// The length along K of one tap.
    fn tap_k(&self) -> usize {
        self.channels * if self.folds_row { self.window.kernel[1] } else { 1 }
    }

    /// The rows and columns of the input that results of `size` read.
    pub fn reach(&self, size: [usize; 2]) -> [usize; 2] {
        let Window { mut kernel, strides, dilations, .. } = self.window;
        if self.folds_row {
            kernel[1] = self.tap_k().next_multiple_of(16).div_ceil(self.channels);
        }
        [0, 1].map(|axis| (size[axis] - 1) * strides[axis] + (kernel[axis] - 1) * dilations[axis] + 1)
    }

    /// The number of patches of `rows` by `columns` results that cover the whole batch.
    fn patches(&self, [rows, columns]: [usize; 2]) -> usize {
        let shape = &self.step.out.shape;
        shape[0] * shape[2].div_ceil(rows) * shape[3].div_ceil(columns)
    }

    /// The patch size, of at most `pixels`, that covers the result in the fewest patches.
    /// Ties go to widths that are multiples of 8, and then to the size that reads least.
    fn best_size(&self, pixels: usize) -> [usize; 2] {
        let height = self.step.out.shape[2];
        let width = self.step.out.shape[3];
        let sizes = (1..=pixels.min(height)).map(|rows| [rows, (pixels / rows).min(width)]);
        let read = |size: [usize; 2]| self.reach(size).iter().product::<usize>();
        sizes
            .min_by_key(|&size| (self.patches(size), !size[1].is_multiple_of(8), read(size)))
            .unwrap_or([1, 1])
    }
}

impl Patch {
    /// The filters that one block computes.
    pub fn filters(&self) -> usize {
        16 * self.fragments[1] * self.warps[1]
    }

    /// The adjacent filters whose accumulators each lane holds at the end.
    pub fn neighbours(&self) -> usize {
        Fragments::width(16 * self.fragments[1])
    }

    /// The threads of one block.
    pub fn threads(&self) -> usize {
        32 * self.warps.iter().product::<usize>()
    }

    /// The blocks of the whole launch.
    pub fn blocks(&self, layer: &Layer) -> usize {
        layer.patches(self.size) * layer.groups * layer.filters.div_ceil(self.filters())
    }

    /// The number of tiles that K is loaded in.
    fn tiles(&self, layer: &Layer) -> usize {
        layer.tap_k().div_ceil(self.tile_k)
    }

    /// A warp's K steps, of 16 each, in one tile.
    fn k_steps(&self, layer: &Layer) -> usize {
        layer.taps() * self.tile_k / 16 / self.warps[2]
    }

    /// The K steps whose weights a warp prefetches into a ring of registers.
    /// Each tile must start at the same slot of that ring.
    fn ring(&self, layer: &Layer) -> usize {
        if self.staged {
            return 1;
        }
        let k_steps = self.k_steps(layer);
        // The more registers the accumulators take, the shorter the ring must be.
        let most = match self.fragments {
            [pixels, filters] if pixels * filters > 18 => 2,
            [_, filters] if filters > 2 => 3,
            _ => 4,
        };
        let fits = |ring: &usize| k_steps.is_multiple_of(*ring) || self.tiles(layer) == 1 && *ring < k_steps;
        (1..=most).rfind(fits).unwrap_or(1)
    }

    /// The bytes from one row of the patch to the next, and from one pixel to the next.
    fn pitches(&self, layer: &Layer) -> [usize; 2] {
        let [down, across] = layer.window.strides;
        let width = layer.reach(self.size)[1];
        if layer.folds_row {
            return [(2 * layer.channels * width).next_multiple_of(16), 2 * layer.channels];
        }
        // A pixel is padded by 16 bytes against bank conflicts, unless the kernel swizzles its addresses instead.
        let swizzled = layer.window.kernel == [1, 1] && self.tile_k.is_power_of_two();
        let pixel = 2 * self.tile_k + if swizzled { 0 } else { 16 };
        let least = width.next_multiple_of(across);
        // Eight results that wrap from one row to the next must still fall in different banks.
        let wraps = self.size[0] > 1 && !self.size[1].is_multiple_of(8);
        let line = (least..least + 8).find(|line| wraps && line * down % 8 == self.size[1] % 8);
        [line.unwrap_or(least) * pixel, pixel]
    }

    /// The bytes of a block's weights for one tile.
    fn weight_bytes(&self, layer: &Layer) -> usize {
        2 * layer.taps() * self.tile_k * self.filters()
    }

    /// The bytes of shared memory for the stages.
    /// Where warps split K, the same space later holds the partial sums of all slices of K but the first.
    pub fn shared_memory(&self, layer: &Layer) -> usize {
        let patch = (layer.reach(self.size)[0] * self.pitches(layer)[0]).next_multiple_of(128);
        let stage = patch + if self.staged { self.weight_bytes(layer) } else { 0 };
        let sums = 4 * 16 * self.fragments[0] * self.warps[0] * self.filters() * (self.warps[2] - 1);
        (stage * self.stages.min(self.tiles(layer))).max(sums)
    }

    /// A thread's registers, roughly.
    pub fn registers(&self, layer: &Layer) -> usize {
        let [pixels, filters] = self.fragments;
        let prologue = if layer.prologue { 24 } else { 0 };
        8 * pixels * filters + 5 * pixels + 4 * filters * self.ring(layer).max(2) + 28 + prologue
    }

    /// The blocks that fit on one multiprocessor. NVRTC is told to leave registers for that many.
    pub fn resident(&self, layer: &Layer, target: &Target) -> usize {
        target.resident(self.threads(), self.registers(layer), self.shared_memory(layer))
    }

    /// The bytes of input that a block copies for one tile.
    fn patch_bytes(&self, layer: &Layer) -> usize {
        2 * layer.reach(self.size).iter().product::<usize>()
            * if layer.folds_row { layer.channels } else { self.tile_k }
    }

    /// Estimates one block's clock cycles. The factors are fitted to measured times.
    pub fn block_time(&self, layer: &Layer) -> BlockTime {
        let [pixels, filters] = self.fragments.map(|count| count as f64);
        let tiles = self.tiles(layer) as f64;
        let k_steps_per_warp = tiles * self.k_steps(layer) as f64;
        let k_steps = k_steps_per_warp * self.threads() as f64 / 32.0;
        let patch = tiles * self.patch_bytes(layer) as f64;
        let weights = tiles * self.weight_bytes(layer) as f64;
        let epilogue = &layer.step.epilogue;
        let residuals = layer.step.residuals() as f64;

        let multiplying = 2.8 * pixels * filters * k_steps;
        let copied = patch + if self.staged { weights } else { 0.0 };
        let reading = 2.9 * (pixels + filters) * k_steps + copied / 64.0;
        let cached = !self.staged && weights * (layer.filters as f64 / self.filters() as f64) < 64e3;
        let loading = (patch * (8.0 / layer.chunk as f64).sqrt() + if cached { 0.0 } else { weights }) / 64.0;
        let main_loop = 0.55 * multiplying.max(reading).max(loading) + 0.45 * (multiplying + reading);
        let prologue = if layer.prologue { patch / 48.0 } else { 0.0 };
        let results = 16.0 * pixels * (self.warps[0] * self.filters()) as f64;
        let reducing = 0.07 * (self.warps[2] - 1) as f64;
        let storing = results * (0.025 + 0.009 * epilogue.ops.len() as f64 + 0.016 * residuals + reducing);

        // Weights that are not staged come from memory once for each turn of the ring.
        let ring_turns = if self.staged { 0.0 } else { k_steps_per_warp / self.ring(layer) as f64 };
        let waiting =
            220.0 + 210.0 * tiles + 100.0 * ring_turns + (80.0 + 40.0 * residuals) * pixels * filters;
        BlockTime { threads: self.threads(), busy: main_loop + prologue + storing, waiting }
    }

    /// Estimates the kernel's clock cycles. The estimate only selects which configurations are timed.
    fn cost(&self, layer: &Layer, target: &Target) -> f64 {
        self.block_time(layer).of_grid(self.blocks(layer), self.resident(layer, target), target)
    }

    /// Whether a warp's accumulators would leave too few registers, so that the kernel spills.
    ///
    /// More than 16 fragments fit only in a 1x1 layer with no prologue, no weights staged in shared memory,
    /// and a K of at least 256, for which the loop over K is not unrolled into the code around it.
    fn spills(&self, layer: &Layer) -> bool {
        let is_large = self.fragments[0] * self.fragments[1] > 16;
        let has_room = layer.taps() == 1 && layer.tap_k() >= 256 && !self.staged && !layer.prologue;
        is_large && !has_room
    }

    /// Whether the configuration is valid for `layer`, and fits the GPU's registers and shared memory.
    pub fn fits(&self, layer: &Layer, target: &Target) -> bool {
        let tap_k = layer.tap_k().next_multiple_of(16);
        // The elements that a block copies when each thread makes one load.
        let one_pass = layer.chunk * self.threads();
        // The last tile is padded with zeros, by at most a sixth of K.
        let padded_k = tap_k.next_multiple_of(self.tile_k);
        let divides = self.tile_k == tap_k || !layer.folds_row && padded_k <= tap_k + tap_k / 6;
        let splits_k_evenly = self.tile_k.is_multiple_of(16 * self.warps[2]);
        let has_enough_filters = self.filters() < 2 * layer.filters.max(9);
        divides
            && splits_k_evenly
            && self.k_steps(layer) <= layer.taps().clamp(MAX_K_STEPS, MOST_TAPS)
            && self.patch_bytes(layer) <= 2 * one_pass * MOST_COPIES
            && (layer.folds_row || self.tile_k * layer.window.strides[1] <= one_pass)
            && !self.spills(layer)
            && self.resident(layer, target) > 0
            && has_enough_filters
    }

    /// The configurations that fit the GPU, in the order in which they are worth timing.
    pub fn ranked(layer: &Layer, target: &Target) -> Vec<Self> {
        let mut all = Vec::new();
        for (warps, pixels) in WARPS.into_iter().flat_map(|warps| (1..=8).map(move |count| (warps, count))) {
            let size = layer.best_size(16 * pixels * warps[0]);
            // Skip a configuration whose results would fit with one fragment less for each warp.
            if size[0] * size[1] <= 16 * (pixels - 1) * warps[0] {
                continue;
            }
            for filters in 1..=(MOST_FRAGMENTS / pixels).min(5) {
                for staged in [false, true] {
                    let with = |tile_k, stages| Self {
                        size,
                        fragments: [pixels, filters],
                        warps,
                        tile_k,
                        stages,
                        staged,
                    };
                    // A third stage is taken only where it leaves room for as many blocks.
                    let stage_counts: &[usize] = if layer.taps() == 1 { &[3, 2] } else { &[2] };
                    let configs = (16..=128)
                        .step_by(16)
                        .flat_map(|tile_k| stage_counts.iter().map(move |&stages| with(tile_k, stages)));
                    let fitting = configs.filter(|candidate| candidate.fits(layer, target));
                    let costs = fitting.map(|patch| (patch.cost(layer, target), patch));
                    all.extend(costs.min_by(|a, b| a.0.total_cmp(&b.0)));
                }
            }
        }
        ranking::varied(all, Self::kind)
    }

    /// A key that is equal for configurations too similar for the cost model to rank.
    /// It holds: whether weights are staged, the threads, a warp's fragments in fives, and whether K is split.
    pub fn kind(&self) -> (bool, usize, usize, bool) {
        (self.staged, self.threads(), self.fragments[0] * self.fragments[1] / 5, self.warps[2] > 1)
    }

    /// Writes `patch.cu` and its constants for the writer's step, which is the layer's.
    /// `resident` is the number of blocks that are to share a multiprocessor.
    pub fn describe(&self, writer: &mut Writer, layer: &Layer, resident: usize) {
        let [pixels, filters] = self.fragments;
        let fragments = Fragments {
            groups: layer.groups,
            filters: 16 * filters,
            columns: layer.filters.div_ceil(self.filters()) * self.warps[1],
            taps: layer.taps(),
            tile_k: self.tile_k,
            int8: layer.int8,
        };
        let [height, width] = layer.reach(self.size);
        let [row_pitch, pixel_pitch] = self.pitches(layer);
        writer.window(&layer.window);
        writer.bias(layer.bias.as_ref());
        writer.pointer("WEIGHTS", writer.packed(Packing::Fragments(fragments)));
        writer
            .text
            .ints(&[("GROUPS", layer.groups), ("CHANNELS", layer.channels), ("FILTERS", layer.filters)])
            .ints(&[
                ("TH", self.size[0]),
                ("TW", self.size[1]),
                ("TM", pixels),
                ("TN", filters),
                ("BK", self.tile_k),
            ])
            .ints(&[("WM", self.warps[0]), ("WN", self.warps[1]), ("WK", self.warps[2])])
            .ints(&[
                ("PH", height),
                ("PW", width),
                ("ROW_PITCH", row_pitch),
                ("PIXEL_PITCH", pixel_pitch),
                ("CHUNK", layer.chunk),
            ])
            .ints(&[
                ("FOLDS_ROW", layer.folds_row.into()),
                ("WEIGHTS_STAGED", self.staged.into()),
                ("STAGES", self.stages),
            ])
            .ints(&[("RING_STEPS", self.ring(layer)), ("RESIDENT_BLOCKS", resident)])
            .ints(&[
                ("V", self.neighbours()),
                ("STORE_WIDTH", power_of_two_factor(layer.filters, self.neighbours())),
            ])
            .ints(&[("EPILOGUE_BATCH", layer.step.pixels_read_ahead(pixels))])
            .line(include_str!("../../kernels/patch.cu"));
    }

    /// Appends the source `kernel`, and launches it with a block for each patch and group of filters.
    pub fn finish(&self, writer: Writer, layer: &Layer, kernel: &str) -> Action {
        writer.finish(kernel, [self.blocks(layer), 1, 1], self.threads(), self.shared_memory(layer))
    }

    /// Writes the kernel that computes `layer` alone in this configuration.
    pub fn action(&self, layer: &Layer, target: &Target) -> Action {
        let mut writer = Writer::new(&layer.step);
        self.describe(&mut writer, layer, self.resident(layer, target));
        self.finish(writer, layer, include_str!("../../kernels/conv_patch.cu"))
    }
}
