//! Builds the GStreamer pipeline that decodes a source. File names stay out of its text, so they need no quoting.
//!
//! A software decoder's frames keep their own YUV format. NVIDIA's decoder gives frames in its own memory, NVMM,
//! which `nvvidconv` must copy out. In ordinary memory, that element knows only BT.601 in the limited range.
//! So frames that are known to be such leave NVMM as NV12, and the hardware converts all others to RGBA.

use std::path::Path;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use report::{interrupt, note};
use vision::Colorimetry;
use vision::card::Size;

use super::{TRIAL, has_element};
use crate::source::{Capture, Rate, Source};
use crate::stream::appsink::{Caps, Pipeline, Player, raw_caps};
use crate::stream::color_tags::ColorTags;

/// The caps at which the probe of a file stops `decodebin`.
/// They include JPEG, which NVIDIA's decoder accepts but by default cannot decode as a video.
const DECODED: &str = "video/x-raw(ANY);image/jpeg";
/// The caps of the compressed formats that state their colours, and whose packets a clip can be cut from.
const CODED: &str = "video/x-h264;video/x-h265;video/x-vp8;video/x-vp9;video/x-av1;image/jpeg";
const OUT_OF_NVMM_AS_NV12: &str =
    "nvvidconv ! video/x-raw,format=NV12 ! capssetter caps=\"video/x-raw,colorimetry=(string)bt601\"";
const OUT_OF_NVMM_AS_RGBA: &str = "nvvidconv ! video/x-raw,format=RGBA";

/// The settings from which a source's decoding pipeline is built.
pub struct Decoder<'a> {
    /// The `jrun` that plays trial pipelines.
    pub runner: &'a Path,
    pub capture: &'a Capture,
    /// For a file, the path that the child reads it by, and the colour tags of its container.
    pub file: Option<(String, ColorTags)>,
    /// The path to which the source's compressed packets are written as Matroska, if they are wanted for clips.
    pub packets: Option<String>,
}

/// The last elements of a pipeline. They convert a frame only if the runner cannot read its pixel format.
fn conversion() -> String {
    format!("videoconvert dither=none ! {}", raw_caps())
}

/// The elements after `decodebin` for a source that can be opened only once, and so cannot be probed.
fn unprobed() -> String {
    if has_element("nvvidconv") {
        // A decoder's frames may or may not be in NVIDIA's memory, and `nvvidconv` wants one side there.
        format!("nvvidconv ! video/x-raw(memory:NVMM) ! {OUT_OF_NVMM_AS_RGBA}")
    } else {
        // The first caps label untagged YUV as BT.601, and the second caps let all other frames through.
        format!("video/x-raw,format=I420,colorimetry=bt601;video/x-raw ! {}", conversion())
    }
}

impl Decoder<'_> {
    /// The pipeline that decodes `source`. Its `others` is the branch that copies the packets, or else is empty.
    pub fn pipeline(&self, source: &Source) -> Pipeline {
        let Capture { frame, fps, .. } = *self.capture;
        let size = |size: Size| format!(",width={},height={}", size.width, size.height);
        let rate = |rate: Rate| format!(",framerate={rate}");
        let (path, tags) = self.file.clone().unwrap_or_default();
        let file = format!("filesrc location={path}");
        match source {
            Source::File(path) if path.is_file() => self.file(path, &file, tags),
            Source::File(_) | Source::Stdin => format!("{file} ! decodebin ! {}", unprobed()).into(),
            Source::Camera(path) => self
                .webcam(path, &(frame.map(size).unwrap_or_default() + &fps.map(rate).unwrap_or_default()))
                .into(),
            Source::Csi(sensor) => {
                let wanted = size(frame.unwrap_or(Size { width: 1280, height: 720 }))
                    + &rate(fps.unwrap_or(Rate::USUAL));
                format!("nvarguscamerasrc sensor-id={sensor} ! video/x-raw(memory:NVMM){wanted} ! {OUT_OF_NVMM_AS_NV12}").into()
            }
            Source::Rtsp(address) => {
                let camera = format!(
                    "rtspsrc location=\"{address}\" protocols=tcp latency=200 ! application/x-rtp,media=video"
                );
                let tee = if self.packets.is_some() { " ! tee name=packets ! queue" } else { "" };
                let frames = format!("{camera}{tee} ! decodebin ! {}", unprobed());
                Pipeline { others: self.packet_branch("packets. ! queue"), ..frames.into() }
            }
            Source::Pipeline(start) => Pipeline {
                needs_display: start.contains("ximagesrc") || start.contains("sink"),
                ..format!("{start} ! {}", conversion()).into()
            },
        }
    }

    /// The branch that writes the compressed stream from the elements `start` to [`Self::packets`].
    /// It is empty if the packets are not wanted.
    fn packet_branch(&self, start: &str) -> String {
        let branch = |path: &String| {
            format!(
                "{start} ! decodebin caps=\"{CODED};audio/x-raw\" ! {CODED} ! parsebin ! matroskamux streamable=true \
                 ! filesink location={path} buffer-mode=unbuffered sync=false async=false"
            )
        };
        self.packets.as_ref().map(branch).unwrap_or_default()
    }

    /// Plays `elements` in a child process, and gives the caps of the first sample; `None` if none comes in time.
    fn probe(&self, elements: String) -> Option<Caps> {
        let (mut player, _child) = Player::start(self.runner, &elements.into(), false, Vec::new()).ok()?;
        let (sender, receiver) = channel();
        std::thread::spawn(move || sender.send(player.caps()));
        let start = Instant::now();
        while start.elapsed() < TRIAL && !interrupt::asked() {
            match receiver.recv_timeout(Duration::from_millis(100)) {
                Err(RecvTimeoutError::Timeout) => {}
                other => return other.ok().flatten(),
            }
        }
        None
    }

    /// The pipeline for a Video4Linux device, in a mode with the `wanted` caps.
    ///
    /// Before GStreamer 1.24, `v4l2src` takes the largest mode, which on a USB camera gives 2 to 5 frames a second.
    /// So modes of 25 frames a second or more are tried first, unless the user has chosen a rate.
    /// Motion JPEG is tried after raw video, since large modes are fast only when compressed.
    fn webcam(&self, path: &Path, wanted: &str) -> String {
        let forms = [("video/x-raw", ""), ("image/jpeg", "jpegdec ! ")];
        let rates = if self.capture.fps.is_some() { &[""][..] } else { &[",framerate=[25/1,1000/1]", ""] };
        let device = format!("v4l2src device=\"{}\"", path.display());
        for (rate, (media, decoder)) in rates.iter().flat_map(|rate| forms.map(|form| (rate, form))) {
            let start = format!("{device} ! {media}{wanted}{rate}");
            if let Some(mode) = self.probe(start.clone()) {
                note(format!("`{}` gives {}", path.display(), mode.describe()));
                return format!("{start} ! {decoder}{}", conversion());
            }
        }
        // No mode worked. Run the plain pipeline anyway, so that its error reaches the user.
        format!("{device} ! video/x-raw{wanted} ! {}", conversion())
    }

    /// The pipeline for the video at `path`, which the element `file` reads. `tagged` are its container's colour tags.
    ///
    /// NVIDIA's decoder claims all H.264 and H.265, even the profiles that it cannot decode, and `decodebin` then
    /// tries no other. So if a trial gives no frame, the pipeline names the software decoder explicitly.
    fn file(&self, path: &Path, file: &str, tagged: ColorTags) -> Pipeline {
        let coded = self.probe(format!("{file} ! parsebin ! {CODED}"));
        let codec = coded.as_ref().map_or("", |caps| &caps.media);
        let mut start = format!("{file} ! decodebin");
        let mut decoded = self.probe(format!("{start} caps=\"{DECODED};audio/x-raw\" ! {DECODED}"));
        if let (None, Some(codec @ ("h264" | "h265"))) = (&decoded, codec.strip_prefix("video/x-")) {
            let software = format!("{start} caps=video/x-{codec} ! {codec}parse ! avdec_{codec}");
            decoded = self.probe(software.clone());
            if decoded.is_some() {
                note(format!("NVIDIA's decoder does not take `{}`, so the CPU decodes it", path.display()));
                start = software;
            }
        }
        let tags = coded.as_ref().map(Caps::tags).unwrap_or_default().or(tagged);
        let frames = match decoded {
            // Decode JPEG in software. NVIDIA's decoders take only some kinds, and their colour range is undocumented.
            Some(decoded) if decoded.media == "image/jpeg" => {
                format!("{start} caps=image/jpeg ! jpegdec ! {}", conversion())
            }
            // NV12 is right only for BT.601. Old parsers hide the stream's tags, so a missing tag proves nothing.
            Some(decoded)
                if decoded.is_in_nvmm
                    && tags.matrix.is_some()
                    && tags.colorimetry() == Colorimetry::default() =>
            {
                format!("{start} ! {OUT_OF_NVMM_AS_NV12}")
            }
            Some(decoded) if decoded.is_in_nvmm => format!("{start} ! {OUT_OF_NVMM_AS_RGBA}"),
            Some(decoded) if decoded.is_yuv() => {
                // The VP8 and VP9 decoders read no colour tags, so the tags on their output are only a guess.
                let tags = if ["video/x-vp8", "video/x-vp9"].contains(&codec) {
                    tags
                } else {
                    tags.or(decoded.tags())
                };
                let caps = format!("video/x-raw,colorimetry=(string){}", tags.to_caps());
                // Drop the frames that were decoded without their reference frames, as ffmpeg does.
                let whole = "identity drop-buffer-flags=corrupted";
                format!("{start} ! video/x-raw ! {whole} ! capssetter caps=\"{caps}\" ! {}", conversion())
            }
            _ => format!("{start} ! {}", conversion()),
        };
        Pipeline {
            others: if coded.is_some() { self.packet_branch(file) } else { String::new() },
            ..frames.into()
        }
    }
}
