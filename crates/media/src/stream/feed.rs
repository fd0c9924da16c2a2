//! A source that is being read, on a thread of its own.

use std::io::{BufReader, PipeReader};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use image::metadata::Orientation;
use report::interrupt;
use report::locked;
use report::{Error, Kind, Result, error, note};
use vision::Picture;
use vision::card::Size;

use super::child::Child;
use super::clock::Clock;
use super::format::{Format, Pixels};
use super::frames::{self, Decoded};
use super::losses::{self, Tally};
use super::private::Private;
use super::{caps, container, ffmpeg, gstreamer, tools};
use crate::source::{Capture, Source, Tool};

/// How long a live source may stay silent, unless `--timeout` says.
const PATIENCE: Duration = Duration::from_secs(20);
const TICK: Duration = Duration::from_millis(100);

/// How to read a source.
#[derive(Clone)]
pub struct FeedOptions {
    /// The user's flags.
    pub capture: Capture,
    /// The format of frames on stdin.
    pub pixels: Pixels,
    /// Whether a frame that is not taken in time gives way to the next.
    pub live: bool,
    /// Whether a file's rotation tag is applied.
    pub upright: bool,
    /// How long to wait for a frame, if the user has said.
    pub timeout: Option<Duration>,
}

/// One frame of a source.
pub struct Frame {
    /// Its place in the source, from 0. Dropped frames count.
    pub number: u64,
    /// How many frames were dropped before it.
    pub dropped: u64,
    /// When it is shown, counted from the source's first frame.
    pub time: Duration,
    /// Its pixels.
    pub picture: Picture,
}

#[derive(Default)]
struct State {
    frame: Option<Frame>,
    /// Whether another has been read, and waits for that one to be taken.
    has_next: bool,
    /// How the reading ended.
    end: Option<Result<()>>,
    abandoned: bool,
    format: Format,
    decoded: Tally,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
    /// Whether the decoder has told of damage.
    complained: AtomicBool,
    /// The sizes that ffmpeg has told of, of which it gives only the first: that one, and the latest.
    sizes: Mutex<Option<[Size; 2]>>,
}

/// How far a source has come.
#[derive(Clone, Copy, Default)]
struct Position {
    frames: u64,
    dropped: u64,
    time: Duration,
}

/// The frames of a source. At most one waits to be taken.
pub struct Feed {
    source: Source,
    options: FeedOptions,
    opened: Instant,
    /// What the numbers and the time of this decoder's frames count from, after earlier decoders.
    start: Position,
    /// What the next decoder's would count from.
    end: Position,
    shared: Arc<Shared>,
    child: Option<Child>,
    /// Where the child reads a source that has a secret.
    _private: Option<Private>,
    patience: Option<Duration>,
    /// A file's length at the start. One that is still being written gains frames that are not owed.
    length: Option<u64>,
}

impl Feed {
    /// Starts to read `source`.
    pub fn open(source: &Source, options: &FeedOptions) -> Result<Self> {
        let shared = Arc::new(Shared::default());
        let pump = Pump { shared: shared.clone(), source: source.clone(), options: options.clone() };
        let length = if let Source::File(path) = source { length(path) } else { None };
        let private = Private::of(source)?;
        let child = if *source == Source::Stdin {
            pump.start_on_stdin().map(|()| None)
        } else {
            pump.start_tool(private.as_ref()).and_then(Child::tethered).map(Some)
        }?;
        let patience = options.timeout.or(source.is_live().then_some(PATIENCE));
        Ok(Self {
            source: source.clone(),
            options: options.clone(),
            opened: Instant::now(),
            start: Position::default(),
            end: Position::default(),
            shared,
            child,
            _private: private,
            patience,
            length,
        })
    }

    /// The rate and aspect for a recording. They are known once a frame has been taken.
    pub fn format(&self) -> Format {
        locked(&self.shared.state).format
    }

    /// The next frame; `None` at the source's proper end, or after Ctrl-C.
    pub fn take(&mut self) -> Result<Option<Frame>> {
        let source = self.source.clone();
        let in_source = |error: Error| {
            let hint = tools::missing_packages(&error.message).unwrap_or_else(|| source.hint().to_owned());
            error.within(format!("cannot read `{}`", source.name())).or_hint(hint)
        };
        let is_camera = matches!(source, Source::Camera(_) | Source::Csi(_) | Source::Rtsp(_));
        loop {
            match self.wait() {
                Err(change) if is_camera && change.kind == Kind::Unsupported => {
                    note(format!("`{}` is opened again, since {change}", source.name()));
                    self.reopen().map_err(in_source)?;
                }
                outcome => {
                    return outcome.map(|frame| frame.map(|frame| self.placed(frame))).map_err(in_source);
                }
            }
        }
    }

    /// Starts another decoder, whose frames count on from those of this one.
    fn reopen(&mut self) -> Result<()> {
        // A camera may take only one client.
        self.child = None;
        let start = Position { time: self.end.time.max(self.start.time + self.opened.elapsed()), ..self.end };
        *self = Self::open(&self.source, &self.options)?;
        self.start = start;
        self.end = start;
        Ok(())
    }

    /// `frame`, counted from the source's very first.
    fn placed(&mut self, mut frame: Frame) -> Frame {
        frame.number += self.start.frames;
        frame.dropped += self.start.dropped;
        frame.time += self.start.time;
        self.end = Position { frames: frame.number + 1, dropped: frame.dropped, time: frame.time + TICK };
        frame
    }

    /// The next frame, if it has been read already; none after Ctrl-C.
    pub fn take_ready(&mut self) -> Option<Frame> {
        if interrupt::asked() {
            return None;
        }
        let is_coming = |state: &mut State| state.frame.is_none() && state.has_next;
        let Shared { state, changed, .. } = &*self.shared;
        let mut state = changed.wait_while(locked(state), is_coming).unwrap_or_else(PoisonError::into_inner);
        changed.notify_all();
        state.frame.take()
    }

    fn wait(&mut self) -> Result<Option<Frame>> {
        let (start, mut state) = (Instant::now(), locked(&self.shared.state));
        while !interrupt::asked() {
            if let Some(frame) = state.frame.take() {
                self.shared.changed.notify_all();
                return Ok(Some(frame));
            }
            if let Some(end) = state.end.clone() {
                drop(state);
                return self.judge(end).map(|()| None);
            }
            if self.child.as_ref().is_some_and(Child::has_given_up) {
                return Err(self.failure("its decoder failed"));
            }
            if let Some(patience) = self.patience.filter(|patience| start.elapsed() > *patience) {
                return Err(self.failure(&format!("no frame came for {} s", patience.as_secs_f64())));
            }
            state = self.shared.changed.wait_timeout(state, TICK).unwrap_or_else(PoisonError::into_inner).0;
        }
        Ok(None)
    }

    /// Whether the frames ended as they should.
    fn judge(&mut self, end: Result<()>) -> Result<()> {
        let decoded = locked(&self.shared.state).decoded;
        let ended = match (&mut self.child, end) {
            (Some(child), Ok(())) => child.succeed(PATIENCE),
            (Some(child), Err(error)) => match child.wait(10 * TICK) {
                // A tool that fails explains a broken frame best. Any other error is ours to tell.
                Some(status) if !status.success() => child.succeed(TICK),
                _ => return Err(error),
            },
            (None, end) => end,
        };
        if let Source::File(path) = &self.source
            && length(path) == self.length
            && let Some(loss) = losses::find(path, decoded, self.shared.complained.load(Relaxed))
        {
            return Err(match ended {
                Ok(()) => Error { message: self.failure(&loss.message).message, ..loss },
                Err(error) => error.within(loss),
            });
        }
        ended?;
        match self.source {
            _ if decoded.frames == 0 => Err(self.failure("it gave no frame")),
            Source::Camera(_) | Source::Csi(_) | Source::Rtsp(_) => {
                Err(self.failure("the camera stopped sending"))
            }
            _ => Ok(()),
        }
    }

    fn failure(&self, what: &str) -> Error {
        self.child.as_ref().map_or_else(|| error!(Input, "{what}"), |child| child.failure(what))
    }
}

fn length(path: &Path) -> Option<u64> {
    path.metadata().ok().map(|file| file.len())
}

impl Drop for Feed {
    fn drop(&mut self) {
        locked(&self.shared.state).abandoned = true;
        self.shared.changed.notify_all();
    }
}

/// The reading side of a [`Feed`].
struct Pump {
    shared: Arc<Shared>,
    source: Source,
    options: FeedOptions,
}

impl Pump {
    fn start_on_stdin(self) -> Result<()> {
        let FeedOptions { capture: Capture { frame, .. }, pixels, .. } = self.options;
        let size = frame.ok_or_else(|| error!(Usage, "raw frames on stdin need `--frame WxH`"))?;
        let decoded = |picture| Decoded { picture, time: None, format: Format::default() };
        std::thread::spawn(move || {
            self.run(|| Ok(frames::raw(&mut std::io::stdin().lock(), size, pixels)?.map(decoded)))
        });
        Ok(())
    }

    fn start_tool(self, private: Option<&Private>) -> Result<Child> {
        let FeedOptions { capture, upright, .. } = &self.options;
        let tool = tools::choose(capture.video_tool, &self.source)?;
        tools::check_access(&self.source)?;
        let tags = if let Source::File(path) = &self.source { container::tags(path) } else { None };
        let orientation = tags.filter(|_| *upright).unwrap_or_default().orientation;
        let (pipe, writer) = std::io::pipe()?;
        // A wider pipe takes fewer wake-ups a frame. The usual width works too.
        let _ = rustix::pipe::fcntl_setpipe_size(&pipe, 1 << 20);
        let source = private.map_or(&self.source, |private| &private.source);
        let secrets = private.map(|private| private.secrets.clone()).unwrap_or_default();
        match tool {
            Tool::Ffmpeg => {
                let (mut command, mut reader) =
                    ffmpeg::decoder(source, private, capture, *upright && tags.is_none())?;
                let shared = self.shared.clone();
                command.stdout(writer);
                let told = shared.clone();
                self.start_on_pipe(pipe, orientation, move |pipe| {
                    let frame = reader.next(pipe)?;
                    match *locked(&told.sizes) {
                        Some([first, latest]) if first != latest => Err(frames::resized(first, latest)),
                        _ => Ok(frame),
                    }
                });
                Child::start_hiding(secrets, tool.program(), command, move |line| {
                    if let Some(size) = ffmpeg::told_size(line) {
                        locked(&shared.sizes).get_or_insert([size; 2])[1] = size;
                        return false;
                    }
                    shared.complained.fetch_or(ffmpeg::is_complaint(line), Relaxed);
                    true
                })
            }
            Tool::Gstreamer => {
                let mut command =
                    gstreamer::decoder(source, private, capture, tags.unwrap_or_default().colorimetry)?;
                let (mut reader, listener) = caps::Reader::new(gstreamer::is_stamped(&self.source));
                command.stdout(writer);
                self.start_on_pipe(pipe, orientation, move |pipe| reader.next(pipe));
                Child::start_hiding(secrets, tool.program(), command, move |line| listener.hear(line))
            }
        }
    }

    fn start_on_pipe(
        self,
        pipe: PipeReader,
        orientation: Orientation,
        mut read: impl FnMut(&mut BufReader<PipeReader>) -> Result<Option<Decoded>> + Send + 'static,
    ) {
        std::thread::spawn(move || {
            let mut pipe = BufReader::new(pipe);
            self.run(|| read(&mut pipe)?.map(|frame| frame.oriented(orientation)).transpose());
            // A child that is stuck in a write could not close its camera.
            let _ = std::io::copy(&mut pipe, &mut std::io::sink());
        });
    }

    /// Offers the frames that `read` gives, until they end or nobody wants them.
    fn run(&self, mut read: impl FnMut() -> Result<Option<Decoded>>) {
        let FeedOptions { capture: Capture { fps, .. }, live, .. } = self.options;
        // `--fps` sets the pace of a file or of stdin. A camera's frames keep the times that they have.
        let pace = fps.filter(|_| !self.source.is_live());
        let mut clock = Clock::default();
        let mut dropped = 0;
        for number in 0.. {
            let next = read();
            let must_wait = |state: &mut State| !live && state.frame.is_some() && !state.abandoned;
            let Shared { state, changed, .. } = &*self.shared;
            let mut state = locked(state);
            state.has_next = true;
            state = changed.wait_while(state, must_wait).unwrap_or_else(PoisonError::into_inner);
            state.has_next = false;
            changed.notify_all();
            match next {
                Ok(Some(Decoded { picture, time, format })) if !state.abandoned => {
                    let own_time = clock.next(time, format.rate);
                    let time = pace.map_or(own_time, |rate| rate.time(number));
                    dropped += u64::from(state.frame.is_some());
                    state.decoded.add(own_time);
                    state.format = Format { rate: fps.unwrap_or(format.rate), ..format };
                    state.frame = Some(Frame { number, dropped, time, picture });
                }
                other => {
                    state.end = Some(other.map(drop));
                    return;
                }
            }
        }
    }
}
