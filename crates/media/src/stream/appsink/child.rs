//! The child process of a `Player`: plays the GStreamer pipeline, and copies a frame only when the parent asks.

use std::os::fd::{AsFd, AsRawFd};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use nvidia::SharedMemory;
use nvidia::gstreamer::{Player, Sample};
use report::{Result, error, interrupt, locked};

use super::SINK;
use super::messages::{Caps, Reply, Request, Start, receive, send};
use crate::stream::child::OUTPUT;

/// The longest wait before a loop checks again whether it should stop.
const TICK: Duration = Duration::from_millis(100);

/// The latest frame, which waits until the parent asks for one.
#[derive(Default)]
struct Waiting {
    sample: Option<Sample>,
    /// How many frames were replaced by a newer one since the parent last asked.
    skipped: u64,
    /// Whether the pipeline has ended, so that no more frames will come.
    has_ended: bool,
}

/// What the thread that pulls samples shares with the thread that answers the parent.
#[derive(Default)]
struct Shared {
    waiting: Mutex<Waiting>,
    changed: Condvar,
}

/// The body of `jrun capture`: reads a pipeline from stdin, and plays it until it ends, fails or is no longer wanted.
/// The `bool` is the command's success, and is always true.
pub fn run() -> Result<bool> {
    interrupt::catch()?;
    let Some(Start { pipeline, is_live }) = receive(&mut std::io::stdin().lock())? else { return Ok(true) };
    let player = Player::start(&pipeline, SINK)?;
    let shared = Arc::new(Shared::default());
    let for_server = shared.clone();
    let server = std::thread::spawn(move || {
        let served = serve(&for_server);
        interrupt::ask();
        served
    });
    let played = play(&player, &shared, is_live);
    locked(&shared.waiting).has_ended = true;
    shared.changed.notify_all();
    // Stay alive: the parent may not have asked for the last frame yet, or mapped its memory.
    while !interrupt::asked() {
        std::thread::sleep(TICK / 20);
    }
    drop(player);
    let served = if server.is_finished() { server.join().ok() } else { None };
    played.and(served.unwrap_or(Ok(()))).map(|()| true)
}

/// Pulls samples into `shared` until the pipeline ends. A live source overwrites an unread sample, and a file waits.
fn play(player: &Player, shared: &Shared, is_live: bool) -> Result<()> {
    // How the pipeline ended, once that is known. The samples that are still queued are pulled before returning it.
    let mut end = None;
    while !interrupt::asked() {
        let Some(sample) = player.pull(if end.is_some() { Duration::ZERO } else { TICK }) else {
            if let Some(end) = end {
                return end;
            }
            end = player.end(if player.is_drained() { TICK } else { Duration::ZERO });
            continue;
        };
        let mut waiting = locked(&shared.waiting);
        while !is_live && waiting.sample.is_some() && !interrupt::asked() {
            waiting = shared.changed.wait_timeout(waiting, TICK).unwrap_or_else(PoisonError::into_inner).0;
        }
        if waiting.sample.replace(sample).is_some() {
            waiting.skipped += 1;
        }
        shared.changed.notify_all();
        drop(waiting);
        // A live pipeline can go on giving frames after another of its branches has failed.
        if is_live && end.is_none() {
            end = player.end(Duration::ZERO);
        }
    }
    Ok(())
}

/// Answers each of the parent's requests on stdin with the next frame, until the frames or the requests end.
fn serve(shared: &Shared) -> Result<()> {
    let mut replies = std::fs::File::options().write(true).open(OUTPUT)?;
    let mut slots: Vec<Option<SharedMemory>> = Vec::new();
    while let Some(Request { slot }) = receive(&mut std::io::stdin().lock())? {
        let is_empty = |waiting: &mut Waiting| waiting.sample.is_none() && !waiting.has_ended;
        let mut waiting = shared
            .changed
            .wait_while(locked(&shared.waiting), is_empty)
            .unwrap_or_else(PoisonError::into_inner);
        let Some(sample) = waiting.sample.take() else { break };
        let skipped = std::mem::take(&mut waiting.skipped);
        shared.changed.notify_all();
        drop(waiting);
        let caps = caps_of(&sample);
        let mut descriptor = None;
        if let Some(slot) = slot {
            slots.resize_with(slots.len().max(slot + 1), || None);
            descriptor = copy(&sample, &caps, &mut slots[slot])?;
        }
        send(&mut replies, &Reply { caps, time: sample.time(), skipped, descriptor })?;
    }
    Ok(())
}

/// The caps of `sample`, in the form in which they are sent to the parent.
fn caps_of(sample: &Sample) -> Caps {
    let info = sample.info().unwrap_or_default();
    let [size, rate, aspect] = [info.size, info.rate, info.aspect].map(|pair| pair.map(i32::unsigned_abs));
    Caps {
        media: sample.media(),
        is_in_nvmm: sample.is_in_nvmm(),
        format: sample.field(c"format"),
        colorimetry: sample.field(c"colorimetry"),
        range_and_matrix: [info.colorimetry[0], info.colorimetry[1]],
        size,
        rate,
        aspect,
    }
}

/// Copies the frame in `sample` into `slot`'s shared memory. Gives the file descriptor if that memory is new.
fn copy(sample: &Sample, caps: &Caps, slot: &mut Option<SharedMemory>) -> Result<Option<i32>> {
    let layout = caps.layout()?;
    let is_new = slot.as_ref().is_none_or(|memory| memory.len() < layout.bytes());
    let memory = match slot {
        Some(memory) if !is_new => memory,
        _ => slot.insert(SharedMemory::new(layout.bytes())?),
    };
    let copied = sample.read(|planes| {
        let mut rest = &mut memory[..];
        for (index, [length, rows]) in layout.planes().into_iter().enumerate() {
            let &(bytes, stride) = planes.get(index)?;
            let plane = rest.split_off_mut(..length * rows)?;
            if stride == length {
                plane.copy_from_slice(bytes.get(..plane.len())?);
                continue;
            }
            for (y, row) in plane.chunks_exact_mut(length).enumerate() {
                row.copy_from_slice(bytes.get(y * stride..)?.get(..length)?);
            }
        }
        Some(())
    });
    copied
        .flatten()
        .ok_or_else(|| error!(Failed, "a frame has fewer bytes than {} pixels take", layout.size))?;
    Ok(is_new.then(|| memory.as_fd().as_raw_fd()))
}
