//! Ends the server when its model hangs, so that systemd starts one that works.
//! A call into a GPU's driver cannot be broken off, so only a new process helps.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use report::{Result, note};

use crate::cli::worker::Worker;

/// The model counts as hung if jobs have waited at least this long with none finished.
const HANG: Duration = Duration::from_secs(20);
/// For a slow model, the limit is this many times the duration of its first answer.
const SLOWER: u32 = 20;
/// The limit grows by this for each million pixels in the queue, since a small CPU takes long to enlarge a mask.
const EACH_MEGAPIXEL: Duration = Duration::from_secs(2);
const TICK: Duration = Duration::from_millis(500);

/// Has `worker` answer once, and gives that result. From then on, a thread watches it for hangs.
/// A `timeout` replaces the limit that is derived from that first answer.
pub fn warm_up_and_watch(worker: &Worker, timeout: Option<Duration>) -> Result<()> {
    let start = Instant::now();
    let outcome = worker.warm_up();
    watch(worker, timeout.unwrap_or(HANG.max(SLOWER * start.elapsed())));
    outcome
}

/// Starts the thread that ends the process once queued jobs have made no progress for at least `least`.
fn watch(worker: &Worker, least: Duration) {
    let jobs = Arc::downgrade(&worker.counts);
    std::thread::spawn(move || {
        let mut finished = 0;
        // Ticks are counted in place of reading the clock, so that a suspended machine does not look hung.
        let mut stalled = Duration::ZERO;
        while let Some(jobs) = jobs.upgrade() {
            let before = std::mem::replace(&mut finished, jobs.finished.load(Relaxed));
            let is_stuck = finished == before && jobs.queued.load(Relaxed) > finished;
            stalled = if is_stuck { stalled + TICK } else { Duration::ZERO };
            let limit = least + EACH_MEGAPIXEL * (jobs.pixels.load(Relaxed) / 1_000_000) as u32;
            jobs.is_late.store(stalled > limit / 4, Relaxed);
            if stalled > limit {
                note(crate::watch::timed_out("running the network", limit).render());
                nvidia::exit_now(1);
            }
            std::thread::sleep(TICK);
        }
    });
}
