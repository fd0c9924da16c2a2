//! Merges a convolution's groups where they are too narrow for tensor cores, as in a ResNeXt.
//!
//! A merged group's weights are block-diagonal. Its zeros cost less than the idle lanes of a narrow group do.

use graph::{Graph, Op, rewrite};
use report::Result;

/// The channels that one tensor-core instruction takes.
const MIN_CHANNELS: usize = 16;
/// The most channels of a merged group. A wider one would multiply too many zeros.
const MAX_CHANNELS: usize = 48;

/// How many of the `groups` to merge into one, if any. Each has `channels` input channels and `filters` filters.
fn factor(groups: usize, channels: usize, filters: usize) -> Option<usize> {
    let is_depthwise = channels == 1 && filters == 1;
    // Eight fp16 channels make one 16-byte load or store.
    let suits = |&factor: &usize| {
        let moves_whole_words = (factor * channels).is_multiple_of(8) && (factor * filters).is_multiple_of(8);
        groups.is_multiple_of(factor) && factor * channels >= MIN_CHANNELS && moves_whole_words
    };
    if channels >= MIN_CHANNELS || is_depthwise {
        return None;
    }
    (2..=MAX_CHANNELS / channels).find(suits)
}

/// Rewrites each convolution with narrow groups as one with fewer, wider groups.
pub(super) fn merge(graph: &Graph) -> Result<Graph> {
    rewrite::rebuild(graph, |b, node, inputs| {
        let Op::Conv { window, groups } = node.op else { return Ok(None) };
        let [all_filters, channels, height, width] =
            b.shape(inputs[1]).try_into().expect("weights have four axes");
        let filters = all_filters / groups;
        let Some(factor) = factor(groups, channels, filters) else { return Ok(None) };
        let filter_len = channels * height * width;
        let weights =
            b.derived(vec![all_filters, factor * channels, height, width], &inputs[1..2], move |old| {
                let mut merged = vec![0.0; all_filters * factor * filter_len];
                for (filter, (row, filter_weights)) in
                    merged.chunks_mut(factor * filter_len).zip(old[0].chunks(filter_len)).enumerate()
                {
                    // The filter's weights go to its old group's place within the merged group. The rest stay 0.
                    row[filter / filters % factor * filter_len..][..filter_len]
                        .copy_from_slice(filter_weights);
                }
                merged
            });
        b.push(Op::Conv { window, groups: groups / factor }, &[inputs[0], weights, inputs[2]]).map(Some)
    })
}
