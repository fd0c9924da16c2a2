//! Videos, cameras and raw frames through one loaded model.

mod child;
mod container;
pub mod feed;
mod frames;
mod recorder;
pub mod source;
mod tools;

use std::path::Path;
use std::time::Instant;

use report::{Counter, Result, count, ensure, note, say};
use serde_json::json;

use crate::answer::{Answer, Finding, Stamp, merged};
use crate::batch::inputs::has_ending;
use crate::batch::pipeline;
use crate::{Session, interrupt};
use feed::{Feed, Frame, Options};
use recorder::Recorder;
use source::{Rate, Source, Tool};

/// One stream's run.
pub struct Job<'a> {
    pub source: &'a Source,
    pub options: Options,
    /// Stop after so many answers.
    pub most_frames: Option<usize>,
    /// How many classes a classifier gives.
    pub top: usize,
    /// Where a segmenter's overlay video goes.
    pub overlay: Option<&'a Path>,
    pub json: bool,
}

impl Job<'_> {
    /// Fails for what is wrong before a model is loaded.
    pub fn check(&self) -> Result<()> {
        let known = self.overlay.is_none_or(|path| has_ending(path, &tools::CONTAINERS));
        ensure!(known, Usage, "a video's `--overlay` must end in one of: {}", tools::CONTAINERS.join(", "));
        let sized = *self.source != Source::Stdin || self.options.capture.frame.is_some();
        ensure!(sized, Usage, "raw frames on stdin need their size, as in `--frame 1280x720`");
        Ok(())
    }

    /// Answers each frame with a line, until the source ends or Ctrl-C. Gives whether all went well.
    pub fn run(&self, session: &mut Session) -> Result<bool> {
        let (stamp, recipe, name) = (Stamp::of(session), session.recipe()?.clone(), self.source.name());
        interrupt::catch()?;
        let recorder =
            |path| Recorder::new(Tool::choose(self.options.capture.video_tool, self.source)?, path);
        let mut recorder = self.overlay.map(recorder).transpose()?;
        let mut feed = Feed::open(self.source, &self.options)?;
        let first = feed.take()?;
        let (rate, start) = (self.options.capture.fps.or(feed.rate()).unwrap_or(Rate::USUAL), Instant::now());
        let (counter, mut answered, mut dropped) = (Counter::new(None), 0, 0);

        let frames = first.map(Ok).into_iter().chain(std::iter::from_fn(move || feed.take().transpose()));
        let infer = |frame: Result<Frame>| {
            let frame = frame?;
            let answer = Answer::of(session, &frame.picture, self.top);
            Ok((answer.map_err(|error| error.within(format!("frame {} of `{name}`", frame.number)))?, frame))
        };
        let finish = |(answer, Frame { number, dropped, picture }): (Answer, Frame)| {
            let (finding, size) = (answer.finding(&recipe), picture.size());
            let overlay =
                self.overlay.map(|_| frames::for_encoder(&answer.drawn(picture, &recipe, &finding)));
            (self.line(&stamp, &name, number, dropped, &finding), dropped, overlay, size)
        };
        let show = |(line, dropped_so_far, overlay, size): (String, u64, Option<Vec<u8>>, _)| {
            if let Some((recorder, overlay)) = recorder.as_mut().zip(overlay) {
                recorder.add(&overlay, size, rate)?;
            }
            (answered, dropped) = (answered + 1, dropped_so_far);
            counter.advance();
            say(line)
        };
        let outcome =
            pipeline::run(frames.take(self.most_frames.unwrap_or(usize::MAX)).map(infer), finish, show);
        drop(counter);

        let speed = answered as f64 / start.elapsed().as_secs_f64();
        let written = recorder.map_or(Ok(false), Recorder::finish)?;
        let late = if self.options.live { format!(", {dropped} dropped") } else { String::new() };
        let video =
            self.overlay.filter(|_| written).map_or(String::new(), |path| format!(" -> {}", path.display()));
        note(format!("{name}: {} at {speed:.1} a second{late}{video}", count(answered, "frame")));
        outcome?;
        let cut_off = interrupt::asked() && matches!(self.source, Source::File(_));
        ensure!(!cut_off, Failed, "interrupted before the end of `{name}`");
        Ok(true)
    }

    fn line(&self, stamp: &Stamp, name: &str, number: u64, dropped: u64, finding: &Finding) -> String {
        if !self.json {
            return format!("{number}: {}", finding.line());
        }
        let files = if matches!(finding, Finding::Top(_)) {
            json!({})
        } else {
            json!({"mask": null, "overlay": self.overlay.map(Path::to_string_lossy)})
        };
        stamp
            .between(
                json!({"input": name, "frame": number, "dropped": dropped}),
                merged([finding.json(), files]),
            )
            .to_string()
    }
}
