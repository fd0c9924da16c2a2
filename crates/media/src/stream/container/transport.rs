//! MPEG-TS. It lists no frames, but damage shows: its packets have one length, and each stream numbers its packets.

use std::collections::HashMap;
use std::io::{BufReader, Read, Seek, SeekFrom};

use super::{Reader, Scan, Structure};

/// The bytes in a packet.
const PACKET: usize = 188;
/// The first byte of every packet.
const SYNC: u8 = 0x47;
/// The ID of packets that only fill the stream.
const FILLER: u16 = 0x1fff;

/// Where the first packet starts, and how far apart packets are.
#[derive(Clone, Copy)]
pub struct Spacing {
    start: u64,
    stride: usize,
}

/// The spacing of `file`, if it is a transport stream. Camcorders put four bytes before each packet, and a
/// capture may start in the middle of one.
pub fn spacing(file: &Reader) -> Option<Spacing> {
    let candidates =
        [PACKET, PACKET + 4].map(|stride| (0..stride as u64).map(move |start| Spacing { start, stride }));
    let is_synced = |spacing: &Spacing| {
        (0..5).all(|packet| file.peek(spacing.start + packet * spacing.stride as u64)[0] == SYNC)
    };
    candidates.into_iter().flatten().find(is_synced)
}

/// Checks the file's structure. The frames are not counted.
pub fn scan(file: &Reader, spacing: Spacing) -> Scan {
    Scan { structure: structure(file, spacing).unwrap_or(Structure::Broken), ..Scan::default() }
}

/// Reads every packet, and checks that it is complete, is not flagged as damaged, and follows no gap in its stream.
fn structure(file: &Reader, Spacing { start, stride }: Spacing) -> std::io::Result<Structure> {
    let mut reader = BufReader::with_capacity(1 << 16, &file.file);
    reader.seek(SeekFrom::Start(start))?;
    let mut counters = HashMap::new();
    let mut packet = [0; PACKET];
    for offset in (start..file.length).step_by(stride) {
        if offset + PACKET as u64 > file.length {
            return Ok(Structure::Cut);
        }
        reader.read_exact(&mut packet)?;
        reader.seek_relative((stride - PACKET) as i64)?;
        let is_flagged_as_damaged = packet[1] & 0x80 != 0;
        if packet[0] != SYNC || is_flagged_as_damaged || skips_packets(&packet, &mut counters) {
            return Ok(Structure::Broken);
        }
    }
    Ok(Structure::Whole)
}

/// Whether the continuity counter of `packet` shows that earlier packets of its stream are missing.
/// `counters` holds the last counter of each stream, by its ID, and is updated.
fn skips_packets(packet: &[u8; PACKET], counters: &mut HashMap<u16, u8>) -> bool {
    let stream = u16::from_be_bytes([packet[1], packet[2]]) & 0x1fff;
    let has_payload = packet[3] & 0x10 != 0;
    let announces_a_jump = packet[3] & 0x20 != 0 && packet[4] > 0 && packet[5] & 0x80 != 0;
    if announces_a_jump {
        counters.remove(&stream);
    }
    if stream == FILLER || !has_payload {
        return false;
    }
    let counter = packet[3] & 0xf;
    // Segments that were joined end to end each count from the start, and a packet may be sent twice.
    let starts_afresh = packet[1] & 0x40 != 0 && counter == 0;
    let has_gap = |last: u8| counter.wrapping_sub(last) & 0xf > 1;
    counters.insert(stream, counter).is_some_and(has_gap) && !starts_afresh
}
