//! The order in which a kernel's configurations are worth timing.

use std::collections::HashMap;
use std::hash::Hash;
use std::ops::AddAssign;

use super::Target;

/// The clock cycles of one block of a kernel, roughly.
pub(super) struct BlockTime {
    pub threads: usize,
    /// The cycles in which the block keeps its multiprocessor busy.
    pub busy: f64,
    /// The cycles in which the block is stalled, and other blocks can work.
    pub waiting: f64,
}

impl AddAssign for BlockTime {
    /// Adds another phase of the same block.
    fn add_assign(&mut self, phase: Self) {
        self.busy += phase.busy;
        self.waiting += phase.waiting;
    }
}

impl BlockTime {
    /// The clock cycles of a block that has a multiprocessor to itself.
    pub fn alone(&self) -> f64 {
        self.busy + self.waiting
    }

    /// The clock cycles of a grid of `blocks` blocks, of which `resident` fit on a multiprocessor.
    pub fn of_grid(&self, blocks: usize, resident: usize, target: &Target) -> f64 {
        let blocks_per_sm = blocks.div_ceil(target.multiprocessors) as f64;
        let concurrent_blocks = blocks_per_sm.min(resident as f64);
        let warps = concurrent_blocks * self.threads as f64 / 32.0;
        // Blocks that run at the same time wait together. A last, partly filled round counts for a little extra.
        let waves =
            0.8 * blocks_per_sm / concurrent_blocks + 0.2 * (blocks_per_sm / concurrent_blocks).ceil();
        blocks_per_sm * self.busy * (1.0 + 0.45 / warps) + waves * self.waiting
    }
}

/// The relative cost that is added to a configuration for each cheaper one of its kind.
const PENALTY: f64 = 0.05;

/// Sorts configurations by their estimated cost, with a penalty for repeating a `kind`.
/// The cost model cannot rank similar configurations, so different kinds are timed first.
pub(super) fn varied<T, K: Eq + Hash>(mut costs: Vec<(f64, T)>, kind: impl Fn(&T) -> K) -> Vec<T> {
    costs.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut cheaper: HashMap<K, f64> = HashMap::new();
    for (cost, configuration) in &mut costs {
        let count = cheaper.entry(kind(configuration)).or_default();
        *cost *= 1.0 + PENALTY * *count;
        *count += 1.0;
    }
    costs.sort_by(|a, b| a.0.total_cmp(&b.0));
    costs.into_iter().map(|(_, configuration)| configuration).collect()
}
