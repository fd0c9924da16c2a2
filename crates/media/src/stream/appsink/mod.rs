//! Takes frames from a GStreamer pipeline that a child process plays.
//!
//! A camera's driver or NVIDIA's decoder may hang or crash, so they stay out of the process that runs the model.
//! The child copies each frame that is asked for into shared memory, and drops the other frames without a copy.

pub mod child;
mod messages;

use std::ffi::CStr;
use std::io::{BufReader, PipeReader, PipeWriter};
use std::path::Path;
use std::sync::Arc;

use nvidia::SharedMemory;
use report::{Result, error};
use vision::card::Size;

use super::buffer::{FrameBuffer, Pool};
use super::child::Child;
use super::frames::{self, Decoded};
pub(crate) use messages::Caps;
use messages::{FORMATS, Reply, Request, Start, receive, send};

/// The name of the `appsink` element at the end of the pipeline.
const SINK: &CStr = c"frames";

/// The caps of the raw formats that a [`Player`] takes.
pub(crate) fn raw_caps() -> String {
    format!("video/x-raw,format=(string){{{}}}", FORMATS.map(|(name, _)| name).join(","))
}

/// The text of a GStreamer pipeline, without the `appsink` that its frames end in.
pub(crate) struct Pipeline {
    /// The GStreamer elements that make the frames, as in a `gst-launch-1.0` command.
    pub frames: String,
    /// Further branches, which end in sinks of their own.
    pub others: String,
    /// Whether the pipeline captures the screen or shows a window, and so needs the X display.
    pub needs_display: bool,
}

impl From<String> for Pipeline {
    fn from(frames: String) -> Self {
        Self { frames, others: String::new(), needs_display: false }
    }
}

/// The parent's connection to a child process that plays a pipeline.
pub(crate) struct Player {
    requests: PipeWriter,
    replies: BufReader<PipeReader>,
    pid: u32,
    pool: Pool<SharedMemory>,
    /// The size of the first frame, which all later frames must have too.
    size: Option<Size>,
}

impl Player {
    /// Starts `runner`, a `jrun` executable, as a child process that plays `pipeline`.
    /// With `is_live`, the child drops frames that are not asked for in time. No error will quote any of `secrets`.
    pub fn start(
        runner: &Path,
        pipeline: &Pipeline,
        is_live: bool,
        secrets: Vec<String>,
    ) -> Result<(Self, Child)> {
        let (child_requests, mut requests) = std::io::pipe()?;
        let (replies, child_replies) = std::io::pipe()?;
        let mut command = super::child::command(runner);
        command.arg("capture").stdin(child_requests).stdout(child_replies);
        if !pipeline.needs_display {
            command.env_remove(super::child::DISPLAY);
        }
        let child = Child::start_hiding(secrets, "GStreamer", command, |_| true)?.tethered()?;
        let Pipeline { frames, others, .. } = pipeline;
        let sink = SINK.to_string_lossy();
        let pipeline = format!(
            "{frames} ! appsink name={sink} sync=false max-buffers=1 enable-last-sample=false {others}"
        );
        // A failed write means that the child has ended, and its exit status will tell why.
        drop(send(&mut requests, &Start { pipeline, is_live }));
        let player = Self {
            requests,
            replies: BufReader::new(replies),
            pid: child.id(),
            pool: Pool::default(),
            size: None,
        };
        Ok((player, child))
    }

    /// Sends a [`Request`] for the next frame, and waits for the reply; `None` once the child has ended.
    fn ask(&mut self, slot: Option<usize>) -> Result<Option<Reply>> {
        drop(send(&mut self.requests, &Request { slot }));
        receive(&mut self.replies)
    }

    /// Consumes the next sample, and gives only its caps; `None` if the child fails or ends.
    /// The sample may be compressed or in NVIDIA's memory, since it is not copied.
    pub fn caps(&mut self) -> Option<Caps> {
        Some(self.ask(None).ok()??.caps)
    }

    /// The next frame; `None` once the child has ended.
    pub fn next(&mut self) -> Result<Option<Decoded>> {
        let slot = self.pool.free_slot();
        let Some(Reply { caps, time, skipped, descriptor }) = self.ask(Some(slot))? else { return Ok(None) };
        let layout = caps.layout()?;
        let first = *self.size.get_or_insert(layout.size);
        if first != layout.size {
            return Err(frames::resized(first, layout.size)
                .hint("`--video-tool ffmpeg` scales a file's frames to the first size"));
        }
        let memory = self.pool.slot(slot);
        if let Some(descriptor) = descriptor {
            *memory = Some(Arc::new(SharedMemory::of_process(self.pid, descriptor)?));
        }
        let memory = memory.clone().ok_or_else(|| error!(Failed, "a frame came with no memory"))?;
        Ok(Some(Decoded { pixels: FrameBuffer::new(memory, layout)?, time, format: caps.format(), skipped }))
    }
}
