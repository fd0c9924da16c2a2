//! A live source: its frames go through the model, and the latest is kept for whoever asks.
//!
//! Each source has one frame at most in the model's queue, so the sources take turns or share a batch.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use media::source::Source;
use media::stream::feed::{Feed, FeedOptions, Frame};
use pipeline::Stream;
use release::service::SourceHealth;
use report::interrupt;
use report::locked;
use report::{Kind, Result, error, note};
use serde_json::{Value, json};
use tasks::{Input, Moment, Prediction, Sample};
use tokio::sync::watch;
use vision::Picture;

use super::App;
use super::answers::view;
use crate::cli::stamp::Stamp;
use crate::cli::worker::Question;

/// The pause before a source that failed is opened again.
const RETRY: Duration = Duration::from_secs(2);
/// How many frames the frame rate is taken over.
const WINDOW: usize = 30;
/// An answer is stale once it is this old,
const STALE: Duration = Duration::from_secs(3);
/// and as old as so many of the usual intervals between answers.
const STALE_INTERVALS: f64 = 4.0;
/// The same for a source's first answer, which shows no interval yet.
const FIRST_STALE: Duration = Duration::from_secs(10);
/// What the tools say of a pipeline, a login or a path that is wrong.
const WRONG: [&str; 5] =
    ["erroneous pipeline", "Unauthorized", "Not Found (404)", "404 Not Found", "404 Stream Not Found"];

/// A frame and its answer. It is drawn only if someone looks, and then once.
pub struct Seen {
    source: usize,
    /// Counts on across the source's restarts.
    pub number: u64,
    dropped: u64,
    fps: Option<f64>,
    /// When the frame went to the model.
    taken: Instant,
    picture: Option<Picture>,
    prediction: Prediction,
    stamp: Stamp,
    drawn: OnceLock<Result<Value>>,
}

impl Seen {
    /// Whether the next answer is overdue.
    fn is_stale(&self) -> bool {
        let limit =
            self.fps.map_or(FIRST_STALE.as_secs_f64(), |fps| STALE.as_secs_f64().max(STALE_INTERVALS / fps));
        self.taken.elapsed().as_secs_f64() > limit
    }

    /// The answer, and `with_image` what the page shows.
    pub fn json(&self, with_image: bool) -> Result<Value> {
        let draw = || view(self.picture.clone(), &self.prediction);
        let found = if with_image { self.drawn.get_or_init(draw).clone()? } else { self.prediction.json() };
        Ok(self.stamp.between(
            json!({"source": self.source, "frame": self.number, "dropped": self.dropped, "fps": self.fps, "age": self.taken.elapsed().as_secs_f64()}),
            found,
        ))
    }
}

pub struct Live {
    pub index: usize,
    source: Source,
    options: FeedOptions,
    pub latest: watch::Sender<Option<Arc<Seen>>>,
    health: Mutex<SourceHealth>,
    /// Whether a frame is with the model just now.
    is_asking: AtomicBool,
}

impl Live {
    pub fn new(index: usize, source: Source, options: FeedOptions) -> Self {
        let health = Mutex::new(SourceHealth { source: source.name(), ..SourceHealth::default() });
        Self {
            index,
            source,
            options,
            latest: watch::Sender::new(None),
            health,
            is_asking: AtomicBool::new(false),
        }
    }

    /// Its part of `/health`.
    pub fn health(&self) -> SourceHealth {
        let mut health = locked(&self.health).clone();
        let Some(seen) = self.latest.borrow().clone() else { return health };
        let age = seen.taken.elapsed().as_secs_f64();
        health.age = Some(age);
        if health.error.is_none() && seen.is_stale() {
            let silent =
                if self.is_asking.load(Relaxed) { "the model has not answered" } else { "no frame has come" };
            health.error = Some(format!("{silent} for {age:.0} s"));
            health.fps = None;
        }
        health
    }

    /// Whether `seen` is what the source shows now.
    pub fn is_showing(&self, seen: &Seen) -> bool {
        locked(&self.health).error.is_none() && !seen.is_stale()
    }

    /// Whether its frames are being answered.
    pub fn is_up(&self) -> bool {
        self.latest.borrow().as_ref().is_some_and(|seen| self.is_showing(seen))
    }

    /// Reads the source until the server stops, and opens it again whenever it fails.
    pub fn run(&self, app: &App) {
        while !interrupt::asked() {
            let mut model_failed = false;
            let Err(error) = self.watch(app, &mut model_failed) else { break };
            let mut health = locked(&self.health);
            (health.model_failed, health.fps) = (model_failed, None);
            health.is_wrong = !model_failed
                && (matches!(error.kind, Kind::Usage | Kind::Unavailable)
                    || WRONG.iter().any(|words| error.message.contains(words)));
            if health.error.replace(error.message.clone()).is_none() {
                note(error.render());
            }
            drop(health);
            app.events.send(self.index, "failure", || json!({"source": self.index, "error": error.message}));
            std::thread::sleep(RETRY);
        }
    }

    fn watch(&self, app: &App, model_failed: &mut bool) -> Result<()> {
        // No track or state outlives an outage: whoever stands there afterwards may be someone else.
        let stream = Arc::new(Mutex::new(Stream::numbered_by(app.track_numbers.clone())));
        let opened = Instant::now();
        let (first, dropped_before) =
            self.latest.borrow().as_ref().map_or((0, 0), |seen| (seen.number + 1, seen.dropped));
        let (mut feed, mut times, mut counted) =
            (Feed::open(&self.source, &self.options)?, VecDeque::new(), 0);
        while let Some(Frame { number, dropped, picture, .. }) = feed.take()? {
            let worker = app.held.worker();
            let taken = Instant::now();
            self.is_asking.store(true, Relaxed);
            let question = Question {
                stream: Some((stream.clone(), Moment { number, time: opened.elapsed() })),
                ..Question::new(app.parameters.clone(), worker.interface.own_view())
            };
            let admitted = worker.interface.admit_input(Input::Frame(picture.frame()));
            let answered = admitted.and_then(|()| worker.ask(Sample::Picture(picture), question));
            self.is_asking.store(false, Relaxed);
            let answered =
                answered.and_then(|answered| answered.1.fault().cloned().map_or(Ok(answered), Err));
            let (sample, prediction) = answered.inspect_err(|_| {
                *model_failed = true;
                let mut health = locked(&self.health);
                (health.release, health.model_failed) = (worker.release, true);
            })?;
            app.metrics.count_frames(self.index, 1, dropped - std::mem::replace(&mut counted, dropped));
            app.metrics.count_answer(taken.elapsed());
            times.truncate(WINDOW);
            let fps =
                times.back().map(|oldest: &Instant| times.len() as f64 / oldest.elapsed().as_secs_f64());
            times.push_front(Instant::now());
            let (number, dropped) = (first + number, dropped_before + dropped);
            let (source, release) = (self.source.name(), worker.release);
            let now = SourceHealth {
                source,
                release,
                frame: Some(number),
                dropped: Some(dropped),
                fps,
                ..SourceHealth::default()
            };
            if std::mem::replace(&mut *locked(&self.health), now).error.is_some() {
                note(format!("`{}` gives frames again", self.source.name()));
            }
            let (picture, stamp) = (sample.into_picture(), worker.stamp.clone());
            let seen = Seen {
                source: self.index,
                number,
                dropped,
                fps,
                taken,
                picture,
                prediction,
                stamp,
                drawn: OnceLock::new(),
            };
            app.events.send(self.index, "answer", || seen.json(false).unwrap_or_default());
            self.latest.send_replace(Some(Arc::new(seen)));
        }
        if interrupt::asked() { Ok(()) } else { Err(error!(Failed, "`{}` has ended", self.source.name())) }
    }
}
