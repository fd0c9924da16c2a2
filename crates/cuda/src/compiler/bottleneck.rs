//! A dense convolution and the 1x1 one after it in one kernel, `conv_bottleneck.cu`.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Target;
use super::ir::Step;
use super::patch::{self, Patch};
use super::pointwise::{self, BlockWork, WarpTile};
use super::ranking;
use super::writer::{Action, Writer, has_pointers_for};

/// A launch configuration of the bottleneck kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Bottleneck {
    /// The configuration of the dense layer.
    patch: Patch,
    /// A warp's part of the 1x1 layer.
    last: WarpTile,
}

impl fmt::Display for Bottleneck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, then {}", self.patch, self.last)
    }
}

/// The two convolutions: a dense one, which has one group and a window larger than 1x1, and then the 1x1 one.
struct Layers {
    dense: patch::Layer,
    last: pointwise::Layer,
}

impl Layers {
    /// `None` unless `chain` is a dense convolution and then a 1x1 one, both of which the kernel supports.
    fn new(chain: &[&Step], target: &Target) -> Option<Self> {
        let &[first, second] = chain else { return None };
        let conv = first.conv()?;
        let suits = conv.groups == 1
            && conv.window.kernel != [1, 1]
            && first.inputs[0].element == target.float()
            && has_pointers_for(chain);
        if !suits {
            return None;
        }
        let last = pointwise::Layer::after(first, second, target)?.reading(&first.out)?;
        Some(Self { dense: patch::Layer::keeping_rows(first, conv)?, last })
    }

    /// The bytes of a block's shared memory. The dense layer's results reuse the space of its input.
    fn shared_memory(&self, patch: &Patch) -> usize {
        patch.shared_memory(&self.dense).max(block_work(patch).pixels * self.last.pitch())
    }

    /// The blocks that fit on one multiprocessor.
    fn resident(&self, patch: &Patch, target: &Target) -> usize {
        target.resident(patch.threads(), patch.registers(&self.dense), self.shared_memory(patch))
    }

    /// The best configuration that uses `patch` for the dense layer, and its estimated clock cycles.
    /// `None` unless one block computes all filters of the dense layer.
    fn fitted(&self, patch: Patch, target: &Target) -> Option<(f64, Bottleneck)> {
        let resident = self.resident(&patch, target);
        if patch.filters() < self.last.channels || resident == 0 {
            return None;
        }
        let registers = pointwise::registers([patch.threads() / 32, resident], target);
        let (last, mut time) = WarpTile::best(&self.last, block_work(&patch), registers)?;
        time += patch.block_time(&self.dense);
        Some((time.of_grid(patch.blocks(&self.dense), resident, target), Bottleneck { patch, last }))
    }
}

/// The part of the 1x1 layer that a block computes after `patch`.
fn block_work(patch: &Patch) -> BlockWork {
    BlockWork { pixels: patch.size[0] * patch.size[1], filter_blocks: 1, warps: patch.threads() / 32 }
}

impl Bottleneck {
    /// Writes the kernel that computes both convolutions of `chain` in this configuration.
    pub fn action(&self, chain: &[&Step], target: &Target) -> Action {
        let layers = Layers::new(chain, target).expect("it was offered for this chain");
        let mut writer = Writer::for_chain("dense", layers.dense.step());
        self.patch.describe(&mut writer, &layers.dense, layers.resident(&self.patch, target));
        writer.next_step("last", &layers.last.step);
        self.last.describe(&mut writer, &layers.last, block_work(&self.patch));
        writer.end_chain();
        writer.finish(
            include_str!("../../kernels/conv_bottleneck.cu"),
            [self.patch.blocks(&layers.dense), 1, 1],
            self.patch.threads(),
            layers.shared_memory(&self.patch),
        )
    }
}

/// The configurations for `chain`, in the order in which they are worth timing. Empty if the kernel cannot compute it.
pub(super) fn candidates(chain: &[&Step], target: &Target) -> Vec<Bottleneck> {
    let Some(layers) = Layers::new(chain, target) else { return Vec::new() };
    let patches = Patch::ranked(&layers.dense, target);
    let costs = patches.into_iter().filter_map(|patch| layers.fitted(patch, target)).collect();
    ranking::varied(costs, |config| config.patch.kind())
}
