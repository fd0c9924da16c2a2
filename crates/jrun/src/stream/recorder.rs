//! Writes an overlay video.

use std::io::{PipeWriter, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use report::{Error, Result, error};
use vision::card::Size;

use super::child::Child;
use super::source::{Rate, Tool};
use super::{frames, tools};
use crate::output::Partial;

/// How long an encoder gets for the frames that it still holds.
const PATIENCE: Duration = Duration::from_secs(120);

/// A video that gets its name once it is whole. Its encoder starts with the first frame.
pub struct Recorder {
    tool: Tool,
    path: PathBuf,
    running: Option<(PipeWriter, Child, Size)>,
    file: Partial,
}

impl Recorder {
    pub fn new(tool: Tool, path: &Path) -> Result<Self> {
        Ok(Self { tool, path: path.to_owned(), running: None, file: Partial::new(path)? })
    }

    /// Adds a frame from [`frames::for_encoder`]. If that fails, [`Self::finish`] says why.
    pub fn add(&mut self, frame: &[u8], size: Size, rate: Rate) -> Result<()> {
        let (pipe, _, first) = match &mut self.running {
            Some(running) => running,
            empty => {
                let (reader, pipe) = std::io::pipe()?;
                let mut command = tools::encoder(self.tool, self.file.path(), frames::even(size), rate);
                command.stdin(reader).stdout(Stdio::null());
                empty.insert((pipe, Child::start(self.tool.program(), command, |_| true)?, size))
            }
        };
        if size != *first {
            let changed = error!(Unsupported, "the frames changed from {first} to {size}");
            return Err(unwritable(&self.path, changed));
        }
        pipe.write_all(frame).map_err(|cause| unwritable(&self.path, cause.into()))
    }

    /// Completes the file. Gives whether there is one, which takes a frame.
    pub fn finish(self) -> Result<bool> {
        let Some((pipe, mut child, _)) = self.running else { return Ok(false) };
        drop(pipe);
        child.succeed(PATIENCE).map_err(|error| unwritable(&self.path, error))?;
        self.file.finish().map(|()| true)
    }
}

fn unwritable(path: &Path, error: Error) -> Error {
    error
        .within(format!("cannot write `{}`", path.display()))
        .or_hint("check the free space, or try another ending or `--video-tool`")
}
