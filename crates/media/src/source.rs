//! Parses the name of a video source, such as a file or a camera, and the flags that say how to read it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Args, ValueEnum};
use report::{Result, ensure, error, has_ending};
use vision::card::Size;

use crate::secret::{self, masked};

/// The file extensions that mark a video.
const VIDEOS: [&str; 17] = [
    "mp4", "m4v", "mov", "mkv", "webm", "avi", "ts", "mts", "mpg", "mpeg", "flv", "ogv", "wmv", "y4m",
    "h264", "h265", "mjpeg",
];

/// Where frames come from.
#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    /// A video file.
    File(PathBuf),
    /// A Video4Linux device.
    Camera(PathBuf),
    /// A sensor on a Jetson's camera connector.
    Csi(u32),
    /// A network camera's address.
    Rtsp(String),
    /// The first elements of a GStreamer pipeline, as the user wrote them after `gst:`.
    Pipeline(String),
    /// Raw frames on stdin.
    Stdin,
}

impl Source {
    /// The stream that `input` names, or `None` for a picture or a folder.
    pub fn parse(input: &Path) -> Result<Option<Self>> {
        let text = input.to_string_lossy();
        let is_camera_number = matches!(text.len(), 1 | 2) && text.bytes().all(|byte| byte.is_ascii_digit());
        Ok(Some(match text.split_once(':') {
            Some(("csi", rest)) => match rest.strip_prefix("//").and_then(|number| number.parse().ok()) {
                Some(sensor) => Self::Csi(sensor),
                None => {
                    return Err(error!(Usage, "`{text}` names no camera").hint("the first one is `csi://0`"));
                }
            },
            Some(("rtsp" | "rtsps", _)) => {
                let address = secret::with_encoded_login(&text);
                let plain = address.chars().all(|c| c.is_ascii_graphic() && !"\"\\".contains(c));
                ensure!(
                    plain,
                    Usage,
                    "write the spaces, quotes and other such letters of an RTSP address as %XX"
                );
                Self::Rtsp(address)
            }
            Some(("gst", pipeline)) if !input.exists() => Self::Pipeline(pipeline.to_owned()),
            Some((scheme, rest)) if rest.starts_with("//") && !input.exists() => {
                return Err(error!(Usage, "cannot read from `{}://`", masked(scheme))
                    .hint("use a file, /dev/videoN, csi://N, rtsp:// or gst:PIPELINE"));
            }
            // The usual error for a missing file would quote the password.
            _ if is_mistyped_address(&text) && !input.exists() => {
                return Err(error!(Usage, "an input looks like a camera's address, but is none")
                    .hint("write it as `rtsp://USER:PASSWORD@HOST/PATH`, or start a pipeline with `gst:`"));
            }
            _ if text == "-" => Self::Stdin,
            // OpenCV and Ultralytics name a camera by its number alone.
            _ if is_camera_number && !input.exists() => Self::Camera(format!("/dev/video{text}").into()),
            _ if text.starts_with("/dev/video") || text.starts_with("/dev/v4l/") => {
                Self::Camera(input.to_owned())
            }
            _ if has_ending(input, &VIDEOS) && !input.is_dir() => Self::File(input.to_owned()),
            _ => return Ok(None),
        }))
    }

    /// Parses the source that a library or socket client names in `text`. Stdin and pictures are refused.
    pub fn for_client(text: &str) -> Result<Self> {
        Self::parse(Path::new(text))?.filter(|source| *source != Self::Stdin).ok_or_else(|| {
            error!(Input, "`{}` is no video and no camera", masked(text))
                .hint("use a video file, /dev/videoN, csi://N, rtsp:// or gst:PIPELINE; a picture goes to `predict`")
        })
    }

    /// Whether the source's address or pipeline holds a secret, or names one.
    pub fn has_secret(&self) -> bool {
        matches!(self, Self::Rtsp(text) | Self::Pipeline(text) if secret::is_in(text))
    }

    /// Whether the source produces frames in real time, whether or not they are read.
    pub fn is_live(&self) -> bool {
        !matches!(self, Self::File(_) | Self::Stdin)
    }

    /// Whether the [`Capture`] flag of this name has an effect on the source.
    pub fn takes(&self, flag: &str) -> bool {
        match self {
            Self::Camera(_) | Self::Csi(_) | Self::Stdin => true,
            Self::File(_) => flag != "frame",
            Self::Rtsp(_) | Self::Pipeline(_) => flag == "video-tool",
        }
    }

    /// The source's name in answers and messages, with its secrets masked.
    pub fn name(&self) -> String {
        match self {
            Self::File(path) | Self::Camera(path) => path.to_string_lossy().into_owned(),
            Self::Csi(sensor) => format!("csi://{sensor}"),
            Self::Rtsp(address) => masked(address),
            Self::Pipeline(pipeline) => masked(&format!("gst:{pipeline}")),
            Self::Stdin => "-".into(),
        }
    }

    /// What the user can try when the source cannot be read.
    pub fn hint(&self) -> &'static str {
        match self {
            Self::File(_) => "check that it plays; `--video-tool` picks another decoder",
            Self::Camera(_) => {
                "check that nothing else uses it, and that `v4l2-ctl --list-formats-ext` lists `--frame` and `--fps`; \
                 a camera on a Jetson's ribbon connector gives raw Bayer there, so read it as `csi://0`"
            }
            Self::Csi(_) => {
                "check its cable, `--frame` and `--fps`; `sudo systemctl restart nvargus-daemon` frees a stuck camera"
            }
            Self::Rtsp(_) => "check the address, the login and the network",
            Self::Pipeline(_) => {
                "try the pipeline in `gst-launch-1.0`, with `! videoconvert ! fakesink` after it"
            }
            Self::Stdin => "check `--frame` and `--pixels` against what is sent; rows must have no padding",
        }
    }
}

/// Whether `text` has a login or a password, though it starts with no scheme that we know.
fn is_mistyped_address(text: &str) -> bool {
    secret::is_in(text) || text.rsplit_once('@').is_some_and(|(login, _)| login.contains(':'))
}

/// The program that decodes and encodes.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Tool {
    /// GStreamer, which has a Jetson's hardware codecs
    Gstreamer,
    /// ffmpeg
    Ffmpeg,
}

impl Tool {
    /// The name of the tool's executable.
    pub fn program(self) -> &'static str {
        if self == Self::Ffmpeg { "ffmpeg" } else { "gst-launch-1.0" }
    }
}

/// A frame rate, as a number of frames and the seconds that they last.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate(u32, u32);

impl Rate {
    /// The rate that is assumed for a source that states none.
    pub const USUAL: Self = Self(30, 1);

    /// The rate of `frames` in `seconds`; `None` unless it is from 0.001 to 1000 frames a second.
    pub fn new(frames: u32, seconds: u32) -> Option<Self> {
        (1e-3..=1e3).contains(&(f64::from(frames) / f64::from(seconds))).then_some(Self(frames, seconds))
    }

    /// Reads `30`, `12.5` or `30000/1001`.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let rate = match text.split_once('/') {
            Some((frames, seconds)) => frames.parse().ok().zip(seconds.parse().ok()),
            None => text.parse::<f64>().ok().map(|rate| ((1000.0 * rate).round() as u32, 1000)),
        };
        rate.and_then(|(frames, seconds)| Self::new(frames, seconds))
            .ok_or("write frames a second, up to 1000, such as 30 or 30000/1001")
    }

    /// How long this number of `frames` lasts.
    pub fn time(self, frames: u64) -> Duration {
        Duration::from_secs(frames.saturating_mul(self.1.into())) / self.0
    }
}

impl std::fmt::Display for Rate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.0, self.1)
    }
}

/// How to read a video or a camera.
#[derive(Args, Clone, Debug, Default)]
pub struct Capture {
    /// The size to ask a camera for, or that of raw frames on stdin
    #[arg(long, value_name = "WxH", help_heading = "Video and cameras")]
    pub frame: Option<Size>,
    /// The frame rate to ask a camera for, and that of the overlay video [default: the source's, or 30]
    #[arg(long, value_name = "RATE", value_parser = Rate::parse, help_heading = "Video and cameras")]
    pub fps: Option<Rate>,
    /// What decodes and encodes [default: GStreamer on a Jetson, else ffmpeg if it is there]
    #[arg(long, value_name = "TOOL", help_heading = "Video and cameras")]
    pub video_tool: Option<Tool>,
}

impl Capture {
    /// The command-line names of the flags.
    pub const FLAGS: [&str; 3] = ["frame", "fps", "video-tool"];

    /// Fails if a flag that was given would have no effect on any of `sources`.
    pub fn check_for(&self, sources: &[Source]) -> Result<()> {
        let mut given = Self::FLAGS.into_iter().zip([
            self.frame.is_some(),
            self.fps.is_some(),
            self.video_tool.is_some(),
        ]);
        let is_ignored = |flag: &str| !sources.iter().any(|source| source.takes(flag));
        if let Some((flag, _)) = given.find(|(flag, is_given)| *is_given && is_ignored(flag)) {
            let (input, hint) = match sources.first() {
                None => ("pictures".to_owned(), "leave it out: it is for videos and cameras"),
                Some(source) => (
                    format!("`{}`", source.name()),
                    "leave it out; a network camera is set in its own menu, and a `gst:` pipeline by its caps",
                ),
            };
            return Err(error!(Usage, "`--{flag}` has no effect on {input}").hint(hint));
        }
        // Argus, the CSI camera stack, truncates the rate by integer division.
        let has_csi = sources.iter().any(|source| matches!(source, Source::Csi(_)));
        if has_csi && self.fps.is_some_and(|Rate(frames, seconds)| !frames.is_multiple_of(seconds)) {
            return Err(error!(Usage, "a CSI camera takes only a whole number for `--fps`")
                .hint("round it, as to 30"));
        }
        Ok(())
    }
}
