//! GStreamer's pipelines, for versions from 1.14 on, with and without NVIDIA's elements.
//!
//! GStreamer pads rows to four bytes, and NVIDIA's converter has no 3-byte format. So frames cross
//! its pipes as 4-byte pixels, which need no padding. File names stay out of its pipeline text.

use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use report::interrupt;
use report::locked;
use report::{Result, has_ending, note};
use vision::card::Size;

use super::caps::{Caps, FRAMES, STAMPS};
use super::child::{self, Child};
use super::color::Colorimetry;
use super::format::{Aspect, Format};
use super::private::Private;
use crate::source::{Capture, Rate, Source, Tool};

const FILE: &str = "filesrc location=/dev/stdin ! decodebin";
/// `videoconvert`'s 8-bit arithmetic makes colours up to 5 levels too dark. By way of 16 bits they are right.
const CONVERT: &str = "videoconvert ! video/x-raw,format=ARGB64 ! videoconvert dither=none";
/// Where the probe of a file stops decoding. NVIDIA's decoder claims JPEG, but by default not as a video's frames.
const PROBED: &str = "video/x-raw(ANY);image/jpeg";
/// How long a trial of one frame may take.
const TRIAL: Duration = Duration::from_secs(20);

/// NVIDIA's elements open the X display if one is named, and fail on one that SSH or VNC forwards.
const DISPLAY: &str = "DISPLAY";

pub fn has_element(name: &str) -> bool {
    // Up to 1.22 the default is GStreamer's own version, and `nvvidconv` calls itself 1.2.3.
    Command::new("gst-inspect-1.0")
        .args(["--exists", "--atleast-version=1.0", name])
        .env_remove(DISPLAY)
        .output()
        .is_ok_and(|output| output.status.success())
}

fn launch(words: &str) -> Command {
    let mut command = child::command(Tool::Gstreamer.program());
    // As one word, its spaces would be escaped; quoted parts come together again.
    command.args(words.split(' '));
    detached(command)
}

/// `command` with no display, and no input or output yet.
fn detached(mut command: Command) -> Command {
    command.env_remove(DISPLAY).stdin(Stdio::null()).stdout(Stdio::null());
    command
}

/// Runs a short pipeline, and gives whether it ended well.
fn trial(command: Command, hear: impl FnMut(&str) -> bool + Send + 'static) -> bool {
    let started = Child::start(Tool::Gstreamer.program(), command, hear).and_then(Child::tethered);
    let Ok(mut child) = started else { return false };
    let start = Instant::now();
    while start.elapsed() < TRIAL && !interrupt::asked() && !child.has_given_up() {
        if child.wait(Duration::from_millis(100)).is_some() {
            return child.succeed(Duration::from_secs(1)).is_ok();
        }
    }
    false
}

/// A command that gives the frames of `source` as bare RGBA. `tagged` is what its container says.
pub fn decoder(
    source: &Source,
    private: Option<&Private>,
    capture: &Capture,
    tagged: Colorimetry,
) -> Result<Command> {
    let size = |size: Size| format!(",width={},height={}", size.width, size.height);
    let rate = |rate: Rate| format!(",framerate={rate}");
    let start = match source {
        Source::File(path) if path.is_file() => file(path, tagged)?,
        Source::File(_) | Source::Stdin => format!("{FILE} ! {}", unprobed()),
        Source::Camera(path) => {
            let wanted =
                capture.frame.map(size).unwrap_or_default() + &capture.fps.map(rate).unwrap_or_default();
            webcam(path, &wanted, capture.fps.is_some())
        }
        Source::Csi(sensor) => {
            let wanted = size(capture.frame.unwrap_or(Size { width: 1280, height: 720 }))
                + &rate(capture.fps.unwrap_or(Rate::USUAL));
            format!("nvarguscamerasrc sensor-id={sensor} ! video/x-raw(memory:NVMM){wanted} ! nvvidconv")
        }
        Source::Rtsp(address) => format!(
            "rtspsrc location=\"{address}\" protocols=tcp latency=200 ! application/x-rtp,media=video ! decodebin ! {}",
            unprobed()
        ),
        Source::Pipeline(start) => format!("{start} ! videoconvert"),
    };
    let stamps =
        if is_stamped(source) { format!("identity name={STAMPS} silent=false ! ") } else { String::new() };
    let pipeline =
        format!("{start} ! video/x-raw,format=RGBA ! {stamps}fdsink name={FRAMES} fd=3 sync=false");
    let mut command = match private {
        Some(private) => detached(private.launcher(&pipeline)?),
        None => launch(&format!("-v {pipeline}")),
    };
    match (source, std::env::var_os(DISPLAY)) {
        (Source::File(path), _) => command.stdin(fs_err::File::open(path)?.into_file()),
        // The user's own pipeline may film the screen, or show a window.
        (Source::Pipeline(start), Some(display)) if start.contains("ximagesrc") || start.contains("sink") => {
            command.env(DISPLAY, display)
        }
        _ => &mut command,
    };
    Ok(command)
}

/// The pipeline from a Video4Linux device to the element that makes RGBA, in a mode with the `wanted` caps.
///
/// Before 1.24, `v4l2src` takes the largest mode, which on a USB camera gives 2 to 5 frames a second.
/// So fast modes are tried first, unless the user `has_chosen` a rate. Large ones are fast only as Motion JPEG.
fn webcam(path: &Path, wanted: &str, has_chosen: bool) -> String {
    let forms = [("video/x-raw", "videoconvert"), ("image/jpeg", "jpegdec ! videoconvert")];
    let rates = if has_chosen { &[""][..] } else { &[",framerate=[25/1,1000/1]", ""] };
    let device = format!("v4l2src device=\"{}\"", path.display());
    for (rate, (media, decode)) in rates.iter().flat_map(|rate| forms.map(|form| (rate, form))) {
        let start = format!("{device} ! {media}{wanted}{rate}");
        if let Some(mode) =
            first_frame(launch(&format!("-v {start} ! fakesink name={FRAMES} num-buffers=1"))).decoded
        {
            note(format!("`{}` gives {}", path.display(), mode.describe()));
            return format!("{start} ! {decode}");
        }
    }
    // The real run says why no mode works.
    format!("{device} ! video/x-raw{wanted} ! videoconvert")
}

/// Whether [`decoder`] prints each frame's time. A CSI sensor keeps the rate that it is asked for.
pub fn is_stamped(source: &Source) -> bool {
    !matches!(source, Source::Csi(_))
}

/// What converts the frames of a stream that can be opened only once.
fn unprobed() -> &'static str {
    if has_element("nvvidconv") {
        // A decoder's frames may or may not be in NVIDIA's memory, and `nvvidconv` wants one side there.
        "nvvidconv ! video/x-raw(memory:NVMM) ! nvvidconv"
    } else {
        // The first choice labels YUV that has no colour tags, and the second lets the rest by.
        "video/x-raw,format=I420,colorimetry=bt601;video/x-raw ! videoconvert"
    }
}

/// What a pipeline's first frame showed.
#[derive(Default)]
struct Probe {
    /// The last caps before the decoder.
    coded: Option<Caps>,
    /// The caps at the sink, if a frame got there.
    decoded: Option<Caps>,
}

/// Runs `command`, which ends after one frame. If that fails, this learns little.
fn first_frame(command: Command) -> Probe {
    let probe = Arc::new(Mutex::new(Probe::default()));
    let heard = probe.clone();
    let ended_well = trial(command, move |line| {
        let mut probe = locked(&heard);
        match Caps::in_line(line) {
            Some(caps) if caps.is_at_the_end() => probe.decoded = Some(caps),
            Some(caps) if caps.size().is_some() && caps.media() != "video/x-raw" => probe.coded = Some(caps),
            _ => {}
        }
        false
    });
    let Probe { coded, decoded } = std::mem::take(&mut *locked(&probe));
    Probe { coded, decoded: decoded.filter(|_| ended_well) }
}

/// The pipeline from the video file at `path` to the element that makes RGBA.
///
/// NVIDIA's decoder claims all H.264 and H.265, also the profiles that it cannot decode, and `decodebin` then
/// tries no other. So if a frame does not come through, the software decoder is named.
fn file(path: &Path, tagged: Colorimetry) -> Result<String> {
    let probe = |start: &str| -> Result<Probe> {
        let mut command = launch(&format!("-v {start} ! {PROBED} ! fakesink name={FRAMES} num-buffers=1"));
        command.stdin(fs_err::File::open(path)?.into_file());
        Ok(first_frame(command))
    };
    let usual = probe(&format!("{FILE} caps=\"{PROBED};audio/x-raw\""))?;
    let codec = usual.coded.as_ref().and_then(|caps| caps.media().strip_prefix("video/x-"));
    if let (None, Some(codec @ ("h264" | "h265"))) = (&usual.decoded, codec) {
        let start = format!("{FILE} caps=video/x-{codec} ! {codec}parse ! avdec_{codec}");
        let software = probe(&start)?;
        if software.decoded.is_some() {
            note(format!("NVIDIA's decoder does not take `{}`, so the CPU decodes it", path.display()));
            return Ok(software.pipeline(&start, tagged));
        }
    }
    Ok(usual.pipeline(FILE, tagged))
}

impl Probe {
    /// The pipeline from `start`, which was probed, to the element that makes RGBA.
    ///
    /// NVIDIA's decoder marks each surface with the stream's range and matrix, and `nvvidconv` follows
    /// that. In ordinary memory it takes few formats, and all YUV for limited BT.601, so the frames
    /// of a software decoder stay away from it.
    fn pipeline(&self, start: &str, tagged: Colorimetry) -> String {
        let codec = self.coded.as_ref().map(Caps::media);
        match &self.decoded {
            // NVIDIA's JPEG decoders take only some kinds, and do not document the range that they mark.
            _ if codec == Some("image/jpeg") => format!("{FILE} caps=image/jpeg ! jpegdec ! {CONVERT}"),
            Some(decoded) if decoded.is_in_nvmm() => format!("{FILE} ! nvvidconv"),
            Some(decoded) if decoded.is_yuv() => {
                let mut colorimetry =
                    self.coded.as_ref().map(Caps::colorimetry).unwrap_or_default().or(tagged);
                // The VP8 and VP9 decoders read no tags, so what they add is a guess.
                if !matches!(codec, Some("video/x-vp8" | "video/x-vp9")) {
                    colorimetry = colorimetry.or(decoded.colorimetry());
                }
                let caps = format!("video/x-raw,colorimetry=(string){}", colorimetry.to_caps());
                // A decoder flags what it makes of frames whose references it lacks. ffmpeg leaves those out.
                let whole = "identity drop-buffer-flags=corrupted";
                format!("{start} ! video/x-raw ! {whole} ! capssetter caps=\"{caps}\" ! {CONVERT}")
            }
            _ => format!("{start} ! videoconvert"),
        }
    }
}

/// A command that turns the recorder's stream on stdin into a video on its stdout, of the kind that `name` says.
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

/// Whether `codec` takes a frame of `size`. The Orin Nano has NVIDIA's element and no encoder behind
/// it, and the other boards' encoders have a smallest and a largest size.
fn encodes(codec: &str, size: Size) -> bool {
    let Size { width, height } = size;
    let frame = format!("video/x-raw,format=RGBA,width={width},height={height}");
    let works =
        trial(launch(&format!("-q videotestsrc num-buffers=1 ! {frame} ! {codec} ! fakesink")), |_| false);
    if !works {
        let cause = match has_element("h264parse") {
            true => format!("is absent or does not take {size} pixels"),
            false => "needs `h264parse`, from `gstreamer1.0-plugins-bad`".to_owned(),
        };
        note(format!("NVIDIA's encoder {cause}, so the CPU encodes"));
    }
    works
}
