//! Runs a script on this machine.

use std::io::{Read, Write};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, SyncSender};
use std::thread;
use std::time::Duration;

use report::{Result, error};

use crate::frame::{BOOTSTRAP, Frame, Output, bad_input, read_some, timed_out};

const CHUNK: usize = 1 << 16;

/// What the threads that serve the script's pipes report to [`exchange`].
enum Event {
    /// The script has taken a chunk of its input.
    Fed,
    BadInput(std::io::Error),
    Data(Output, Vec<u8>),
    /// One of the script's two outputs has ended.
    Closed,
}

/// Runs the script under `sh`, feeds it `input`, and passes its output to `frame`. Gives the exit status of `sh`.
pub fn run(input: &mut (dyn Read + Send), frame: &mut Frame, silence: Duration) -> Result<i32> {
    let mut sh = Command::new("sh");
    sh.args(["-c", BOOTSTRAP]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = sh.spawn().map_err(|cause| {
        error!(Unavailable, "cannot start `sh`: {cause}").hint("`local` needs a POSIX shell on PATH")
    })?;
    let result = exchange(&mut child, input, frame, silence);
    if result.is_err() {
        drop(child.kill());
    }
    let status = child.wait()?;
    result.map(|()| exit_code(status))
}

/// Moves data between `child` and the caller until the script ends.
///
/// The thread that borrows `input` must be joined, so it must never block on the child's stdin.
/// It therefore reads one chunk at a time, and hands each to a detached thread that writes it.
fn exchange(
    child: &mut Child,
    input: &mut (dyn Read + Send),
    frame: &mut Frame,
    silence: Duration,
) -> Result<()> {
    let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
    let ((mut stdin, stdout), stderr) = pipes.expect("all three are piped");
    thread::scope(|scope| {
        let (sender, events) = mpsc::sync_channel(16);
        // `pass` hands a chunk to the writing thread. `ask` tells the reading thread to read the next chunk.
        let (ask, requests) = mpsc::channel();
        let (pass, chunks) = mpsc::channel::<Vec<u8>>();
        forward_output(Output::Stdout, stdout, sender.clone());
        forward_output(Output::Stderr, stderr, sender.clone());
        let fed = sender.clone();
        thread::spawn(move || {
            for chunk in chunks {
                if stdin.write_all(&chunk).is_err() || fed.send(Event::Fed).is_err() {
                    break;
                }
            }
        });
        scope.spawn(move || {
            let mut buffer = vec![0; CHUNK];
            loop {
                match read_some(input, &mut buffer) {
                    Ok(length @ 1..)
                        if pass.send(buffer[..length].to_vec()).is_ok() && requests.recv().is_ok() => {}
                    Ok(_) => break,
                    Err(cause) => break drop(sender.send(Event::BadInput(cause))),
                }
            }
        });
        let mut open = 2;
        while open > 0 && !frame.is_complete() {
            match events.recv_timeout(silence).map_err(|_| timed_out(silence))? {
                Event::Fed => ask.send(()).unwrap_or_default(),
                Event::BadInput(cause) => return Err(bad_input(cause)),
                Event::Data(output, bytes) => frame.take(output, &bytes)?,
                Event::Closed => open -= 1,
            }
        }
        Ok(())
    })
}

/// Starts a thread that sends what arrives on `pipe` to `events`, and then [`Event::Closed`].
fn forward_output(output: Output, mut pipe: impl Read + Send + 'static, events: SyncSender<Event>) {
    thread::spawn(move || {
        let mut buffer = vec![0; CHUNK];
        while let Ok(length @ 1..) = read_some(&mut pipe, &mut buffer) {
            if events.send(Event::Data(output, buffer[..length].to_vec())).is_err() {
                return;
            }
        }
        drop(events.send(Event::Closed));
    });
}

/// The status as a shell reports it: the exit code, or 128 plus the number of the signal that killed the process.
fn exit_code(status: ExitStatus) -> i32 {
    #[cfg(unix)]
    if let Some(signal) = std::os::unix::process::ExitStatusExt::signal(&status) {
        return 128 + signal;
    }
    status.code().unwrap_or(255)
}
