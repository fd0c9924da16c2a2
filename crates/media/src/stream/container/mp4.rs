//! MP4 and QuickTime: nested boxes, each with a size and a 4-letter name.

use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::{Reader, Scan, Structure, Tags, Timeline, big_endian, orientation};
use crate::stream::color_tags::{ColorTags, matrix_of_h273};

/// The largest index box (`moov` or `moof`) that is read into memory, in bytes.
const LARGEST_BOX: u64 = 1 << 27;

/// The content of a box.
#[derive(Clone, Copy)]
struct Atom<'a>(&'a [u8]);

impl<'a> Atom<'a> {
    /// The content of each box with this `name` that lies directly in this box.
    fn children(self, name: &str) -> impl Iterator<Item = Self> {
        let mut rest = self.0;
        let all = std::iter::from_fn(move || {
            let (child, after) = rest.split_at_checked(big_endian(rest.get(..4)?) as usize)?;
            rest = after;
            Some((child.get(4..8)?, Self(&child[8..])))
        });
        all.filter(move |(child_name, _)| *child_name == name.as_bytes()).map(|(_, child)| child)
    }

    /// The first box at a path such as `mdia/mdhd`.
    fn find(self, path: &str) -> Option<Self> {
        path.split('/').try_fold(self, |parent, name| parent.children(name).next())
    }

    /// The content after its first `bytes` bytes; empty if it has fewer.
    fn skip(self, bytes: usize) -> Self {
        Self(self.0.get(bytes..).unwrap_or_default())
    }

    /// The big-endian number of `width` bytes at the byte offset `at`; `None` past the box's end.
    fn number(self, at: usize, width: usize) -> Option<u64> {
        self.0.get(at..at + width).map(big_endian)
    }

    /// The 32-bit big-endian number at the byte offset `at`.
    fn word(self, at: usize) -> Option<u32> {
        self.number(at, 4).map(|word| word as u32)
    }

    /// The bytes in each of the box's time fields, which depend on its version.
    fn time_width(self) -> usize {
        if self.0.first() == Some(&1) { 8 } else { 4 }
    }

    /// The field after a header box's two dates: the timescale in `mvhd` and `mdhd`, or the track ID in `tkhd`.
    fn after_dates(self) -> Option<u32> {
        self.word(4 + 2 * self.time_width())
    }

    /// The rows, each of `width` bytes, of a table box. They follow the box's version and flags, and the row count.
    fn rows(self, width: usize) -> impl Iterator<Item = Self> {
        self.skip(8).0.chunks_exact(width).take(self.word(4).unwrap_or(0) as usize).map(Self)
    }

    /// Expands a run-length table of (count, value) rows into a value for each sample.
    fn runs(self) -> impl Iterator<Item = u32> {
        self.rows(8)
            .filter_map(|row| Some(std::iter::repeat_n(row.word(4)?, row.word(0)? as usize)))
            .flatten()
    }

    /// The four cells that rotate and flip, of the 3x3 display matrix at the byte offset `at`.
    fn matrix(self, at: usize) -> Option<[f64; 4]> {
        let cell = |offset| self.word(at + offset).map(|word| f64::from(word as i32));
        Some([cell(0)?, cell(4)?, cell(12)?, cell(16)?])
    }
}

/// What a file's top-level boxes show: whether the file is whole, and where its indexes are.
#[derive(Default)]
struct Layout {
    structure: Structure,
    /// The byte range of the content of the `moov` box, the main index.
    movie: Option<Range<u64>>,
    /// The byte range of the content of each `moof` box, the index of one fragment.
    fragments: Vec<Range<u64>>,
}

impl Layout {
    /// Walks the top-level boxes of `file`, up to its end or the first fault.
    fn of(file: &Reader) -> Self {
        let mut layout = Self::default();
        let mut at = 0;
        while at < file.length {
            let header = file.peek(at);
            // `start` is the header's length. Size 0 means "to the file's end", and 1 that a 64-bit size follows.
            let (start, size) = match big_endian(&header[..4]) {
                0 => (8, file.length - at),
                1 => (16, big_endian(&header[8..])),
                size => (8, size),
            };
            if size < start || !header[4..8].iter().all(u8::is_ascii_alphanumeric) {
                // Cameras put data of their own after the last box. Only fragments can be lost there.
                if !layout.fragments.is_empty() {
                    layout.structure = Structure::Broken;
                }
                break;
            }
            if size > file.length - at {
                layout.structure = Structure::Cut;
                break;
            }
            match &header[4..8] {
                b"moov" => layout.movie = Some(at + start..at + size),
                b"moof" => layout.fragments.push(at + start..at + size),
                _ => {}
            }
            at += size;
        }
        layout
    }
}

/// The bytes of `file` in the range `place`; `None` if they exceed `LARGEST_BOX` or cannot be read.
fn load(file: &Reader, place: &Range<u64>) -> Option<Vec<u8>> {
    let size = place.end - place.start;
    if size > LARGEST_BOX {
        return None;
    }
    let mut bytes = vec![0; size as usize];
    file.file.read_exact_at(&mut bytes, place.start).ok().map(|()| bytes)
}

/// The video tracks (`trak` boxes) in `movie`, which is the `moov` box.
fn videos(movie: Atom<'_>) -> impl Iterator<Item = Atom<'_>> {
    let is_video =
        |track: &Atom| track.find("mdia/hdlr").is_some_and(|kind| kind.skip(8).0.starts_with(b"vide"));
    movie.children("trak").filter(is_video)
}

/// The orientation and colour tags of the first video track; `None` if there is none, or its headers are damaged.
pub fn tags(file: &Reader) -> Option<Tags> {
    let bytes = load(file, &Layout::of(file).movie?)?;
    let movie = Atom(&bytes);
    let track = videos(movie).next()?;
    let track_header = track.find("tkhd")?;
    let movie_header = movie.find("mvhd")?;
    // The track and the movie each have a display matrix, and the orientation is their product.
    let [a, b, c, d] = track_header.matrix(28 + 3 * track_header.time_width())?;
    let [e, f, g, h] = movie_header.matrix(24 + 3 * movie_header.time_width())?;
    Some(Tags {
        orientation: orientation([a * e + b * g, a * f + b * h, c * e + d * g, c * f + d * h]),
        colorimetry: colorimetry(track).unwrap_or_default(),
    })
}

/// The colour tags in the `colr` box of `track`; `None` if it has none, or only an ICC profile.
fn colorimetry(track: Atom) -> Option<ColorTags> {
    // The table's header takes 8 bytes. The first sample description has 86 bytes of fields before its boxes.
    let colour = track.find("mdia/minf/stbl/stsd")?.skip(94).find("colr")?;
    let full_range = match colour.0.get(..4)? {
        b"nclx" => Some(colour.number(10, 1)? >= 0x80),
        b"nclc" => None,
        _ => return None,
    };
    Some(ColorTags { full_range, matrix: matrix_of_h273(colour.number(8, 2)?) })
}

/// Checks the file's top-level boxes, and counts the frames if its tables allow that.
pub fn scan(file: &Reader) -> Scan {
    let layout = Layout::of(file);
    count(file, &layout).unwrap_or(Scan { structure: layout.structure, ..Scan::default() })
}

/// Counts the frames of the only video track; `None` if its tables do not tell.
fn count(file: &Reader, layout: &Layout) -> Option<Scan> {
    let bytes = load(file, layout.movie.as_ref()?)?;
    let movie = Atom(&bytes);
    let [track] = videos(movie).collect::<Vec<_>>()[..] else { return None };
    let rate = track.find("mdia/mdhd")?.after_dates()?;
    let mut samples = Samples::default();
    samples.add_table(track.find("mdia/minf/stbl")?)?;
    if let Some(defaults) = movie.find("mvex") {
        // Each fragment lists only its own frames, so a damaged file does not tell how many frames it has lost.
        if layout.structure != Structure::Whole {
            return None;
        }
        let id = track.find("tkhd")?.after_dates();
        let defaults = defaults.children("trex").find(|defaults| defaults.word(4) == id)?;
        for place in &layout.fragments {
            let bytes = load(file, place)?;
            for fragment in Atom(&bytes).children("traf") {
                if fragment.find("tfhd")?.word(4) == id {
                    samples.add_fragment(fragment, defaults)?;
                }
            }
        }
    }
    let shown = edit(track, rate, movie.find("mvhd")?.after_dates()?).unwrap_or(0..i64::MAX);
    Some(samples.timeline.scan(layout.structure, shown, 1.0 / f64::from(rate)))
}

/// The range of times that the track's edit list shows, if it has one. A trimmed file still holds frames outside it.
/// `rate` and `movie_rate` are the ticks a second of the track and of the movie. The result is in the track's ticks.
fn edit(track: Atom, rate: u32, movie_rate: u32) -> Option<Range<i64>> {
    let list = track.find("edts/elst")?;
    let width = list.time_width();
    // Skip empty edits, whose media time is -1.
    let row = list.rows(2 * width + 4).find(|row| row.0[width] < 0x80)?;
    let start = row.number(width, width)? as i64;
    let length = row.number(0, width)?.saturating_mul(rate.into()).checked_div(movie_rate.into())?;
    Some(start..if length == 0 { i64::MAX } else { start.saturating_add_unsigned(length) })
}

/// Collects the times of a track's frames, which MP4 calls samples.
#[derive(Default)]
struct Samples {
    timeline: Timeline,
    count: usize,
    /// The decoding time of the next sample.
    clock: i64,
}

impl Samples {
    /// Adds a sample that lasts `duration` ticks, and is shown `delay` ticks after it is decoded.
    /// `key` says whether it is a key frame. Gives `None` once there are too many samples to count.
    fn add(&mut self, duration: u32, delay: u32, key: bool) -> Option<()> {
        self.timeline.add(self.clock + i64::from(delay as i32), key);
        self.clock += i64::from(duration);
        self.count += 1;
        (self.count < Timeline::MOST_FRAMES).then_some(())
    }

    /// Adds the frames that a sample table (`stbl`) lists. `None` if it is damaged, or lists too many.
    fn add_table(&mut self, table: Atom) -> Option<()> {
        let first_key = table.find("stss").and_then(|keys| keys.rows(4).next()?.word(0)).unwrap_or(1);
        let mut delays = table.find("ctts").into_iter().flat_map(Atom::runs);
        let numbers = 1..=table.find("stsz")?.word(8)?;
        numbers.zip(table.find("stts")?.runs()).try_for_each(|(number, duration)| {
            self.add(duration, delays.next().unwrap_or(0), number == first_key)
        })
    }

    /// Adds the frames of a track fragment (`traf`), whose `defaults` are the track's `trex` box.
    /// `None` if the fragment is damaged, or lists too many.
    fn add_fragment(&mut self, fragment: Atom, defaults: Atom) -> Option<()> {
        /// The sample flag `sample_is_non_sync_sample`.
        const NOT_KEY: u32 = 0x1_0000;
        let mut header = Fields::of(fragment.find("tfhd")?)?;
        // The data's offset takes two words; then come the description, duration, size and flags.
        let [.., usual_duration, _, usual_flags] =
            [0x1, 0x1, 0x2, 0x8, 0x10, 0x20].map(|flag| header.next(flag));
        for run in fragment.children("trun") {
            let mut fields = Fields::of(run)?;
            // The optional fields of a run are the data's offset and the first sample's flags.
            let [_, mut first_flags] = [0x1, 0x4].map(|flag| fields.next(flag));
            for _ in 0..run.word(4)? {
                // The optional fields of a sample are its duration, size, flags and composition delay.
                let [duration, _, flags, delay] = [0x100, 0x200, 0x400, 0x800].map(|flag| fields.next(flag));
                let duration = duration.or(usual_duration).or(defaults.word(12))?;
                let flags = first_flags.take().or(flags).or(usual_flags).or(defaults.word(20))?;
                self.add(duration, delay.unwrap_or(0), flags & NOT_KEY == 0)?;
            }
        }
        Some(())
    }
}

/// The optional 32-bit fields of a `tfhd` or `trun` box. Each is present only if its bit is set in the box's flags.
struct Fields<'a> {
    flags: u32,
    rest: Atom<'a>,
}

impl<'a> Fields<'a> {
    /// Reads the box's flags, and skips the one field that is always there: the track ID or the sample count.
    fn of(atom: Atom<'a>) -> Option<Self> {
        Some(Self { flags: atom.word(0)?, rest: atom.skip(8) })
    }

    /// Takes the next word if `flag` is set, since only then is that field present.
    fn next(&mut self, flag: u32) -> Option<u32> {
        if self.flags & flag == 0 {
            return None;
        }
        let word = self.rest.word(0)?;
        self.rest = self.rest.skip(4);
        Some(word)
    }
}
