//! A depthwise convolution with its 1x1 layer, or a whole inverted residual, in one kernel: `conv_separable.cu`.
//!
//! A block has all channels of its pixels, so this suits pictures that have a tile for each multiprocessor.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Target;
use super::depthwise::{self, Tile};
use super::ir::Step;
use super::pointwise::{self, BlockWork, OCCUPANCIES, WarpTile};
use super::ranking::{self, BlockTime};
use super::writer::{Action, Writer, has_pointers_for};

/// The most results of a block.
const MOST_PIXELS: usize = 512;

/// The most weights of the last layer. Every block reads them all, which then costs more than fusion saves.
const MOST_WEIGHTS: usize = 128_000;

/// A launch configuration of `conv_separable.cu`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Separable {
    /// A warp's part of the layer before the depthwise one, if the chain has that.
    expand: Option<WarpTile>,
    /// A thread's part of the depthwise layer.
    tile: Tile,
    /// A block's tiles, down and across.
    tiles: [usize; 2],
    /// A warp's part of the 1x1 layer after the depthwise one.
    project: WarpTile,
    /// The warps of a block, and the blocks that are to share a multiprocessor.
    occupancy: [usize; 2],
}

impl fmt::Display for Separable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { tile, tiles: [down, across], project, occupancy: [warps, resident], .. } = self;
        match self.expand {
            Some(expand) => write!(f, "inverted residual {expand}, then ")?,
            None => f.write_str("separable ")?,
        }
        write!(f, "{down}x{across} of {tile}, then {project}, warps {warps}x{resident}")
    }
}

/// The convolutions in order: perhaps a 1x1 one that expands, the depthwise one, and the 1x1 one that projects.
struct Layers {
    expand: Option<pointwise::Layer>,
    depthwise: depthwise::Layer,
    project: pointwise::Layer,
}

impl Layers {
    /// `None` unless `chain` ends in a depthwise convolution and a 1x1 one, and the kernel supports all its steps.
    fn new(chain: &[&Step], target: &Target) -> Option<Self> {
        let &[ref before @ .., middle, last] = chain else { return None };
        let depthwise = depthwise::Layer::new(middle, target)?;
        let project = pointwise::Layer::after(middle, last, target)?.reading(&middle.out)?;
        let mut expand = None;
        if let &[first] = before {
            let expanded = &middle.inputs[0];
            if first.conv().is_none() || !first.can_stay_in_shared_memory() {
                return None;
            }
            let first = first.with_pixels([expanded.shape[0], expanded.shape[2], expanded.shape[3]])?;
            if first.out != *expanded {
                return None;
            }
            expand = Some(pointwise::Layer::new(&first, target)?);
        }
        let suits = depthwise.uses_half2 && project.weights() <= MOST_WEIGHTS && has_pointers_for(chain);
        suits.then_some(Self { expand, depthwise, project })
    }

    /// The rows and columns of the depthwise layer's input under a block of `size` results.
    fn reach(&self, size: [usize; 2]) -> [usize; 2] {
        [0, 1].map(|axis| self.depthwise.reach(size[axis], axis))
    }

    /// The bytes from one pixel of the expanding layer's result to the next, padded against bank conflicts.
    fn expanded_pitch(&self) -> usize {
        let bytes = (2 * self.project.channels).next_multiple_of(16);
        if bytes.is_multiple_of(128) { bytes + 64 } else { bytes }
    }

    /// The shared-memory offset of the expanded pixels.
    /// The space before it holds the block's input, and later the depthwise results.
    fn expanded_offset(&self, size: [usize; 2]) -> usize {
        let [height, width] = self.reach(size);
        let input = self.expand.as_ref().map_or(0, |layer| height * width * layer.pitch());
        input.max(size[0] * size[1] * self.project.pitch())
    }

    /// The bytes of shared memory for a block that computes `size` rows and columns of results.
    fn shared_memory(&self, size: [usize; 2]) -> usize {
        let [height, width] = self.reach(size);
        self.expanded_offset(size)
            + if self.expand.is_some() { height * width * self.expanded_pitch() } else { 0 }
    }

    /// The blocks of the whole launch, if each computes `size` rows and columns of results.
    fn blocks(&self, size: [usize; 2]) -> usize {
        let shape = &self.depthwise.step.out.shape;
        shape[0] * shape[2].div_ceil(size[0]) * shape[3].div_ceil(size[1])
    }

    /// The depthwise tile that suits a block of `size` results best, and its time.
    fn best_tile(
        &self,
        tiles: &[Tile],
        size: [usize; 2],
        warps: usize,
        registers: usize,
    ) -> Option<(Tile, BlockTime)> {
        let dilations = self.depthwise.window.dilations;
        let fits = |tile: &&Tile| {
            tile.registers(&self.depthwise) <= registers
                && (0..2).all(|axis| size[axis].is_multiple_of(tile.size[axis] * dilations[axis]))
        };
        let timed = |&tile: &Tile| {
            let items =
                size[0] * size[1] * self.project.channels / (tile.size[0] * tile.size[1] * tile.channels);
            let instructions = tile.instructions(&self.depthwise);
            let latency = if self.expand.is_some() { 400.0 } else { 900.0 };
            let waiting = items.div_ceil(32 * warps) as f64 * (latency + 0.5 * instructions);
            (
                tile,
                BlockTime { threads: 32 * warps, busy: items.div_ceil(128) as f64 * instructions, waiting },
            )
        };
        tiles.iter().filter(fits).map(timed).min_by(|a, b| a.1.alone().total_cmp(&b.1.alone()))
    }

    /// The best configuration for blocks of `size` results, and its estimated clock cycles.
    /// `None` if it does not fit the GPU.
    fn fitted(
        &self,
        tiles: &[Tile],
        size: [usize; 2],
        occupancy: [usize; 2],
        target: &Target,
    ) -> Option<(f64, Separable)> {
        let [warps, resident] = occupancy;
        let registers = pointwise::registers(occupancy, target);
        if target.resident(32 * warps, registers, self.shared_memory(size)) < resident {
            return None;
        }
        let (tile, mut time) = self.best_tile(tiles, size, warps, registers)?;
        let (project, project_time) = WarpTile::best(&self.project, block_work(size, warps), registers)?;
        time += project_time;
        let input = block_work(self.reach(size), warps);
        let mut expand = None;
        if let Some(layer) = &self.expand {
            let (tile, expand_time) = WarpTile::best(layer, input, registers)?;
            expand = Some(tile);
            time += expand_time;
            time += pointwise::copying(2 * input.pixels * layer.channels, warps);
        } else {
            time.busy += (2 * input.pixels * self.project.channels) as f64 / 150.0;
        }
        let tiles = [0, 1].map(|axis| size[axis] / tile.size[axis]);
        Some((
            time.of_grid(self.blocks(size), resident, target),
            Separable { expand, tile, tiles, project, occupancy },
        ))
    }

    /// The lengths along `axis` that a block may have: the even divisions, and those rounded up for tiles.
    fn block_lengths(&self, axis: usize) -> Vec<usize> {
        let total = self.depthwise.step.out.shape[2 + axis];
        let dilation = self.depthwise.window.dilations[axis];
        let mut lengths = Vec::new();
        for blocks in 1..=total {
            lengths.extend([1, 2, 4].map(|tile| total.div_ceil(blocks).next_multiple_of(tile * dilation)));
        }
        lengths.sort_unstable();
        lengths.dedup();
        lengths
    }
}

/// The work of a block that computes all filters of a 1x1 layer for `height` by `width` pixels.
fn block_work([height, width]: [usize; 2], warps: usize) -> BlockWork {
    BlockWork { pixels: height * width, filter_blocks: 1, warps }
}

impl Separable {
    /// The number of steps that the kernel computes.
    pub fn steps(&self) -> usize {
        2 + usize::from(self.expand.is_some())
    }

    /// Writes the kernel that computes all steps of `chain` in this configuration.
    pub fn action(&self, chain: &[&Step], target: &Target) -> Action {
        let layers = Layers::new(chain, target).expect("it was offered for this chain");
        let size = [0, 1].map(|axis| self.tiles[axis] * self.tile.size[axis]);
        let reach = layers.reach(size);
        let [warps, resident] = self.occupancy;
        let mut writer;
        if let Some((tile, layer)) = self.expand.zip(layers.expand.as_ref()) {
            writer = Writer::for_chain("expand", &layer.step);
            tile.describe(&mut writer, layer, block_work(reach, warps));
            writer.next_step("depthwise", &layers.depthwise.step);
        } else {
            writer = Writer::for_chain("depthwise", &layers.depthwise.step);
        }
        self.tile.describe(&mut writer, &layers.depthwise, target);
        writer.next_step("project", &layers.project.step);
        self.project.describe(&mut writer, &layers.project, block_work(size, warps));
        writer.end_chain();
        if self.expand.is_none() {
            // The kernel's text names the expanding layer even where there is none.
            writer.text.line("namespace expand = project;");
        }
        writer
            .text
            .ints(&[("EXPANDS", self.expand.is_some().into()), ("RESIDENT_BLOCKS", resident)])
            .ints(&[
                ("TILES_DOWN", self.tiles[0]),
                ("TILES_ACROSS", self.tiles[1]),
                ("TH", reach[0]),
                ("TW", reach[1]),
            ])
            .ints(&[
                ("EXPANDED_OFFSET", layers.expanded_offset(size)),
                ("EXPANDED_PITCH", layers.expanded_pitch()),
            ]);
        writer.finish(
            include_str!("../../kernels/conv_separable.cu"),
            [layers.blocks(size), 1, 1],
            32 * warps,
            layers.shared_memory(size),
        )
    }
}

/// The configurations for `chain`, in the order in which they are worth timing. Empty if the kernel cannot compute it.
pub(super) fn candidates(chain: &[&Step], target: &Target) -> Vec<Separable> {
    let Some(layers) = Layers::new(chain, target) else { return Vec::new() };
    let tiles = Tile::fitting(&layers.depthwise);
    let widths = layers.block_lengths(1);
    let mut costs = Vec::new();
    for height in layers.block_lengths(0) {
        for &width in widths.iter().filter(|&&width| (7..=MOST_PIXELS).contains(&(height * width))) {
            costs.extend(
                OCCUPANCIES
                    .iter()
                    .filter_map(|&occupancy| layers.fitted(&tiles, [height, width], occupancy, target)),
            );
        }
    }
    ranking::varied(costs, |config| config.occupancy)
}
