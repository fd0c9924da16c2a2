//! A live source: its frames go through the model, and the latest is kept for whoever asks.
//!
//! Each source has one frame at most in the model's queue, so the sources take turns or share a batch.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use media::source::Source;
use media::stream::feed::{Feed, FeedOptions, Frame, RETRY};
use nvidia::gstreamer::BAD_PIPELINE;
use pipeline::Stream;
use release::service::SourceHealth;
use report::{Kind, Result, error, interrupt, locked, note};
use rules::delivery::{Observation, Watcher};
use serde_json::{Value, json};
use tasks::{Input, Moment, Prediction};

use super::App;
use crate::cli::answered::{AnsweredFrame, Latest};
use crate::cli::worker::{Question, Worker};

/// How many frames the frame rate is taken over.
const WINDOW: usize = 30;
/// What GStreamer and ffmpeg print for a wrong pipeline, login or path, which no retry can mend.
const PERMANENT_FAILURES: [&str; 5] =
    [BAD_PIPELINE, "Unauthorized", "Not Found (404)", "404 Not Found", "404 Stream Not Found"];

pub struct Live {
    pub index: usize,
    source: Source,
    options: FeedOptions,
    pub latest: Latest,
    health: Mutex<SourceHealth>,
    /// The counts of its rules; null if it has none.
    pub counts: Mutex<Value>,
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
            latest: Latest::new(None),
            health,
            counts: Mutex::default(),
            is_asking: AtomicBool::new(false),
        }
    }

    /// Its part of `/health`.
    pub fn health(&self) -> SourceHealth {
        let mut health = locked(&self.health).clone();
        let Some(answered) = self.latest.borrow().clone() else { return health };
        let age = answered.taken.elapsed().as_secs_f64();
        health.age = Some(age);
        if health.error.is_none() && answered.is_stale() {
            let silent =
                if self.is_asking.load(Relaxed) { "the model has not answered" } else { "no frame has come" };
            health.error = Some(format!("{silent} for {age:.0} s"));
            health.fps = None;
        }
        health
    }

    /// Whether `answered` is what the source shows now.
    pub fn is_showing(&self, answered: &AnsweredFrame) -> bool {
        locked(&self.health).error.is_none() && !answered.is_stale()
    }

    /// Whether its frames are being answered.
    pub fn is_up(&self) -> bool {
        self.latest.borrow().as_ref().is_some_and(|answered| self.is_showing(answered))
    }

    /// Reads the source until the server stops. One that fails is opened again, and a video plays again at its end.
    pub fn run(&self, app: &App, mut watcher: Option<Watcher>) {
        *locked(&self.counts) = watcher.as_ref().map(Watcher::counts).unwrap_or_default();
        while !interrupt::asked() {
            let mut model_failed = false;
            let watched = self.answer_frames(app, &mut watcher, &mut model_failed);
            let ended = match &mut watcher {
                Some(watcher) => watcher.interrupt().map(|observation| self.publish(app, &observation)),
                None => Ok(()),
            };
            let Err(error) = watched.and(ended) else { continue };
            let mut health = locked(&self.health);
            health.model_failed = model_failed;
            health.fps = None;
            health.is_wrong = !model_failed
                && (matches!(error.kind, Kind::Usage | Kind::Unavailable)
                    || PERMANENT_FAILURES.iter().any(|words| error.message.contains(words)));
            if health.error.replace(error.message.clone()).is_none() {
                note(error.render());
            }
            drop(health);
            app.events.send(self.index, "failure", || json!({"source": self.index, "error": error.message}));
            std::thread::sleep(RETRY);
        }
    }

    /// Stores the rules' counts, and sends their events to the subscribers.
    fn publish(&self, app: &App, observation: &Observation) {
        locked(&self.counts).clone_from(&observation.counts);
        observation.events.iter().for_each(|event| app.events.add(self.index, event));
    }

    fn ask(&self, worker: &Worker, frame: &Frame, question: Question) -> Result<Prediction> {
        self.is_asking.store(true, Relaxed);
        let admitted = worker.interface.admit_input(Input::Frame(frame.pixels.frame()));
        let answered = admitted.and_then(|()| worker.ask(frame.pixels.clone(), question));
        self.is_asking.store(false, Relaxed);
        let (_, prediction) = answered?;
        prediction.fault().cloned().map_or(Ok(prediction), Err)
    }

    /// Opens the source, and answers its frames until it ends or fails. Sets `model_failed` if the model is the cause.
    fn answer_frames(&self, app: &App, watcher: &mut Option<Watcher>, model_failed: &mut bool) -> Result<()> {
        // No track or state outlives an outage: whoever stands there afterwards may be someone else.
        let stream = Arc::new(Mutex::new(Stream::numbered_by(app.track_numbers.clone())));
        let (first, dropped_before) = self
            .latest
            .borrow()
            .as_ref()
            .map_or((0, 0), |answered| (answered.frame.number + 1, answered.frame.dropped));
        let options =
            FeedOptions { reel: watcher.as_ref().and_then(Watcher::reel_span), ..self.options.clone() };
        let mut feed = Feed::open(&self.source, &options)?;
        let mut times = VecDeque::new();
        let mut counted_drops = 0;
        while let Some(mut frame) = feed.take()? {
            let worker = app.live_model.worker();
            let taken = Instant::now();
            let question = Question {
                stream: Some((stream.clone(), Moment { number: frame.number, time: frame.moment })),
                ..Question::new(app.parameters.clone(), worker.interface.default_view())
            };
            let prediction = self.ask(&worker, &frame, question).inspect_err(|_| {
                *model_failed = true;
                let mut health = locked(&self.health);
                health.release = worker.release;
                health.model_failed = true;
            })?;
            app.metrics.count_frames(self.index, 1, frame.dropped - counted_drops);
            counted_drops = frame.dropped;
            app.metrics.count_answer(taken.elapsed());
            times.truncate(WINDOW);
            let fps =
                times.back().map(|oldest: &Instant| times.len() as f64 / oldest.elapsed().as_secs_f64());
            times.push_front(Instant::now());
            frame.number += first;
            frame.dropped += dropped_before;
            let now = SourceHealth {
                source: self.source.name(),
                release: worker.release,
                frame: Some(frame.number),
                dropped: Some(frame.dropped),
                fps,
                ..SourceHealth::default()
            };
            if std::mem::replace(&mut *locked(&self.health), now).error.is_some() {
                note(format!("`{}` gives frames again", self.source.name()));
            }
            let observation = watcher
                .as_mut()
                .map(|watcher| watcher.watch(&frame, &prediction, feed.reel(), false))
                .transpose()?;
            if let Some(observation) = &observation {
                self.publish(app, observation);
            }
            let stamp = worker.stamp.clone();
            let answered = AnsweredFrame {
                source: self.index,
                frame,
                fps,
                taken,
                prediction,
                observation,
                stamp,
                jpeg: OnceLock::new(),
            };
            app.events.send(self.index, "answer", || answered.json(answered.prediction.json()));
            self.latest.send_replace(Some(Arc::new(answered)));
        }
        if interrupt::asked() || !self.source.is_live() {
            Ok(())
        } else {
            Err(error!(Failed, "`{}` has ended", self.source.name()))
        }
    }
}
