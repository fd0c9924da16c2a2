//! How much memory this machine has, and whether a job fits in it.

use crate::{Result, bytes, error, parse_bytes};

/// Reads the field `name` of the `/proc` file `table`, in bytes, such as `MemTotal` of `/proc/meminfo`.
/// `None` if the file or the field is missing, or if the field is 0.
pub fn figure(table: &str, name: &str) -> Option<u64> {
    let text = std::fs::read_to_string(table).ok()?;
    text.lines().find_map(|line| parse_bytes(line.strip_prefix(name)?.strip_prefix(':')?))
}

/// Fails unless `needed` more bytes of memory are available. `what` says what they are for, in the error.
/// Call it before a large allocation, because an allocation that fails aborts the process.
pub fn admit(needed: u64, what: &str) -> Result<()> {
    let system = |name| figure("/proc/meminfo", name);
    let free = system("MemAvailable").map(|free| free + system("SwapFree").unwrap_or(0));
    let container =
        std::fs::read_to_string("/sys/fs/cgroup/memory.max").ok().and_then(|text| parse_bytes(&text));
    let why = match free.into_iter().chain(container).min() {
        Some(free) if free < needed => format!("this machine has {} free", bytes(free)),
        _ if !can_reserve(needed) => "this process may not take that much".into(),
        _ => return Ok(()),
    };
    Err(error!(OutOfMemory, "{} is needed for {what}, but {why}", bytes(needed))
        .hint("use a smaller input size, or a machine with more memory"))
}

/// Whether the allocator grants `size` bytes. This tests the process's limits, and touches no page.
fn can_reserve(size: u64) -> bool {
    let mut room = Vec::<u8>::new();
    let granted = room.try_reserve_exact(size as usize).is_ok();
    // This keeps the optimiser from removing the unused allocation.
    std::hint::black_box(room);
    granted
}
