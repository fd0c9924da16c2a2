//! The reading side of a feed: starts the decoder, and offers its frames from a thread of its own.

use std::fs::File;
use std::io::PipeWriter;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Instant, SystemTime};

use image::metadata::Orientation;
use report::{Result, error, locked};
use vision::card::Size;

use super::appsink::Player;
use super::buffer::{Layout, Pool};
use super::child::{self, Child};
use super::clock::{self, Clock};
use super::container::{self, Tags};
use super::format::Format;
use super::frames::{self, Decoded};
use super::losses::Tally;
use super::options::{FeedOptions, Frame};
use super::private::SecretSource;
use super::reel::Reel;
use super::{ffmpeg, gstreamer, tools};
use crate::source::{Source, Tool};

/// What the reading thread and the feed, which takes its frames, tell each other.
#[derive(Default)]
pub struct State {
    /// The frame that waits to be taken.
    pub frame: Option<Frame>,
    /// Whether a further frame has been decoded, and waits for `frame` to be taken.
    pub has_next: bool,
    /// Whether the feed waits for a frame.
    pub is_wanted: bool,
    /// How the reading thread ended; `None` while it runs.
    pub end: Option<Result<()>>,
    /// Whether the feed has been dropped, so that the reading thread should end.
    pub abandoned: bool,
    pub format: Format,
    pub decoded: Tally,
}

/// The [`State`] behind its lock, with the condition variable that signals each change of it.
#[derive(Default)]
pub struct Shared {
    pub state: Mutex<State>,
    pub changed: Condvar,
    /// Whether the decoder has reported damaged input.
    pub complained: AtomicBool,
}

impl Shared {
    /// Locks the state, and waits for as long as `must_wait` returns true for it.
    pub fn wait_while(&self, must_wait: impl FnMut(&mut State) -> bool) -> MutexGuard<'_, State> {
        self.changed.wait_while(locked(&self.state), must_wait).unwrap_or_else(PoisonError::into_inner)
    }
}

/// A decoder process, and the files and pipes that must stay open while it runs.
#[derive(Default)]
pub struct Decoding {
    pub child: Option<Child>,
    /// The buffer of recent video for clips, if any will be cut.
    pub reel: Option<Reel>,
    /// Where the child reads a source that has a secret.
    private: Option<SecretSource>,
    /// The video file, which the child opens through this process's descriptor.
    file: Option<File>,
    /// The pipe for the compressed packets, which the child opens through this process's descriptor.
    packets: Option<PipeWriter>,
}

impl Drop for Decoding {
    fn drop(&mut self) {
        self.reel.iter().for_each(Reel::close);
    }
}

/// Starts a source's decoder, and then moves its frames into `shared` on the reading thread.
pub struct Pump {
    pub shared: Arc<Shared>,
    pub source: Source,
    pub options: FeedOptions,
}

impl Pump {
    /// Starts the decoder that suits the source, and the reading thread. Dropping the result ends the decoder.
    pub fn start(self) -> Result<Decoding> {
        let FeedOptions { capture, upright, reel: span, .. } = self.options.clone();
        let is_live = self.source.is_live();
        let mut decoding = Decoding::default();
        if self.source == Source::Stdin {
            decoding.reel = span.map(|span| Reel::new(span, None, is_live));
            return self.start_on_stdin().map(|()| decoding);
        }
        decoding.private = SecretSource::of(&self.source)?;
        let tool = tools::choose(capture.video_tool, &self.source)?;
        tools::check_access(&self.source)?;
        let tags = if let Source::File(path) = &self.source { container::tags(path) } else { None };
        let orientation = match tags {
            Some(tags) if upright => tags.orientation,
            _ => Orientation::NoTransforms,
        };
        // Clips can reuse the coded packets only if the frames are neither rotated nor retimed.
        let packets_fit = capture.fps.is_none() && orientation == Orientation::NoTransforms;
        let (pipe, writer) = if span.is_some() && packets_fit {
            let (pipe, writer) = std::io::pipe()?;
            (Some(pipe), Some(writer))
        } else {
            (None, None)
        };
        let mut packets = writer.as_ref().map(child::path_of);
        decoding.packets = writer;
        decoding.child = Some(match tool {
            Tool::Ffmpeg => self.start_ffmpeg(decoding.private.as_ref(), tags, orientation, &mut packets),
            Tool::Gstreamer => self.start_gstreamer(&mut decoding, tags, orientation, &mut packets),
        }?);
        // The decoder has set `packets` to `None` if it cannot copy the coded stream.
        let pipe = if packets.is_some() { pipe } else { None };
        decoding.reel = span.map(|span| Reel::new(span, pipe, is_live));
        Ok(decoding)
    }

    /// Starts the thread that reads raw frames from stdin. They need no decoder.
    fn start_on_stdin(self) -> Result<()> {
        let size = self
            .options
            .capture
            .frame
            .ok_or_else(|| error!(Usage, "raw frames on stdin need `--frame WxH`"))?;
        let layout = Layout { format: self.options.pixels.format(), size, colorimetry: Default::default() };
        let decoded = |pixels| Decoded { pixels, time: None, format: Format::default(), skipped: 0 };
        let mut pool = Pool::default();
        std::thread::spawn(move || {
            self.run(false, || Ok(frames::raw(&mut std::io::stdin().lock(), layout, &mut pool)?.map(decoded)))
        });
        Ok(())
    }

    /// Starts ffmpeg, and the thread that reads its frames and applies `orientation` to them.
    /// If the container's `tags` could not be read here, ffmpeg applies any rotation tag itself.
    /// `packets` is the path for a copy of the compressed stream. It is set to `None` if there will be no copy.
    fn start_ffmpeg(
        self,
        private: Option<&SecretSource>,
        tags: Option<Tags>,
        orientation: Orientation,
        packets: &mut Option<String>,
    ) -> Result<Child> {
        let source = private.map_or(&self.source, |private| &private.source);
        let rotate = self.options.upright && tags.is_none();
        let (mut command, mut reader) =
            ffmpeg::decoder(source, private, &self.options.capture, rotate, packets)?;
        let (mut pipe, writer) = std::io::pipe()?;
        // A larger pipe buffer means fewer wake-ups for each frame. If this fails, the default size works too.
        let _ = rustix::pipe::fcntl_setpipe_size(&pipe, 1 << 20);
        command.stdout(writer);
        // The first and the latest frame size that ffmpeg has logged. It scales every frame to the first.
        let sizes = Arc::new(Mutex::new(None::<[Size; 2]>));
        let shared = self.shared.clone();
        let logged_sizes = sizes.clone();
        std::thread::spawn(move || {
            self.run(false, || {
                let frame = reader.next(&mut pipe)?;
                match *locked(&logged_sizes) {
                    Some([first, latest]) if first != latest => Err(frames::resized(first, latest)),
                    _ => frame.map(|frame| frame.oriented(orientation)).transpose(),
                }
            });
            // Drain the pipe, since a child that blocks in a write could not close its camera.
            let _ = std::io::copy(&mut pipe, &mut std::io::sink());
        });
        let on_line = move |line: &str| {
            if let Some(size) = ffmpeg::told_size(line) {
                locked(&sizes).get_or_insert([size; 2])[1] = size;
                return false;
            }
            shared.complained.fetch_or(ffmpeg::is_complaint(line), Relaxed);
            true
        };
        let secrets = private.map(|private| private.secrets.clone()).unwrap_or_default();
        Child::start_hiding(secrets, Tool::Ffmpeg.program(), command, on_line)?.tethered()
    }

    /// Starts the GStreamer child, and the thread that reads its frames and applies `orientation` to them.
    /// A video file is opened here, and kept open in `decoding`.
    /// `packets` is the path for a copy of the compressed stream. It is set to `None` if there will be no copy.
    fn start_gstreamer(
        self,
        decoding: &mut Decoding,
        tags: Option<Tags>,
        orientation: Orientation,
        packets: &mut Option<String>,
    ) -> Result<Child> {
        let FeedOptions { capture, runner, live, .. } = &self.options;
        if let Source::File(path) = &self.source {
            decoding.file = Some(fs_err::File::open(path)?.into_file());
        }
        let file =
            decoding.file.as_ref().map(|file| (child::path_of(file), tags.unwrap_or_default().colorimetry));
        let private = decoding.private.as_ref();
        let source = private.map_or(&self.source, |private| &private.source);
        let pipeline =
            gstreamer::Decoder { runner, capture, file, packets: packets.clone() }.pipeline(source);
        if pipeline.others.is_empty() {
            *packets = None;
        }
        let secrets = private.map(|private| private.secrets.clone()).unwrap_or_default();
        let child_drops = *live && self.source.is_live();
        let (mut player, child) = Player::start(runner, &pipeline, child_drops, secrets)?;
        std::thread::spawn(move || {
            self.run(child_drops, || player.next()?.map(|frame| frame.oriented(orientation)).transpose())
        });
        Ok(child)
    }

    /// The reading thread: hands each frame that `read` gives to the feed, until they end or the feed is dropped.
    /// `on_demand` says that the decoder drops late frames itself, so a frame is read only when the feed waits for one.
    fn run(&self, on_demand: bool, mut read: impl FnMut() -> Result<Option<Decoded>>) {
        let FeedOptions { live, .. } = self.options;
        let fps = self.options.capture.fps;
        let is_file = matches!(self.source, Source::File(_));
        let is_timed_by_arrival = self.source.is_live() || live && !is_file;
        // `--fps` sets the pace of a file or of stdin. A camera's frames keep the times that they have.
        let pace = if self.source.is_live() { None } else { fps };
        let mut clock = Clock::default();
        let mut first_came = None;
        let mut number = 0;
        let mut dropped = 0;
        let end = loop {
            drop(self.shared.wait_while(|state| on_demand && !state.is_wanted && !state.abandoned));
            let Decoded { pixels, time, format, skipped } = match read() {
                Ok(Some(decoded)) => decoded,
                other => break other.map(drop),
            };
            number += skipped;
            let source_position = clock.next(time, format.rate);
            let position = pace.map_or(source_position, |rate| rate.time(number));
            let came = is_timed_by_arrival.then(SystemTime::now);
            let moment = if is_timed_by_arrival { clock::since_start() } else { position };

            let mut state = locked(&self.shared.state);
            // A file that is played in real time holds each frame back until it is due.
            if live && is_file {
                let early = position.saturating_sub(first_came.get_or_insert_with(Instant::now).elapsed());
                let waited = self.shared.changed.wait_timeout_while(state, early, |state| !state.abandoned);
                state = waited.unwrap_or_else(PoisonError::into_inner).0;
            }
            state.has_next = true;
            drop(state);
            let mut state =
                self.shared.wait_while(|state| !live && state.frame.is_some() && !state.abandoned);
            if state.abandoned {
                return;
            }
            dropped += skipped + u64::from(state.frame.is_some());
            state.has_next = false;
            state.is_wanted = false;
            state.decoded.add(source_position);
            state.format = Format { rate: fps.unwrap_or(format.rate), ..format };
            state.frame =
                Some(Frame { number, dropped, position, came, moment, follows_outage: false, pixels });
            self.shared.changed.notify_all();
            number += 1;
        };
        locked(&self.shared.state).end = Some(end);
        self.shared.changed.notify_all();
    }
}
