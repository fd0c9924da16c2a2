//! A live source: its frames go through the model, and the latest is kept for whoever asks.
//!
//! Each source has one frame at most in the model's queue, so the sources take turns or share a batch.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use media::source::Source;
use media::stream::feed::{Feed, FeedOptions, Frame, RETRY};
use pipeline::Stream;
use release::service::SourceHealth;
use report::{Kind, Result, error, interrupt, locked, note};
use rules::delivery::{Observation, Watcher};
use serde_json::{Value, json};
use tasks::{Input, Moment, Prediction};

use super::App;
use crate::cli::seen::{Latest, Seen};
use crate::cli::worker::{Question, Worker};

/// How many frames the frame rate is taken over.
const WINDOW: usize = 30;
/// What the tools say of a pipeline, a login or a path that is wrong.
const WRONG: [&str; 5] =
    ["erroneous pipeline", "Unauthorized", "Not Found (404)", "404 Not Found", "404 Stream Not Found"];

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

    /// Reads the source until the server stops. One that fails is opened again, and a video plays again at its end.
    pub fn run(&self, app: &App, mut watcher: Option<Watcher>) {
        *locked(&self.counts) = watcher.as_ref().map(Watcher::counts).unwrap_or_default();
        while !interrupt::asked() {
            let mut model_failed = false;
            let watched = self.watch(app, &mut watcher, &mut model_failed);
            let ended = watcher
                .as_mut()
                .map_or(Ok(()), |watcher| watcher.interrupt().map(|own| self.publish(app, &own)));
            let Err(error) = watched.and(ended) else { continue };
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

    fn watch(&self, app: &App, watcher: &mut Option<Watcher>, model_failed: &mut bool) -> Result<()> {
        // No track or state outlives an outage: whoever stands there afterwards may be someone else.
        let stream = Arc::new(Mutex::new(Stream::numbered_by(app.track_numbers.clone())));
        let (first, dropped_before) =
            self.latest.borrow().as_ref().map_or((0, 0), |seen| (seen.frame.number + 1, seen.frame.dropped));
        let options =
            FeedOptions { reel: watcher.as_ref().and_then(Watcher::reel_span), ..self.options.clone() };
        let (mut feed, mut times, mut counted) = (Feed::open(&self.source, &options)?, VecDeque::new(), 0);
        while let Some(mut frame) = feed.take()? {
            let worker = app.held.worker();
            let taken = Instant::now();
            let question = Question {
                stream: Some((stream.clone(), Moment { number: frame.number, time: frame.moment })),
                ..Question::new(app.parameters.clone(), worker.interface.own_view())
            };
            let prediction = self.ask(&worker, &frame, question).inspect_err(|_| {
                *model_failed = true;
                let mut health = locked(&self.health);
                (health.release, health.model_failed) = (worker.release, true);
            })?;
            app.metrics.count_frames(
                self.index,
                1,
                frame.dropped - std::mem::replace(&mut counted, frame.dropped),
            );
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
            let observation =
                watcher.as_mut().map(|own| own.watch(&frame, &prediction, feed.reel(), false)).transpose()?;
            observation.iter().for_each(|own| self.publish(app, own));
            let stamp = worker.stamp.clone();
            let seen = Seen {
                source: self.index,
                frame,
                fps,
                taken,
                prediction,
                observation,
                stamp,
                jpeg: OnceLock::new(),
            };
            app.events.send(self.index, "answer", || seen.json(seen.prediction.json()));
            self.latest.send_replace(Some(Arc::new(seen)));
        }
        if interrupt::asked() || !self.source.is_live() {
            Ok(())
        } else {
            Err(error!(Failed, "`{}` has ended", self.source.name()))
        }
    }
}
