//! What an MP4, Matroska, AVI, FLV or MPEG-TS file says of its video.
//!
//! GStreamer and ffmpeg disagree on rotation and colour tags, and so do their versions. Most demuxers also
//! mistake a truncated or damaged file for a short one. So these facts are read here, once for both tools.

mod avi;
mod flv;
mod matroska;
mod mp4;
mod transport;

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use image::metadata::Orientation;

use super::color_tags::ColorTags;
use super::ebml::big_endian;

/// How the frames are to be shown.
#[derive(Clone, Copy)]
pub struct Tags {
    pub orientation: Orientation,
    pub colorimetry: ColorTags,
}

impl Default for Tags {
    fn default() -> Self {
        Self { orientation: Orientation::NoTransforms, colorimetry: ColorTags::default() }
    }
}

/// Whether a file's container structure is intact from its start to its end.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Structure {
    #[default]
    Whole,
    /// The file ends before its own headers say that it does.
    Cut,
    /// Something else stands where a header should.
    Broken,
}

/// The result of scanning a whole file.
#[derive(Default)]
pub struct Scan {
    pub structure: Structure,
    /// How many frames a decoder should give. Unless the structure is whole, this is an estimate.
    pub frames: Option<u64>,
    /// The median time from one frame to the next.
    pub step: Option<Duration>,
}

/// The tags of the first video track, if `path` is a plain file in a format known here.
pub fn tags(path: &Path) -> Option<Tags> {
    let file = Reader::open(path)?;
    match file.format()? {
        Format::Avi => Some(Tags::default()),
        Format::Matroska => Some(matroska::tags(&file)),
        Format::Mp4 => mp4::tags(&file),
        Format::Flv | Format::Transport(_) => None,
    }
}

/// Checks the structure of the file at `path`, and counts its frames, which takes a small read for each.
/// `None` unless it is a plain file in a format known here.
pub fn scan(path: &Path) -> Option<Scan> {
    let file = Reader::open(path)?;
    Some(match file.format()? {
        Format::Avi => avi::scan(&file),
        Format::Matroska => matroska::scan(&file),
        Format::Mp4 => mp4::scan(&file),
        Format::Flv => flv::scan(&file),
        Format::Transport(spacing) => transport::scan(&file, spacing),
    })
}

enum Format {
    Avi,
    Matroska,
    Mp4,
    Flv,
    Transport(transport::Spacing),
}

/// An open video file and its length in bytes.
struct Reader {
    file: File,
    length: u64,
}

impl Reader {
    /// `None` if `path` cannot be opened or is no plain file. Reading a pipe here would take data from the decoder.
    fn open(path: &Path) -> Option<Self> {
        let length = path.metadata().ok().filter(|file| file.is_file())?.len();
        Some(Self { file: File::open(path).ok()?, length })
    }

    /// The container format that the file's first bytes show; `None` if it is not known here.
    fn format(&self) -> Option<Format> {
        let start = self.peek(0);
        match (&start[..4], &start[4..8], &start[8..12]) {
            (b"RIFF", _, b"AVI ") => Some(Format::Avi),
            ([0x1a, 0x45, 0xdf, 0xa3], ..) => Some(Format::Matroska),
            (_, b"ftyp" | b"moov" | b"mdat" | b"wide" | b"free", _) => Some(Format::Mp4),
            (b"FLV\x01", ..) => Some(Format::Flv),
            _ => transport::spacing(self).map(Format::Transport),
        }
    }

    /// The bytes at `offset`, with zeros for those past the end.
    fn peek(&self, offset: u64) -> [u8; 16] {
        let mut bytes = [0; 16];
        let _ = self.file.read_at(&mut bytes, offset);
        bytes
    }
}

/// The frames of a track, as its container lists them.
#[derive(Default)]
struct Timeline {
    /// When each frame is shown, in the track's ticks.
    times: Vec<i64>,
    /// The time of the first key frame.
    first_key: Option<i64>,
}

impl Timeline {
    /// More than three days at 30 frames a second. Further frames are not counted.
    const MOST_FRAMES: usize = 1 << 23;

    /// Adds the next frame in decoding order. It is shown at `time`, and `key` says whether it is a key frame.
    /// A file that was cut from a longer one may have frames before its first key frame. Those cannot be decoded.
    fn add(&mut self, time: i64, key: bool) {
        self.first_key = self.first_key.or(key.then_some(time));
        if self.first_key.is_some_and(|first| time >= first) && self.times.len() < Self::MOST_FRAMES {
            self.times.push(time);
        }
    }

    /// Counts the frames whose times lie in `shown`, and finds their median spacing. `tick` is the seconds in a tick.
    fn scan(mut self, structure: Structure, shown: std::ops::Range<i64>, tick: f64) -> Scan {
        self.times.retain(|time| shown.contains(time));
        self.times.sort_unstable();
        self.times.dedup();
        let mut steps: Vec<_> = self.times.windows(2).map(|pair| pair[1].abs_diff(pair[0])).collect();
        steps.sort_unstable();
        let step = steps.get(steps.len() / 2);
        Scan {
            structure,
            frames: Some(self.times.len() as u64),
            step: step.and_then(|&step| Duration::try_from_secs_f64(step as f64 * tick).ok()),
        }
    }
}

/// The rotation or flip that is nearest to the display matrix which moves the pixel (x, y) to (ax + cy, bx + dy).
fn orientation([a, b, c, d]: [f64; 4]) -> Orientation {
    if a.abs() >= b.abs() {
        match (a < 0.0, d < 0.0) {
            (false, false) => Orientation::NoTransforms,
            (true, false) => Orientation::FlipHorizontal,
            (false, true) => Orientation::FlipVertical,
            (true, true) => Orientation::Rotate180,
        }
    } else {
        match (b < 0.0, c < 0.0) {
            (false, true) => Orientation::Rotate90,
            (true, false) => Orientation::Rotate270,
            (false, false) => Orientation::Rotate90FlipH,
            (true, true) => Orientation::Rotate270FlipH,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn altered_headers_never_panic() {
        let mut random = fastrand::Rng::with_seed(1);
        let file = tempfile::NamedTempFile::new().unwrap();
        for name in ["phone.mov", "vfr.webm", "zeroed.avi"] {
            let whole = std::fs::read(testkit::checkout("tests/data/fixtures/video").join(name)).unwrap();
            let mut counted = 0;
            for _ in 0..testkit::rounds(500, 50_000) {
                let mut bytes = whole.clone();
                for _ in 0..4 {
                    // The headers lie at the two ends.
                    let from_end = random.usize(..900);
                    let at = if random.bool() { from_end } else { bytes.len() - 8 - from_end };
                    let value = [0, 1, 0x7f, 0x80, 0xff, random.u8(..)][random.usize(..6)];
                    bytes[at..][..random.usize(1..=8)].fill(value);
                }
                std::fs::write(file.path(), bytes).unwrap();
                tags(file.path());
                counted += usize::from(scan(file.path()).is_some_and(|scan| scan.frames.is_some()));
            }
            assert!(counted > 100, "{name} was hardly read");
        }
    }
}
