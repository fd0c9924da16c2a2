//! Writes the stream from the recorder to its encoder: raw frames in Matroska, so that each has a timestamp.

use std::io::{Result, Write};
use std::time::Duration;

use vision::card::Size;

use super::ebml::*;
use crate::source::{Rate, Tool};

/// The largest block that is sent to GStreamer, whose demuxer refuses more than 15 MB from a pipe.
/// A larger frame is sent in several blocks, which `rawvideoparse` joins again.
const GSTREAMER_BLOCK: usize = 8 << 20;
/// The size of an element that lasts until the stream ends.
const UNKNOWN: usize = (1 << 56) - 1;

/// Writes the Matroska header for a video of 4-byte RGB pixels, with times in microseconds, for the encoder `tool`.
pub fn start(pipe: &mut impl Write, tool: Tool, size: Size, rate: Rate) -> Result<()> {
    // GStreamer's demuxer knows no 4-byte RGB, so it is told AYUV, and `rawvideoparse` is told the true format.
    let pixels = if tool == Tool::Ffmpeg { b"RGB\0" } else { b"AYUV" };
    let video = [
        number(PIXEL_WIDTH, size.width as u64),
        number(PIXEL_HEIGHT, size.height as u64),
        element(UNCOMPRESSED_FOURCC, pixels),
    ];
    let track = [
        number(TRACK_NUMBER, 1),
        number(TRACK_UID, 1),
        number(TRACK_TYPE, 1),
        element(CODEC_ID, b"V_UNCOMPRESSED"),
        number(DEFAULT_DURATION, rate.time(1).as_nanos() as u64),
        element(VIDEO, &video.concat()),
    ];
    let parts = [
        element(HEADER, &element(DOC_TYPE, b"matroska")),
        head(SEGMENT, UNKNOWN),
        element(INFO, &number(TIMESTAMP_SCALE, 1000)),
        element(TRACKS, &element(TRACK_ENTRY, &track.concat())),
    ];
    pipe.write_all(&parts.concat())
}

/// Writes the `pixels` of one frame that is shown at `time`, in as many Matroska clusters as `tool` needs.
pub fn frame(pipe: &mut impl Write, tool: Tool, pixels: &[u8], time: Duration) -> Result<()> {
    // A key frame of track 1, at its cluster's time.
    const BLOCK_START: [u8; 4] = [FIRST_TRACK, 0, 0, KEY_FLAG];
    for part in pixels.chunks(if tool == Tool::Ffmpeg { usize::MAX } else { GSTREAMER_BLOCK }) {
        let time = number(TIMESTAMP, time.as_micros() as u64);
        let start = [&time[..], &head(SIMPLE_BLOCK, BLOCK_START.len() + part.len()), &BLOCK_START].concat();
        pipe.write_all(&[head(CLUSTER, start.len() + part.len()), start].concat())?;
        pipe.write_all(part)?;
    }
    Ok(())
}
