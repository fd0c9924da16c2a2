//! Ends the process when a step never returns, and names that step.

use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

/// The running step and its start. GPU work happens on one thread at a time.
static STEP: Mutex<Option<(String, Instant)>> = Mutex::new(None);
static START: OnceLock<Instant> = OnceLock::new();

/// Gives the time at which the program started, once that has been marked.
pub(crate) fn mark_start() -> Instant {
    *START.get_or_init(Instant::now)
}

/// Says what runs from now on; `None` while nothing that could hang does.
pub(crate) fn set(step: Option<&str>) {
    *STEP.lock().unwrap_or_else(PoisonError::into_inner) = step.map(|step| (step.to_owned(), Instant::now()));
}

/// Does `work` as the step `step`.
pub(crate) fn during<T>(step: &str, work: impl FnOnce() -> T) -> T {
    set(Some(step));
    let result = work();
    set(None);
    result
}

/// From now on, a step that takes longer than `limit` ends the process with status 1.
pub(crate) fn arm(limit: Duration) {
    std::thread::spawn(move || {
        loop {
            std::thread::sleep((limit / 4).clamp(Duration::from_millis(1), Duration::from_secs(1)));
            let step = STEP.lock().unwrap_or_else(PoisonError::into_inner).clone();
            if let Some((step, _)) = step.filter(|(_, since)| since.elapsed() > limit) {
                report::note(timed_out(&step, limit).render());
                nvidia::exit_now(1);
            }
        }
    });
}

/// The error for a `step` that outlasted `limit`.
pub(crate) fn timed_out(step: &str, limit: Duration) -> report::Error {
    report::error!(Failed, "timed out after {} s while {step}", limit.as_secs_f64())
        .hint("if the board is only slow, raise `--timeout`; if the GPU hangs, look at `dmesg` and restart the board")
}
