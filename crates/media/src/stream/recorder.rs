//! Writes an overlay video.

use std::fs::File;
use std::io::PipeWriter;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use report::{Error, Result, error, has_ending};
use vision::card::Size;

use super::child::Child;
use super::format::Format;
use super::{ffmpeg, frames, gstreamer, mux};
use crate::source::Tool;

/// The endings of the videos that can be written.
pub const CONTAINERS: [&str; 5] = ["mp4", "mov", "mkv", "avi", "webm"];
/// How long an encoder may take to write out its last frames once its input has ended.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(120);

/// How often what has been written is forced onto the disk, which bounds what a power cut loses.
const SYNC: Duration = Duration::from_secs(1);

/// The longest gap between frames that an AVI is filled for with repeats. A damaged source can claim a gap of years.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// Records a video. It is written in fragments, straight to its final name, so it plays even after a crash.
/// The encoder starts with the first frame.
pub struct Recorder {
    tool: Tool,
    path: PathBuf,
    /// Once the encoder has started: the pipe to it, its process, and the size of the first frame.
    running: Option<(PipeWriter, Child, Size)>,
    file: Arc<Recording>,
    /// Only for AVI, which has a constant frame rate: how many frames have been written, and the last one's pixels.
    constant_rate: Option<(u64, Vec<u8>)>,
}

/// The file that an encoder writes. If the file is still empty when this is dropped, it is deleted.
struct Recording {
    path: PathBuf,
    file: File,
    /// Whether a write has failed in a way that the encoder's exit status does not show.
    write_failed: AtomicBool,
}

impl Recording {
    /// Opens or creates the file, and starts the thread that syncs it. Its old content stays until an encoder starts.
    fn open(path: &Path) -> Result<Arc<Self>> {
        let path = report::file_to_write(path)?;
        let file = File::options().write(true).create(true).truncate(false).open(&path)?;
        // The file's name must outlast a power cut too. Not every file system can sync a folder.
        drop(File::open(path.parent().unwrap_or(&path)).and_then(|folder| folder.sync_all()));
        let recording = Arc::new(Self { path, file, write_failed: AtomicBool::new(false) });
        let weak = Arc::downgrade(&recording);
        std::thread::spawn(move || Self::keep_syncing(&weak));
        Ok(recording)
    }

    /// Forces the recording onto the disk every [`SYNC`], until the recording is dropped.
    fn keep_syncing(weak: &Weak<Self>) {
        std::thread::sleep(SYNC);
        while let Some(recording) = weak.upgrade() {
            recording.sync();
            // Do not keep the recording alive during the sleep.
            drop(recording);
            std::thread::sleep(SYNC);
        }
    }

    /// Forces what has been written onto the disk, and records a failure in `write_failed`.
    fn sync(&self) {
        self.write_failed.fetch_or(self.file.sync_data().is_err(), Relaxed);
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        if self.file.metadata().is_ok_and(|file| file.len() == 0) {
            drop(std::fs::remove_file(&self.path));
        }
    }
}

impl Recorder {
    /// A recorder that writes to `path` through `tool`.
    pub fn new(tool: Tool, path: &Path) -> Result<Self> {
        let constant_rate = has_ending(path, &["avi"]).then(|| (0, Vec::new()));
        let file = Recording::open(path).map_err(|error| unwritable(path, error))?;
        Ok(Self { tool, path: path.to_owned(), running: None, file, constant_rate })
    }

    /// Adds a `frame` from [`frames::for_encoder`], to be shown at `time`, which must rise from frame to frame.
    /// All frames must have one `size`, and only the first one's `format` is given to the encoder.
    /// If this fails, [`Self::finish`] gives the encoder's own reason.
    pub fn add(&mut self, frame: &[u8], size: Size, time: Duration, format: Format) -> Result<()> {
        let failed = |cause: std::io::Error| unwritable(&self.path, cause.into());
        let (pipe, _, first) = match &mut self.running {
            Some(running) => running,
            empty => {
                let (reader, pipe) = std::io::pipe()?;
                let mut command = match self.tool {
                    Tool::Ffmpeg => ffmpeg::encoder(&self.path, frames::even(size), format),
                    Tool::Gstreamer => gstreamer::encoder(&self.path, frames::even(size), format),
                };
                command.stdin(reader).stdout(self.file.file.try_clone()?);
                let file = Arc::downgrade(&self.file);
                let on_line = move |line: &str| {
                    if let Some(file) = file.upgrade() {
                        file.write_failed.fetch_or(ffmpeg::is_write_error(line), Relaxed);
                    }
                    true
                };
                let running =
                    empty.insert((pipe, Child::start(self.tool.program(), command, on_line)?, size));
                mux::start(&mut running.0, self.tool, frames::even(size), format.rate).map_err(failed)?;
                running
            }
        };
        if size != *first {
            let changed = error!(Unsupported, "the frames changed from {first} to {size}");
            return Err(unwritable(&self.path, changed));
        }
        let Some((written, last)) = &mut self.constant_rate else {
            return mux::frame(pipe, self.tool, frame, time).map_err(failed);
        };
        // Frames are repeated or left out to fit the rate.
        let frames_in = |time: Duration| time.div_duration_f64(format.rate.time(1)).round() as u64;
        let frame_index = frames_in(time).min(*written + frames_in(LONGEST_PAUSE));
        while *written <= frame_index {
            let shown = if *written < frame_index && !last.is_empty() { &last[..] } else { frame };
            mux::frame(pipe, self.tool, shown, format.rate.time(*written)).map_err(failed)?;
            *written += 1;
        }
        frame.clone_into(last);
        Ok(())
    }

    /// Completes the file. Gives `false` if no frame was added, so that there is no file.
    /// After a failure, what was written stays.
    pub fn finish(self) -> Result<bool> {
        let Some((pipe, mut child, _)) = self.running else { return Ok(false) };
        drop(pipe);
        let mut ended = child.succeed(FLUSH_TIMEOUT);
        self.file.sync();
        if self.file.write_failed.load(Relaxed) {
            ended = ended.and(Err(child.failure("a part of it did not reach the disk")));
        }
        ended.map(|()| true).map_err(|error| unwritable(&self.path, error))
    }
}

/// Adds the video's `path` to `error`, and a hint if it has none.
fn unwritable(path: &Path, error: Error) -> Error {
    error
        .within(format!("cannot write `{}`", path.display()))
        .or_hint("check the free space, or try another ending or `--video-tool`")
}
