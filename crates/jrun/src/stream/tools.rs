//! The command lines for GStreamer and ffmpeg.
//!
//! GStreamer pads rows to four bytes, and NVIDIA's converter has no 3-byte format. So frames cross
//! its pipes as 4-byte pixels, which need no padding. File names stay out of its pipeline text.

use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, Stdio};

use report::{Result, ensure, error};
use vision::card::Size;

use super::child;
use super::source::{Capture, Rate, Source, Tool};
use crate::batch::inputs::has_ending;

/// The endings of the videos that can be written.
pub const CONTAINERS: [&str; 5] = ["mp4", "mov", "mkv", "avi", "webm"];
/// What starts the line in which `gst-launch-1.0 -v` gives the frames' format.
pub const CAPS: &str = "GstFdSink:frames.GstPad:sink: caps = ";

impl Tool {
    pub fn program(self) -> &'static str {
        if self == Self::Ffmpeg { "ffmpeg" } else { "gst-launch-1.0" }
    }

    fn is_installed(self) -> bool {
        std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
            .any(|folder| folder.join(self.program()).is_file())
    }

    /// The tool for `source`: the one `asked` for, or the one with hardware codecs.
    pub fn choose(asked: Option<Self>, source: &Source) -> Result<Self> {
        let only_gstreamer = matches!(source, Source::Csi(_) | Source::Pipeline(_));
        ensure!(
            !only_gstreamer || asked != Some(Self::Ffmpeg),
            Usage,
            "only GStreamer can read `{}`",
            source.name()
        );
        let tool = asked.unwrap_or_else(|| {
            let gstreamer = only_gstreamer || !Self::Ffmpeg.is_installed() || has_element("nvvidconv");
            if gstreamer { Self::Gstreamer } else { Self::Ffmpeg }
        });
        let packages =
            if tool == Self::Ffmpeg { "ffmpeg" } else { "gstreamer1.0-tools gstreamer1.0-plugins-good" };
        let missing = || {
            error!(Unavailable, "video needs `{}`, which is not installed", tool.program())
                .hint(format!("run `sudo apt-get install {packages}`"))
        };
        tool.is_installed().then_some(tool).ok_or_else(missing)
    }
}

fn has_element(name: &str) -> bool {
    Command::new("gst-inspect-1.0")
        .args(["--exists", name])
        .output()
        .is_ok_and(|output| output.status.success())
}

/// Keeps ffmpeg from taking a name for an option or a protocol.
fn ffmpeg_path(path: &Path) -> OsString {
    OsString::from_iter(["file:".as_ref(), path.as_os_str()])
}

/// The frame rate of a video file, as ffprobe gives it.
pub fn probe_rate(path: &Path) -> Option<Rate> {
    let mut command = Command::new("ffprobe");
    command.args(
        "-v quiet -select_streams v:0 -show_entries stream=avg_frame_rate,r_frame_rate -of default=nw=1:nk=1"
            .split(' '),
    );
    let output = command.arg(ffmpeg_path(path)).output().ok()?;
    String::from_utf8_lossy(&output.stdout).lines().rev().find_map(|line| Rate::parse(line).ok())
}

/// A command that gives the frames of `source`: from ffmpeg as PPM, from GStreamer as bare RGBA.
pub fn decoder(tool: Tool, source: &Source, capture: &Capture, upright: bool) -> Result<Command> {
    let mut command = child::command(tool.program());
    command.stdin(Stdio::null());
    if let Source::File(path) | Source::Camera(path) = source {
        let hint = if source.is_live() {
            "`ls /dev/video*` lists the cameras; using one takes the group `video`"
        } else {
            "check the video's path"
        };
        let file = fs_err::File::open(path).map_err(|cause| error!(Input, "{cause}").hint(hint))?;
        if tool == Tool::Gstreamer && !source.is_live() {
            command.stdin(file.into_file());
        }
    }
    if tool == Tool::Gstreamer {
        // As one word, its spaces would be escaped; quoted parts come together again.
        command.arg("-v").args(pipeline(source, capture, has_element("nvvidconv")).split(' '));
        return Ok(command);
    }
    command.args(["-nostdin", "-v", "error"]).args((!upright).then_some("-noautorotate"));
    match source {
        Source::Camera(path) => {
            command.args(capture.frame.iter().flat_map(|size| ["-video_size".into(), size.to_string()]));
            command.args(capture.fps.iter().flat_map(|rate| ["-framerate".into(), rate.to_string()]));
            command.args(["-f", "v4l2", "-i"]).arg(path)
        }
        Source::Rtsp(address) => {
            command.args(["-rtsp_transport", "tcp", "-analyzeduration", "500000", "-i", address])
        }
        Source::File(path) => command.arg("-i").arg(ffmpeg_path(path)),
        Source::Csi(_) | Source::Pipeline(_) | Source::Stdin => {
            unreachable!("ffmpeg is never chosen to read these")
        }
    };
    command.args("-map 0:v:0 -vsync 0 -f image2pipe -c:v ppm -pix_fmt rgb24 pipe:3".split(' '));
    Ok(command)
}

fn pipeline(source: &Source, capture: &Capture, tegra: bool) -> String {
    let size = |size: Size| format!(",width={},height={}", size.width, size.height);
    let rate = |rate: Rate| format!(",framerate={rate}");
    // A decoder's frames may or may not be in NVIDIA's memory, and `nvvidconv` wants one side there.
    let convert = if tegra { "nvvidconv ! video/x-raw(memory:NVMM) ! nvvidconv" } else { "videoconvert" };
    let start = match source {
        Source::File(_) | Source::Stdin => format!("filesrc location=/dev/stdin ! decodebin ! {convert}"),
        Source::Camera(path) => {
            let wanted =
                capture.frame.map(size).unwrap_or_default() + &capture.fps.map(rate).unwrap_or_default();
            format!("v4l2src device=\"{}\" ! video/x-raw{wanted} ! videoconvert", path.display())
        }
        Source::Csi(sensor) => {
            let wanted = size(capture.frame.unwrap_or(Size { width: 1280, height: 720 }))
                + &rate(capture.fps.unwrap_or(Rate::USUAL));
            format!("nvarguscamerasrc sensor-id={sensor} ! video/x-raw(memory:NVMM){wanted} ! nvvidconv")
        }
        Source::Rtsp(address) => format!(
            "rtspsrc location=\"{address}\" protocols=tcp latency=200 ! application/x-rtp,media=video ! decodebin ! {convert}"
        ),
        Source::Pipeline(start) => format!("{start} ! videoconvert"),
    };
    format!("{start} ! video/x-raw,format=RGBA ! fdsink name=frames fd=3 sync=false")
}

/// The size and rate in a line of GStreamer's caps.
pub fn parse_caps(caps: &str) -> Option<(Size, Option<Rate>)> {
    let caps = caps.replace('\\', "");
    let field = |name: &str| {
        let value = caps.split_once(&format!(" {name}=("))?.1.split_once(')')?.1;
        value.split(|c: char| !c.is_ascii_digit() && c != '/').next()
    };
    let size = format!("{}x{}", field("width")?, field("height")?).parse().ok()?;
    Some((size, field("framerate").and_then(|rate| Rate::parse(rate).ok())))
}

/// A command that turns RGBx frames on its stdin into the video `path`, whose name is plain.
pub fn encoder(tool: Tool, path: &Path, size: Size, rate: Rate) -> Command {
    let (mut command, name) =
        (child::command(tool.program()), path.file_name().unwrap_or_default().display());
    let webm = has_ending(path, &["webm"]);
    let words = if tool == Tool::Ffmpeg {
        let codec = if webm { "-c:v libvpx -deadline realtime -b:v 4M" } else { "-q:v 3 -preset veryfast" };
        format!(
            "-v error -y -f rawvideo -pix_fmt rgb0 -video_size {size} -framerate {rate} -i pipe:0 {codec} -pix_fmt yuv420p file:{name}"
        )
    } else {
        let planar = "videoconvert ! video/x-raw,format=I420";
        let codec = match () {
            () if webm => format!("{planar} ! vp8enc deadline=1 target-bitrate=4000000"),
            // The Orin Nano has the element, and no encoder behind it.
            () if has_element("nvv4l2h264enc")
                && ["/dev/nvhost-msenc", "/dev/v4l2-nvenc"].iter().any(|node| Path::new(node).exists())
                && !is_orin_nano() =>
            {
                "nvvidconv ! video/x-raw(memory:NVMM),format=NV12 ! nvv4l2h264enc bitrate=8000000 ! h264parse"
                    .into()
            }
            () if has_element("x264enc") => format!("{planar} ! x264enc speed-preset=veryfast bitrate=8000"),
            () => format!("{planar} ! jpegenc"),
        };
        let muxers = [("webm", "webmmux"), ("mkv", "matroskamux"), ("avi", "avimux")];
        let muxer =
            muxers.iter().find(|(ending, _)| has_ending(path, &[ending])).map_or("qtmux", |(_, muxer)| muxer);
        let Size { width, height } = size;
        format!(
            "-q fdsrc fd=0 blocksize=1048576 ! rawvideoparse format=rgba width={width} height={height} framerate={rate} \
             ! {codec} ! {muxer} ! filesink location={name}"
        )
    };
    command.args(words.split(' ')).current_dir(path.parent().unwrap_or(Path::new("/")));
    command
}

fn is_orin_nano() -> bool {
    std::fs::read_to_string("/proc/device-tree/model").is_ok_and(|model| model.contains("Orin Nano"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn caps_are_read_plain_or_escaped() {
        let plain = "video/x-raw, width=(int)161, height=(int)90, framerate=(fraction)30000/1001, format=(string)RGBA";
        let expected = Some((Size { width: 161, height: 90 }, Rate::parse("30000/1001").ok()));
        assert_eq!(parse_caps(plain), expected);
        assert_eq!(parse_caps(&plain.replace(' ', "\\ ").replace('=', "\\=").replace(',', "\\,")), expected);
        assert_eq!(parse_caps(&plain.replace("30000/1001", "0/1")).unwrap().1, None);
        assert_eq!(parse_caps("NULL"), None);
    }

    #[test]
    fn a_camera_is_asked_for_the_size_and_rate() {
        let capture =
            Capture { frame: "640x480".parse().ok(), fps: Rate::parse("15/1").ok(), video_tool: None };
        let text = pipeline(&Source::Camera("/dev/video1".into()), &capture, true);
        assert!(
            text.starts_with(
                "v4l2src device=\"/dev/video1\" ! video/x-raw,width=640,height=480,framerate=15/1 !"
            ),
            "{text}"
        );
    }
}
