//! DBNet, whose lines of text `text_lines` finds in the map that it gives.

use super::{Family, Rules};

/// The most lines in a picture. Past that, the smallest blobs are left out.
pub const CANDIDATES: usize = 1000;

/// No graph tells such a map from a segmenter's, so only `head = "dbnet"` chooses this family.
pub const FAMILY: Family = Family {
    name: "dbnet",
    about: "DBNet's lines of text",
    rules: Rules { most: CANDIDATES, ..Rules::ranking(0.5) },
    ..Family::PLAIN
};
