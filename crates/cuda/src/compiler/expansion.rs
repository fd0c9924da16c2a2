//! A convolution and the depthwise one after it in one kernel, `conv_expansion.cu`.
//!
//! In an inverted residual block, the tensor between these two layers is the largest.
//! A thread block needs only some channels of it, so even a small picture gives work to every multiprocessor.

use std::fmt;

use graph::Window;
use serde::{Deserialize, Serialize};

use super::Target;
use super::depthwise::{self, Tile};
use super::ir::Step;
use super::patch::{self, Patch};
use super::ranking;
use super::writer::{Action, Writer, has_pointers_for};

/// The ways in which a block's warps may split the dense layer's pixels and filters.
const WARPS: [[usize; 2]; 7] = [[4, 1], [2, 2], [1, 4], [8, 1], [4, 2], [2, 4], [1, 8]];

/// The most pixels of the dense layer that a block computes.
const MOST_PIXELS: usize = 640;

/// How many of the depthwise layer's best tiles are tried with each patch.
const TILES_TRIED: usize = 10;

/// A launch configuration of the expansion kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Expansion {
    /// The configuration of the dense layer.
    patch: Patch,
    /// A thread's part of the depthwise layer.
    tile: Tile,
    /// A block's tiles, down and across.
    tiles: [usize; 2],
}

impl fmt::Display for Expansion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, then {}x{} of {}", self.patch, self.tiles[0], self.tiles[1], self.tile)
    }
}

/// The two convolutions: a dense one, which has one group, and then the depthwise one.
struct Layers {
    dense: patch::Layer,
    depthwise: depthwise::Layer,
}

impl Layers {
    /// `None` unless `chain` is a dense convolution and then a depthwise one, both of which the kernel supports.
    fn new(chain: &[&Step], target: &Target) -> Option<Self> {
        let &[first, second] = chain else { return None };
        let depthwise = depthwise::Layer::new(second, target)?;
        let conv = first.conv()?;
        let between = &second.inputs[0];
        // A fully connected layer has its tokens in one row.
        let first = if conv.window == Window::dense([1, 1]) {
            first.with_pixels([between.shape[0], between.shape[2], between.shape[3]])?
        } else {
            first.clone()
        };
        let suits = target.has_mma()
            && conv.groups == 1
            && first.out == *between
            && between.shape[1].is_multiple_of(8)
            && [first.inputs[0].element, between.element] == [target.float(); 2]
            && first.epilogue.copies.is_empty()
            && has_pointers_for(chain);
        if !suits {
            return None;
        }
        Some(Self { dense: patch::Layer::keeping_rows(&first, conv)?, depthwise })
    }

    /// The numbers of tiles along `axis` that divide the result among blocks most evenly.
    fn block_lengths(&self, tile: Tile, axis: usize) -> Vec<usize> {
        let dilation = self.depthwise.window.dilations[axis];
        let total = tile.counts(&self.depthwise)[axis];
        let mut lengths: Vec<usize> =
            (1..=total).map(|blocks| total.div_ceil(blocks).next_multiple_of(dilation)).collect();
        lengths.dedup();
        // A short block would compute mostly halo pixels, which neighbouring blocks compute too.
        lengths.retain(|&length| length == total || length * tile.size[axis] >= 4);
        lengths
    }
}

impl Expansion {
    /// The blocks of the whole launch.
    fn blocks(&self, layers: &Layers) -> usize {
        let shape = &layers.depthwise.step.out.shape;
        let [down, across] =
            [0, 1].map(|axis| shape[2 + axis].div_ceil(self.tiles[axis] * self.tile.size[axis]));
        shape[0] * down * across * shape[1].div_ceil(self.patch.filters())
    }

    /// The bytes in shared memory from one pixel of the dense layer's results to the next.
    ///
    /// It is padded to an odd multiple of what a warp stores for one pixel, so that the stores meet different banks.
    fn pitch(&self) -> usize {
        let one_store = 8 * self.patch.neighbours();
        (2 * self.patch.filters()) | one_store
    }

    /// The bytes of a block's shared memory. The dense layer's results reuse the space of its input.
    fn shared_memory(&self, layers: &Layers) -> usize {
        let results = 16 * self.patch.fragments[0] * self.patch.warps[0] * self.pitch();
        results.max(self.patch.shared_memory(&layers.dense))
    }

    /// The blocks that fit on one multiprocessor.
    fn resident(&self, layers: &Layers, target: &Target) -> usize {
        let registers = self.patch.registers(&layers.dense).max(self.tile.registers(&layers.depthwise));
        target.resident(self.patch.threads(), registers, self.shared_memory(layers))
    }

    /// Estimates the kernel's clock cycles. The estimate only selects which configurations are timed.
    fn cost(&self, layers: &Layers, target: &Target) -> f64 {
        let items = self.tiles[0] * self.tiles[1] * self.patch.filters() / self.tile.channels;
        // Four schedulers take a warp each, and the block ends with its last warp.
        let passes = items.div_ceil(self.patch.threads()) as f64;
        let turns = 0.5 * (items.div_ceil(128) as f64 + passes * (self.patch.threads() / 128) as f64);
        let mut time = self.patch.block_time(&layers.dense);
        time.busy += turns * self.tile.instructions(&layers.depthwise);
        time.waiting += 320.0 * passes;
        time.of_grid(self.blocks(layers), self.resident(layers, target), target)
    }

    /// The configurations that fit the GPU and give each block `tiles` depthwise tiles.
    fn fitting(layers: &Layers, tile: Tile, tiles: [usize; 2], target: &Target) -> Vec<Self> {
        let size = [0, 1].map(|axis| layers.depthwise.reach(tiles[axis] * tile.size[axis], axis));
        let mut fitting = Vec::new();
        if size[0] * size[1] > MOST_PIXELS {
            return fitting;
        }
        for [down, across] in WARPS {
            // `pixels` and `filters` count a warp's fragments of 16 pixels and of 16 filters.
            let pixels = (size[0] * size[1]).div_ceil(16 * down);
            if pixels > 8 {
                continue;
            }
            for filters in 1..=(16 / pixels).min(4) {
                let fragments = [pixels, filters];
                let with = |tile_k| Patch {
                    size,
                    fragments,
                    warps: [down, across, 1],
                    tile_k,
                    stages: 2,
                    staged: false,
                };
                // Take the longest tile along K that fits.
                let patch = (1..=7)
                    .rev()
                    .map(|steps| with(16 * steps))
                    .find(|patch| patch.fits(&layers.dense, target));
                fitting.extend(patch.map(|patch| Self { patch, tile, tiles }));
            }
        }
        fitting.retain(|expansion| expansion.resident(layers, target) > 0);
        fitting
    }

    /// Writes the kernel that computes both convolutions of `chain` in this configuration.
    pub fn action(&self, chain: &[&Step], target: &Target) -> Action {
        let layers = Layers::new(chain, target).expect("it was offered for this chain");
        let mut writer = Writer::for_chain("dense", layers.dense.step());
        self.patch.describe(&mut writer, &layers.dense, self.resident(&layers, target));
        writer.next_step("depthwise", &layers.depthwise.step);
        self.tile.describe(&mut writer, &layers.depthwise, target);
        writer.end_chain();
        writer.text.ints(&[
            ("TILES_DOWN", self.tiles[0]),
            ("TILES_ACROSS", self.tiles[1]),
            ("EXPANDED_PITCH", self.pitch()),
        ]);
        writer.finish(
            include_str!("../../kernels/conv_expansion.cu"),
            [self.blocks(&layers), 1, 1],
            self.patch.threads(),
            self.shared_memory(&layers),
        )
    }
}

/// The configurations for `chain`, in the order in which they are worth timing. Empty if the kernel cannot compute it.
pub(super) fn candidates(chain: &[&Step], target: &Target) -> Vec<Expansion> {
    let Some(layers) = Layers::new(chain, target) else { return Vec::new() };
    let mut costs = Vec::new();
    for tile in Tile::ranked(&layers.depthwise, target).into_iter().take(TILES_TRIED) {
        let widths = layers.block_lengths(tile, 1);
        for down in layers.block_lengths(tile, 0) {
            let configs =
                widths.iter().flat_map(|&across| Expansion::fitting(&layers, tile, [down, across], target));
            costs.extend(configs.map(|config| (config.cost(&layers, target), config)));
        }
    }
    let kind =
        |config: &Expansion| (config.patch.threads(), config.patch.filters() / 64, config.tile.channels);
    ranking::varied(costs, kind)
}
