//! Videos, cameras and raw frames through one loaded model.

use std::path::Path;
use std::time::{Duration, Instant};

use media::source::Source;
use media::stream::feed::{Feed, FeedOptions, Frame};
use media::stream::recorder::{CONTAINERS, Recorder};
use media::stream::{frames, tools};
use pipeline::{Request, Stream, Surface, View};
use report::{Counter, Error, Result, count, ensure, error, has_ending, interrupt, note, say};
use rules::Rules;
use rules::delivery::{Observation, Watcher};
use serde_json::{Value, json};
use tasks::parameters::Parameters;
use tasks::{Input, Moment, Prediction, Row};
use vision::card::Size;

use crate::Session;
use crate::cli::batch::parallel;
use crate::cli::counting;
use crate::cli::stamp::{Stamp, merged};
use crate::session::running;

/// How long a run waits at its end for an output that takes nothing, unless `--timeout` says.
const DELIVERY: Duration = Duration::from_secs(30);
/// How long a run waits after Ctrl-C for an output that takes nothing.
const LAST_DELIVERY: Duration = Duration::from_secs(2);

/// Gives the JSON of a frame's answer.
pub type Describe<'a> = &'a (dyn Fn(&Frame, &Prediction) -> Result<Value> + Sync);

/// One stream's run.
pub struct StreamRun<'a> {
    pub source: &'a Source,
    pub options: FeedOptions,
    /// Stop after so many answers.
    pub most_frames: Option<usize>,
    pub parameters: &'a Parameters,
    pub rules: Option<&'a Rules>,
    /// Where the overlay video goes.
    pub overlay: Option<&'a Path>,
    pub json: bool,
}

struct Answered {
    frame: Frame,
    prediction: Prediction,
    observation: Option<Observation>,
}

/// An answer that is ready to be shown and recorded.
struct Finished {
    line: Result<String>,
    dropped: u64,
    overlay: Option<(Vec<u8>, Size, Duration)>,
}

/// Answers a feed's frames in turn.
struct Answers<'a> {
    run: &'a StreamRun<'a>,
    session: &'a mut Session,
    view: View,
    feed: Feed,
    stream: Stream,
    watcher: Option<&'a mut Watcher>,
    /// The feed's next result, if it was taken early for an upload or to look for the file's end.
    next: Option<Result<Option<Frame>>>,
    /// The pixels of that frame, once they are on the GPU.
    uploaded: Option<Surface>,
    remaining: usize,
}

impl Answers<'_> {
    fn next(&mut self) -> Result<Option<Answered>> {
        let Some(remaining) = self.remaining.checked_sub(1) else { return Ok(None) };
        self.remaining = remaining;
        let Some(frame) = self.next.take().unwrap_or_else(|| self.feed.take())? else { return Ok(None) };
        let mut earlier_events = Vec::new();
        if frame.follows_outage {
            // After an outage, an object at the same position may be another one, so all tracks end.
            self.stream.reset();
            if let Some(watcher) = &mut self.watcher {
                earlier_events = watcher.interrupt()?.events;
            }
        }
        let prediction = self.predict(&frame).map_err(|error| self.run.in_frame(&frame, error))?;
        let mut observation = None;
        if let Some(watcher) = &mut self.watcher {
            // A file's last answer bears the events that were under way.
            let is_file = matches!(self.run.source, Source::File(_));
            let is_last = remaining == 0
                || is_file && !matches!(self.next.get_or_insert_with(|| self.feed.take()), Ok(Some(_)));
            let mut observed = watcher.watch(&frame, &prediction, self.feed.reel(), is_last)?;
            observed.events.splice(..0, earlier_events);
            observation = Some(observed);
        }
        Ok(Some(Answered { frame, prediction, observation }))
    }

    fn predict(&mut self, frame: &Frame) -> Result<Prediction> {
        let Self { run, session, feed, next, .. } = self;
        let request = Request {
            stream: Some((&mut self.stream, Moment { number: frame.number, time: frame.moment })),
            surface: self.uploaded.take(),
            ..Request::new(Input::Frame(frame.pixels.frame()), run.parameters, self.view)
        };
        let (prediction, surface) = running(|| {
            session.pipeline.answer_and_upload(request, || {
                // A camera's frame would only grow stale while it waits.
                *next = if run.options.live {
                    None
                } else {
                    feed.take_ready().transpose().map(|ready| ready.map(Some))
                };
                let Some(Ok(Some(frame))) = Option::as_ref(next).map(Result::as_ref) else { return None };
                Some(frame.pixels.frame())
            })
        })?;
        self.uploaded = surface;
        Ok(prediction)
    }
}

/// An event for people, such as "door: person #3 crosses in".
fn event_text(event: &Value) -> String {
    let text = |key: &str| event[key].as_str().unwrap_or_default();
    let verb = if text("type") == "cross" {
        format!("crosses {}", text("direction"))
    } else {
        format!("{}s", text("type"))
    };
    report::one_line(&format!("{}: {} #{} {verb}", text("name"), text("label"), event["track"]))
}

/// An answer's `counts` for people, such as "counts: door 1 in, 0 out; room 2 inside".
fn counts_text(counts: &Value) -> String {
    let of_rule = |(name, count): (&String, &Value)| match count.get("inside") {
        Some(inside) => format!("{name} {inside} inside"),
        None => format!("{name} {} in, {} out", count["in"], count["out"]),
    };
    let rules: Vec<String> = counts.as_object().into_iter().flatten().map(of_rule).collect();
    format!("counts: {}", rules.join("; "))
}

impl StreamRun<'_> {
    /// Fails for what is wrong before a model is loaded.
    pub fn check(&self) -> Result<()> {
        let known = self.overlay.is_none_or(|path| has_ending(path, &CONTAINERS));
        ensure!(known, Usage, "a video's `--overlay` must end in one of: {}", CONTAINERS.join(", "));
        let sized = *self.source != Source::Stdin || self.options.capture.frame.is_some();
        ensure!(sized, Usage, "raw frames on stdin need their size, as in `--frame 1280x720`");
        // A server's file may have rules for its other cameras too.
        if let Some(rules) = self.rules
            && let Err(error) = rules.admit_sources(&[self.source.name()])
        {
            if rules.of_source(0, &self.source.name()).is_empty() {
                return Err(error);
            }
            note(format!("{error}, so rules for other sources than 0 are left out"));
        }
        Ok(())
    }

    fn in_frame(&self, frame: &Frame, error: Error) -> Error {
        error.within(format!("frame {} of `{}`", frame.number, self.source.name()))
    }

    /// Answers each frame with a line, until the source ends or Ctrl-C. Then waits for the events to be delivered.
    pub fn run(&self, session: &mut Session, view: View, describe: Describe) -> Result<()> {
        interrupt::catch()?;
        let Some(rules) = self.rules else { return self.answer_all(session, view, describe, None) };
        let delivery = counting::deliver(rules.clone(), session.name())?;
        let mut watcher = delivery.watcher(0, &self.source.name());
        let answered = self.answer_all(session, view, describe, Some(&mut watcher));
        if !self.json {
            note(report::one_line(&counts_text(&watcher.counts())));
        }
        let ended = watcher.interrupt();
        drop(watcher);
        let was_interrupted = interrupt::asked();
        let time_limit =
            if was_interrupted { LAST_DELIVERY } else { self.options.timeout.unwrap_or(DELIVERY) };
        let delivered = delivery.finish(time_limit, || !was_interrupted && interrupt::asked());
        answered.and(ended).and(delivered)
    }

    fn answer_all(
        &self,
        session: &mut Session,
        view: View,
        describe: Describe,
        watcher: Option<&mut Watcher>,
    ) -> Result<()> {
        let stamp = Stamp::of(session);
        let task = session.pipeline.interface().task_of(view);
        let name = self.source.name();
        let recorder =
            |path| Recorder::new(tools::choose(self.options.capture.video_tool, self.source)?, path);
        let mut recorder = self.overlay.map(recorder).transpose()?;
        let reel = watcher.as_ref().and_then(|watcher| watcher.reel_span());
        let mut feed = Feed::open(self.source, &FeedOptions { reel, ..self.options.clone() })?;
        let first = feed.take()?;
        if let Some(first) = &first {
            session.input(first.pixels.frame()).map_err(|error| self.in_frame(first, error))?;
        }
        let format = feed.format();
        let start = Instant::now();
        let counter = Counter::new(None);
        let mut answered = 0;
        let mut dropped = 0;

        let remaining = self.most_frames.unwrap_or(usize::MAX);
        let next = Some(Ok(first));
        let mut answers = Answers {
            run: self,
            session,
            view,
            feed,
            stream: Stream::default(),
            watcher,
            next,
            uploaded: None,
            remaining,
        };
        let finish = |Answered { frame, prediction, observation }| {
            let line = describe(&frame, &prediction).map(|answer| {
                if self.json {
                    let place = json!({"input": name, "frame": frame.number, "dropped": frame.dropped, "time": frame.time()});
                    let counted = observation.as_ref().map(Observation::json).unwrap_or_default();
                    return stamp.between(place, merged([answer, counted])).to_string();
                }
                let events = observation.iter().flat_map(|observation| &observation.events).map(|event| format!("\n  {}", event_text(event)));
                format!("{}: {}{}", frame.number, Row::line(&(task.rows)(&answer)), events.collect::<String>())
            });
            let overlay = self.overlay.map(|_| {
                let mut canvas = prediction.draw(frame.pixels.to_rgb(), true);
                if let Some(observation) = &observation {
                    observation.draw(&mut canvas);
                }
                let picture = canvas.finish();
                (frames::for_encoder(&picture), picture.size(), frame.position)
            });
            Finished {
                line: line.map_err(|error| self.in_frame(&frame, error)),
                dropped: frame.dropped,
                overlay,
            }
        };
        let show = |finished: Finished| {
            let line = finished.line?;
            if let Some((recorder, (overlay, size, position))) = recorder.as_mut().zip(finished.overlay) {
                recorder.add(&overlay, size, position, format)?;
            }
            answered += 1;
            dropped = finished.dropped;
            counter.advance();
            say(line)
        };
        let outcome = parallel::run(std::iter::from_fn(move || answers.next().transpose()), finish, show);
        drop(counter);

        let speed = answered as f64 / start.elapsed().as_secs_f64();
        let written = recorder.map_or(Ok(false), Recorder::finish)?;
        // A file's overlay can be made again, so a later run may replace it. A camera's cannot.
        if written
            && matches!(self.source, Source::File(_))
            && let Some(path) = self.overlay
        {
            tasks::written::mark(path)?;
        }
        let late = if self.options.live { format!(", {dropped} dropped") } else { String::new() };
        let video = match self.overlay {
            Some(path) if written => format!(" -> {}", path.display()),
            _ => String::new(),
        };
        let summary = format!("{name}: {} at {speed:.1} a second{late}{video}", count(answered, "frame"));
        note(report::one_line(&summary));
        outcome?;
        if interrupt::asked() && matches!(self.source, Source::File(_)) {
            return Err(error!(Failed, "interrupted before the end of `{name}`"));
        }
        Ok(())
    }
}
