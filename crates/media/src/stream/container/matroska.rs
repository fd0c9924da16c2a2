//! Matroska and WebM: nested elements, each with an ID and a size whose first byte gives its width.

use super::{Reader, Scan, Structure, Tags, Timeline, orientation};
use crate::stream::color_tags::matrix_of_h273;
use crate::stream::ebml::*;

/// The elements whose children are read. Their own sizes are not needed, and a live stream does not state them.
const ENTERED: [u32; 9] =
    [SEGMENT, INFO, TRACKS, TRACK_ENTRY, VIDEO, COLOUR, PROJECTION, CLUSTER, BLOCK_GROUP];

/// What a `TrackEntry` element says of one track.
#[derive(Default)]
struct Track {
    number: u64,
    video: bool,
    vp8: bool,
    /// Nanoseconds a frame.
    period: Option<u64>,
    tags: Tags,
    /// Whether the picture is to be flipped from left to right.
    mirrored: bool,
    /// The rotation to apply, in degrees anticlockwise.
    roll: f64,
}

/// What has been read so far of the file's `Segment` element, which holds all tracks and frames.
#[derive(Default)]
struct Segment {
    /// Nanoseconds a tick.
    tick: Option<u64>,
    /// The file's length in ticks.
    duration: Option<f64>,
    tracks: Vec<Track>,
    /// The time of the current cluster in ticks. The times of its blocks are relative to it.
    cluster_time: i64,
    /// The time of the last grouped block, until a `ReferenceBlock` or the next block shows if it is a key frame.
    grouped: Option<i64>,
    timeline: Timeline,
}

/// The orientation and colour tags of the first video track; the defaults if there is none.
pub fn tags(file: &Reader) -> Tags {
    let mut segment = Segment::default();
    segment.walk(file, Some(CLUSTER));
    segment.tracks.iter().find(|track| track.video).map_or_else(Tags::default, |track| {
        let (sin, cos) = track.roll.to_radians().sin_cos();
        let mirror = if track.mirrored { -1.0 } else { 1.0 };
        Tags { orientation: orientation([mirror * cos, -mirror * sin, sin, cos]), ..track.tags }
    })
}

/// Walks all elements to check the file's structure, and counts the frames if it has exactly one video track.
pub fn scan(file: &Reader) -> Scan {
    let mut segment = Segment::default();
    let structure = segment.walk(file, None);
    segment.end_group(true);
    let [track] = segment.tracks.iter().filter(|track| track.video).collect::<Vec<_>>()[..] else {
        return Scan { structure, ..Scan::default() };
    };
    let tick = segment.tick.unwrap_or(1_000_000) as f64 * 1e-9;
    let end = segment.duration.map_or(i64::MAX, |duration| duration as i64);
    let mut scan = segment.timeline.scan(structure, 0..end, tick);
    if structure != Structure::Whole {
        // Matroska declares no frame count, so estimate it from the duration and the frame period.
        let period = track.period.map(|period| period as f64 * 1e-9);
        let period = period.or(scan.step.map(|step| step.as_secs_f64()));
        scan.frames =
            segment.duration.zip(period).map(|(ticks, period)| (ticks * tick / period).round() as u64);
    }
    scan
}

impl Segment {
    /// Reads elements until one has the ID `until`, the segment ends, or a fault is found.
    /// Gives whether the file's structure was whole up to there.
    fn walk(&mut self, file: &Reader, until: Option<u32>) -> Structure {
        let mut end = None;
        let mut at = 0;
        while at < end.unwrap_or(file.length) {
            let cut = end.is_some_and(|end| end > file.length);
            let fault = if cut { Structure::Cut } else { Structure::Broken };
            let Some((id, length, size)) = header(file.peek(at)) else { return fault };
            at += length;
            match (id, size) {
                _ if Some(id) == until => break,
                (SEGMENT, _) => end = size.filter(|size| *size > 0).map(|size| at + size),
                // The limit keeps a damaged file from using up the memory.
                (TRACK_ENTRY, _) if self.tracks.len() < 1024 => self.tracks.push(Track::default()),
                _ if ENTERED.contains(&id) => {}
                (_, Some(size)) if at + size <= end.unwrap_or(u64::MAX).min(file.length) => {
                    self.read(id, &file.peek(at)[..size.min(16) as usize]);
                    at += size;
                }
                (_, Some(_)) if end.is_none() => return Structure::Cut,
                _ => return fault,
            }
        }
        Structure::Whole
    }

    /// Records the value of the element `id`, if it is one that is needed. `bytes` are up to 16 bytes of its content.
    fn read(&mut self, id: u32, bytes: &[u8]) {
        let number = big_endian(bytes);
        let float =
            if bytes.len() == 4 { f32::from_bits(number as u32).into() } else { f64::from_bits(number) };
        match (id, self.tracks.last_mut()) {
            (TIMESTAMP_SCALE, _) => self.tick = Some(number),
            (DURATION, _) => self.duration = Some(float).filter(|duration| *duration > 0.0),
            (TIMESTAMP, _) => self.cluster_time = number as i64,
            (REFERENCE_BLOCK, _) => self.end_group(false),
            (SIMPLE_BLOCK | BLOCK, _) => self.block(id, bytes),
            (TRACK_NUMBER, Some(track)) => track.number = number,
            (TRACK_TYPE, Some(track)) => track.video = number == 1,
            (CODEC_ID, Some(track)) => track.vp8 = bytes.starts_with(b"V_VP8"),
            (DEFAULT_DURATION, Some(track)) => track.period = Some(number).filter(|period| *period > 0),
            (MATRIX_COEFFICIENTS, Some(track)) => track.tags.colorimetry.matrix = matrix_of_h273(number),
            (RANGE, Some(track)) if matches!(number, 1 | 2) => {
                track.tags.colorimetry.full_range = Some(number == 2);
            }
            (POSE_YAW, Some(track)) => track.mirrored = float.abs() == 180.0,
            (POSE_ROLL, Some(track)) if float.is_finite() => track.roll = float,
            _ => {}
        }
    }

    /// Adds a block to the timeline, if it is a visible frame of the video track. `bytes` are its first bytes.
    fn block(&mut self, id: u32, bytes: &[u8]) {
        self.end_group(true);
        let Some(track) = self.tracks.iter().find(|track| track.video) else { return };
        let &[number, high, low, flags, first, ..] = bytes else { return };
        // VP8 stores reference frames that are never shown, and a bit in its frame header marks them.
        // A frame that damage has zeroed looks like one of those, but must still be counted.
        let is_vp8_hidden = track.vp8 && first & 0x10 == 0 && big_endian(&bytes[4..]) != 0;
        let is_flagged_invisible = flags & 0x08 != 0;
        let hidden = is_flagged_invisible || is_vp8_hidden;
        let time = self.cluster_time.saturating_add(i16::from_be_bytes([high, low]).into());
        match id {
            // A track number of one byte has its top bit set, as the marker of its width.
            _ if u64::from(number ^ 0x80) != track.number => {}
            _ if hidden => {}
            SIMPLE_BLOCK => self.timeline.add(time, flags & 0x80 != 0),
            _ => self.grouped = Some(time),
        }
    }

    /// Adds the frame of the block group that has ended, if it had one. `key` says whether it is a key frame.
    fn end_group(&mut self, key: bool) {
        if let Some(time) = self.grouped.take() {
            self.timeline.add(time, key);
        }
    }
}
