//! The tile shapes of the tensor-core convolution, and a rough guess at which are worth timing.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Target;
use super::ir::{Conv, Step};
use super::view::power_of_two_factor;

/// A convolution as a matrix product for each group.
pub(super) struct Gemm {
    /// The GEMM's M: the result's pixels, over the whole batch.
    pub rows: usize,
    /// The GEMM's N: the filters of one group.
    pub filters: usize,
    /// The length of each dot product: the taps times the channels of a group.
    pub k: usize,
    pub groups: usize,
    /// How many of the input's channels one load can take.
    pub chunk: usize,
}

impl Gemm {
    pub fn of(step: &Step, conv: &Conv) -> Self {
        let x = &step.inputs[0];
        let out = &step.out;
        let channels = x.shape[1] / conv.groups;
        Self {
            rows: out.elements() / out.shape[1],
            filters: out.shape[1] / conv.groups,
            k: channels * conv.window.kernel[0] * conv.window.kernel[1],
            groups: conv.groups,
            chunk: if x.strides[1] == 1 { power_of_two_factor(channels, x.alignment()) } else { 1 },
        }
    }

    /// The launch grid, if a block computes `rows` by `filters` results and K is split among `split` blocks.
    pub fn blocks(&self, rows: usize, filters: usize, split: usize) -> [usize; 3] {
        [self.rows.div_ceil(rows), self.filters.div_ceil(filters) * self.groups, split]
    }
}

/// A launch configuration of `conv_blocks.cu`. Triples are the GEMM's M (rows), N (filters) and K.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Tiling {
    /// A block's tile.
    pub tile: [usize; 3],
    /// How many ways the block's warps split the tile.
    pub warps: [usize; 3],
    /// The buffers in shared memory that the tiles stream through.
    pub stages: usize,
    /// The blocks that K is split among.
    pub split: usize,
}

/// A tile, its warps and its stages.
type Shape = ([usize; 3], [usize; 3], usize);

/// Large tiles reuse the most data. Small tiles with a long K let a small layer fill the GPU.
const SHAPES: [Shape; 19] = [
    ([256, 128, 64], [4, 2, 1], 3),
    ([128, 256, 64], [2, 4, 1], 3),
    ([128, 128, 128], [2, 2, 2], 3),
    ([128, 128, 64], [2, 2, 1], 3),
    ([128, 64, 64], [2, 2, 1], 3),
    ([128, 64, 32], [2, 2, 1], 4),
    ([128, 32, 32], [4, 1, 1], 4),
    ([64, 128, 128], [1, 2, 4], 3),
    ([64, 128, 64], [2, 2, 1], 3),
    ([64, 64, 128], [1, 1, 4], 4),
    ([64, 64, 64], [2, 2, 1], 3),
    ([64, 32, 128], [2, 1, 4], 4),
    ([64, 32, 64], [4, 1, 1], 4),
    ([64, 16, 64], [4, 1, 1], 4),
    ([32, 64, 128], [1, 2, 4], 4),
    ([32, 32, 256], [1, 1, 8], 4),
    ([32, 32, 64], [2, 2, 1], 4),
    ([16, 32, 256], [1, 1, 8], 4),
    ([16, 16, 256], [1, 1, 8], 5),
];

/// On a Xavier a tile passes through registers, so its K is shorter.
const XAVIER_SHAPES: [Shape; 9] = [
    ([128, 128, 32], [2, 4, 1], 2),
    ([128, 64, 32], [2, 2, 1], 2),
    ([128, 32, 32], [4, 1, 1], 2),
    ([64, 128, 32], [2, 2, 1], 2),
    ([64, 64, 64], [2, 2, 1], 2),
    ([64, 32, 64], [4, 1, 1], 2),
    ([64, 16, 32], [4, 1, 1], 2),
    ([32, 64, 64], [1, 2, 2], 2),
    ([16, 32, 128], [1, 1, 4], 2),
];

impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { tile: [m, n, k], warps: [a, b, c], split, .. } = self;
        write!(f, "{m}x{n}x{k}, warps {a}x{b}x{c}")?;
        if *split > 1 { write!(f, ", split {split}") } else { Ok(()) }
    }
}

impl Tiling {
    pub fn threads(&self) -> usize {
        32 * self.warps.iter().product::<usize>()
    }

    /// The number of tiles along K that one block works through.
    fn tiles(&self, gemm: &Gemm) -> usize {
        gemm.k.div_ceil(self.tile[2]).div_ceil(self.split)
    }

    /// The bytes of shared memory for the stages. The space is reused for the accumulators at the end.
    pub fn shared_memory(&self, gemm: &Gemm, target: &Target) -> usize {
        let [rows, filters, tile_k] = self.tile;
        let line = if target.has_mma() { tile_k } else { tile_k + 16 };
        (2 * self.stages.min(self.tiles(gemm)) * (rows + filters) * line)
            .max(4 * self.warps[2] * rows * (filters + 8))
    }

    /// Estimates the kernel's clock cycles. The estimate only selects which tilings are timed.
    fn cost(&self, gemm: &Gemm, target: &Target) -> f64 {
        let [rows, filters, tile_k] = self.tile.map(|len| len as f64);
        let blocks: usize = gemm.blocks(self.tile[0], self.tile[1], self.split).iter().product();
        let blocks_per_sm = blocks.div_ceil(target.multiprocessors) as f64;
        let concurrent_blocks = blocks_per_sm
            .min((target.shared_memory / self.shared_memory(gemm, target)).min(1024 / self.threads()) as f64);
        let tiles = self.tiles(gemm) as f64;
        let loading = tiles * tile_k * 2.0 * (rows * (8.0 / gemm.chunk as f64).sqrt() + filters) / 48.0;
        // Each warp reads its rows and filters from shared memory again.
        let multiplying = tiles
            * tile_k
            * (rows * filters / 1024.0)
                .max((rows * self.warps[1] as f64 + filters * self.warps[0] as f64) / 64.0);
        let storing = rows * filters * (1.0 + self.warps[2] as f64) / 24.0;
        let waiting = 600.0 * (tiles / (self.stages - 1) as f64).ceil() + 100.0 * tiles;
        let split_k_reduction =
            if self.split > 1 { 2000.0 + self.split as f64 * rows * filters / 12.0 } else { 0.0 };
        let busy = blocks_per_sm * (loading.max(multiplying) + 0.4 * loading.min(multiplying) + storing);
        busy + 0.5 * waiting * blocks_per_sm / concurrent_blocks + split_k_reduction
    }

    /// The tilings that fit the GPU, the likeliest first.
    pub fn ranked(gemm: &Gemm, target: &Target) -> Vec<Self> {
        let mut all = Vec::new();
        // `most_across` limits the loads for one row of a tile, and `most_passes` the loads of one thread for a tile.
        let (shapes, most_across, most_passes) =
            if target.has_mma() { (&SHAPES[..], 64, usize::MAX) } else { (&XAVIER_SHAPES[..], 16, 8) };
        for &(mut tile, mut warps, stages) in shapes {
            tile[2] = tile[2].min(gemm.k.next_power_of_two().max(16)).min(most_across * gemm.chunk);
            warps[2] = warps[2].min(tile[2] / 16);
            let unsplit = Self { tile, warps, stages, split: 1 };
            // Split K only while the GPU has room for more blocks, and each block keeps at least two tiles.
            let splits = [1, 2, 3, 4, 6, 8, 12].into_iter().filter(|&split| {
                let blocks: usize = gemm.blocks(tile[0], tile[1], split).iter().product();
                split == 1 || blocks <= 2 * target.multiprocessors && unsplit.tiles(gemm) >= 2 * split
            });
            let oversized = tile[0] >= 4 * gemm.rows.max(16) || tile[1] >= 2 * gemm.filters.max(16);
            let mut fitting: Vec<Self> = splits.map(|split| Self { split, ..unsplit }).collect();
            fitting.retain(|tiling| {
                !oversized
                    && tiling.shared_memory(gemm, target) <= target.shared_memory
                    && tile[2] / gemm.chunk <= tiling.threads()
                    && tile[0] * tile[2] / gemm.chunk / tiling.threads() <= most_passes
            });
            fitting.sort_by(|a, b| a.cost(gemm, target).total_cmp(&b.cost(gemm, target)));
            all.extend(fitting.into_iter().take(2));
        }
        all.sort_by(|a, b| a.cost(gemm, target).total_cmp(&b.cost(gemm, target)));
        all
    }
}
