//! FLV: a chain of tags, each of which gives its length before its data and again after it.

use super::{Reader, Scan, Structure, big_endian};

const TAG_HEADER: u64 = 11;
/// The bytes of the length after a tag, and of the zero that stands for it before the first.
const TAG_FOOTER: u64 = 4;
/// The types of tag: sound, video and metadata.
const TYPES: [u8; 3] = [8, 9, 18];

/// Checks the file's structure. The frames are not counted.
pub fn scan(file: &Reader) -> Scan {
    Scan { structure: structure(file), ..Scan::default() }
}

/// Walks all tags, and checks that each has a known type, fits in the file, and states its length alike twice.
fn structure(file: &Reader) -> Structure {
    // Bytes 5 to 8 of the file give the length of its header.
    let mut at = big_endian(&file.peek(0)[5..9]) + TAG_FOOTER;
    while at < file.length {
        let header = file.peek(at);
        if !TYPES.contains(&(header[0] & 0x1f)) {
            return Structure::Broken;
        }
        let data = big_endian(&header[1..4]);
        let end = at + TAG_HEADER + data;
        if end > file.length {
            return Structure::Cut;
        }
        // Some writers leave the header out of the second length.
        let second_length = big_endian(&file.peek(end)[..4]);
        if end + TAG_FOOTER <= file.length && ![data + TAG_HEADER, data].contains(&second_length) {
            return Structure::Broken;
        }
        at = end + TAG_FOOTER;
    }
    Structure::Whole
}
