//! DBNet, whose lines of text `text_lines` finds in the map that it gives.

use super::{Family, Rules};

/// The most lines in a picture. Past that, the smallest blobs are left out.
pub const CANDIDATES: usize = 1000;

/// Nothing in a graph tells DBNet's map of text from a segmenter's output, so only `head = "dbnet"` chooses it.
pub const FAMILY: Family = Family {
    name: "dbnet",
    about: "DBNet's lines of text",
    rules: Rules { most: CANDIDATES, ..Rules::ranking(0.5) },
    ..Family::PLAIN
};
