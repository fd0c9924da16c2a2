//! The live source: its frames go through the model, and the latest is kept for whoever asks.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use report::{Result, error, note};
use serde_json::{Value, json};
use tokio::sync::watch;
use vision::{Picture, Recipe};

use super::App;
use super::pictures::view;
use crate::answer::{Answer, Stamp, merged};
use crate::stream::feed::{Feed, Frame, Options};
use crate::stream::source::Source;
use crate::{interrupt, locked};

/// The pause before a source that failed is opened again.
const RETRY: Duration = Duration::from_secs(2);
/// How many frames the frame rate is taken over.
const WINDOW: usize = 30;

/// A frame and its answer. It is drawn only if someone looks, and then once.
pub struct Seen {
    /// Counts on across the source's restarts.
    pub number: u64,
    dropped: u64,
    fps: Option<f64>,
    picture: Picture,
    answer: Answer,
    model: Arc<(Stamp, Recipe)>,
    drawn: OnceLock<Result<Value>>,
}

impl Seen {
    /// The answer, and `with_image` what the page shows.
    pub fn json(&self, with_image: bool) -> Result<Value> {
        let (stamp, recipe) = &*self.model;
        let draw = || view(self.picture.clone(), &self.answer, recipe);
        let found = if with_image {
            self.drawn.get_or_init(draw).clone()?
        } else {
            self.answer.finding(recipe).json()
        };
        Ok(stamp.between(json!({"frame": self.number, "dropped": self.dropped, "fps": self.fps}), found))
    }
}

pub struct Live {
    source: Source,
    options: Options,
    pub latest: watch::Sender<Option<Arc<Seen>>>,
    /// Why there are no frames just now.
    pub error: Mutex<Option<String>>,
}

impl Live {
    pub fn new(source: Source, options: Options) -> Self {
        Self { source, options, latest: watch::Sender::new(None), error: Mutex::new(None) }
    }

    /// Its part of `/health`.
    pub fn health(&self) -> Value {
        let counts = self
            .latest
            .borrow()
            .as_ref()
            .map(|seen| json!({"frame": seen.number, "dropped": seen.dropped, "fps": seen.fps}));
        merged([
            json!({"source": self.source.name(), "error": *locked(&self.error)}),
            counts.unwrap_or_default(),
        ])
    }

    /// Reads the source until the server stops, and opens it again whenever it fails.
    pub fn run(&self, app: &App) {
        while !interrupt::asked() {
            let Err(error) = self.watch(app) else { break };
            if locked(&self.error).replace(error.message.clone()).is_none() {
                note(error.render());
            }
            std::thread::sleep(RETRY);
        }
    }

    fn watch(&self, app: &App) -> Result<()> {
        let (first, dropped_before) =
            self.latest.borrow().as_ref().map_or((0, 0), |seen| (seen.number + 1, seen.dropped));
        let (mut feed, mut times, mut counted) =
            (Feed::open(&self.source, &self.options)?, VecDeque::new(), 0);
        while let Some(Frame { number, dropped, picture }) = feed.take()? {
            let worker = app.worker();
            let (picture, answer) = worker.ask(picture, 5)?;
            app.metrics.count_frame(dropped - std::mem::replace(&mut counted, dropped));
            times.truncate(WINDOW);
            let fps =
                times.back().map(|oldest: &Instant| times.len() as f64 / oldest.elapsed().as_secs_f64());
            times.push_front(Instant::now());
            let (number, dropped, model) = (first + number, dropped_before + dropped, worker.model.clone());
            if locked(&self.error).take().is_some() {
                note(format!("`{}` gives frames again", self.source.name()));
            }
            self.latest.send_replace(Some(Arc::new(Seen {
                number,
                dropped,
                fps,
                picture,
                answer,
                model,
                drawn: OnceLock::new(),
            })));
        }
        if interrupt::asked() { Ok(()) } else { Err(error!(Failed, "`{}` has ended", self.source.name())) }
    }
}
