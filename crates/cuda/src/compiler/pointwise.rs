//! A 1x1 convolution of pixels that are in shared memory, `pointwise.cu`. Several fused kernels end with it.

use std::fmt;

use graph::{Element, Window};
use serde::{Deserialize, Serialize};

use super::Target;
use super::ir::Step;
use super::ranking::BlockTime;
use super::tiling::Gemm;
use super::view::{View, power_of_two_factor};
use super::weights::{Fragments, Packing};
use super::writer::Writer;

/// The most K steps, of 16 channels each, whose weights a warp keeps in registers.
const LONGEST_RING: usize = 12;

/// A 1x1 convolution as the kernel sees it.
pub(super) struct Layer {
    pub step: Step,
    /// The accumulators' initial value. INT8 accumulators start from 0, and leave the bias to the epilogue.
    bias: Option<View>,
    /// The input's channels. In INT8, the number of channel pairs.
    pub channels: usize,
    pub filters: usize,
    /// How many of the input's channels one load can take.
    chunk: usize,
}

impl Layer {
    /// `None` for any other step, and where the channels cannot move in pairs.
    pub fn new(step: &Step, target: &Target) -> Option<Self> {
        let conv = step.conv()?;
        if !target.has_mma() || conv.groups > 1 || conv.window != Window::dense([1, 1]) {
            return None;
        }
        let (step, bias) = if step.inputs[0].element == Element::Int8 {
            (step.with_paired_input(), None)
        } else {
            let (step, bias) = step.without_bias();
            (step, Some(bias))
        };
        let Gemm { filters, k: channels, chunk, .. } = Gemm::of(&step, conv);
        (chunk > 1).then_some(Self { step, bias, channels, filters, chunk })
    }

    /// The layer for `step`, whose input the step `producer` computes in the same kernel.
    /// `None` if that input cannot stay in shared memory, or if [`Self::new`] refuses `step`.
    pub fn after(producer: &Step, step: &Step, target: &Target) -> Option<Self> {
        if !producer.can_stay_in_shared_memory() {
            return None;
        }
        Self::new(step, target)
    }

    /// Reshapes the layer's pixels to those of `like`. `None` unless its input is then exactly `like`.
    pub fn reading(mut self, like: &View) -> Option<Self> {
        self.step = self.step.with_pixels([like.shape[0], like.shape[2], like.shape[3]])?;
        (self.step.inputs[0] == *like).then_some(self)
    }

    /// The pixels of the whole batch.
    pub fn pixels(&self) -> usize {
        self.step.out.elements() / self.filters
    }

    /// The number of weights. In INT8, the number of pairs of weights.
    pub fn weights(&self) -> usize {
        self.channels * self.filters
    }

    /// The steps of 16 channels in which tensor cores work through the input's channels.
    fn k_steps(&self) -> usize {
        self.channels.div_ceil(16)
    }

    /// The bytes from one input pixel to the next. With an odd multiple of 16, eight pixels cover all banks.
    pub fn pitch(&self) -> usize {
        32 * self.k_steps() + 16
    }
}

/// One block's part of a layer, and the block's warps.
#[derive(Clone, Copy)]
pub(super) struct BlockWork {
    pub pixels: usize,
    /// The blocks that share the filters of those pixels.
    pub filter_blocks: usize,
    pub warps: usize,
}

/// The results that a warp computes at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct WarpTile {
    /// The warp's fragments of 16 pixels, and of 16 filters.
    fragments: [usize; 2],
    /// The K steps whose weights the warp prefetches into a ring of registers.
    ring: usize,
}

impl fmt::Display for WarpTile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}x{}", 16 * self.fragments[0], 16 * self.fragments[1], 16 * self.ring)
    }
}

impl WarpTile {
    /// The tile of these `fragments` with the best ring of prefetched weights that fits in a thread's `registers`.
    /// `None` if no ring fits.
    fn fitted(fragments: [usize; 2], layer: &Layer, registers: usize) -> Option<Self> {
        let [pixels, filters] = fragments;
        let k_steps = layer.k_steps();
        // The registers that are left for the ring, after the accumulators, the operands and a fixed overhead.
        let spare = registers.checked_sub(8 * pixels * filters + 2 * pixels + 4 * filters + 36)?;
        // A large tile's products hide the wait for the weights after a few steps.
        let useful = (48 / (pixels * filters)).clamp(3, LONGEST_RING);
        let rings = k_steps.min(2)..=useful.min(k_steps).min(spare / (4 * filters));
        let padded = |ring: &usize| k_steps.next_multiple_of(*ring) - k_steps;
        // Take the ring with the fewest turns. A padded ring counts 1.5 times, and ties go to the shorter ring.
        let ring = rings.filter(|ring| padded(ring) <= Fragments::PADDING).min_by_key(|ring| {
            let turns = k_steps.div_ceil(*ring);
            (2 * turns + usize::from(padded(ring) > 0) * turns, *ring)
        })?;
        Some(Self { fragments, ring })
    }

    /// The tile with the lowest estimated time for a block's `work`, within a thread's `registers`.
    pub fn best(layer: &Layer, work: BlockWork, registers: usize) -> Option<(Self, BlockTime)> {
        let pixel_fragments = work.pixels.div_ceil(16);
        let filter_fragments = layer.filters.div_ceil(16 * work.filter_blocks);
        let mut best: Option<(Self, BlockTime)> = None;
        for pixels in 1..=pixel_fragments.min(8) {
            for filters in 1..=filter_fragments.min(4) {
                let Some(tile) = Self::fitted([pixels, filters], layer, registers) else { continue };
                let time = tile.block_time(layer, work);
                if best.as_ref().is_none_or(|(_, least)| time.alone() < least.alone()) {
                    best = Some((tile, time));
                }
            }
        }
        best
    }

    /// How many warp tiles lie side by side across the filters of one block.
    fn columns(&self, layer: &Layer, work: BlockWork) -> usize {
        layer.filters.div_ceil(16 * self.fragments[1] * work.filter_blocks)
    }

    /// The adjacent filters whose accumulators each lane holds at the end.
    pub fn neighbours(&self) -> usize {
        Fragments::width(16 * self.fragments[1])
    }

    /// Estimates one block's clock cycles. The estimate only selects which tiles are timed.
    fn block_time(&self, layer: &Layer, work: BlockWork) -> BlockTime {
        let [pixels, filters] = self.fragments.map(|count| count as f64);
        let columns = self.columns(layer, work);
        let items = work.pixels.div_ceil(16 * self.fragments[0]) * columns;
        let k_steps = layer.k_steps() as f64;
        let residuals = layer.step.residuals() as f64;
        let stores = 8.0 * pixels * filters / power_of_two_factor(layer.filters, self.neighbours()) as f64;
        let epilogue = 8.0 * pixels * filters * (1.5 + layer.step.epilogue.instructions())
            + stores * (8.0 + 4.0 * residuals);
        let products = 11.6 * pixels * filters * k_steps;

        // Each of a multiprocessor's four schedulers has its own tensor core.
        let turns = items.div_ceil(4) as f64;
        let multiplying = turns * products;
        let issuing = turns * (epilogue + 60.0 + k_steps * (2.0 * pixels * filters + pixels + filters));
        let reading =
            items as f64 * (k_steps * (4.0 * pixels + 5.0 * filters) + stores * (6.0 + 6.0 * residuals));
        let loading = columns as f64 * filters * k_steps * 512.0 / 56.0;
        let slowest = multiplying.max(issuing).max(reading).max(loading);
        let busy = 0.7 * slowest + 0.3 * (multiplying + 0.5 * issuing + 0.5 * reading).max(slowest);

        let ring_wait = 350.0 * (layer.k_steps().div_ceil(self.ring) - 1) as f64;
        let one_item =
            products.max(35.0 * k_steps).max(ring_wait) + 2.0 * epilogue + 150.0 + 300.0 * residuals;
        let one_warp = items.div_ceil(work.warps) as f64 * one_item;
        let waiting = 100.0 + (one_warp - 0.8 * busy).max(0.1 * one_warp);
        BlockTime { threads: 32 * work.warps, busy, waiting }
    }

    /// Writes `pointwise.cu` and its constants for the writer's step, which is the layer's.
    pub fn describe(&self, writer: &mut Writer, layer: &Layer, work: BlockWork) {
        let [pixels, filters] = self.fragments;
        let columns = self.columns(layer, work);
        let fragments = Fragments {
            groups: 1,
            filters: 16 * filters,
            columns: columns * work.filter_blocks,
            taps: 1,
            tile_k: 16,
            int8: layer.bias.is_none(),
        };
        let shape = &layer.step.out.shape;
        writer.bias(layer.bias.as_ref());
        writer.pointer("WEIGHTS", writer.packed(Packing::Fragments(fragments)));
        writer.locator("locate", shape, &[3, 2, 0], (1, 1));
        writer
            .text
            .ints(&[
                ("CHANNELS", layer.channels),
                ("FILTERS", layer.filters),
                ("OH", shape[2]),
                ("OW", shape[3]),
            ])
            .ints(&[("PIXELS", work.pixels), ("PIXEL_PITCH", layer.pitch()), ("TILE_COLUMNS", columns)])
            .ints(&[("FILTER_BLOCKS", work.filter_blocks)])
            .ints(&[("TM", pixels), ("TN", filters), ("RING_STEPS", self.ring), ("CHUNK", layer.chunk)])
            .ints(&[
                ("V", self.neighbours()),
                ("STORE_WIDTH", power_of_two_factor(layer.filters, self.neighbours())),
            ])
            .ints(&[("EPILOGUE_BATCH", layer.step.pixels_read_ahead(pixels))])
            .line(include_str!("../../kernels/pointwise.cu"));
    }
}

/// The time for a block to copy `bytes` into shared memory, before it can do anything else.
pub(super) fn copying(bytes: usize, warps: usize) -> BlockTime {
    BlockTime { threads: 32 * warps, busy: bytes as f64 / 150.0, waiting: 700.0 + bytes as f64 / 90.0 }
}

/// The occupancies that are tried. Each is the warps of a block, and the blocks that are to share a multiprocessor.
pub(super) const OCCUPANCIES: [[usize; 2]; 5] = [[8, 1], [16, 1], [8, 2], [4, 2], [4, 4]];

/// The registers that each thread can have at one of the [`OCCUPANCIES`].
pub(super) fn registers([warps, resident]: [usize; 2], target: &Target) -> usize {
    // A thread can have at most 255 registers, and they are allocated in multiples of 8.
    (target.registers / (32 * warps * resident)).min(248)
}
