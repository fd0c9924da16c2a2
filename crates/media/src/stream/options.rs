//! How a source is read, and what each of its frames comes with.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use super::buffer::FrameBuffer;
use super::format::Pixels;
use crate::source::{Capture, Source};

/// How to read a source.
#[derive(Clone)]
pub struct FeedOptions {
    /// The user's flags.
    pub capture: Capture,
    /// The format of frames on stdin.
    pub pixels: Pixels,
    /// Whether a frame that is not taken in time is dropped for the next. A file then plays in real time.
    pub live: bool,
    /// Whether a file's rotation tag is applied.
    pub upright: bool,
    /// How long to wait for a frame, if the user has said.
    pub timeout: Option<Duration>,
    /// Whether a camera that has given frames is opened again when it fails.
    pub reconnects: bool,
    /// How much recent video is kept for event clips; `None` if no clips will be cut.
    pub reel: Option<Duration>,
    /// The `jrun` that plays GStreamer's pipelines.
    pub runner: PathBuf,
}

impl Default for FeedOptions {
    fn default() -> Self {
        Self {
            capture: Capture::default(),
            pixels: Pixels::Rgb,
            live: false,
            upright: true,
            timeout: None,
            reconnects: false,
            reel: None,
            // A push may have deleted the file that this process was started from.
            runner: format!("/proc/{}/exe", std::process::id()).into(),
        }
    }
}

impl FeedOptions {
    /// The options for a library or socket client: it gets every frame of a file, and the latest frame of a camera.
    /// A camera that fails is opened again.
    pub fn for_client(source: &Source) -> Self {
        Self { live: source.is_live(), reconnects: true, ..Self::default() }
    }
}

/// One frame of a source.
#[derive(Clone)]
pub struct Frame {
    /// The frame's index in the source, from 0. Dropped frames count too.
    pub number: u64,
    /// How many of the source's frames have been dropped so far.
    pub dropped: u64,
    /// When the frame is shown, counted from the source's first frame.
    pub position: Duration,
    /// For a live source, the wall-clock time at which the frame arrived.
    pub came: Option<SystemTime>,
    /// The time that tracks, rules and clips use: `position` for a file, and a monotonic clock for a live source.
    pub moment: Duration,
    /// Whether the source has failed since the frame before.
    pub follows_outage: bool,
    /// The frame's pixels.
    pub pixels: FrameBuffer,
}

impl Frame {
    /// An answer's `time`: Unix seconds for a live source, and else seconds from the start.
    pub fn time(&self) -> f64 {
        let time = self
            .came
            .map_or(self.position, |came| came.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default());
        time.as_micros() as f64 / 1e6
    }
}
