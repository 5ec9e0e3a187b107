//! Prepares the process for many runs: its limit on open files, and its allocator.

use std::time::Duration;

use mimalloc::sys::mi_option_purge_delay;
use stepweave::MemoryBudget;
use stepweave::unstable::memory::until_pressure;
use tokio::time::{sleep, timeout};

/// Memory is under pressure while work waits for it, or more than this fraction of the budget is in use.
const PRESSURE_DIVISOR: usize = 4;
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// Pressure comes in bursts, so it is taken to last at least this long.
const LEAST_PRESSURE: Duration = Duration::from_secs(5);

/// The usual soft limit of 1,024 open files is lower than the calls that may be in flight. If it cannot be raised, the
/// command still works, and warns if that matters.
pub fn raise_open_files_limit() {
    let _ = rlimit::increase_nofile_limit(u64::MAX);
}

/// mimalloc keeps freed memory for a second, which is fast. But large replies that come and go within that second can
/// then take twice the budget. So under pressure, it gives freed memory back to the system at once.
pub async fn return_memory_under_pressure(memory: MemoryBudget) {
    let usual_delay = mimalloc::option_get(mi_option_purge_delay);
    let is_much_used = || memory.stats().used > memory.limit() / PRESSURE_DIVISOR;
    loop {
        while timeout(POLL_INTERVAL, until_pressure(&memory)).await.is_err() && !is_much_used() {}
        // The delay applies only to what is freed from here on, so the rest is given back first.
        mimalloc::collect(true);
        mimalloc::option_set(mi_option_purge_delay, 0);
        loop {
            let waits = memory.stats().waits;
            sleep(LEAST_PRESSURE).await;
            if memory.stats().waits == waits && !is_much_used() {
                break;
            }
        }
        mimalloc::option_set(mi_option_purge_delay, usual_delay);
    }
}
