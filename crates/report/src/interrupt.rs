//! Ctrl-C, SIGTERM and a lost terminal ask the work to finish. A second Ctrl-C or SIGTERM ends the process.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::flag;

use crate::Result;

/// Whether the work has been asked to finish, by a signal or by [`ask`].
static ASKED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// Installs the signal handlers. Call it once.
pub fn catch() -> Result<()> {
    for signal in [SIGINT, SIGTERM] {
        flag::register_conditional_default(signal, ASKED.clone())?;
        flag::register(signal, ASKED.clone())?;
    }
    if !ignores_hangups() {
        flag::register(SIGHUP, ASKED.clone())?;
    }
    Ok(())
}

/// Whether the process was started to outlive its terminal, as by `nohup`.
fn ignores_hangups() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    let hangup_bit = 1 << (SIGHUP - 1);
    ignored.is_some_and(|signals| signals & hangup_bit != 0)
}

/// Asks every thread to finish, as a signal would.
pub fn ask() {
    ASKED.store(true, Ordering::Relaxed);
}

/// Whether the user wants the work to finish.
pub fn asked() -> bool {
    ASKED.load(Ordering::Relaxed)
}
