//! A source's frame with its answer, which a server keeps for whoever asks.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use hyper::body::Bytes;
use media::stream::feed::Frame;
use report::Result;
use rules::delivery::Observation;
use serde_json::{Value, json};
use tasks::Prediction;
use tokio::sync::watch;

use crate::cli::stamp::{Stamp, merged};

/// The least age at which an answer is stale.
const STALE: Duration = Duration::from_secs(3);
/// For a slow source, an answer is stale only after this many frame intervals.
const STALE_INTERVALS: f64 = 4.0;
/// The age at which a source's first answer is stale, when its frame rate is not known yet.
const FIRST_STALE: Duration = Duration::from_secs(10);

/// Holds a source's latest frame.
pub type Latest = watch::Sender<Option<Arc<AnsweredFrame>>>;

/// A frame and its answer. Its overlay is drawn when a client first asks, and is then shared by all clients.
pub struct AnsweredFrame {
    pub source: usize,
    /// The frame's number and its count of dropped frames go on across the source's restarts.
    pub frame: Frame,
    pub fps: Option<f64>,
    /// When the frame went to the model.
    pub taken: Instant,
    pub prediction: Prediction,
    pub observation: Option<Observation>,
    pub stamp: Stamp,
    pub jpeg: OnceLock<Result<Bytes>>,
}

impl AnsweredFrame {
    /// Whether the next answer is overdue.
    pub fn is_stale(&self) -> bool {
        let limit =
            self.fps.map_or(FIRST_STALE.as_secs_f64(), |fps| STALE.as_secs_f64().max(STALE_INTERVALS / fps));
        self.taken.elapsed().as_secs_f64() > limit
    }

    /// The frame with its answer and the rules drawn on it, but with no legend.
    pub fn jpeg(&self) -> Result<Bytes> {
        let draw = || {
            let mut canvas = self.prediction.draw(self.frame.pixels.to_rgb(), false);
            if let Some(observation) = &self.observation {
                observation.draw(&mut canvas);
            }
            canvas.finish().jpeg().map(Bytes::from)
        };
        self.jpeg.get_or_init(draw).clone()
    }

    /// The JSON object `answer`, with the fields of the frame and of the rules added.
    pub fn json(&self, answer: Value) -> Value {
        let Frame { number, dropped, .. } = self.frame;
        let age = self.taken.elapsed().as_secs_f64();
        let place = json!({"source": self.source, "frame": number, "dropped": dropped, "time": self.frame.time(), "fps": self.fps, "age": age});
        self.stamp.between(
            place,
            merged([answer].into_iter().chain(self.observation.as_ref().map(Observation::json))),
        )
    }
}
