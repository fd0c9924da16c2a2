//! A segmenter's mask on the GPU: the kernels' constants and their memory.

use engine::device::KernelSource;
use report::Result;
use vision::card::Scores;

use super::Segmenter;
use crate::upsample::{self, InverseMap};
use crate::{Answer, GpuDecoder, Needs, Query, Receive, Recipe, Spare};

/// The grid of points at which the kernels rank the classes, which is finer than the network's output.
/// `nodes.cu` describes its use.
struct Nodes {
    /// The number of parts into which the grid divides each gap between two positions of the output.
    split: usize,
    /// How many of the best classes are kept for each node.
    ranks: usize,
    /// The number of nodes in a row.
    columns: usize,
    /// The number of nodes in all.
    count: usize,
}

impl Nodes {
    /// The most scores on the finer grid. Up to here, ranking them costs less than the work per pixel that it saves.
    const CHEAP_SCORES: usize = 1 << 20;

    /// The finest grid for the recipe's output that stays within `CHEAP_SCORES`, or else the output's own grid.
    fn new(Recipe { output, .. }: &Recipe) -> Self {
        let scores = output.size.width * output.size.height * output.depth;
        let split =
            [8, 4, 2].into_iter().find(|split| split * split * scores <= Self::CHEAP_SCORES).unwrap_or(1);
        let [columns, rows] = [output.size.width, output.size.height].map(|side| (side - 1) * split + 1);
        // Among many classes, the runner-up's score is too close to the best one to rule the others out.
        // Four ranks are then kept.
        Self { split, ranks: if output.depth > 32 { 4 } else { 1 }, columns, count: columns * rows }
    }

    /// The length of an array with an entry for each node.
    /// It is padded, since the kernel reads the last node's neighbours too.
    fn plane(&self) -> usize {
        (self.count + self.columns + 1).next_multiple_of(32)
    }
}

impl GpuDecoder for Segmenter {
    fn kernels(&self) -> Vec<KernelSource> {
        let Recipe { output, labels, .. } = &*self.0;
        let nodes = Nodes::new(&self.0);
        let kernel = |text, threads| {
            let mut kernel = KernelSource { threads, ..upsample::kernel(&self.0, text) };
            kernel.integers.extend([
                ("SPLIT", nodes.split),
                ("RANKS", nodes.ranks),
                ("NODE_COLUMNS", nodes.columns),
                ("NODES", nodes.count),
                ("PLANE", nodes.plane()),
                ("MULTILABEL", self.0.is_multilabel().into()),
                ("OUTPUT_IS_IDS", (output.scores == Scores::Ids).into()),
                ("CLASSES", labels.len()),
                ("WIDE_IDS", self.0.wide_masks().into()),
            ]);
            kernel.floats.push(("THRESHOLD", output.even_odds()));
            kernel
        };
        let leaders =
            concat!(include_str!("../upsample.cu"), include_str!("nodes.cu"), include_str!("leaders.cu"));
        let mask = concat!(include_str!("../upsample.cu"), include_str!("nodes.cu"), include_str!("mask.cu"));
        let leaders = (output.depth > 1).then(|| kernel(leaders, Some(nodes.count)));
        leaders.into_iter().chain([kernel(mask, None)]).collect()
    }

    fn needs(&self, query: Query) -> Result<Needs> {
        let needs = InverseMap::new(&self.0, query.size).needs(1 + usize::from(self.0.wide_masks()));
        let nodes = Nodes::new(&self.0);
        // Each rank has two arrays of 4-byte entries: the nodes' classes, and a bound on the scores of the rest.
        let scratch = if self.0.output.depth > 1 { 4 * 2 * nodes.ranks * nodes.plane() } else { 0 };
        Ok(Needs { scratch, ..needs })
    }

    fn receive(&self, query: Query, result: Receive, spare: Spare) -> Result<Box<dyn Answer>> {
        let mut answer = self.blank(spare);
        result(0, answer.mask.reset(&self.0, query.size))?;
        Ok(answer)
    }
}
