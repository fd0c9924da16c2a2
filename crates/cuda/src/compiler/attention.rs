//! A whole attention in one kernel, `attention.cu`, and the ways to share its queries among warps.

use std::fmt;

use graph::Op;
use serde::{Deserialize, Serialize};

use super::Target;
use super::emit::{Action, Writer};
use super::ir::{Head, Step};
use super::method::Method;
use super::products::{matrices, tile, tile_bytes, transposed};

/// The longest query or value whose sums a warp can keep in its registers.
pub(super) const MAX_HEAD_SIZE: usize = 128;

/// The same for a warp with two fragments of queries.
const MAX_SHORT_HEAD: usize = 64;

/// One way to divide the work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Blocking {
    warps: usize,
    /// A warp's queries, in sixteens. With two, it reads each key and value half as often.
    fragments: usize,
    /// The keys of a tile.
    keys: usize,
}

impl fmt::Display for Blocking {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}, {} warps", self.queries(), self.keys, self.warps)
    }
}

/// The sizes of one head's attention.
struct Sizes {
    queries: usize,
    keys: usize,
    /// The length of a query or key, and of a value.
    depth: usize,
    width: usize,
}

impl Sizes {
    fn of(step: &Step) -> Self {
        let last = step.out.shape.len() - 1;
        Self {
            queries: step.out.shape[last - 1],
            keys: step.inputs[2].shape[last - 1],
            depth: step.inputs[0].shape[last],
            width: step.out.shape[last],
        }
    }
}

/// The ways that may beat [`Blocking::plain`] where there are many queries.
pub(super) fn candidates(chain: &[&Step], _: &Target) -> Vec<Method> {
    let [step @ Step { head: Head::Other(Op::Attention { .. }), .. }] = chain else { return Vec::new() };
    let sizes = Sizes::of(step);
    if sizes.queries <= 64 || sizes.depth.max(sizes.width) > MAX_SHORT_HEAD {
        return Vec::new();
    }
    let warps = sizes.queries.div_ceil(32 * sizes.queries.div_ceil(128));
    let mut key_tiles = vec![tile(sizes.keys), tile(sizes.keys).min(32)];
    key_tiles.dedup();
    key_tiles.into_iter().map(|keys| Method::Attention(Blocking { warps, fragments: 2, keys })).collect()
}

impl Blocking {
    /// The way that suits any attention.
    pub fn plain(step: &Step) -> Self {
        let sizes = Sizes::of(step);
        Self { warps: tile(sizes.queries) / 16, fragments: 1, keys: tile(sizes.keys) }
    }

    fn queries(&self) -> usize {
        16 * self.fragments * self.warps
    }

    pub fn action(&self, step: &Step) -> Action {
        let Head::Other(Op::Attention { scale }) = step.head else { unreachable!("it is an attention's") };
        let sizes = Sizes::of(step);
        let last = step.out.shape.len() - 1;
        let mut writer = Writer::new(step);
        let values = transposed(&step.inputs[2]);
        writer.tensor("Values", &values, (&values).into());
        let mask = step.inputs.get(3);
        // The compiler may drop an addition of -0, but not one of 0.
        let bias = mask.map_or("-0.0f", |mask| {
            writer.tensor("Mask", mask, mask.into());
            "Mask::get(args, at)"
        });
        let heads = matrices(&mut writer, last - 1, last);
        let stages = sizes.keys.div_ceil(self.keys).min(2);
        writer
            .text
            .ints(&[("DEPTH", sizes.depth), ("KEYS", sizes.keys), ("STAGES", stages)])
            .ints(&[("BM", self.queries()), ("BN", self.keys), ("TM", self.fragments)])
            .ints(&[("PLAIN", (mask.is_none() && scale > 0.0).into())])
            .float("SCALE", scale)
            .line(format!("inline float bias(const Args& args, const At& at) {{ return {bias}; }}"))
            .line(include_str!("../../kernels/tiles.cu"));
        let [depth, width] = [sizes.depth, sizes.width].map(|length| length.next_multiple_of(16));
        let stage = tile_bytes(self.keys, depth) + tile_bytes(width, self.keys);
        let shared = tile_bytes(self.queries(), depth) + stages * stage;
        let blocks = [heads * sizes.queries.div_ceil(self.queries()), 1, 1];
        writer.finish(include_str!("../../kernels/attention.cu"), blocks, 32 * self.warps, shared)
    }
}
