//! Reads the Matroska stream of one video track, in which a decoder passes on its source's packets.

use std::io::{BufReader, PipeReader, Read};
use std::sync::Arc;
use std::time::Duration;

use super::clip::{Packet, Track};
use crate::stream::ebml::*;

/// The most bytes of an element that is read. No compressed frame is larger.
const LARGEST_ELEMENT: u64 = 64 << 20;

/// Reads the next element's header, and gives its ID and, if that is known, its size; `None` at the end or a fault.
fn next_header(pipe: &mut impl Read) -> Option<(u32, Option<u64>)> {
    let mut bytes = [0; 16];
    let mut length = 0;
    // The header is two variable-size integers: an ID of up to 4 bytes, and a size of up to 8.
    for most in [4, 8] {
        pipe.read_exact(&mut bytes[length..=length]).ok()?;
        let end = length + width(bytes[length], most)?;
        pipe.read_exact(&mut bytes[length + 1..end]).ok()?;
        length = end;
    }
    header(bytes).map(|(id, _, size)| (id, size))
}

/// Reads an element's `size` bytes; `None` if the size is unknown or too large, or the pipe ends first.
fn content(pipe: &mut impl Read, size: Option<u64>) -> Option<Vec<u8>> {
    let mut bytes = vec![0; size.filter(|&size| size <= LARGEST_ELEMENT)? as usize];
    pipe.read_exact(&mut bytes).ok().map(|()| bytes)
}

/// The block in a `BlockGroup`, and whether it refers to another block, and so is no key frame.
fn ungroup(mut group: &[u8]) -> (Vec<u8>, bool) {
    let mut block = Vec::new();
    let mut has_reference = false;
    while let Some((id, bytes)) =
        next_header(&mut group).and_then(|(id, size)| Some((id, content(&mut group, size)?)))
    {
        match id {
            BLOCK => block = bytes,
            REFERENCE_BLOCK => has_reference = true,
            _ => {}
        }
    }
    (block, has_reference)
}

/// Calls `take` with each packet and its track's description, until the stream ends.
/// A packet's moment is its time since the first packet.
pub fn read(pipe: PipeReader, take: impl Fn(&Arc<Track>, Packet)) {
    let mut pipe = BufReader::new(pipe);
    let mut track = Arc::new(Track::default());
    let mut cluster_ticks = 0;
    let mut starts_cluster = false;
    let mut first_ticks = None;
    while let Some((id, size)) = next_header(&mut pipe) {
        if [SEGMENT, INFO, CLUSTER].contains(&id) {
            starts_cluster = id == CLUSTER;
            continue;
        }
        let Some(bytes) = content(&mut pipe, size) else { break };
        let (mut block, is_key) = match id {
            SIMPLE_BLOCK => {
                let is_key = bytes.get(3).is_some_and(|flags| flags & KEY_FLAG != 0);
                (bytes, is_key)
            }
            // GStreamer writes no `ReferenceBlock`, but it starts each cluster at a key frame.
            BLOCK_GROUP => {
                let (block, refers) = ungroup(&bytes);
                (block, starts_cluster && !refers)
            }
            _ => {
                match id {
                    TIMESTAMP_SCALE => {
                        track = Arc::new(Track { entry: Vec::new(), tick: big_endian(&bytes) })
                    }
                    TRACKS => track = Arc::new(Track { entry: bytes, tick: track.tick }),
                    TIMESTAMP => cluster_ticks = big_endian(&bytes) as i64,
                    _ => {}
                }
                continue;
            }
        };
        starts_cluster = false;
        let [FIRST_TRACK, high, low, _, ..] = block[..] else { continue };
        let ticks = cluster_ticks + i64::from(i16::from_be_bytes([high, low]));
        let since_first = u64::try_from(ticks - *first_ticks.get_or_insert(ticks)).unwrap_or(0);
        let moment = Duration::from_nanos(since_first.saturating_mul(track.tick));
        take(&track, Packet { moment, ticks, is_key, bytes: block.split_off(4) });
    }
    // Drain the pipe, since a decoder that blocks in a write would give no more frames.
    drop(std::io::copy(&mut pipe, &mut std::io::sink()));
}
