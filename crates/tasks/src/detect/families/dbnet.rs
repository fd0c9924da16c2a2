//! DBNet, a detector of text. The network gives a map of probabilities, in which `text_lines.rs` finds the lines.

use super::{Family, Rules};

/// The most lines of text in a picture. If the map has more blobs, the smallest are left out.
pub const CANDIDATES: usize = 1000;

/// Nothing in a graph tells DBNet's map of text from a segmenter's output, so only `head = "dbnet"` chooses it.
pub const FAMILY: Family = Family {
    name: "dbnet",
    about: "DBNet's lines of text",
    rules: Rules { most: CANDIDATES, ..Rules::ranking(0.5) },
    ..Family::PLAIN
};
