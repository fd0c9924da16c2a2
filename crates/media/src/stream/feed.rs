//! The consumer's side of a video source: takes its frames, reopens a camera that fails, and checks how it ended.

use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

use report::{Error, Kind, Result, error, interrupt, locked, note};

use super::format::Format;
use super::losses;
pub use super::options::{FeedOptions, Frame};
use super::pump::{Decoding, Pump, Shared};
use super::reel::Reel;
use super::tools;
use crate::source::Source;

/// The pause before a source that failed is opened again.
pub const RETRY: Duration = Duration::from_secs(2);
/// How long a live source may stay silent, unless `--timeout` says.
const SOURCE_TIMEOUT: Duration = Duration::from_secs(20);
/// The longest wait before a loop checks again whether it should stop.
const TICK: Duration = Duration::from_millis(100);

/// How far a source has been read: its frames so far, how many of them were dropped, and the time that they cover.
#[derive(Clone, Copy, Default)]
struct Progress {
    frames: u64,
    dropped: u64,
    position: Duration,
}

/// An open video source, from which frames are taken one by one. At most one frame waits to be taken.
pub struct Feed {
    source: Source,
    options: FeedOptions,
    /// When the current decoder was started.
    opened: Instant,
    /// The totals of the earlier decoders of this source, which are added to this decoder's numbers and positions.
    start: Progress,
    /// The totals so far, which become `start` if the source is reopened.
    end: Progress,
    shared: Arc<Shared>,
    decoding: Decoding,
    /// Whether the source has failed since its last frame.
    is_down: bool,
    /// A file's length when it was opened. If it grows meanwhile, its frame count is not checked.
    length: Option<u64>,
}

impl Feed {
    /// Starts to read `source`.
    pub fn open(source: &Source, options: &FeedOptions) -> Result<Self> {
        let shared = Arc::new(Shared::default());
        let length = if let Source::File(path) = source { length(path) } else { None };
        Ok(Self {
            decoding: Pump { shared: shared.clone(), source: source.clone(), options: options.clone() }
                .start()?,
            source: source.clone(),
            options: options.clone(),
            opened: Instant::now(),
            start: Progress::default(),
            end: Progress::default(),
            shared,
            is_down: false,
            length,
        })
    }

    /// The rate and aspect for a recording. They are known once a frame has been taken.
    pub fn format(&self) -> Format {
        locked(&self.shared.state).format
    }

    /// The buffer of recent video from which clips are cut, if the options ask for one.
    pub fn reel(&self) -> Option<&Reel> {
        self.decoding.reel.as_ref()
    }

    /// The next frame; `None` at the source's proper end, or after Ctrl-C.
    pub fn take(&mut self) -> Result<Option<Frame>> {
        self.take_unless(&interrupt::asked)
    }

    /// The next frame; `None` at the source's proper end, or once `is_unwanted` returns true.
    ///
    /// A camera whose frame size changes is reopened at once.
    /// With the option `reconnects`, a live source that has given frames is retried after any failure.
    pub fn take_unless(&mut self, is_unwanted: &dyn Fn() -> bool) -> Result<Option<Frame>> {
        let is_camera = matches!(self.source, Source::Camera(_) | Source::Csi(_) | Source::Rtsp(_));
        let mut outcome = self.wait(is_unwanted);
        while let Err(error) = &outcome {
            if is_camera && error.kind == Kind::Unsupported {
                note(format!("`{}` is opened again, since {error}", self.source.name()));
            } else if self.options.reconnects && self.source.is_live() && self.end.frames > 0 {
                if !std::mem::replace(&mut self.is_down, true) {
                    note(format!(
                        "warning: {}; trying again every {} s",
                        self.explain(error.clone()),
                        RETRY.as_secs()
                    ));
                }
                self.decoding = Decoding::default();
                let start = Instant::now();
                while start.elapsed() < RETRY {
                    if is_unwanted() {
                        return Ok(None);
                    }
                    std::thread::sleep(TICK);
                }
            } else {
                return Err(self.explain(error.clone()));
            }
            outcome = self.reopen().and_then(|()| self.wait(is_unwanted));
        }
        outcome?.map(|frame| self.account_for(frame)).transpose()
    }

    /// Adds the source's name and a hint to `error`.
    fn explain(&self, error: Error) -> Error {
        let hint = tools::missing_packages(&error.message).unwrap_or_else(|| self.source.hint().to_owned());
        error.within(format!("cannot read `{}`", self.source.name())).or_hint(hint)
    }

    /// Replaces the decoder with a new one, whose frame numbers and positions continue from the old one's.
    fn reopen(&mut self) -> Result<()> {
        // End the old decoder first, since a camera may accept only one client.
        self.decoding = Decoding::default();
        let position = self.end.position.max(self.start.position + self.opened.elapsed());
        let mut next = Self::open(&self.source, &self.options)?;
        next.start = Progress { position, ..self.end };
        next.end = next.start;
        next.is_down = self.is_down;
        *self = next;
        Ok(())
    }

    /// Adds the earlier decoders' totals to `frame`, updates `self.end`, and gives the frame to the clip buffer.
    fn account_for(&mut self, mut frame: Frame) -> Result<Frame> {
        frame.number += self.start.frames;
        frame.dropped += self.start.dropped;
        frame.position += self.start.position;
        frame.follows_outage = std::mem::take(&mut self.is_down);
        if frame.follows_outage {
            note(format!("`{}` gives frames again", self.source.name()));
        }
        self.end =
            Progress { frames: frame.number + 1, dropped: frame.dropped, position: frame.position + TICK };
        if let Some(reel) = self.reel() {
            reel.advance(frame.moment, &frame.pixels)?;
        }
        Ok(frame)
    }

    /// The next frame if it has been decoded already; `None` if it has not, or after Ctrl-C.
    pub fn take_ready(&mut self) -> Result<Option<Frame>> {
        if interrupt::asked() {
            return Ok(None);
        }
        let frame = self.shared.wait_while(|state| state.frame.is_none() && state.has_next).frame.take();
        self.shared.changed.notify_all();
        frame.map(|frame| self.account_for(frame)).transpose()
    }

    /// Waits for the decoder's next frame. Gives `None` at a proper end or once `is_unwanted` is true.
    fn wait(&mut self, is_unwanted: &dyn Fn() -> bool) -> Result<Option<Frame>> {
        let time_limit = self.options.timeout.or(self.source.is_live().then_some(SOURCE_TIMEOUT));
        let start = Instant::now();
        let mut state = locked(&self.shared.state);
        state.is_wanted = state.frame.is_none();
        self.shared.changed.notify_all();
        while !is_unwanted() {
            if let Some(frame) = state.frame.take() {
                self.shared.changed.notify_all();
                return Ok(Some(frame));
            }
            if let Some(end) = state.end.clone() {
                drop(state);
                return self.check_end(end).map(|()| None);
            }
            if let Some(time_limit) = time_limit
                && start.elapsed() > time_limit
            {
                return Err(self.failure(&format!("no frame came for {} s", time_limit.as_secs_f64())));
            }
            state = self.shared.changed.wait_timeout(state, TICK).unwrap_or_else(PoisonError::into_inner).0;
        }
        Ok(None)
    }

    /// Fails if the source ended badly: the decoder failed, a file lost frames, or a camera stopped.
    /// `end` is how the reading thread ended.
    fn check_end(&mut self, end: Result<()>) -> Result<()> {
        let decoded = locked(&self.shared.state).decoded;
        let ended = match (&mut self.decoding.child, end) {
            (Some(child), Ok(())) => child.succeed(SOURCE_TIMEOUT),
            (Some(child), Err(error)) => match child.wait(10 * TICK) {
                // If the decoder failed, its own message explains a truncated frame better than ours.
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

    /// An error that says `what`, followed by the decoder's last messages if the source has a decoder process.
    fn failure(&self, what: &str) -> Error {
        self.decoding.child.as_ref().map_or_else(|| error!(Input, "{what}"), |child| child.failure(what))
    }
}

/// The size in bytes of the file at `path`; `None` if it cannot be found.
fn length(path: &Path) -> Option<u64> {
    path.metadata().ok().map(|file| file.len())
}

impl Drop for Feed {
    fn drop(&mut self) {
        locked(&self.shared.state).abandoned = true;
        self.shared.changed.notify_all();
    }
}
