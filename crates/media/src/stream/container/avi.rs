//! AVI: chunks with a 4-letter name and a size, in lists.

use super::{Reader, Scan, Structure};

/// A chunk up to this size repeats the last frame: it is empty, or MPEG-4's "not coded" mark.
const PLACEHOLDER: u64 = 8;

fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

/// Walks all chunks to check the file's structure, and counts the frames if it has exactly one video stream.
/// For a damaged file, the count is the one that the stream's header declares.
pub fn scan(file: &Reader) -> Scan {
    let mut streams = 0;
    // For each video stream: the prefix of its chunks' names, such as `00d`, and the frame count that it declares.
    let mut videos = Vec::new();
    let mut frames = 0;
    let mut riff_end = None;
    let mut at = 0;
    let structure = loop {
        let header = file.peek(at);
        let name = &header[..4];
        let size = little_endian(&header[4..8]);
        if at >= riff_end.unwrap_or(file.length) && name != b"RIFF" {
            break Structure::Whole;
        }
        if at + 8 > file.length {
            break Structure::Cut;
        }
        if !name.iter().all(|byte| (b' '..=b'~').contains(byte)) {
            break Structure::Broken;
        }
        if name == b"RIFF" {
            // A file that was written to a pipe has no size.
            riff_end = (size != 0 && size != u64::from(u32::MAX)).then_some(at + 8 + size);
        }
        if name == b"RIFF" || name == b"LIST" {
            at += 12;
            continue;
        }
        if riff_end.is_some_and(|end| at + 8 + size > end) {
            break Structure::Broken;
        }
        if at + 8 + size > file.length {
            break Structure::Cut;
        }
        if name == b"strh" {
            if &header[8..12] == b"vids" {
                // The frame count, `dwLength`, is 32 bytes into the stream header, after the chunk's own 8 bytes.
                videos.push((format!("{streams:02}d"), little_endian(&file.peek(at + 40)[..4])));
            }
            streams += 1;
        }
        let is_frame = videos.first().is_some_and(|(start, _)| name.starts_with(start.as_bytes()));
        frames += u64::from(is_frame && size > PLACEHOLDER);
        at += 8 + size.next_multiple_of(2);
    };
    let frames = match videos[..] {
        [_] if structure == Structure::Whole => Some(frames),
        [(_, declared)] if declared > 0 && riff_end.is_some() => Some(declared),
        _ => None,
    };
    Scan { structure, frames, step: None }
}
