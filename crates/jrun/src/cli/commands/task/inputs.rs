//! The flags that say what a task's command reads.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use media::source::{Capture, Source};
use media::stream::feed::FeedOptions;
use media::stream::format::Pixels;
use report::{Result, ensure, error, note};
use tasks::folder::{self, PictureFile};

use crate::cli::commands::at_least_one;

/// What to read.
#[derive(Args)]
pub struct InputFlags {
    /// Pictures and folders of them; or one video, a camera (0, /dev/videoN, csi://N, rtsp://...), gst:PIPELINE, or - for raw frames
    #[arg(required = true)]
    pub input: Vec<PathBuf>,
    /// Look in subfolders too
    #[arg(long, short)]
    recursive: bool,
    /// Take pictures as they are stored, without the turn that their EXIF data asks for
    #[arg(long)]
    pub no_rotate: bool,
    #[command(flatten)]
    capture: Capture,
    /// The pixels of raw frames on stdin
    #[arg(long, help_heading = "Video and cameras")]
    pixels: Option<Pixels>,
    /// Drop the frames on stdin that come while the model is busy, as a camera's are
    #[arg(long, help_heading = "Video and cameras")]
    live: bool,
    /// End with an error when a camera fails, and do not open it again
    #[arg(long, help_heading = "Video and cameras")]
    no_reconnect: bool,
    /// Stop after so many frames
    #[arg(long, value_name = "N", value_parser = at_least_one, help_heading = "Video and cameras")]
    pub max_frames: Option<usize>,
}

impl InputFlags {
    /// The picture files, and whether every folder gave some.
    pub fn files(&self) -> Result<(Vec<PictureFile>, bool)> {
        let (files, mut problems) = folder::expand(&self.input, self.recursive);
        let (complete, fatal) = (problems.is_empty(), problems.pop_if(|_| files.is_empty()));
        problems.iter().for_each(|problem| note(problem.render()));
        fatal.map_or(Ok((files, complete)), Err)
    }

    /// The stream, if that is what the input is.
    pub fn source(&self) -> Result<Option<Source>> {
        let sources: Vec<_> = self.input.iter().map(|input| Source::parse(input)).collect::<Result<_>>()?;
        let source = sources.into_iter().flatten().next();
        if let Some(source) = &source {
            ensure!(
                self.input.len() == 1,
                Usage,
                "`{}` is a stream, so it must be the only input",
                source.name()
            );
        }
        ensure!(
            !self.live || source.as_ref().is_some_and(|source| !matches!(source, Source::File(_))),
            Usage,
            "`--live` is for frames on stdin"
        );
        ensure!(
            self.max_frames.is_none() || source.is_some(),
            Usage,
            "`--max-frames` is for videos and cameras"
        );
        ensure!(
            self.pixels.is_none() || source == Some(Source::Stdin),
            Usage,
            "`--pixels` is for frames on stdin"
        );
        if source == Some(Source::Stdin) && self.pixels.is_none() {
            return Err(error!(Usage, "raw frames on stdin need `--frame WxH` and `--pixels FORMAT`")
                .hint("OpenCV's frames are `--pixels bgr`, and ffmpeg's `rgb24` is `--pixels rgb`"));
        }
        ensure!(
            !self.no_reconnect || source.as_ref().is_some_and(Source::is_live),
            Usage,
            "`--no-reconnect` is for cameras"
        );
        self.capture.check_for(source.as_slice())?;
        Ok(source)
    }

    /// How to read `source`, which may stay silent for `timeout`.
    pub fn feed(&self, source: &Source, timeout: Option<Duration>) -> FeedOptions {
        FeedOptions {
            capture: self.capture.clone(),
            pixels: self.pixels.unwrap_or(Pixels::Rgb),
            live: self.live || source.is_live(),
            upright: !self.no_rotate,
            timeout,
            reconnects: !self.no_reconnect,
            ..FeedOptions::default()
        }
    }

    pub fn is_one_file(&self) -> bool {
        matches!(&self.input[..], [only] if !only.is_dir())
    }
}
