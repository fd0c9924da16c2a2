//! Runs a script over an SSH connection.
//!
//! libssh2 hangs if it is asked for anything else while a packet is half sent.
//! So writes block, and send only as much as the channel's window has room for.
//! A read may send a window update, and is then repeated until that update has gone out.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use report::{Error, Result, error};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use ssh2::{BlockDirections, Channel};

use crate::frame::{BOOTSTRAP, Frame, Output, bad_input, read_some, timed_out};
use crate::link::Link;
use crate::transport::socket_pair;

/// The most bytes that one read or write moves.
const CHUNK: usize = 1 << 18;
/// How long the board gets to close a channel whose script has ended.
const CLOSING: Duration = Duration::from_secs(2);

/// Linux's signals, in the order of their numbers from 1.
const SIGNALS: [&str; 15] = [
    "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2", "PIPE",
    "ALRM", "TERM",
];

/// Why a script could not be run to its end.
enum Failure {
    /// The connection is of no more use.
    Link(io::Error),
    /// Only this script is lost.
    Script(Error),
}

impl From<io::Error> for Failure {
    fn from(cause: io::Error) -> Self {
        Self::Link(cause)
    }
}

impl From<ssh2::Error> for Failure {
    fn from(cause: ssh2::Error) -> Self {
        Self::Link(cause.into())
    }
}

/// Runs a script over `link`, and passes its output to `frame`. `input` holds the script, then the script's stdin.
/// Fails if no data moves for `silence`. Gives the exit status of the SSH command, which includes the login shell.
pub fn run(
    link: &mut Link,
    input: &mut (dyn Read + Send),
    frame: &mut Frame,
    silence: Duration,
) -> Result<i32> {
    let hint = "check the board's power and network, then try again";
    if link.lost {
        return Err(error!(Unavailable, "the connection to {} was lost earlier", link.place).hint(hint));
    }
    // The input comes through a socket, so that one `poll` waits for both it and the board.
    let (source, sink) = socket_pair()?;
    source.set_nonblocking(true)?;
    let (outcome, fed) = thread::scope(|scope| {
        let feeder = scope.spawn(|| feed(input, sink));
        let outcome = exchange(link, source, frame, silence);
        (outcome, feeder.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    });
    let status = outcome.map_err(|failure| match failure {
        Failure::Script(error) => error,
        Failure::Link(cause) => {
            link.lost = true;
            link.transport.close();
            let place = &link.place;
            match cause.kind() {
                ErrorKind::TimedOut => error!(Unavailable, "timed out: {place} stopped answering"),
                _ => error!(Unavailable, "the connection to {place} was lost ({cause})"),
            }
            .hint(hint)
        }
    });
    fed.map_err(bad_input).and(status)
}

/// Copies `input` to `sink`. Only a failed read is an error: a closed `sink` means that the script wants no more.
fn feed(input: &mut dyn Read, mut sink: TcpStream) -> io::Result<()> {
    let mut buffer = vec![0; CHUNK];
    loop {
        let length = read_some(input, &mut buffer)?;
        if length == 0 || sink.write_all(&buffer[..length]).is_err() {
            drop(sink.shutdown(Shutdown::Write));
            return Ok(());
        }
    }
}

/// Opens a channel, runs the script on it, and closes it. `source` is the socket that carries the script's input.
fn exchange(link: &Link, source: TcpStream, frame: &mut Frame, silence: Duration) -> Result<i32, Failure> {
    let limit = silence.min(link.keepalive_timeout);
    link.block_for(limit);
    let mut channel = link.session.channel_session()?;
    let result = channel.exec(&format!("sh -c '{BOOTSTRAP}'")).map_err(Failure::from).and_then(|()| {
        let mut exchange =
            Exchange { link, channel: &mut channel, source: Some(source), limit, buffer: vec![0; CHUNK] };
        exchange.pump(frame, silence)?;
        link.block_for(if frame.is_complete() { CLOSING } else { limit });
        match close(&mut channel) {
            // The script's status has arrived, so a slow logout script must not turn the run into a failure.
            Err(_) if frame.is_complete() => Ok(0),
            status => Ok(status?),
        }
    });
    // Dropping the channel tells the board to close it, and must not wait for a script that hangs.
    link.session.set_blocking(false);
    result
}

/// Closes `channel`, and gives the command's exit status, or 128 plus the number of the signal that killed it.
fn close(channel: &mut Channel) -> Result<i32, ssh2::Error> {
    if channel.eof() {
        channel.wait_close()?;
    }
    channel.close()?;
    match channel.exit_signal()?.exit_signal {
        Some(name) => Ok(SIGNALS.iter().position(|one| *one == name).map_or(255, |index| 129 + index as i32)),
        None => channel.exit_status(),
    }
}

/// The state of one script's traffic on an open channel.
struct Exchange<'a> {
    link: &'a Link,
    channel: &'a mut Channel,
    /// The input, until it ends.
    source: Option<TcpStream>,
    /// How long one blocking call may take.
    limit: Duration,
    buffer: Vec<u8>,
}

impl Exchange<'_> {
    /// Moves data both ways until the script ends.
    fn pump(&mut self, frame: &mut Frame, silence: Duration) -> Result<(), Failure> {
        let Link { keepalive, keepalive_timeout, .. } = *self.link;
        // When the script's data last moved, when the server last sent anything, and when we last sent a keep-alive.
        let [mut moved, mut heard, mut pinged] = [Instant::now(); 3];
        loop {
            let received = self.receive(Output::Stdout, frame)? | self.receive(Output::Stderr, frame)?;
            if frame.is_complete() || self.channel.eof() {
                return Ok(());
            }
            // Reading stdout also buffers stderr's data inside libssh2, where polling the socket would not see it.
            if self.send()? || received || self.channel.read_window().available > 0 {
                [moved, heard, pinged] = [Instant::now(); 3];
                continue;
            }
            if heard.elapsed() >= keepalive_timeout {
                return Err(Failure::Link(ErrorKind::TimedOut.into()));
            }
            if moved.elapsed() >= silence {
                return Err(Failure::Script(timed_out(silence)));
            }
            let socket = &self.link.transport.socket;
            if pinged.elapsed() >= keepalive {
                pinged = Instant::now();
                if wait(&mut [PollFd::new(socket, PollFlags::OUT)], Duration::ZERO)? {
                    self.link.session.keepalive_send()?;
                }
            }
            let deadlines = [(silence, moved), (keepalive_timeout, heard), (keepalive, pinged)];
            let left = deadlines.map(|(span, since)| span.saturating_sub(since.elapsed())).into_iter().min();
            let source = if self.room() > 0 { self.source.as_ref() } else { None };
            let mut sockets: Vec<_> =
                [socket].into_iter().chain(source).map(|one| PollFd::new(one, PollFlags::IN)).collect();
            if wait(&mut sockets, left.unwrap_or_default())? {
                heard = Instant::now();
            }
        }
    }

    /// Passes what has arrived on `output` to `frame`. Returns whether any bytes had arrived.
    fn receive(&mut self, output: Output, frame: &mut Frame) -> Result<bool, Failure> {
        let Link { session, transport, .. } = self.link;
        session.set_blocking(false);
        loop {
            match self.channel.stream(output as i32).read(&mut self.buffer) {
                Ok(length) => {
                    frame.take(output, &self.buffer[..length]).map_err(Failure::Script)?;
                    return Ok(length > 0);
                }
                Err(cause) if cause.kind() != ErrorKind::WouldBlock => return Err(cause.into()),
                // libssh2 has no half-sent packet, so there is simply nothing to read.
                Err(_)
                    if matches!(
                        session.block_directions(),
                        BlockDirections::None | BlockDirections::Inbound
                    ) =>
                {
                    return Ok(false);
                }
                Err(_) if wait(&mut [PollFd::new(&transport.socket, PollFlags::OUT)], self.limit)? => {}
                Err(_) => return Err(Failure::Link(ErrorKind::TimedOut.into())),
            }
        }
    }

    /// Sends as much input as is ready and the board has room for. Returns whether it sent bytes or the input's end.
    fn send(&mut self) -> Result<bool, Failure> {
        let room = self.room();
        if room == 0 {
            return Ok(false);
        }
        let Some(source) = &mut self.source else { return Ok(false) };
        self.link.block_for(self.limit);
        match read_some(source, &mut self.buffer[..room]) {
            Ok(0) => {
                self.source = None;
                self.channel.send_eof()?;
            }
            Ok(length) => self.channel.write_all(&self.buffer[..length])?,
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => return Ok(false),
            Err(cause) => return Err(Failure::Script(bad_input(cause))),
        }
        Ok(true)
    }

    /// How many bytes can be sent without waiting for the channel's window.
    fn room(&self) -> usize {
        CHUNK.min(self.channel.write_window().remaining as usize)
    }
}

/// Waits until any of `sockets` is ready, for at most `limit` or one day. Returns whether the first one is ready.
fn wait(sockets: &mut [PollFd], limit: Duration) -> io::Result<bool> {
    let limit = Timespec::try_from(limit.min(Duration::from_secs(86_400))).map_err(io::Error::other)?;
    rustix::io::retry_on_intr(|| poll(sockets, Some(&limit)))?;
    Ok(!sockets[0].revents().is_empty())
}
