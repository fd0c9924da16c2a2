//! Gets a script past any login shell, and its output back without that shell's noise.
//!
//! The login shell sees only the constant [`BOOTSTRAP`]. The script travels as the first line of the
//! input, in a wrapper that writes a random marker to both outputs before and after it.

use std::fmt::Write as _;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Write};
use std::time::Duration;

use report::{Error, Result, ensure, error, shell_word};

use crate::Exit;

/// The argument of `sh -c`. With no backslash, `!`, single quote or newline, every shell quotes it alike.
pub const BOOTSTRAP: &str = r#"IFS= read -r line && eval "$(printf %b "$line")""#;

/// How much of stderr is kept.
const STDERR_LIMIT: usize = 1 << 20;
/// How much of the login shell's own output is kept, to explain a script that never started.
const NOISE_LIMIT: usize = 1024;

/// One of a script's outputs.
#[derive(Clone, Copy)]
pub enum Output {
    Stdout,
    Stderr,
}

/// Separates one script's stdout, stderr and exit status from what the login shell prints around them.
pub struct Frame<'a> {
    /// The random text that the wrapper writes before and after the script's output.
    marker: String,
    /// The state of stdout and of stderr, indexed by [`Output`].
    streams: [Stream; 2],
    stdout: &'a mut dyn Write,
    stderr: Vec<u8>,
}

impl<'a> Frame<'a> {
    /// A frame with a new random marker, which writes the script's own stdout to `stdout`.
    pub fn new(stdout: &'a mut dyn Write) -> Self {
        let [high, low] = [0, 1].map(|half| RandomState::new().hash_one(half));
        Self {
            marker: format!("^{high:016x}{low:016x}"),
            streams: Default::default(),
            stdout,
            stderr: Vec::new(),
        }
    }

    /// The line that makes [`BOOTSTRAP`] run `script`.
    pub fn header(&self, script: &str) -> Result<String> {
        ensure!(!script.contains('\0'), Input, "a name in the command contains a NUL character");
        let marker = shell_word(&self.marker);
        let script = shell_word(script);
        // The wrapper's own stderr goes to /dev/null, or the shell would add "Killed" to a killed script's stderr.
        let wrapper = format!(
            "exec 3>&2 2>/dev/null; printf %s {marker}; printf %s {marker} >&3
             (exec sh -c {script} 2>&3 3>&-); status=$?
             printf %s {marker} >&3; echo {marker}$status; exit $status"
        );
        // Escape the wrapper into one line of printable ASCII, which `printf %b` decodes.
        let mut line = String::new();
        for byte in wrapper.bytes() {
            match byte {
                b' '..=b'~' if byte != b'\\' => line.push(byte.into()),
                _ => write!(line, "\\0{byte:03o}").expect("a string takes any text"),
            }
        }
        Ok(line + "\n")
    }

    /// Handles `bytes` that arrived on `output`, and passes on those that the script itself wrote.
    pub fn take(&mut self, output: Output, bytes: &[u8]) -> Result<()> {
        let from_script = self.streams[output as usize].filter(self.marker.as_bytes(), bytes);
        self.deliver(output, &from_script)
    }

    /// Whether the script has ended and all its output is in, even if a background job holds the pipes.
    pub fn is_complete(&self) -> bool {
        self.status().is_some() && self.streams[Output::Stderr as usize].markers == 2
    }

    /// The script's result. `command_status` is the exit status of the login shell that ran it.
    pub fn finish(mut self, command_status: i32) -> Result<Exit> {
        if self.streams[Output::Stdout as usize].markers == 0 {
            let noise = self.streams.map(|stream| [stream.noise, stream.pending].concat()).join(&b'\n');
            let noise = String::from_utf8_lossy(&noise).replace('\r', "");
            let said = if noise.trim().is_empty() { String::new() } else { format!(": {}", noise.trim()) };
            return Err(error!(
                Failed,
                "the login shell ended with status {command_status} before it ran `sh`{said}"
            )
            .hint(
                "check that this account may run commands, and that its rc files neither exit nor read input",
            ));
        }
        let status = match self.status() {
            Some(status) => status,
            None if command_status != 0 => command_status,
            None => return Err(error!(Unavailable, "the command's output was cut short").hint("try again")),
        };
        for output in [Output::Stdout, Output::Stderr] {
            let stream = &mut self.streams[output as usize];
            if stream.markers == 1 {
                let rest = std::mem::take(&mut stream.pending);
                self.deliver(output, &rest)?;
            }
        }
        Ok(Exit { status, stderr: String::from_utf8_lossy(&self.stderr).into_owned() })
    }

    /// The script's exit status, which follows the second marker on stdout.
    fn status(&self) -> Option<i32> {
        let stream = &self.streams[Output::Stdout as usize];
        if stream.markers != 2 {
            return None;
        }
        let end = stream.pending.iter().position(|&byte| byte == b'\n')?;
        str::from_utf8(&stream.pending[..end]).ok()?.parse().ok()
    }

    /// Passes on the script's own `bytes`: stdout goes to the caller's writer, and the end of stderr is kept.
    fn deliver(&mut self, output: Output, bytes: &[u8]) -> Result<()> {
        match output {
            _ if bytes.is_empty() => {}
            Output::Stdout => {
                self.stdout
                    .write_all(bytes)
                    .map_err(|cause| Error::from(cause).within("cannot keep the output"))?;
            }
            Output::Stderr => keep_tail(&mut self.stderr, bytes, STDERR_LIMIT),
        }
        Ok(())
    }
}

/// The search for the two markers in one output.
#[derive(Default)]
struct Stream {
    /// How many markers have arrived: 0 before the script, 1 while it runs, and 2 after it.
    markers: u8,
    /// Bytes that may be the start of a marker. After the second marker, the bytes that followed it.
    pending: Vec<u8>,
    /// What the login shell printed before the first marker.
    noise: Vec<u8>,
}

impl Stream {
    /// Adds `bytes` to the stream, and gives the bytes that are now known to lie between the two markers.
    fn filter(&mut self, marker: &[u8], bytes: &[u8]) -> Vec<u8> {
        let mut from_script = Vec::new();
        self.pending.extend_from_slice(bytes);
        while self.markers < 2 {
            let pending = &self.pending;
            let begins = |&at: &usize| {
                pending[at] == marker[0] && pending[at..].iter().zip(marker).all(|(a, b)| a == b)
            };
            let start = (0..pending.len()).find(begins).unwrap_or(pending.len());
            match self.markers {
                0 => keep_tail(&mut self.noise, &pending[..start], NOISE_LIMIT),
                _ => from_script.extend_from_slice(&pending[..start]),
            }
            self.pending.drain(..start);
            if self.pending.len() < marker.len() {
                return from_script;
            }
            self.pending.drain(..marker.len());
            self.markers += 1;
        }
        self.pending.truncate(NOISE_LIMIT);
        from_script
    }
}

/// Appends `bytes` to `kept`, and trims that to its last `limit` bytes whenever it has grown to twice as many.
fn keep_tail(kept: &mut Vec<u8>, bytes: &[u8], limit: usize) {
    kept.extend_from_slice(bytes);
    if kept.len() > 2 * limit {
        kept.drain(..kept.len() - limit);
    }
}

/// Reads once into `buffer`, and tries again if a signal interrupts the read.
pub fn read_some(from: &mut (impl Read + ?Sized), buffer: &mut [u8]) -> io::Result<usize> {
    loop {
        match from.read(buffer) {
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}

/// The error for input that could not be read.
pub fn bad_input(cause: io::Error) -> Error {
    Error::from(cause).within("cannot read what was to be sent")
}

/// The error for a script that has gone quiet.
pub fn timed_out(silence: Duration) -> Error {
    error!(Unavailable, "timed out: nothing was sent or received for {} s", silence.as_secs_f32())
        .hint("check that the board is not hung, out of memory or swapping")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markers_are_found_however_the_stream_is_cut() {
        for size in 1..120 {
            let mut stdout = Vec::new();
            let mut frame = Frame::new(&mut stdout);
            let marker = frame.marker.clone();
            let from_script = format!("^^{}\0\n^", &marker[..20]);
            for (output, after) in [(Output::Stdout, "7\nbye"), (Output::Stderr, "bye")] {
                assert!(!frame.is_complete());
                for piece in format!("hello^{marker}{from_script}{marker}{after}").as_bytes().chunks(size) {
                    frame.take(output, piece).unwrap();
                }
            }
            assert!(frame.is_complete());
            assert_eq!(frame.finish(0).unwrap(), Exit { status: 7, stderr: from_script.clone() });
            assert_eq!(stdout, from_script.as_bytes());
        }
    }
}
