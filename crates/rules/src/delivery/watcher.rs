//! Applies the rules to one source's answers, and gives each event its ID, its snapshot and its clip.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::SyncSender;
use std::time::Duration;

use media::stream::feed::Frame;
use media::stream::reel::{Clip, Reel};
use report::{Context, Kind, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tasks::Prediction;
use tasks::detect::Detection;
use vision::Canvas;

use super::archive::new_id;
use crate::{Counter, Event, Rule, Tally, draw};

/// The version of the counts file that this program writes.
const COUNTS_FORMAT: u32 = 1;

/// A job for the writer thread.
pub enum Job {
    /// Writes these JPEG bytes to this path.
    Snapshot(PathBuf, Vec<u8>),
    /// Writes this clip to this path.
    Clip(PathBuf, Clip),
    /// Adds each of these events to every outbox.
    Events(Vec<Value>),
    /// Writes this JSON text of a source's counts to this path.
    Counts(PathBuf, String),
}

/// The file of one source's counts.
#[derive(Serialize, Deserialize)]
struct StoredCounts {
    format: u32,
    source: String,
    lines: BTreeMap<String, Tally>,
}

/// The events and counts that the rules give for one frame.
#[derive(Clone)]
pub struct Observation {
    /// The answer's `events`.
    pub events: Vec<Value>,
    /// The answer's `counts`.
    pub counts: Value,
    rules: Arc<[Rule]>,
}

impl Observation {
    /// The `events` and `counts` keys, which are added to the frame's JSON answer.
    pub fn json(&self) -> Value {
        json!({"events": self.events, "counts": self.counts})
    }

    /// Draws the lines, the zones and their counts.
    pub fn draw(&self, canvas: &mut Canvas) {
        draw(canvas, &self.rules, &self.counts);
    }
}

/// Applies the rules to one source's answers, and hands the events and their files to the writer thread.
pub struct Watcher {
    counter: Counter,
    /// The source's name, as events give it.
    source: String,
    jobs: SyncSender<Job>,
    media_folder: PathBuf,
    /// The file in which the counts are kept across runs, if they are.
    counts_file: Option<PathBuf>,
    /// The last frame, its answer, and the source's buffer of recent video.
    /// They give the snapshot and the clip, also for events that come only when the source ends.
    last: Option<(Frame, Prediction, Option<Reel>)>,
}

/// The detections of the detectors that ran on the whole frame.
fn detections(prediction: &Prediction) -> Vec<&Detection> {
    match prediction.stages() {
        Some(stages) => stages.iter().flat_map(|(_, answer)| detections(answer)).collect(),
        None => prediction.detections().unwrap_or_default().iter().collect(),
    }
}

impl Watcher {
    pub(super) fn new(rules: Arc<[Rule]>, source: &str, jobs: SyncSender<Job>, media_folder: &Path) -> Self {
        let counter = Counter::new(rules);
        Self {
            counter,
            source: source.to_owned(),
            jobs,
            media_folder: media_folder.to_owned(),
            counts_file: None,
            last: None,
        }
    }

    /// Makes the watcher keep its line counts in the file at `path`, and loads that file if it exists.
    pub(super) fn keeping_counts(mut self, path: PathBuf) -> Result<Self> {
        if path.exists() {
            let stored: StoredCounts = serde_json::from_slice(&fs_err::read(&path)?)
                .context(Kind::Input, format_args!("the counts in `{}` are damaged", path.display()))
                .map_err(|error| error.hint("mend the file, or delete it to count from 0"))?;
            ensure!(
                stored.format <= COUNTS_FORMAT,
                Unsupported,
                "a later jrun wrote the counts in `{}`",
                path.display()
            );
            self.counter.tallies = stored.lines;
        }
        Ok(Self { counts_file: Some(path), ..self })
    }

    /// Whether any rule applies to the watcher's source.
    pub fn has_rules(&self) -> bool {
        !self.counter.rules().is_empty()
    }

    /// The longest time before an event that any rule's clip covers; `None` if no rule has clips.
    pub fn reel_span(&self) -> Option<Duration> {
        self.counter.rules().iter().filter_map(|rule| Some(rule.clip?[0])).max()
    }

    /// The current counts, as [`Counter::counts`] gives them.
    pub fn counts(&self) -> Value {
        self.counter.counts()
    }

    /// Applies the rules to `prediction`, the answer for the next `frame`. Clips are cut from the video in `reel`.
    /// `is_last` says that the video ends with this frame, so that pending events are reported too.
    pub fn watch(
        &mut self,
        frame: &Frame,
        prediction: &Prediction,
        reel: Option<&Reel>,
        is_last: bool,
    ) -> Result<Observation> {
        let mut events = self.counter.update(frame.moment, frame.pixels.size(), &detections(prediction));
        if is_last {
            events.extend(self.counter.finish());
        }
        self.last = Some((frame.clone(), prediction.clone(), reel.cloned()));
        self.report(events)
    }

    /// Reports the pending events when the source has failed or is no longer read. All objects leave their zones.
    pub fn interrupt(&mut self) -> Result<Observation> {
        let events = self.counter.interrupt();
        let observation = self.report(events);
        self.last = None;
        observation
    }

    /// Queues `job` for the writer thread, and waits if its queue is full.
    fn send(&self, job: Job) {
        self.jobs.send(job).expect("the writer thread outlives the watchers");
    }

    /// Turns `events` into JSON, and queues them with their snapshot, their clip and the new counts.
    fn report(&self, events: Vec<Event>) -> Result<Observation> {
        let rules = self.counter.rules();
        let mut observation =
            Observation { events: Vec::new(), counts: self.counter.counts(), rules: rules.clone() };
        if events.is_empty() {
            return Ok(observation);
        }
        let Some((frame, prediction, reel)) = &self.last else {
            return Ok(observation);
        };
        let ids: Vec<String> = events.iter().map(|_| new_id()).collect();
        // The events of one frame share one snapshot and one clip, which are named after the first event's ID.
        let [snapshot, clip] =
            ["jpg", "mkv"].map(|ending| self.media_folder.join(format!("{}.{ending}", ids[0])));
        if events.iter().any(|event| rules[event.rule].snapshot) {
            let mut canvas = prediction.draw(frame.pixels.to_rgb(), true);
            observation.draw(&mut canvas);
            self.send(Job::Snapshot(snapshot.clone(), canvas.finish().jpeg()?));
        }
        let spans = events.iter().filter_map(|event| rules[event.rule].clip);
        let widest_span = spans.reduce(|a, b| [a[0].max(b[0]), a[1].max(b[1])]);
        if let (Some([before, after]), Some(reel)) = (widest_span, reel) {
            let jobs = self.jobs.clone();
            let path = clip.clone();
            reel.cut(frame.moment.saturating_sub(before)..frame.moment + after, move |cut| {
                drop(jobs.send(Job::Clip(path, cut)))
            });
        }
        for (event, id) in events.iter().zip(ids) {
            let rule = &rules[event.rule];
            let detection = &event.detection;
            let all = json!({
                "type": event.kind, "name": rule.name, "track": detection.track, "label": event.label, "time": frame.time(),
                "direction": event.is_inward.map(|is_inward| if is_inward { "in" } else { "out" }),
                "seconds": event.stay.map(|stay| stay.as_millis() as f64 / 1000.0),
                "id": id, "source": self.source, "box": detection.bounds, "score": detection.score,
                "counts": observation.counts[&rule.name],
                "stages": (!detection.stages.is_empty()).then_some(&detection.stages),
                "snapshot": rule.snapshot.then(|| snapshot.to_string_lossy()),
                "clip": rule.clip.map(|_| clip.to_string_lossy()),
            });
            let given = all.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
            observation.events.push(given.map(|(key, value)| (key.clone(), value.clone())).collect());
        }
        self.send(Job::Events(observation.events.clone()));
        let has_crossing = events.iter().any(|event| event.is_inward.is_some());
        if has_crossing && let Some(path) = &self.counts_file {
            let stored = StoredCounts {
                format: COUNTS_FORMAT,
                source: self.source.clone(),
                lines: self.counter.tallies.clone(),
            };
            self.send(Job::Counts(path.clone(), json!(stored).to_string()));
        }
        Ok(observation)
    }
}
