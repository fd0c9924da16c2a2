//! The order in which a kernel's configurations are worth timing.

use std::collections::HashMap;
use std::hash::Hash;
use std::ops::AddAssign;

use super::Target;

/// The clock cycles of one block of a kernel, roughly.
pub(super) struct BlockTime {
    pub threads: usize,
    /// Those for which it keeps its multiprocessor busy.
    pub busy: f64,
    /// Those for which it waits, and in which other blocks can work.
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

    /// The clock cycles of so many `blocks`, of which `resident` fit on a multiprocessor.
    pub fn of_grid(&self, blocks: usize, resident: usize, target: &Target) -> f64 {
        let turns = blocks.div_ceil(target.multiprocessors) as f64;
        let together = turns.min(resident as f64);
        let warps = together * self.threads as f64 / 32.0;
        let waves = 0.8 * turns / together + 0.2 * (turns / together).ceil();
        turns * self.busy * (1.0 + 0.45 / warps) + waves * self.waiting
    }
}

/// How much dearer a configuration counts for each cheaper one of its kind.
const PENALTY: f64 = 0.05;

/// The configurations by their estimated cost. A cost model cannot rank similar configurations,
/// so those of different kinds move up.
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
