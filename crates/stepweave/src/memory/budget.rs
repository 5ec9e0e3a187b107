//! The public handle to a budget, and its figures.

use std::fmt;
use std::pin::pin;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, LazyLock};

use metrics::{Unit, counter, describe_counter, describe_gauge, gauge};

use super::ledger::Totals;
use super::system::usable_memory;

/// Bounds the memory that the replies and values of all runs take together. Clones share one budget.
///
/// Flow files, stores and servers charge it. Work that does not fit waits within its own time, and is then
/// [rejected](crate::ErrorKind::Rejected). What your own Rust steps allocate is not counted.
///
/// ```
/// let budget = stepweave::MemoryBudget::new(512 << 20);
/// assert_eq!((budget.limit(), budget.stats().used), (512 << 20, 0));
/// ```
#[derive(Clone)]
pub struct MemoryBudget(pub(super) Arc<Totals>);

/// A [`MemoryBudget`]'s figures at one moment.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryStats {
    /// The bytes that runs hold. Each run is rounded down to a multiple of 16 KiB.
    pub used: usize,
    /// How much work is waiting for memory.
    pub waiting: usize,
    /// How often work has had to wait.
    pub waits: u64,
    /// How often work has been refused memory.
    pub rejected: u64,
}

impl MemoryBudget {
    /// A budget of this many bytes.
    pub fn new(limit: usize) -> Self {
        Self(Arc::new(Totals::new(limit)))
    }

    /// The bytes that it allows.
    pub fn limit(&self) -> usize {
        self.0.shares.limit
    }

    /// Its figures now.
    pub fn stats(&self) -> MemoryStats {
        MemoryStats {
            used: self.0.used(),
            waiting: self.0.waiting.load(Relaxed),
            waits: self.0.waits.load(Relaxed),
            rejected: self.0.rejected.load(Relaxed),
        }
    }
}

/// The one budget that everything in the process shares unless it is given another.
///
/// It is half of what the process may use. On Linux that is the least of the machine's memory, the limits of its cgroup
/// and of those above, and two thirds of `RLIMIT_AS` and `RLIMIT_DATA`. Elsewhere the budget is 2 GiB.
impl Default for MemoryBudget {
    fn default() -> Self {
        static OF_PROCESS: LazyLock<MemoryBudget> = LazyLock::new(|| MemoryBudget::new(usable_memory() / 2));
        OF_PROCESS.clone()
    }
}

impl fmt::Debug for MemoryBudget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryBudget").field("limit", &self.limit()).field("used", &self.0.used()).finish()
    }
}

/// Completes once some work is waiting for memory, at once if any is already. It is for whoever keeps what it could drop.
pub async fn until_pressure(budget: &MemoryBudget) {
    let mut notified = pin!(budget.0.pressure.notified());
    notified.as_mut().enable();
    if budget.0.waiting.load(SeqCst) == 0 {
        notified.await;
    }
}

/// Sets the budget's metrics. Call it before they are rendered: a reservation does not touch them, to stay cheap.
pub fn record_metrics(budget: &MemoryBudget) {
    let MemoryStats { used, waiting, waits, rejected } = budget.stats();
    describe_gauge!("stepweave_memory_limit_bytes", Unit::Bytes, "The budget for replies and values.");
    describe_gauge!("stepweave_memory_used_bytes", Unit::Bytes, "How much of the budget runs hold.");
    describe_gauge!("stepweave_memory_waiting", "Work that waits for memory.");
    describe_counter!("stepweave_memory_waits_total", "Work that has had to wait for memory.");
    describe_counter!("stepweave_memory_rejected_total", "Work that was refused memory.");
    gauge!("stepweave_memory_limit_bytes").set(budget.limit() as f64);
    gauge!("stepweave_memory_used_bytes").set(used as f64);
    gauge!("stepweave_memory_waiting").set(waiting as f64);
    counter!("stepweave_memory_waits_total").absolute(waits);
    counter!("stepweave_memory_rejected_total").absolute(rejected);
}
