//! Tests that a video tool works on this board: records generated frames, and reads them back.

use std::path::Path;
use std::time::Instant;

use report::{Result, ensure};
use vision::Picture;
use vision::card::Size;

use super::feed::{Feed, FeedOptions};
use super::format::Format;
use super::frames;
use super::recorder::Recorder;
use crate::source::{Capture, Rate, Source, Tool};

const SIZE: Size = Size { width: 640, height: 480 };
const FRAMES: usize = 12;
/// Strong colours, which a wrong matrix or range shifts by 10 levels or more.
const COLORS: [[u8; 3]; 4] = [[200, 50, 50], [40, 190, 60], [50, 60, 210], [230, 230, 30]];
/// The levels that a codec may be off by in a flat area.
const TOLERANCE: u8 = 8;

/// The colour at a pixel of frame `number`. Each quadrant has one of [`COLORS`], and they rotate with each frame.
fn color(number: usize, x: usize, y: usize) -> [u8; 3] {
    COLORS[(number + 2 * x / SIZE.width + 2 * (2 * y / SIZE.height)) % COLORS.len()]
}

/// Records the [`FRAMES`] test frames to `path` with `tool`.
fn record(tool: Tool, path: &Path) -> Result<()> {
    let mut recorder = Recorder::new(tool, path)?;
    let added = (0..FRAMES).try_for_each(|number| {
        let pixels =
            (0..SIZE.width * SIZE.height).flat_map(|at| color(number, at % SIZE.width, at / SIZE.width));
        let picture = Picture::new(SIZE.width, SIZE.height, pixels.collect())?;
        recorder.add(&frames::for_encoder(&picture), SIZE, Rate::USUAL.time(number as u64), Format::default())
    });
    recorder.finish().and(added)
}

/// Records a video in `folder` with `tool`, and fails unless it reads back with the same frames and colours.
/// Gives a line for the user that describes the result.
pub fn round_trip(tool: Tool, folder: &Path) -> Result<String> {
    let path = folder.join("self-test.mp4");
    record(tool, &path)?;
    let capture = Capture { video_tool: Some(tool), ..Capture::default() };
    let options = FeedOptions { capture, ..FeedOptions::default() };
    let mut feed = Feed::open(&Source::File(path), &options)?;
    let mut read = 0;
    let mut worst = 0;
    while let Some(frame) = feed.take()? {
        let picture = frame.pixels.to_rgb();
        ensure!(picture.size() == SIZE, Failed, "a frame of {SIZE} came back as {}", picture.size());
        for (x, y) in [(1, 1), (3, 1), (1, 3), (3, 3)].map(|(x, y)| (x * SIZE.width / 4, y * SIZE.height / 4))
        {
            let drawn = color(read, x, y);
            let found = &picture.pixels()[3 * (y * SIZE.width + x)..][..3];
            worst = drawn.iter().zip(found).map(|(a, b)| a.abs_diff(*b)).fold(worst, u8::max);
            ensure!(
                worst <= TOLERANCE,
                Failed,
                "in frame {read}, the colour {drawn:?} came back as {found:?}"
            );
        }
        read += 1;
    }
    ensure!(read == FRAMES, Failed, "{read} of {FRAMES} recorded frames came back");
    let mut said =
        format!("{FRAMES} frames of {SIZE} recorded and read back, with colours within {worst} levels");
    if tool == Tool::Gstreamer {
        said += &format!("; a 1080p NV12 frame reaches the runner in {:.1} ms", capture_ms()?);
    }
    Ok(said)
}

/// The mean milliseconds that a 1080p frame takes to get from the GStreamer child into this process.
/// The source repeats one still frame, so that decoding adds nothing to the time.
fn capture_ms() -> Result<f64> {
    const TIMED: u32 = 100;
    let still = "videotestsrc num-buffers=1 ! video/x-raw,format=NV12,width=1920,height=1080 ! imagefreeze";
    let mut feed = Feed::open(&Source::Pipeline(still.into()), &FeedOptions::default())?;
    feed.take()?;
    let start = Instant::now();
    (0..TIMED).try_for_each(|_| feed.take().map(drop))?;
    Ok(1000.0 * (start.elapsed() / TIMED).as_secs_f64())
}
