//! Videos, cameras and raw frames through one loaded model.

use std::path::Path;
use std::time::Instant;

use media::source::Source;
use media::stream::feed::{Feed, FeedOptions, Frame};
use media::stream::frames;
use media::stream::recorder::{CONTAINERS, Recorder};
use media::stream::tools;
use pipeline::{Request, Stream, View};
use report::interrupt;
use report::{Counter, Result, count, ensure, has_ending, note, say};
use serde_json::{Value, json};
use tasks::parameters::Parameters;
use tasks::{Input, Moment, Prediction, Row};
use vision::Picture;

use crate::Session;
use crate::cli::batch::lanes;
use crate::cli::stamp::Stamp;
use crate::session::running;

/// One stream's run.
pub struct StreamRun<'a> {
    pub source: &'a Source,
    pub options: FeedOptions,
    /// Stop after so many answers.
    pub most_frames: Option<usize>,
    pub parameters: &'a Parameters,
    /// Where the overlay video goes.
    pub overlay: Option<&'a Path>,
    pub json: bool,
}

impl StreamRun<'_> {
    /// Fails for what is wrong before a model is loaded.
    pub fn check(&self) -> Result<()> {
        let known = self.overlay.is_none_or(|path| has_ending(path, &CONTAINERS));
        ensure!(known, Usage, "a video's `--overlay` must end in one of: {}", CONTAINERS.join(", "));
        let sized = *self.source != Source::Stdin || self.options.capture.frame.is_some();
        ensure!(sized, Usage, "raw frames on stdin need their size, as in `--frame 1280x720`");
        Ok(())
    }

    /// Answers each frame with a line, until the source ends or Ctrl-C. Gives whether all went well.
    /// `describe` gives the JSON for the frame with this number, from its picture and its prediction in `view`.
    pub fn run(
        &self,
        session: &mut Session,
        view: View,
        describe: &(dyn Fn(u64, &Picture, &Prediction) -> Result<Value> + Sync),
    ) -> Result<bool> {
        let (stamp, task, name) =
            (Stamp::of(session), session.pipeline.interface().task_of(view), self.source.name());
        let in_frame =
            |number: u64, error: report::Error| error.within(format!("frame {number} of `{name}`"));
        interrupt::catch()?;
        let recorder =
            |path| Recorder::new(tools::choose(self.options.capture.video_tool, self.source)?, path);
        let mut recorder = self.overlay.map(recorder).transpose()?;
        let mut feed = Feed::open(self.source, &self.options)?;
        let first = feed.take()?;
        if let Some(first) = &first {
            session.input(first.picture.frame()).map_err(|error| in_frame(first.number, error))?;
        }
        let format = feed.format();
        let start = Instant::now();
        let (counter, mut answered, mut dropped) = (Counter::new(None), 0, 0);

        let mut stream = Stream::default();
        let mut next = first;
        // The pixels of `next`, once they are on the GPU.
        let mut uploaded = None;
        let infer = move || {
            let Some(frame) = next.take().map_or_else(|| feed.take(), |frame| Ok(Some(frame)))? else {
                return Ok(None);
            };
            // A camera's own times may not show that it was silent for a while.
            let time = if self.options.live { start.elapsed() } else { frame.time };
            let request = Request {
                stream: Some((&mut stream, Moment { number: frame.number, time })),
                surface: uploaded.take(),
                ..Request::new(Input::Frame(frame.picture.frame()), self.parameters, view)
            };
            let answer = running(|| {
                let next = &mut next;
                session.pipeline.answer_and_upload(request, || {
                    // A camera's frame would only grow stale while it waits.
                    *next = if self.options.live { None } else { feed.take_ready() };
                    Option::as_ref(next).map(|next| next.picture.frame())
                })
            });
            let (prediction, surface) = answer.map_err(|error| in_frame(frame.number, error))?;
            uploaded = surface;
            Ok(Some((prediction, frame)))
        };
        let answers = std::iter::repeat_with(infer).map_while(Result::transpose);
        let finish = |(prediction, Frame { number, dropped, time, picture }): (Prediction, Frame)| {
            let line = describe(number, &picture, &prediction).map(|answer| match self.json {
                true => stamp
                    .between(json!({"input": name, "frame": number, "dropped": dropped}), answer)
                    .to_string(),
                false => format!("{number}: {}", Row::line(&(task.rows)(&answer))),
            });
            let size = picture.size();
            let overlay = self.overlay.map(|_| frames::for_encoder(&prediction.overlay(picture)));
            (line.map_err(|error| in_frame(number, error)), dropped, overlay, size, time)
        };
        let show =
            |(line, dropped_so_far, overlay, size, time): (Result<String>, u64, Option<Vec<u8>>, _, _)| {
                let line = line?;
                if let Some((recorder, overlay)) = recorder.as_mut().zip(overlay) {
                    recorder.add(&overlay, size, time, format)?;
                }
                (answered, dropped) = (answered + 1, dropped_so_far);
                counter.advance();
                say(line)
            };
        let outcome = lanes::run(answers.take(self.most_frames.unwrap_or(usize::MAX)), finish, show);
        drop(counter);

        let speed = answered as f64 / start.elapsed().as_secs_f64();
        let written = recorder.map_or(Ok(false), Recorder::finish)?;
        // A file's overlay can be made again, so a later run may replace it. A camera's cannot.
        if let (Some(path), Source::File(_), true) = (self.overlay, self.source, written) {
            tasks::written::mark(path)?;
        }
        let late = if self.options.live { format!(", {dropped} dropped") } else { String::new() };
        let video =
            self.overlay.filter(|_| written).map_or(String::new(), |path| format!(" -> {}", path.display()));
        let summary = format!("{name}: {} at {speed:.1} a second{late}{video}", count(answered, "frame"));
        note(report::one_line(&summary));
        outcome?;
        let cut_off = interrupt::asked() && matches!(self.source, Source::File(_));
        ensure!(!cut_off, Failed, "interrupted before the end of `{name}`");
        Ok(true)
    }
}
