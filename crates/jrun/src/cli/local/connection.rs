//! One client's socket and shared memory, and how replies are written to them.

use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nvidia::SharedMemory;
use report::{Result, error};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::net::{RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, recv, sendmsg};
use serde_json::{Value, json};
use tasks::Array;

use super::memory::Memory;
use super::reply::Contents;
use super::request::{MEMORIES, Progress};
use crate::cli::worker::Worker;

/// How long a client may leave its replies unread, and how long calls get when the socket closes.
pub(super) const CLIENT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Connection {
    socket: Arc<OwnedFd>,
    memories: [Memory; MEMORIES],
    /// The index of the shared memory that the current request uses.
    pub chosen: usize,
}

impl Connection {
    pub fn new(socket: Arc<OwnedFd>) -> Self {
        Self { socket, memories: Default::default(), chosen: 0 }
    }

    /// The shared memory that the current request uses.
    pub fn memory(&mut self) -> &mut Memory {
        &mut self.memories[self.chosen]
    }

    /// Sends `reply`, with the shared memory's descriptor if the client does not have that yet.
    pub fn send(&mut self, reply: &str) -> rustix::io::Result<()> {
        let memory = &self.memories[self.chosen];
        let descriptors =
            if memory.is_new { memory.holding(0).ok().map(|shared| [shared.as_fd()]) } else { None };
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if let Some(descriptors) = &descriptors {
            control.push(SendAncillaryMessage::ScmRights(descriptors));
        }
        let message = [IoSlice::new(reply.as_bytes())];
        retry_on_intr(|| sendmsg(&self.socket, &message, &mut control, SendFlags::NOSIGNAL))?;
        self.memory().is_new = false;
        Ok(())
    }

    /// Whether no more requests can come, since the client has left or the socket is closing.
    pub fn is_closed(&self) -> bool {
        let mut socket = [PollFd::new(&self.socket, PollFlags::RDHUP)];
        poll(&mut socket, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
    }

    /// The shared memory, which must hold an input of `size` bytes.
    pub fn input(&self, size: usize) -> Result<Arc<SharedMemory>> {
        self.memories[self.chosen].holding(size).cloned()
    }

    /// Waits until the client has written all of its frame. `written` is the number of bytes written so far.
    pub fn await_rest(&self, mut written: usize) -> Result<()> {
        let deadline = Instant::now() + CLIENT_TIMEOUT;
        loop {
            match self.progress(deadline) {
                Some(Progress::Rest) => return Ok(()),
                Some(Progress::Wrote(more)) if more >= written => written = more,
                _ => {
                    return Err(error!(Input, "the rest of the frame did not come").hint(format!(
                        "after `written`, send `rest` within {} s",
                        CLIENT_TIMEOUT.as_secs()
                    )));
                }
            }
        }
    }

    /// The client's next progress message; `None` if none comes by `deadline`, or another message does.
    fn progress(&self, deadline: Instant) -> Option<Progress> {
        let limit = Timespec::try_from(deadline.saturating_duration_since(Instant::now())).ok();
        let mut message = [0; 32];
        let received = retry_on_intr(|| {
            poll(&mut [PollFd::new(&self.socket, PollFlags::IN)], limit.as_ref())?;
            recv(&self.socket, &mut message[..], RecvFlags::DONTWAIT | RecvFlags::TRUNC)
        });
        Progress::parse(message.get(..received.ok()?.1)?)
    }

    /// Puts `contents`, `json` and `arrays` into the shared memory, and gives the reply that says where they are.
    pub fn publish<'a>(
        &mut self,
        worker: &Worker,
        json: Value,
        mut arrays: Vec<Array<'a>>,
        mut contents: Contents<'a>,
    ) -> Result<String> {
        let task = worker.interface.task().name;
        arrays.extend(json["warning"].as_str().map(|warning| Array::texts("warning", [warning])));
        arrays.extend([
            Array::texts("json", [&*worker.stamp.between(json!({"task": task}), json).to_string()]),
            Array::texts("task", [task]),
            Array::integers("release", worker.release.into_iter().map(|release| release as i64)),
        ]);
        let reply = contents.add(arrays);
        self.memory().write(&contents).map(|()| reply)
    }
}
