//! The pipeline that gives a source's frames. File names stay out of its text.
//!
//! A software decoder's frames stay in their own YUV. NVIDIA's decoder marks each surface with the stream's range
//! and matrix, but in ordinary memory `nvvidconv` knows only BT.601 in the limited range. So its frames stay NV12
//! where they are known to be that, and otherwise its hardware makes RGBA of them.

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
/// The codecs whose caps tell of their colours, and whose packets a clip can be cut from.
const CODED: &str = "video/x-h264;video/x-h265;video/x-vp8;video/x-vp9;video/x-av1;image/jpeg";
const OUT_OF_NVMM_AS_NV12: &str =
    "nvvidconv ! video/x-raw,format=NV12 ! capssetter caps=\"video/x-raw,colorimetry=(string)bt601\"";
const OUT_OF_NVMM_AS_RGBA: &str = "nvvidconv ! video/x-raw,format=RGBA";

/// What decides a source's pipeline.
pub struct Decoder<'a> {
    /// The `jrun` that plays trial pipelines.
    pub runner: &'a Path,
    pub capture: &'a Capture,
    /// For a file, the path that the child reads it by, and what its container says of its colours.
    pub file: Option<(String, ColorTags)>,
    /// Where the source's own packets are to go as Matroska, if they are wanted.
    pub packets: Option<String>,
}

/// The end of a pipeline. It converts only the formats that the runner cannot read.
fn conversion() -> String {
    format!("videoconvert dither=none ! {}", raw_caps())
}

/// The elements after `decodebin` for a source that can be opened only once, and so cannot be probed.
fn unprobed() -> String {
    if has_element("nvvidconv") {
        // A decoder's frames may or may not be in NVIDIA's memory, and `nvvidconv` wants one side there.
        format!("nvvidconv ! video/x-raw(memory:NVMM) ! {OUT_OF_NVMM_AS_RGBA}")
    } else {
        // The first choice labels YUV that has no colour tags, and the second lets the rest by.
        format!("video/x-raw,format=I420,colorimetry=bt601;video/x-raw ! {}", conversion())
    }
}

impl Decoder<'_> {
    /// The pipeline for `source`. It writes coded packets only if its `others` is not empty.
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

    /// The branch that takes the coded stream from `start` to [`Self::packets`]; empty if those are not wanted.
    fn packet_branch(&self, start: &str) -> String {
        let branch = |path: &String| {
            format!(
                "{start} ! decodebin caps=\"{CODED};audio/x-raw\" ! {CODED} ! parsebin ! matroskamux streamable=true \
                 ! filesink location={path} buffer-mode=unbuffered sync=false async=false"
            )
        };
        self.packets.as_ref().map(branch).unwrap_or_default()
    }

    /// The caps of the first sample that `elements` give, if they give one.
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
    /// Before 1.24, `v4l2src` takes the largest mode, which on a USB camera gives 2 to 5 frames a second.
    /// So fast modes are tried first, unless the user has chosen a rate. Large ones are fast only as Motion JPEG.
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

    /// The pipeline for the video at `path`, which the element `file` reads.
    ///
    /// NVIDIA's decoder claims all H.264 and H.265, also the profiles that it cannot decode, and `decodebin` then
    /// tries no other. So if a frame does not come through, the software decoder is named.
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
            // NVIDIA's JPEG decoders take only some kinds, and do not document the range that they mark.
            Some(decoded) if decoded.media == "image/jpeg" => {
                format!("{start} caps=image/jpeg ! jpegdec ! {}", conversion())
            }
            // The caps of an old parser say nothing of the stream's own tags, so only a stated BT.601 counts.
            Some(decoded)
                if decoded.is_in_nvmm
                    && tags.matrix.is_some()
                    && tags.colorimetry() == Colorimetry::default() =>
            {
                format!("{start} ! {OUT_OF_NVMM_AS_NV12}")
            }
            Some(decoded) if decoded.is_in_nvmm => format!("{start} ! {OUT_OF_NVMM_AS_RGBA}"),
            Some(decoded) if decoded.is_yuv() => {
                // The VP8 and VP9 decoders read no tags, so what they add is a guess.
                let tags = if ["video/x-vp8", "video/x-vp9"].contains(&codec) {
                    tags
                } else {
                    tags.or(decoded.tags())
                };
                let caps = format!("video/x-raw,colorimetry=(string){}", tags.to_caps());
                // A decoder flags what it makes of frames whose references it lacks. ffmpeg leaves those out.
                let whole = "identity drop-buffer-flags=corrupted";
                format!("{start} ! video/x-raw ! {whole} ! capssetter caps=\"{caps}\" ! {}", conversion())
            }
            _ => format!("{start} ! {}", conversion()),
        };
        Pipeline {
            others: coded.as_ref().map(|_| self.packet_branch(file)).unwrap_or_default(),
            ..frames.into()
        }
    }
}
