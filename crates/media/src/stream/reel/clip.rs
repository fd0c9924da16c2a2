//! A few seconds of compressed video, and how they are written as a Matroska file.

use std::sync::Arc;
use std::time::Duration;

use vision::card::Size;

use crate::stream::ebml::*;

/// What a player must know to decode the packets.
pub struct Track {
    /// The content of Matroska's `Tracks`, with one track whose number is 1.
    pub entry: Vec<u8>,
    /// The nanoseconds of a tick.
    pub tick: u64,
}

impl Default for Track {
    fn default() -> Self {
        Self { entry: Vec::new(), tick: 1_000_000 }
    }
}

impl Track {
    /// The description of a Motion JPEG track whose frames have this `size`.
    pub fn of_jpegs(size: Size) -> Self {
        let video = [number(PIXEL_WIDTH, size.width as u64), number(PIXEL_HEIGHT, size.height as u64)];
        let parts = [
            number(TRACK_NUMBER, 1),
            number(TRACK_UID, 1),
            number(TRACK_TYPE, 1),
            element(CODEC_ID, b"V_MJPEG"),
            element(VIDEO, &video.concat()),
        ];
        Self { entry: element(TRACK_ENTRY, &parts.concat()), ..Self::default() }
    }
}

/// One compressed frame.
pub struct Packet {
    /// The frame's time on the clock that the feed's frames use, by which a clip's packets are chosen.
    pub moment: Duration,
    /// When the frame is shown, in the ticks of its track.
    pub ticks: i64,
    pub is_key: bool,
    pub bytes: Vec<u8>,
}

/// The packets of one clip in decoding order. The first is a key frame.
#[derive(Default)]
pub struct Clip {
    track: Arc<Track>,
    packets: Vec<Arc<Packet>>,
    bytes: usize,
}

impl Clip {
    /// Adds the next packet. It is ignored until the first key frame, and if it is shown before that key frame.
    pub(super) fn add(&mut self, track: &Arc<Track>, packet: Arc<Packet>) {
        if self.packets.first().map_or(packet.is_key, |first| packet.ticks >= first.ticks) {
            self.track = track.clone();
            self.bytes += packet.bytes.len();
            self.packets.push(packet);
        }
    }

    /// The total size of the clip's packets.
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// The bytes of the clip as an `.mkv` file; `None` if it has no frame.
    pub fn file(&self) -> Option<Vec<u8>> {
        let start = self.packets.first()?.ticks;
        let last = self.packets.iter().map(|packet| packet.ticks - start).max()? as f64;
        // The last frame is shown for the mean interval between frames.
        let duration = last + last / (self.packets.len() - 1).max(1) as f64;
        let info =
            [number(TIMESTAMP_SCALE, self.track.tick), element(DURATION, &duration.max(1.0).to_be_bytes())];
        let mut segment = [element(INFO, &info.concat()), element(TRACKS, &self.track.entry)].concat();
        let mut rest = &self.packets[..];
        while let Some(first) = rest.first() {
            let mut cluster = number(TIMESTAMP, (first.ticks - start) as u64);
            // A cluster ends before the next key frame, or where a block's 16-bit time offset would overflow.
            let offsets = rest.iter().enumerate().map_while(|(index, packet)| {
                let starts_next_cluster = index > 0 && packet.is_key;
                if starts_next_cluster { None } else { i16::try_from(packet.ticks - first.ticks).ok() }
            });
            for offset in offsets.collect::<Vec<_>>() {
                let packet = rest.split_off_first().expect("each offset is a packet's");
                let [high, low] = offset.to_be_bytes();
                // A block's 4-byte header holds its track, its time offset and its flags.
                cluster.extend(head(SIMPLE_BLOCK, 4 + packet.bytes.len()));
                cluster.extend([FIRST_TRACK, high, low, if packet.is_key { KEY_FLAG } else { 0 }]);
                cluster.extend(&packet.bytes);
            }
            segment.extend(element(CLUSTER, &cluster));
        }
        Some([element(HEADER, &element(DOC_TYPE, b"matroska")), element(SEGMENT, &segment)].concat())
    }
}
