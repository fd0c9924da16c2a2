//! One client's socket and shared memory, and how replies are written to them.

use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Instant;

use nvidia::SharedMemory;
use report::{Result, ensure, error};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::net::{RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, recv, sendmsg};
use serde_json::{Value, json};
use tasks::{Array, Prediction};

use super::loan::Lender;
use super::request::{MOST_MEMORY, Progress};
use super::socket::PATIENCE;
use crate::cli::worker::Worker;

/// Each array starts at a multiple of this.
const ALIGNMENT: usize = 64;

fn room(array: &Array) -> usize {
    array.bytes.len().next_multiple_of(ALIGNMENT)
}

pub struct Connection {
    socket: Arc<OwnedFd>,
    memory: Option<Arc<SharedMemory>>,
    /// Whether the client has yet to be sent that memory.
    memory_is_new: bool,
    /// The bytes at its start that hold what was sent ahead of the reply.
    sent_early: usize,
    lender: Lender,
}

impl Connection {
    pub fn new(socket: Arc<OwnedFd>) -> Self {
        Self { socket, memory: None, memory_is_new: false, sent_early: 0, lender: Lender::default() }
    }

    /// Sends `reply`, with the shared memory if that is new.
    pub fn send(&mut self, reply: &str, flags: SendFlags) -> rustix::io::Result<()> {
        let memory = self.memory.as_ref().filter(|_| self.memory_is_new);
        let descriptors = memory.map(|memory| [memory.as_fd()]);
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if let Some(descriptors) = &descriptors {
            control.push(SendAncillaryMessage::ScmRights(descriptors));
        }
        let message = [IoSlice::new(reply.as_bytes())];
        retry_on_intr(|| sendmsg(&self.socket, &message, &mut control, flags | SendFlags::NOSIGNAL))?;
        self.memory_is_new = false;
        Ok(())
    }

    /// The shared memory, with at least `size` bytes. Its content may be lost.
    pub fn reserve(&mut self, size: usize) -> Result<&mut [u8]> {
        ensure!(
            size <= MOST_MEMORY,
            Input,
            "the answer takes {}, which is over the limit",
            report::bytes(size as u64)
        );
        if self.memory.as_mut().and_then(Arc::get_mut).is_none_or(|memory| memory.len() < size) {
            self.memory = Some(Arc::new(SharedMemory::new(size.next_power_of_two().max(1 << 16))?));
            (self.memory_is_new, self.lender) = (true, Lender::default());
        }
        Ok(self.memory.as_mut().and_then(Arc::get_mut).expect("it is there, and no job holds it"))
    }

    /// The shared memory, which must hold an input of `size` bytes.
    pub fn input(&self, size: usize) -> Result<Arc<SharedMemory>> {
        let memory = self.memory.clone().filter(|memory| size <= memory.len());
        memory.ok_or_else(|| {
            error!(Input, "the shared memory has fewer than {size} bytes").hint("call `reserve` first")
        })
    }

    /// Has the next answer in the place of `recycled` make its map in the shared memory, if its task can.
    pub fn lend_to(&mut self, recycled: &mut Prediction) {
        if let (Some(floats), Some(memory)) = (recycled.map_memory(), &self.memory)
            && let Some(loan) = self.lender.lend(memory)
        {
            floats.move_to(loan);
        }
    }

    /// Waits until the client has written all of its frame. `advance` hears of each count of the bytes
    /// that are there, from `written` on.
    pub fn await_rest(&self, mut written: usize, mut advance: impl FnMut(usize) -> Result<()>) -> Result<()> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            advance(written)?;
            match self.progress(deadline) {
                Some(Progress::Rest) => return Ok(()),
                Some(Progress::Wrote(more)) if more >= written => written = more,
                _ => {
                    return Err(error!(Input, "the rest of the frame did not come")
                        .hint(format!("after `written`, send `rest` within {} s", PATIENCE.as_secs())));
                }
            }
        }
    }

    fn progress(&self, deadline: Instant) -> Option<Progress> {
        let limit = Timespec::try_from(deadline.saturating_duration_since(Instant::now())).ok();
        let mut message = [0; 32];
        let received = retry_on_intr(|| {
            poll(&mut [PollFd::new(&self.socket, PollFlags::IN)], limit.as_ref())?;
            recv(&self.socket, &mut message[..], RecvFlags::DONTWAIT | RecvFlags::TRUNC)
        });
        Progress::parse(message.get(..received.ok()?.1)?)
    }

    /// Says that the `start` of a map can be copied, if it lies in the shared memory. The map's own message
    /// covers it too, so this one is not worth a wait.
    pub fn send_start(&mut self, start: &[u8]) {
        if self.lender.has_at(0, start) {
            _ = self.send(&format!("more\nstart u1 0 {0} {0}", start.len()), SendFlags::DONTWAIT);
        }
    }

    /// Sends `array` ahead of the reply, so that the client copies it while the rest is worked out. Gives
    /// whether that went without waiting.
    pub fn send_early(&mut self, array: &Array) -> Result<bool> {
        let message = self.write("more", 0, std::slice::from_ref(array))?;
        Ok(self.send(&message, SendFlags::DONTWAIT).map(|()| self.sent_early = room(array)).is_ok())
    }

    /// Puts `json` and `arrays` into the shared memory, and gives the reply that says where they are.
    pub fn publish(&mut self, worker: &Worker, json: Value, mut arrays: Vec<Array>) -> Result<String> {
        let task = worker.interface.task.name;
        arrays.extend(json["warning"].as_str().map(|warning| Array::texts("warning", [warning])));
        arrays.extend([
            Array::texts("json", [&*worker.stamp.between(json!({"task": task}), json).to_string()]),
            Array::texts("task", [task]),
            Array::integers("release", worker.release.into_iter().map(|release| release as i64)),
        ]);
        let offset = std::mem::take(&mut self.sent_early);
        self.write("ok", offset, &arrays)
    }

    /// Puts `arrays` into the shared memory from `offset` on, and gives the message that lists them.
    fn write(&mut self, status: &str, mut offset: usize, arrays: &[Array]) -> Result<String> {
        self.reserve(offset + arrays.iter().map(room).sum::<usize>())?;
        let mut reply = status.to_owned();
        for array @ Array { name, element, shape, bytes } in arrays {
            if !self.lender.has_at(offset, bytes) {
                self.reserve(0)?[offset..][..bytes.len()].copy_from_slice(bytes);
            }
            reply += &format!("\n{name} {} {offset} {}", element.numpy(), bytes.len());
            reply.extend(shape.iter().map(|length| format!(" {length}")));
            offset += room(array);
        }
        Ok(reply)
    }
}
