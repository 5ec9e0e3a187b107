//! The async pool: slots for futures that run wherever they are polled.

mod builder;
mod state;
mod stop;

use std::fmt;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Poll, Waker, ready};
use std::time::Duration;

use tokio::sync::Notify;

pub use self::builder::{PoolBuilder, WhenFull};
use self::state::{PoolState, WaitStatus, WaiterId};
use self::stop::Watcher;
use super::{PoolMeter, PoolStats, Rejection, expired_in_queue};
use crate::context::Context;
use crate::error::StepError;
use crate::sync::Mutex;

/// Limits how much async work runs at once, and how often it starts. Clones are the same pool.
///
/// Each attempt takes a slot and gives it back however it ends; a pause between retries holds none. Work that
/// is refused fails with the kind [`Rejected`](crate::ErrorKind::Rejected). A pool has no threads or tasks of its own.
///
/// ```
/// use stepweave::{Flow, Pool, Step};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let db = Pool::builder("db").limit(8).queue(100).build()?;
/// let (mut flow, id) = Flow::builder::<u64>("profile");
/// let name = flow.add(Step::new("name", id, async |_cx, id| Ok(format!("user {id}"))).pool(&db));
///
/// assert_eq!(flow.build(name)?.run(7).await.into_result()?, "user 7");
/// assert_eq!(db.stats().completed, 1);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
#[doc(alias("Bulkhead", "RateLimiter", "Semaphore"))]
pub struct Pool(Arc<PoolInner>);

struct PoolInner {
    name: String,
    state: Mutex<PoolState>,
    meter: PoolMeter,
    stopped: AtomicBool,
    on_termination: Notify,
}

impl Pool {
    /// Begins a pool. Its name appears in errors and metrics.
    pub fn builder(name: impl Into<String>) -> PoolBuilder {
        PoolBuilder::new(name.into())
    }

    fn new(name: String, state: PoolState) -> Self {
        Self(Arc::new(PoolInner {
            meter: PoolMeter::new(&name),
            name,
            state: Mutex::new(state),
            stopped: AtomicBool::new(false),
            on_termination: Notify::new(),
        }))
    }

    /// The pool's name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// What the pool is doing at this moment.
    pub fn stats(&self) -> PoolStats {
        self.0.state.lock().stats()
    }

    /// Rejects new work from now on. Running and queued work carries on.
    pub fn shutdown(&self) {
        self.update(|state| state.closed = true);
    }

    /// Shuts down, cancels running work, and rejects queued work. Returns the names of the queued work, in order.
    #[doc(alias = "shutdownNow")]
    pub fn shutdown_now(&self) -> Vec<String> {
        self.update(|state| {
            self.0.stopped.store(true, Ordering::SeqCst);
            state.stop()
        })
    }

    /// Whether the pool has been shut down and has no work left.
    #[doc(alias = "isTerminated")]
    pub fn is_terminated(&self) -> bool {
        self.0.state.lock().is_terminated()
    }

    /// Waits at most `timeout` until the pool [is terminated](Self::is_terminated), and returns whether it is.
    #[doc(alias = "awaitTermination")]
    pub async fn await_termination(&self, timeout: Duration) -> bool {
        let terminated = self.0.on_termination.notified();
        self.is_terminated() || tokio::time::timeout(timeout, terminated).await.is_ok()
    }

    /// Waits for a slot. If the attempt has to queue, `on_queue` is called, and its result is held during the wait.
    pub(crate) async fn acquire<G>(
        &self,
        cx: &Context,
        on_queue: impl FnOnce() -> G,
    ) -> Result<Permit, StepError> {
        let rejected = |rejection: Rejection| rejection.error(self.name());
        let Some(waiter_id) = self.update(|state| state.request_slot(cx.step())).map_err(rejected)? else {
            return Ok(Permit::new(self));
        };
        let mut guard = QueueGuard { pool: self, waiter_id: Some(waiter_id) };
        let _queued = on_queue();
        let mut timer = pin!(None);
        let decision = poll_fn(|task| {
            loop {
                if cx.is_out_of_time() {
                    return Poll::Ready(None);
                }
                match self.update(|state| state.poll_waiter(waiter_id, task.waker())) {
                    WaitStatus::Decided(decision) => return Poll::Ready(Some(decision)),
                    WaitStatus::Waiting(wait) => timer.set(wait.map(tokio::time::sleep)),
                }
                match timer.as_mut().as_pin_mut() {
                    Some(timer) => ready!(timer.poll(task)),
                    None => return Poll::Pending,
                }
            }
        });
        let decision = decision.await.ok_or_else(|| expired_in_queue(self.name()))?;
        guard.waiter_id = None;
        decision.map(|()| Permit::new(self)).map_err(rejected)
    }

    /// Takes a slot only if one is free and nobody waits for it. `waker` is that of the work, for
    /// [`Permit::check_not_stopped`].
    #[inline(always)]
    pub(crate) fn try_acquire(&self, waker: &Waker) -> Option<Permit> {
        let id = self.update(|state| state.try_take_slot().then(|| state.watchers.insert(waker.clone())))?;
        Some(Permit {
            pool: self.clone(),
            overran: AtomicBool::new(false),
            watcher: Some(Watcher::new(id, waker)),
        })
    }

    /// Changes the state under its lock, records the metrics, and then wakes waiters outside the lock.
    fn update<T>(&self, update: impl FnOnce(&mut PoolState) -> T) -> T {
        let mut state = self.0.state.lock();
        let handles = self.0.meter.handles(|| state.stats());
        let before = state.stats();
        let result = update(&mut state);
        if let Some(handles) = handles {
            handles.shift(before, state.stats());
        }
        let to_wake = (!state.to_wake.is_empty()).then(|| std::mem::take(&mut state.to_wake));
        let terminated = state.is_terminated();
        drop(state);
        if let Some(to_wake) = to_wake {
            to_wake.into_iter().for_each(Waker::wake);
        }
        if terminated {
            self.0.on_termination.notify_waiters();
        }
        result
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").field("name", &self.name()).field("stats", &self.stats()).finish()
    }
}

/// Removes a waiter whose future is dropped, and passes on a slot that was granted but not collected.
struct QueueGuard<'a> {
    pool: &'a Pool,
    waiter_id: Option<WaiterId>,
}

impl Drop for QueueGuard<'_> {
    fn drop(&mut self) {
        if let Some(waiter_id) = self.waiter_id {
            self.pool.update(|state| state.remove_waiter(waiter_id));
        }
    }
}

/// One slot of a pool. The work owns the permit, so that the slot is released however the work ends.
pub(crate) struct Permit {
    pool: Pool,
    overran: AtomicBool,
    watcher: Option<Watcher>,
}

impl Permit {
    fn new(pool: &Pool) -> Self {
        Self { pool: pool.clone(), overran: AtomicBool::new(false), watcher: None }
    }

    /// Fails if [`Pool::shutdown_now`] has been called. Otherwise `waker` is woken when it is.
    #[inline]
    pub fn check_not_stopped(&mut self, waker: &Waker) -> Result<(), StepError> {
        self.pool.check_not_stopped(&mut self.watcher, waker)
    }

    /// Counts the work as overrunning: it was told to stop, and has not. Call this at most once.
    pub fn overrun(&self) {
        self.overran.store(true, Ordering::Relaxed);
        self.pool.update(PoolState::overrun);
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        // A waker may own the user's values, so it is dropped outside the lock.
        let _waker = self.pool.update(|state| {
            let waker = self.watcher.as_ref().map(|watcher| state.watchers.remove(watcher.id));
            state.release(self.overran.load(Ordering::Relaxed));
            waker
        });
    }
}
