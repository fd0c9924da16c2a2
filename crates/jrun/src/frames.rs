//! A camera's or a video's frames, each with its answer.

use media::source::Source;
use media::stream::feed::{self, Feed, FeedOptions};
use release::store::Store;
use report::Result;
use tasks::{Moment, Prediction};
use vision::Frame;

use crate::Session;

/// One frame of [`Session::stream`].
pub struct SourceFrame(feed::Frame);

impl SourceFrame {
    /// Its pixels, as the decoder gave them. `to_rgb` makes a picture of those.
    pub fn pixels(&self) -> Frame<'_> {
        self.0.pixels.frame()
    }

    /// Its place in the source, from 0. Dropped frames count.
    pub fn number(&self) -> u64 {
        self.0.number
    }

    /// How many frames were dropped before it, since they came while the program was busy.
    pub fn dropped(&self) -> u64 {
        self.0.dropped
    }

    /// Unix seconds for a camera, and seconds from the start for a file.
    pub fn time(&self) -> f64 {
        self.0.time()
    }
}

impl Session {
    /// Each frame of `source` with its answer.
    /// The source is a video file, `/dev/videoN`, `csi://N`, `rtsp://...` or `gst:PIPELINE`.
    ///
    /// A camera gives its latest frame, and is opened again when it fails. An error is the last item.
    /// The session forgets its earlier frames first.
    pub fn stream(
        &mut self,
        source: &str,
    ) -> Result<impl Iterator<Item = Result<(SourceFrame, Prediction)>> + use<'_>> {
        let source = Source::for_client(source)?;
        self.recipe()?;
        // This process is the user's program, so the store's `jrun` plays GStreamer's pipelines.
        let options = FeedOptions {
            runner: Store::locate()?.root().join("bin/jrun"),
            ..FeedOptions::for_client(&source)
        };
        let mut feed = Some(Feed::open(&source, &options)?);
        self.reset();
        Ok(std::iter::from_fn(move || {
            let frame = feed.as_mut()?.take().transpose();
            let item = frame.map(|frame| frame.and_then(|frame| self.answer_frame(frame)));
            if !matches!(item, Some(Ok(_))) {
                feed = None;
            }
            item
        }))
    }

    fn answer_frame(&mut self, frame: feed::Frame) -> Result<(SourceFrame, Prediction)> {
        if frame.follows_outage {
            self.reset();
        }
        let prediction =
            self.predict_at(frame.pixels.frame(), Moment { number: frame.number, time: frame.moment })?;
        Ok((SourceFrame(frame), prediction))
    }
}
