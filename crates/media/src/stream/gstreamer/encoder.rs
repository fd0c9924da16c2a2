//! The pipelines that record a video.
//!
//! GStreamer pads rows to four bytes, and NVIDIA's converter has no 3-byte format. So an encoder takes 4-byte pixels.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use report::{has_ending, interrupt, note};
use vision::card::Size;

use super::{TRIAL, has_element};
use crate::source::Tool;
use crate::stream::child::{self, Child, DISPLAY};
use crate::stream::format::{Aspect, Format};

/// The `gst-launch-1.0` command whose arguments are the space-separated `words`. It runs without the X display.
fn launch(words: &str) -> Command {
    let mut command = child::command(Tool::Gstreamer.program());
    // `gst-launch-1.0` would escape the spaces within one argument, so pass each word alone. It rejoins quoted parts.
    command.args(words.split(' ')).env_remove(DISPLAY).stdin(Stdio::null()).stdout(Stdio::null());
    command
}

/// Runs the short pipeline of `command`, and gives whether it succeeded within [`TRIAL`].
fn trial(command: Command) -> bool {
    let started = Child::start(Tool::Gstreamer.program(), command, |_| false).and_then(Child::tethered);
    let Ok(mut child) = started else { return false };
    let start = Instant::now();
    while start.elapsed() < TRIAL && !interrupt::asked() && !child.has_given_up() {
        if child.wait(Duration::from_millis(100)).is_some() {
            return child.succeed(Duration::from_secs(1)).is_ok();
        }
    }
    false
}

/// The GStreamer command that encodes the recorder's raw frames on stdin, and writes the video to its stdout.
/// The extension of `name` chooses the container. NVIDIA's H.264 encoder is used where it works.
pub fn encoder(name: &Path, size: Size, format: Format) -> Command {
    let Size { width, height } = size;
    let Format { rate, aspect: Aspect(wide, high) } = format;
    let planar =
        |colorimetry| format!("videoconvert ! video/x-raw,format=I420,colorimetry=(string){colorimetry}");
    let hardware =
        "nvvidconv ! video/x-raw(memory:NVMM),format=NV12 ! nvv4l2h264enc bitrate=8000000 ! h264parse";
    let codec = if has_ending(name, &["webm"]) {
        format!("{} ! vp8enc deadline=1 target-bitrate=4000000", planar("bt601"))
    } else if has_element("nvv4l2h264enc") && encodes(hardware, size) {
        hardware.into()
    } else if has_element("x264enc") {
        format!("{} ! x264enc speed-preset=veryfast bitrate=8000", planar("bt601"))
    } else {
        // JPEG is BT.601 in the full range.
        format!("{} ! jpegenc", planar("1:4:0:0"))
    };
    let muxers = [("webm", "webmmux"), ("mkv", "matroskamux"), ("avi", "avimux")];
    let muxer = muxers
        .iter()
        .find(|(ending, _)| has_ending(name, &[ending]))
        .map_or("qtmux fragment-duration=1000", |(_, muxer)| muxer);
    launch(&format!(
        "-q fdsrc fd=0 blocksize=1048576 ! matroskademux max-gap-time=0 ! rawvideoparse format=rgba \
         width={width} height={height} framerate={rate} pixel-aspect-ratio={wide}/{high} \
         ! {codec} ! {muxer} ! filesink buffer-mode=unbuffered location={}",
        child::OUTPUT
    ))
}

/// Whether the hardware encoder's elements `codec` can encode a test frame of `size`. If not, the user is told why.
/// The Orin Nano has NVIDIA's element but no encoder hardware, and other boards' encoders have size limits.
fn encodes(codec: &str, size: Size) -> bool {
    let Size { width, height } = size;
    let frame = format!("video/x-raw,format=RGBA,width={width},height={height}");
    let works = trial(launch(&format!("-q videotestsrc num-buffers=1 ! {frame} ! {codec} ! fakesink")));
    if !works {
        let cause = match has_element("h264parse") {
            true => format!("is absent or does not take {size} pixels"),
            false => "needs `h264parse`, from `gstreamer1.0-plugins-bad`".to_owned(),
        };
        note(format!("NVIDIA's encoder {cause}, so the CPU encodes"));
    }
    works
}
