//! A watchdog: it ends the process when a step takes too long, and names that step.
//! A step is a piece of work that could hang, with a name such as "running the network".

use std::sync::Mutex;
use std::thread::ThreadId;
use std::time::{Duration, Instant};

use report::locked;

/// The step that each thread runs, and its start. A server loads one model while another answers.
static STEPS: Mutex<Vec<(ThreadId, String, Instant)>> = Mutex::new(Vec::new());

/// Records that this thread starts `step` now. `None` says that the thread runs nothing that could hang.
pub(crate) fn set(step: Option<&str>) {
    let mut steps = locked(&STEPS);
    let thread = std::thread::current().id();
    steps.retain(|(owner, ..)| *owner != thread);
    steps.extend(step.map(|step| (thread, step.to_owned(), Instant::now())));
}

/// Runs `work` under the watchdog's time limit. `step` names the work in the error.
pub(crate) fn during<T>(step: &str, work: impl FnOnce() -> T) -> T {
    set(Some(step));
    let result = work();
    set(None);
    result
}

/// From now on, a step that takes longer than `limit` ends the process with status 1.
#[cfg(feature = "cli")]
pub(crate) fn arm(limit: Duration) {
    std::thread::spawn(move || {
        loop {
            std::thread::sleep((limit / 4).clamp(Duration::from_millis(1), Duration::from_secs(1)));
            let late = locked(&STEPS).iter().find(|(.., since)| since.elapsed() > limit).cloned();
            if let Some((_, step, _)) = late {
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
