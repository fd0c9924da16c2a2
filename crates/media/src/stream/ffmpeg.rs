//! ffmpeg's command lines, and the frames that it gives. All of it works from version 3.4 on.

use std::ffi::OsString;
use std::io::{BufRead, BufReader, Lines, PipeReader, Read};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use report::{Result, error, has_ending};
use serde::Deserialize;
use vision::card::Size;
use vision::{Colorimetry, PixelFormat};

use super::buffer::{Layout, Pool};
use super::child;
use super::color_tags::ColorTags;
use super::format::{Aspect, Format};
use super::frames::{self, Decoded};
use super::private::SecretSource;
use crate::source::{Capture, Rate, Source, Tool};

/// The ticks in a second of ffmpeg's timestamps. A frame at any usual rate, NTSC's too, lasts a whole number of ticks.
const TICKS: u32 = 60_000;

/// The codecs whose packets a clip can be cut from.
const CODECS: [&str; 6] = ["h264", "hevc", "vp8", "vp9", "av1", "mjpeg"];

/// ffmpeg's options for an RTSP camera: use TCP, and probe the stream for only half a second.
const RTSP_OPTIONS: [(&str, &str); 2] = [("rtsp_transport", "tcp"), ("analyzeduration", "500000")];

/// Whether the installed ffmpeg takes options in a [`playlist`], as it does from version 5 (libavformat 59) on.
/// An older one cannot be given [`RTSP_OPTIONS`] there, and so tries UDP before TCP.
pub fn takes_listed_options() -> bool {
    let version = Command::new(Tool::Ffmpeg.program()).arg("-version").output().map(|output| output.stdout);
    let version = String::from_utf8_lossy(&version.unwrap_or_default()).replace(' ', "");
    let major = |line: &str| line.strip_prefix("libavformat")?.split('.').next()?.parse::<u32>().ok();
    version.lines().find_map(major) >= Some(59)
}

/// A playlist for ffmpeg's `concat` demuxer that holds only `address`.
/// ffmpeg reads it from a file, which keeps the password in the address off the command line.
fn playlist(address: &str) -> String {
    let mut list = format!("file '{}'\n", address.replace('\'', r"'\''"));
    if takes_listed_options() {
        list.extend(RTSP_OPTIONS.map(|(key, value)| format!("option {key} {value}\n")));
    }
    list
}

/// `path` with the prefix `file:`, so that ffmpeg cannot mistake it for an option or a protocol.
fn file(path: &Path) -> OsString {
    OsString::from_iter(["file:".as_ref(), path.as_os_str()])
}

/// What ffprobe says of a file's video.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Probed {
    codec_name: String,
    pix_fmt: String,
    color_range: String,
    color_space: String,
    avg_frame_rate: String,
    r_frame_rate: String,
}

impl Probed {
    /// Runs ffprobe on the first video stream of the file at `path`; `None` if that fails.
    fn of(path: &Path) -> Option<Self> {
        let mut command = Command::new("ffprobe");
        command.args("-v quiet -select_streams v:0 -show_streams -of json".split(' '));
        let mut all: serde_json::Value =
            serde_json::from_slice(&command.arg(file(path)).output().ok()?.stdout).ok()?;
        serde_json::from_value(all.pointer_mut("/streams/0")?.take()).ok()
    }

    /// The pixels to ask ffmpeg for: its name for the format, our format, and the colorimetry.
    /// That is the video's own format if it is 8-bit planar YUV, which saves a conversion.
    /// Any other is converted to RGB by ffmpeg. So is a stream that was not probed, whose colours only ffmpeg knows.
    fn pixels(&self) -> (&str, PixelFormat, Colorimetry) {
        let format = match &*self.pix_fmt {
            "yuv420p" | "yuvj420p" => PixelFormat::I420,
            "yuv422p" | "yuvj422p" => PixelFormat::I422,
            "yuv444p" | "yuvj444p" => PixelFormat::I444,
            _ => return ("rgb24", PixelFormat::Rgb, Colorimetry::default()),
        };
        let range = if self.pix_fmt.starts_with("yuvj") { "pc" } else { &self.color_range };
        (&self.pix_fmt, format, ColorTags::of_ffprobe(range, &self.color_space).colorimetry())
    }
}

/// The ffmpeg command that decodes `source` to raw frames, and the reader for its output.
/// With `rotate`, ffmpeg applies a rotation tag itself. With `private`, a camera's address stays off the command line.
/// `packets` is a path for a Matroska copy of the coded stream. It is set to `None` if the source allows no copy.
pub fn decoder(
    source: &Source,
    private: Option<&SecretSource>,
    capture: &Capture,
    rotate: bool,
    packets: &mut Option<String>,
) -> Result<(Command, Reader)> {
    let mut command = child::command(Tool::Ffmpeg.program());
    let mut probed = Probed::default();
    command.args(["-nostdin", "-y", "-v", "error"]).args((!rotate).then_some("-noautorotate"));
    match source {
        Source::Camera(path) => {
            command.args(capture.frame.iter().flat_map(|size| ["-video_size".into(), size.to_string()]));
            command.args(capture.fps.iter().flat_map(|rate| ["-framerate".into(), rate.to_string()]));
            command.args(["-f", "v4l2", "-i"]).arg(path)
        }
        Source::Rtsp(address) => match private {
            Some(private) => command
                .args([
                    "-f",
                    "concat",
                    "-safe",
                    "0",
                    "-protocol_whitelist",
                    "file,rtsp,rtsps,rtp,tcp,udp,tls,crypto,http,https",
                ])
                .args(["-analyzeduration", "500000", "-i", &private.hand_over(&playlist(address))?]),
            None => command
                .args(RTSP_OPTIONS.iter().flat_map(|(key, value)| [format!("-{key}"), (*value).into()]))
                .args(["-i", address]),
        },
        Source::File(path) => {
            probed = if path.is_file() { Probed::of(path).unwrap_or_default() } else { Probed::default() };
            command.arg("-i").arg(file(path))
        }
        Source::Csi(_) | Source::Pipeline(_) | Source::Stdin => {
            unreachable!("ffmpeg is never chosen to read these")
        }
    };
    let (pixels, pixel_format, colorimetry) = probed.pixels();
    // The first output is a line with each frame's time, so that line never waits behind a frame.
    // Neither output encodes anything, so threads for them would only cost time.
    let each_output = format!("-map 0:v:0 -vsync 0 -enc_time_base 1/{TICKS} -flush_packets 1 -threads 1");
    // ffmpeg silently scales all frames to the first one's size, so a filter tells us when the size changes.
    // This crop changes nothing, but its width is evaluated again for each new size.
    // `print` then logs the width and the height as one number, at the error level (16).
    let tell_size = if source.is_live() { "-vf crop=w='iw+0*print(iw*100000+ih,16)' " } else { "" };
    let outputs = format!(
        "{each_output} {tell_size}-c:v wrapped_avframe -f framecrc pipe:4 {each_output} -f rawvideo -avioflags direct -pix_fmt {pixels} pipe:3"
    );
    let (times, writer) = std::io::pipe()?;
    command.args(outputs.split(' ')).stdin(writer);
    let has_packets = match source {
        // Other containers may leave a packet's time out, which Matroska needs.
        Source::File(path) => {
            has_ending(path, &["mp4", "m4v", "mov", "mkv", "webm"]) && CODECS.contains(&&*probed.codec_name)
        }
        other => matches!(other, Source::Rtsp(_)),
    };
    if !has_packets {
        *packets = None;
    }
    if let Some(path) = packets {
        command
            .args("-map 0:v:0 -c copy -flush_packets 1 -cluster_time_limit 200 -f matroska".split(' '))
            .arg(file(path.as_ref()));
    }
    let rate =
        Rate::parse(&probed.avg_frame_rate).or(Rate::parse(&probed.r_frame_rate)).unwrap_or(Rate::USUAL);
    let format = Format { rate, aspect: Aspect::SQUARE };
    let times = BufReader::new(times).lines();
    Ok((command, Reader { times, format, pixel_format, colorimetry, size: None, pool: Pool::default() }))
}

/// Whether a line of ffmpeg's log reports damaged input, which its exit status does not show.
/// A component starts its lines with `[NAME @ 0x...]`.
/// The lines of our output muxers are ignored, since those only warn about the order of timestamps.
pub fn is_complaint(line: &str) -> bool {
    let from_output =
        ["[framecrc @", "[rawvideo @", "[matroska @"].iter().any(|start| line.starts_with(start));
    !from_output && (line.contains(" @ 0x") || line.contains("Error while decoding"))
}

/// Parses the frame size that the [`decoder`]'s crop filter logs, if `line` is that message.
pub fn told_size(line: &str) -> Option<Size> {
    let number: usize = line.strip_suffix(".000000")?.parse().ok()?;
    Some(Size { width: number / 100_000, height: number % 100_000 })
}

/// Reads ffmpeg's raw frames, and pairs each with its timestamp from ffmpeg's second output, in the `framecrc` format.
pub struct Reader {
    /// The lines of the `framecrc` output: header lines that start with `#`, and then one line for each frame.
    times: Lines<BufReader<PipeReader>>,
    format: Format,
    pixel_format: PixelFormat,
    colorimetry: Colorimetry,
    /// The frame size, which is known once the `framecrc` header has been read.
    size: Option<Size>,
    pool: Pool<Vec<u8>>,
}

impl Reader {
    /// Reads `framecrc` lines until `parse` accepts one, and gives its result; `None` if the lines end first.
    /// If a header line with the pixel aspect comes by, that aspect is recorded.
    fn find<T>(&mut self, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
        for line in &mut self.times {
            let line = line?;
            if let Some(aspect) = line.strip_prefix("#sar 0: ").and_then(Aspect::parse) {
                self.format.aspect = aspect;
            } else if let Some(found) = parse(&line) {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    /// Reads the next frame from `pipe`, and its timestamp; `None` at the end of the video.
    pub fn next(&mut self, pipe: &mut impl Read) -> Result<Option<Decoded>> {
        if self.size.is_none() {
            let size = self.find(|line| Some(line.strip_prefix("#dimensions 0: ")?.parse::<Size>()))?;
            self.size =
                size.transpose().map_err(|_| error!(Input, "its frames are larger than 16384x16384"))?;
        }
        let Some(size) = self.size else { return Ok(None) };
        let layout = Layout { format: self.pixel_format, size, colorimetry: self.colorimetry };
        let Some(pixels) = frames::raw(pipe, layout, &mut self.pool)? else { return Ok(None) };
        let ticks = |line: &str| line.split(',').nth(2).and_then(|ticks| ticks.trim().parse().ok());
        let ticks = self.find(|line| (!line.starts_with('#')).then(|| ticks(line)))?;
        let ticks = ticks.ok_or_else(|| error!(Failed, "ffmpeg gave a frame but not its time"))?;
        let time = ticks.map(|ticks| Duration::from_secs(ticks) / TICKS);
        Ok(Some(Decoded { pixels, time, format: self.format, skipped: 0 }))
    }
}

/// Whether a line from an encoding ffmpeg tells of a failed write. Before version 6, it still exits with 0.
pub fn is_write_error(line: &str) -> bool {
    ["av_interleaved_write_frame()", "Error writing trailer", "Error closing file"]
        .iter()
        .any(|start| line.starts_with(start))
}

/// Whether ffmpeg has x264. NVIDIA's build lacks it, and refuses `-preset` as an unknown option.
fn has_x264() -> bool {
    let listed = Command::new(Tool::Ffmpeg.program()).arg("-encoders").output();
    listed.is_ok_and(|listed| String::from_utf8_lossy(&listed.stdout).contains(" libx264 "))
}

/// The ffmpeg command that encodes the recorder's raw frames on stdin, and writes the video to its stdout.
/// The extension of `name` chooses the container and the codec.
pub fn encoder(name: &Path, size: Size, format: Format) -> Command {
    let Format { rate, aspect: Aspect(wide, high) } = format;
    let codec = if has_ending(name, &["webm"]) {
        "-c:v libvpx -deadline realtime -b:v 4M"
    } else if has_x264() {
        "-q:v 3 -preset veryfast -bf 0"
    } else {
        "-q:v 3 -bf 0"
    };
    let timing = if has_ending(name, &["avi"]) {
        format!("-vsync 1 -r {rate}")
    } else {
        format!("-vsync 0 -enc_time_base 1/{TICKS}")
    };
    // A fragment or a cluster is written out each second, and plays without what follows it.
    let container = match name.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("avi") => "avi",
        Some("webm") => "webm -cluster_time_limit 1000",
        Some("mkv") => "matroska -cluster_time_limit 1000",
        Some("mov") => "mov -movflags empty_moov -frag_duration 1000000",
        _ => "mp4 -movflags empty_moov+default_base_moof -frag_duration 1000000",
    };
    let words = format!(
        "-v error -y -probesize 32 -f matroska -i pipe:0 {codec} {timing} -aspect {}:{} \
         -pix_fmt yuv420p -colorspace smpte170m -color_range tv -flush_packets 1 -f {container} file:{}",
        size.width as u64 * u64::from(wide),
        size.height as u64 * u64::from(high),
        child::OUTPUT
    );
    let mut command = child::command(Tool::Ffmpeg.program());
    command.args(words.split(' '));
    command
}
