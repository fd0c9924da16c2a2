//! A source that is being read, on a thread of its own.

use std::io::{BufRead, BufReader};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use report::{Error, Result, error};
use vision::Picture;
use vision::card::Size;

use super::child::Child;
use super::source::{Capture, Pixels, Rate, Source, Tool};
use super::{container, frames, tools};
use crate::{interrupt, locked};

/// How long a live source may stay silent, unless `--timeout` says.
const PATIENCE: Duration = Duration::from_secs(20);
const TICK: Duration = Duration::from_millis(100);

/// How to read a source.
#[derive(Clone)]
pub struct Options {
    pub capture: Capture,
    /// The format of frames on stdin.
    pub pixels: Pixels,
    /// Whether a frame that is not taken in time gives way to the next.
    pub live: bool,
    pub upright: bool,
    pub timeout: Option<Duration>,
}

/// One frame of a source.
pub struct Frame {
    /// Its place in the source, from 0. Dropped frames count.
    pub number: u64,
    /// How many frames were dropped before it.
    pub dropped: u64,
    pub picture: Picture,
}

#[derive(Default)]
struct State {
    frame: Option<Frame>,
    /// How the reading ended.
    end: Option<Result<()>>,
    abandoned: bool,
    size: Option<Size>,
    rate: Option<Rate>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
    /// Whether ffmpeg has met damage, which does not change its exit status.
    damaged: AtomicBool,
}

/// The frames of a source. At most one waits to be taken.
pub struct Feed {
    source: Source,
    shared: Arc<Shared>,
    child: Option<Child>,
    patience: Option<Duration>,
    taken: u64,
}

impl Feed {
    pub fn open(source: &Source, options: &Options) -> Result<Self> {
        let (shared, live, pixels) = (Arc::new(Shared::default()), options.live, options.pixels);
        let reader = shared.clone();
        let child = if *source == Source::Stdin {
            let size = options
                .capture
                .frame
                .ok_or_else(|| error!(Usage, "raw frames on stdin need `--frame WxH`"))?;
            std::thread::spawn(move || {
                reader.pump(live, || frames::raw(&mut std::io::stdin().lock(), size, pixels))
            });
            None
        } else {
            let tool = Tool::choose(options.capture.video_tool, source)?;
            let mut command = tools::decoder(tool, source, &options.capture, options.upright)?;
            if let (Tool::Ffmpeg, Source::File(path)) = (tool, source) {
                locked(&shared.state).rate = path.is_file().then(|| tools::probe_rate(path)).flatten();
            }
            let (pipe, writer) = std::io::pipe()?;
            // A wider pipe takes fewer wake-ups a frame. The usual width works too.
            let _ = rustix::pipe::fcntl_setpipe_size(&pipe, 1 << 20);
            command.stdout(writer);
            let (listener, mut pipe) = (shared.clone(), BufReader::new(pipe));
            let child = Child::start(tool.program(), command, move |line| listener.hear(tool, line))?;
            std::thread::spawn(move || {
                reader.pump(live, || {
                    if tool == Tool::Ffmpeg { frames::ppm(&mut pipe) } else { reader.rgba(&mut pipe) }
                });
                // A child that is stuck in a write could not close its camera.
                let _ = std::io::copy(&mut pipe, &mut std::io::sink());
            });
            Some(child)
        };
        let patience = options.timeout.or(source.is_live().then_some(PATIENCE));
        Ok(Self { source: source.clone(), shared, child, patience, taken: 0 })
    }

    /// The source's frame rate, if it has told by now.
    pub fn rate(&self) -> Option<Rate> {
        locked(&self.shared.state).rate
    }

    /// The next frame; `None` at the source's proper end, or after Ctrl-C.
    pub fn take(&mut self) -> Result<Option<Frame>> {
        self.wait().map_err(|error| {
            error.within(format!("cannot read `{}`", self.source.name())).or_hint(self.hint())
        })
    }

    fn wait(&mut self) -> Result<Option<Frame>> {
        let (start, mut state) = (Instant::now(), locked(&self.shared.state));
        while !interrupt::asked() {
            if let Some(frame) = state.frame.take() {
                self.taken += 1;
                self.shared.changed.notify_all();
                return Ok(Some(frame));
            }
            if let Some(end) = state.end.clone() {
                drop(state);
                return self.judge(end).map(|()| None);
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
        if matches!(&self.source, Source::File(path) if container::is_cut(path)) {
            return Err(error!(Input, "it is cut short after {} frames", self.taken).hint("copy it again"));
        }
        match (&mut self.child, end) {
            (Some(child), Ok(())) => child.succeed(PATIENCE)?,
            (Some(child), Err(error)) => {
                return if child.wait(10 * TICK).is_some() {
                    child.succeed(TICK).and(Err(error))
                } else {
                    Err(error)
                };
            }
            (None, end) => end?,
        }
        match self.source {
            _ if self.taken == 0 => Err(self.failure("it gave no frame")),
            Source::File(_) if self.shared.damaged.load(Relaxed) => Err(self.failure("it is damaged")),
            Source::Camera(_) | Source::Csi(_) | Source::Rtsp(_) => {
                Err(self.failure("the camera stopped sending"))
            }
            _ => Ok(()),
        }
    }

    fn failure(&self, what: &str) -> Error {
        self.child.as_ref().map_or_else(|| error!(Input, "{what}"), |child| child.failure(what))
    }

    fn hint(&self) -> &'static str {
        match self.source {
            Source::File(_) => "check that it plays; `--video-tool` picks another decoder",
            Source::Camera(_) => {
                "check that nothing else uses it, and that `v4l2-ctl --list-formats-ext` lists `--frame` and `--fps`"
            }
            Source::Csi(_) => {
                "check its cable, `--frame` and `--fps`; `sudo systemctl restart nvargus-daemon` frees a stuck camera"
            }
            Source::Rtsp(_) => "check the address, the login and the network",
            Source::Pipeline(_) => {
                "try the pipeline in `gst-launch-1.0`, with `! videoconvert ! fakesink` after it"
            }
            Source::Stdin => "check `--frame` and `--pixels` against what is sent; rows must have no padding",
        }
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        locked(&self.shared.state).abandoned = true;
        self.shared.changed.notify_all();
    }
}

impl Shared {
    /// Offers the frames that `read` gives, until they end or nobody wants them.
    fn pump(&self, live: bool, mut read: impl FnMut() -> Result<Option<Picture>>) {
        let mut dropped = 0;
        for number in 0.. {
            let next = read();
            let must_wait = |state: &mut State| !live && state.frame.is_some() && !state.abandoned;
            let mut state = self
                .changed
                .wait_while(locked(&self.state), must_wait)
                .unwrap_or_else(PoisonError::into_inner);
            self.changed.notify_all();
            match next {
                Ok(Some(picture)) if !state.abandoned && state.end.is_none() => {
                    dropped += u64::from(state.frame.is_some());
                    state.frame = Some(Frame { number, dropped, picture });
                }
                other => {
                    state.end.get_or_insert(other.map(drop));
                    return;
                }
            }
        }
    }

    /// Takes note of a line from the child, and says whether it could explain a failure.
    fn hear(&self, tool: Tool, line: &str) -> bool {
        if tool == Tool::Ffmpeg {
            self.damaged.fetch_or(line.contains(" @ 0x") || line.contains("Error while decoding"), Relaxed);
            return true;
        }
        if let Some((size, rate)) = line.split_once(tools::CAPS).and_then(|(_, caps)| tools::parse_caps(caps))
        {
            let mut state = locked(&self.state);
            if let Some(earlier) = state.size.replace(size).filter(|earlier| *earlier != size) {
                let changed = error!(Unsupported, "its frames changed from {earlier} to {size}");
                state.end = Some(Err(changed.hint("`--video-tool ffmpeg` scales them to the first size")));
            }
            state.rate = rate;
            self.changed.notify_all();
        }
        let chatter = [
            "/GstPipeline:",
            "Setting pipeline",
            "Pipeline is",
            "Freeing pipeline",
            "New clock",
            "Execution ended",
            "Redistribute",
            "Progress:",
            "Additional debug",
        ];
        !chatter.iter().any(|start| line.starts_with(start))
    }

    /// The next frame from GStreamer, whose size comes by way of [`Self::hear`].
    fn rgba(&self, pipe: &mut impl BufRead) -> Result<Option<Picture>> {
        if pipe.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let waited =
            self.changed.wait_timeout_while(locked(&self.state), PATIENCE, |state| state.size.is_none());
        let size = waited.unwrap_or_else(PoisonError::into_inner).0.size;
        frames::raw(
            pipe,
            size.ok_or_else(|| error!(Failed, "GStreamer gave frames but not their size"))?,
            Pixels::Rgba,
        )
    }
}
