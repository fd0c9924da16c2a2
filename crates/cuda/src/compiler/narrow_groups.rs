//! Merges a convolution's groups where they are too narrow for tensor cores, as in a ResNeXt.
//!
//! A merged group's weights are block-diagonal. Its zeros cost less than the idle lanes of a narrow group do.

use graph::{Graph, Op, rewrite};
use report::Result;

/// The channels that one tensor-core instruction takes.
const LEAST_DEPTH: usize = 16;
const MOST_DEPTH: usize = 48;

/// How many of `groups` to merge, if any. Each has `depth` channels and so many `filters`.
fn factor(groups: usize, depth: usize, filters: usize) -> Option<usize> {
    let is_depthwise = depth == 1 && filters == 1;
    let suits = |&factor: &usize| {
        let moves_whole_words = (factor * depth).is_multiple_of(8) && (factor * filters).is_multiple_of(8);
        groups.is_multiple_of(factor) && factor * depth >= LEAST_DEPTH && moves_whole_words
    };
    (2..=MOST_DEPTH / depth).find(suits).filter(|_| depth < LEAST_DEPTH && !is_depthwise)
}

pub(super) fn merge(graph: &Graph) -> Result<Graph> {
    rewrite::rebuild(graph, |b, node, inputs| {
        let Op::Conv { window, groups } = node.op else { return Ok(None) };
        let [all_filters, depth, height, width] =
            b.shape(inputs[1]).try_into().expect("weights have four axes");
        let filters = all_filters / groups;
        let Some(factor) = factor(groups, depth, filters) else { return Ok(None) };
        let terms = depth * height * width;
        let weights =
            b.derived(vec![all_filters, factor * depth, height, width], &inputs[1..2], move |old| {
                let mut merged = vec![0.0; all_filters * factor * terms];
                for (filter, (row, own)) in
                    merged.chunks_mut(factor * terms).zip(old[0].chunks(terms)).enumerate()
                {
                    row[filter / filters % factor * terms..][..terms].copy_from_slice(own);
                }
                merged
            });
        b.push(Op::Conv { window, groups: groups / factor }, &[inputs[0], weights, inputs[2]]).map(Some)
    })
}
