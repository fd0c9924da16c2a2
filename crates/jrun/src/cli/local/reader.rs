//! A source whose frames a client gets with their answers.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use media::source::Source;
use media::stream::feed::{Feed, FeedOptions, Frame};
use pipeline::Stream;
use report::{Result, error, locked};
use tokio::runtime::Runtime;
use tokio::sync::watch::Receiver;

use super::request::WantedSource;
use crate::cli::answered::AnsweredFrame;
use crate::cli::live_model::LiveModel;

/// While waiting for a service's frame, the reader checks this often whether the client is still there.
const TICK: Duration = Duration::from_millis(100);

/// Where a reader's frames come from.
enum Frames {
    /// The source was opened for this client alone.
    Own(Box<Feed>),
    /// The running service's frames are shared, since a camera can be opened only once.
    Served(Receiver<Option<Arc<AnsweredFrame>>>, Runtime),
}

/// Reads one source for one client.
pub struct SourceReader {
    pub wanted: WantedSource,
    /// The tracks and the recurrent state of its frames.
    pub stream: Arc<Mutex<Stream>>,
    frames: Frames,
    is_file: bool,
    /// The number of the last frame that the client got from the service.
    last: Option<u64>,
    /// How many of the service's frames the client has missed.
    missed: u64,
}

impl SourceReader {
    /// Opens the `wanted` source, or subscribes to it if the running service has it open already.
    pub fn open(wanted: &WantedSource, live_model: &LiveModel) -> Result<Self> {
        let cameras = live_model.cameras();
        let served = |number: usize| {
            let (_, latest) = cameras.get(number).ok_or_else(|| {
                error!(Input, "no running service of this model has a source {number}")
                    .hint("name the source itself, such as `/dev/video0`, or give the service a `--source`")
            })?;
            let mut receiver = latest.subscribe();
            receiver.mark_changed();
            Result::<_>::Ok(Frames::Served(
                receiver,
                tokio::runtime::Builder::new_current_thread().enable_time().build()?,
            ))
        };
        let (frames, is_file) = match wanted {
            WantedSource::Served(number) => (served(*number)?, false),
            WantedSource::Named(text) => {
                let source = Source::for_client(text)?;
                let frames =
                    match cameras.iter().position(|(name, _)| source.is_live() && *name == source.name()) {
                        Some(number) => served(number)?,
                        None => Frames::Own(Feed::open(&source, &FeedOptions::for_client(&source))?.into()),
                    };
                (frames, !source.is_live())
            }
        };
        Ok(Self { wanted: wanted.clone(), stream: Arc::default(), frames, is_file, last: None, missed: 0 })
    }

    /// The next frame, with the service's answer if it has one. A file's frames before `from` are skipped.
    /// Gives `None` at the source's end, or once `is_unwanted` is true.
    pub fn next(
        &mut self,
        from: u64,
        is_unwanted: &dyn Fn() -> bool,
    ) -> Result<Option<(Frame, Option<Arc<AnsweredFrame>>)>> {
        match &mut self.frames {
            Frames::Own(feed) => {
                while let Some(frame) = feed.take_unless(is_unwanted)? {
                    if frame.follows_outage {
                        locked(&self.stream).reset();
                    }
                    if !self.is_file || frame.number >= from {
                        return Ok(Some((frame, None)));
                    }
                }
            }
            Frames::Served(latest, runtime) => {
                while !is_unwanted() {
                    let has_changed = runtime.block_on(async {
                        matches!(tokio::time::timeout(TICK, latest.changed()).await, Ok(Ok(())))
                    });
                    if !has_changed {
                        continue;
                    }
                    let answered = latest.borrow_and_update().clone();
                    let Some(answered) = answered.filter(|answered| !answered.is_stale()) else { continue };
                    let number = answered.frame.number;
                    self.missed +=
                        self.last.replace(number).map_or(0, |last| number.saturating_sub(last + 1));
                    return Ok(Some((
                        Frame { dropped: self.missed, ..answered.frame.clone() },
                        Some(answered),
                    )));
                }
            }
        }
        Ok(None)
    }
}
