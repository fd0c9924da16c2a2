//! Runs `jrun`'s own commands on a board, with files that go there and come back.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::path::Path;
use std::time::Duration;

use report::{Result, shell_word};
use serde_json::Value;

use crate::connection::{self, Board};

/// How long a command may say nothing. `jrun` is silent while it works, but reports a long rebuild on stderr.
const COMMAND_SILENCE: Duration = Duration::from_secs(600);

/// Files for a board's temporary folder.
pub struct Upload<W: Write = Vec<u8>>(tar::Builder<W>);

impl Default for Upload {
    fn default() -> Self {
        Self::to(Vec::new())
    }
}

impl<W: Write> Upload<W> {
    /// Files that are packed into `tar` as they are added.
    pub fn to(tar: W) -> Self {
        Self(tar::Builder::new(tar))
    }

    pub fn add(&mut self, name: impl AsRef<Path>, bytes: &[u8]) -> Result<()> {
        self.add_content(name, bytes, bytes.len() as u64)
    }

    /// Adds the file at `path`, which is never in memory whole.
    pub fn add_file(&mut self, name: impl AsRef<Path>, path: &Path) -> Result<()> {
        let file = fs_err::File::open(path)?;
        let size = file.metadata()?.len();
        self.add_content(name, ExactReader { content: file.take(size), missing: size }, size)
    }

    fn add_content(&mut self, name: impl AsRef<Path>, content: impl Read, size: u64) -> Result<()> {
        let mut header = tar::Header::new_gnu();
        header.set_size(size);
        header.set_mode(0o644);
        Ok(self.0.append_data(&mut header, name, content)?)
    }

    pub fn finish(self) -> Result<W> {
        Ok(self.0.into_inner()?)
    }
}

/// `words`, quoted for a shell.
pub fn command_line(words: &[String]) -> String {
    words.iter().map(|word| shell_word(word)).collect::<Vec<_>>().join(" ")
}

/// The objects that `jrun --json` printed.
pub fn json_lines(output: &[u8]) -> Vec<Value> {
    output
        .split(|&byte| byte == b'\n')
        .filter_map(|line| serde_json::from_slice(line).ok())
        .filter(Value::is_object)
        .collect()
}

impl Board<'_> {
    /// Runs a script that uses `$jrun`, and gives its output.
    pub fn with_jrun(&mut self, step: &str, script: &str, input: &[u8]) -> Result<Vec<u8>> {
        let mut output = Vec::new();
        self.stream_jrun(step, script, (input, input.len() as u64), &mut output).map(|()| output)
    }

    fn stream_jrun(
        &mut self,
        step: &str,
        script: &str,
        (input, size): (impl Read + Send, u64),
        output: &mut dyn Write,
    ) -> Result<()> {
        self.progress.step(step);
        let script = self.find_runner() + script;
        let exit = self.stream(step, &script, input, size, output, COMMAND_SILENCE)?;
        if exit.status != 0 {
            return Err(connection::failed(step, &exit));
        }
        exit.stderr.lines().filter(|line| !line.is_empty()).for_each(|line| self.progress.note(line));
        Ok(())
    }

    /// Runs `script` through [`Self::with_jrun`], in a temporary folder that holds the files of `tar`.
    /// Returns the files left in `out/`.
    pub fn in_scratch(&mut self, step: &str, script: &str, tar: &[u8]) -> Result<HashMap<String, Vec<u8>>> {
        let mut files = HashMap::new();
        self.through_scratch(step, script, tar, tar.len() as u64, |name, content| {
            Ok(content.read_to_end(files.entry(name.to_owned()).or_default()).map(drop)?)
        })?;
        Ok(files)
    }

    /// As [`Self::in_scratch`], but with no file held in memory: `receive` gets each as it arrives.
    /// `tar` has `size` bytes. The entries directly in `out/` come in the order of their names.
    pub fn through_scratch(
        &mut self,
        step: &str,
        script: &str,
        tar: impl Read + Send,
        size: u64,
        mut receive: impl FnMut(&str, &mut dyn Read) -> Result<()> + Send,
    ) -> Result<()> {
        let script = format!(
            "folder=$(mktemp -d) || exit\ntrap 'rm -rf \"$folder\"' EXIT; trap 'exit 1' HUP PIPE TERM\n\
             case $jrun in /*) ;; *) jrun=$PWD/$jrun JRUN_HOME=$PWD/$JRUN_HOME ;; esac\n\
             cd \"$folder\" && mkdir out && tar xmf - && {{ {script}\n}} && tar cf - out/*"
        );
        let (mut reader, mut writer) = std::io::pipe()?;
        let mut unpack = move || {
            let mut each_file = || -> Result<()> {
                for entry in tar::Archive::new(&mut reader).entries()? {
                    let mut entry = entry?;
                    let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
                    let missing = entry.size();
                    receive(&name, &mut ExactReader { content: &mut entry, missing })?;
                }
                Ok(())
            };
            let received = each_file();
            // The board's side must be able to finish, or its broken pipe would hide our own error.
            std::io::copy(&mut reader, &mut std::io::sink())?;
            received
        };
        std::thread::scope(|scope| {
            let unpacking = scope.spawn(&mut unpack);
            let sent = self.stream_jrun(step, &script, (tar, size), &mut writer);
            drop(writer);
            sent.and(unpacking.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })
    }
}

/// Reads one file of a tar, and fails if it ends early, as it does when the connection is lost.
struct ExactReader<R> {
    content: R,
    missing: u64,
}

impl<R: Read> Read for ExactReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let read = self.content.read(buffer)?;
        self.missing -= read as u64;
        if read == 0 && self.missing > 0 && !buffer.is_empty() {
            return Err(std::io::ErrorKind::UnexpectedEof.into());
        }
        Ok(read)
    }
}
