//! The child's side: plays the pipeline, and copies a frame only when it is asked for one.

use std::os::fd::{AsFd, AsRawFd};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use nvidia::SharedMemory;
use nvidia::gstreamer::{Player, Sample};
use report::{Result, error, interrupt, locked};

use super::SINK;
use super::messages::{Caps, Reply, Request, Start, receive, send};
use crate::stream::child::OUTPUT;

const TICK: Duration = Duration::from_millis(100);

/// The frame that waits to be asked for.
#[derive(Default)]
struct Waiting {
    sample: Option<Sample>,
    /// The frames that have given way to it.
    skipped: u64,
    /// Whether no more will come.
    has_ended: bool,
}

#[derive(Default)]
struct Shared {
    waiting: Mutex<Waiting>,
    changed: Condvar,
}

/// Plays the pipeline that stdin names, until that ends, fails, or is no longer wanted.
pub fn run() -> Result<bool> {
    interrupt::catch()?;
    let Some(Start { pipeline, is_live }) = receive(&mut std::io::stdin().lock())? else { return Ok(true) };
    let player = Player::start(&pipeline, SINK)?;
    let shared = Arc::new(Shared::default());
    let own = shared.clone();
    let server = std::thread::spawn(move || {
        let served = serve(&own);
        interrupt::ask();
        served
    });
    let played = play(&player, &shared, is_live);
    locked(&shared.waiting).has_ended = true;
    shared.changed.notify_all();
    // The last frame is still to be asked for, and its memory to be mapped.
    while !interrupt::asked() {
        std::thread::sleep(TICK / 20);
    }
    drop(player);
    let served = server.is_finished().then(|| server.join().ok()).flatten();
    played.and(served.unwrap_or(Ok(()))).map(|()| true)
}

fn play(player: &Player, shared: &Shared, is_live: bool) -> Result<()> {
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
        waiting.skipped += u64::from(waiting.sample.replace(sample).is_some());
        shared.changed.notify_all();
        drop(waiting);
        // A live pipeline can go on giving frames after another of its branches has failed.
        if is_live && end.is_none() {
            end = player.end(Duration::ZERO);
        }
    }
    Ok(())
}

/// Answers requests until the frames or the requests end.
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

/// Copies the frame in `sample` to `slot`. Gives the descriptor of its memory, if that had to be made.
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
