//! A whole attention in one kernel, `attention.cu`, and the ways to share its queries among warps.

use std::fmt;

use graph::Op;
use serde::{Deserialize, Serialize};

use super::Target;
use super::ir::{Head, Step};
use super::products::{matrices, tile, tile_bytes, transposed};
use super::ranking::{self, BlockTime};
use super::writer::{Action, Writer};

/// The largest head size whose accumulators fit in a warp's registers.
pub(super) const MAX_HEAD_SIZE: usize = 128;

/// A launch configuration of the attention kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Blocking {
    /// The warps of a block.
    warps: usize,
    /// A warp's fragments of 16 queries. With two, the warp reads each key and value half as often.
    fragments: usize,
    /// The keys of a tile.
    keys: usize,
    /// The buffers in shared memory that the tiles stream through.
    stages: usize,
}

impl fmt::Display for Blocking {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}, {} warps, {} stages", self.queries(), self.keys, self.warps, self.stages)
    }
}

/// The sizes of an attention. `heads` counts the heads of the whole batch, and the other sizes are those of one head.
struct Sizes {
    heads: usize,
    queries: usize,
    keys: usize,
    /// The length of a query or a key.
    key_size: usize,
    /// The length of a value.
    value_size: usize,
}

impl Sizes {
    fn of(step: &Step) -> Self {
        let last = step.out.shape.len() - 1;
        Self {
            heads: step.out.shape[..last - 1].iter().product(),
            queries: step.out.shape[last - 1],
            keys: step.inputs[2].shape[last - 1],
            key_size: step.inputs[0].shape[last],
            value_size: step.out.shape[last],
        }
    }

    /// Both head sizes, rounded up to the tensor cores' multiple of 16.
    fn padded(&self) -> [usize; 2] {
        [self.key_size, self.value_size].map(|length| length.next_multiple_of(16))
    }
}

/// The configurations that may beat [`Blocking::plain`], with the lowest estimated cost first.
pub(super) fn candidates(chain: &[&Step], target: &Target) -> Vec<Blocking> {
    let [step @ Step { head: Head::Other(Op::Attention { .. }), .. }] = chain else { return Vec::new() };
    let sizes = Sizes::of(step);
    let mut costs = Vec::new();
    for (fragments, warps) in
        [1, 2].into_iter().flat_map(|fragments| [2, 4, 8].map(move |warps| (fragments, warps)))
    {
        let blocks = sizes.queries.div_ceil(16 * fragments * warps);
        let has_idle_warp = blocks == 1 && 16 * fragments * (warps - 1) >= sizes.queries;
        if has_idle_warp {
            continue;
        }
        for keys in (32..=112).step_by(16).filter(|&keys| keys < sizes.keys + 16) {
            let blocking = Blocking { warps, fragments, keys, stages: sizes.keys.div_ceil(keys).min(3) };
            // A thread can have at most 255 registers, and they are allocated in multiples of 8.
            if blocking != Blocking::plain(step)
                && blocking.registers(&sizes) <= 248
                && blocking.resident(&sizes, target) > 0
            {
                costs.push((blocking.cost(&sizes, target), blocking));
            }
        }
    }
    ranking::varied(costs, |blocking| (blocking.fragments, blocking.warps))
}

impl Blocking {
    /// The default configuration, which works for any attention.
    pub fn plain(step: &Step) -> Self {
        let sizes = Sizes::of(step);
        let keys = tile(sizes.keys);
        Self { warps: tile(sizes.queries) / 16, fragments: 1, keys, stages: sizes.keys.div_ceil(keys).min(2) }
    }

    /// The queries that one block computes.
    fn queries(&self) -> usize {
        16 * self.fragments * self.warps
    }

    /// The blocks of the whole launch.
    fn blocks(&self, sizes: &Sizes) -> usize {
        sizes.heads * sizes.queries.div_ceil(self.queries())
    }

    /// Estimates a thread's registers, which hold its scores, accumulators and queries.
    fn registers(&self, sizes: &Sizes) -> usize {
        let [key_size, value_size] = sizes.padded();
        self.fragments * (self.keys / 2 + value_size / 2 + key_size / 4 + 12) + 36
    }

    /// The bytes of shared memory for a block's queries, and for a tile of keys and values in each stage.
    fn shared_memory(&self, sizes: &Sizes) -> usize {
        let [key_size, value_size] = sizes.padded();
        let stage = tile_bytes(self.keys, key_size) + tile_bytes(value_size, self.keys);
        tile_bytes(self.queries(), key_size) + self.stages * stage
    }

    /// The blocks that fit on one multiprocessor.
    fn resident(&self, sizes: &Sizes, target: &Target) -> usize {
        // Registers are handed out to four warps at a time.
        target.resident(32 * self.warps.next_multiple_of(4), self.registers(sizes), self.shared_memory(sizes))
    }

    /// Estimates the kernel's clock cycles. The estimate only selects which configurations are timed.
    fn cost(&self, sizes: &Sizes, target: &Target) -> f64 {
        let tiles = sizes.keys.div_ceil(self.keys) as f64;
        let keys = self.keys as f64;
        let channels = sizes.padded().iter().sum::<usize>() as f64;
        let one_tile = keys * (self.fragments as f64 * (0.046 * channels + 2.5) + 0.02 * channels) + 60.0;
        let resident = self.resident(sizes, target);
        // Each of a multiprocessor's four schedulers takes whole warps.
        let turns = (self.warps * resident).div_ceil(4) as f64 / resident as f64;
        let busy = turns * (tiles * one_tile + 300.0 * self.fragments as f64);
        let waiting = 1200.0 + 0.6 * tiles * one_tile / turns;
        BlockTime { threads: 32 * self.warps, busy, waiting }.of_grid(self.blocks(sizes), resident, target)
    }

    /// Writes the kernel for the attention `step` in this configuration.
    pub fn action(&self, step: &Step, target: &Target) -> Action {
        let Head::Other(Op::Attention { scale }) = step.head else { unreachable!("it is an attention's") };
        let sizes = Sizes::of(step);
        let last = step.out.shape.len() - 1;
        let mut writer = Writer::new(step);
        let values = transposed(&step.inputs[2]);
        writer.tensor("Values", &values, (&values).into());
        let mask = step.inputs.get(3);
        // The compiler may drop an addition of -0, but not one of 0.
        let mask_value = mask.map_or("-0.0f", |mask| {
            writer.tensor("Mask", mask, mask.into());
            "Mask::get(args, at)"
        });
        matrices(&mut writer, last - 1, last);
        writer
            .text
            .ints(&[("HEAD_SIZE", sizes.key_size), ("KEYS", sizes.keys), ("STAGES", self.stages)])
            .ints(&[("RESIDENT_BLOCKS", self.resident(&sizes, target).max(1))])
            .ints(&[("BM", self.queries()), ("BN", self.keys), ("TM", self.fragments)])
            .ints(&[("FOLDS_SCALE", (mask.is_none() && scale > 0.0).into())])
            .float("SCALE", scale)
            .line(format!("inline float mask(const Args& args, const Coord& at) {{ return {mask_value}; }}"))
            .line(include_str!("../../kernels/tiles.cu"));
        let blocks = [self.blocks(&sizes), 1, 1];
        writer.finish(
            include_str!("../../kernels/attention.cu"),
            blocks,
            32 * self.warps,
            self.shared_memory(&sizes),
        )
    }
}
