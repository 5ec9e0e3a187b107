//! Lets work that holds a slot hear of [`Pool::shutdown_now`].

use std::future::poll_fn;
use std::sync::atomic::Ordering;
use std::task::Waker;

use futures_util::FutureExt;

use super::Pool;
use super::state::WatcherId;
use crate::error::{ErrorKind, StepError};
use crate::waker_id::WakerId;

/// Stands for a waker that the pool holds. Its owner must remove that from the pool's state when the work ends.
pub(super) struct Watcher {
    pub id: WatcherId,
    waker: WakerId,
}

impl Watcher {
    pub fn new(id: WatcherId, waker: &Waker) -> Self {
        Self { id, waker: WakerId::of(waker) }
    }
}

impl Pool {
    /// Fails if the pool's work has been stopped. Otherwise `waker` is woken when it is.
    #[inline]
    pub(super) fn check_not_stopped(
        &self,
        watcher: &mut Option<Watcher>,
        waker: &Waker,
    ) -> Result<(), StepError> {
        if watcher.as_ref().is_none_or(|watcher| watcher.waker != WakerId::of(waker)) {
            self.watch(watcher, waker);
        }
        // The flag is set under the lock, so work that does not see it here has its waker among those that are woken.
        if self.0.stopped.load(Ordering::SeqCst) { Err(self.stopped_error()) } else { Ok(()) }
    }

    fn watch(&self, watcher: &mut Option<Watcher>, waker: &Waker) {
        let mut state = self.0.state.lock();
        let replaced = watcher.take().map(|watcher| state.watchers.remove(watcher.id));
        *watcher = Some(Watcher::new(state.watchers.insert(waker.clone()), waker));
        // A waker may own the user's values, so it is dropped outside the lock.
        drop(state);
        drop(replaced);
    }

    #[cold]
    fn stopped_error(&self) -> StepError {
        StepError::of_kind(ErrorKind::Cancelled, format!("pool `{}` was shut down", self.name()))
    }

    /// Runs `work` until it ends or [`shutdown_now`](Self::shutdown_now) is called.
    pub(crate) async fn unless_stopped<T>(
        &self,
        mut work: impl Future<Output = Result<T, StepError>> + Unpin,
    ) -> Result<T, StepError> {
        let mut guard = WatchGuard { pool: self, watcher: None };
        poll_fn(|cx| {
            self.check_not_stopped(&mut guard.watcher, cx.waker())?;
            work.poll_unpin(cx)
        })
        .await
    }
}

struct WatchGuard<'a> {
    pool: &'a Pool,
    watcher: Option<Watcher>,
}

impl Drop for WatchGuard<'_> {
    fn drop(&mut self) {
        let _waker = self.watcher.take().map(|watcher| self.pool.0.state.lock().watchers.remove(watcher.id));
    }
}
