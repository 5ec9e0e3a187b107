//! The state that a task's work and its readers share: the result, the wakers, and the means to stop the work.
//!
//! Invariants:
//! 1. `result` is set once, under the lock. From then on `state` is empty and nobody looks at it.
//! 2. Until then, `readers` is the number of `Task` handles. The work holds a `ResultWriter`, which is not one.
//! 3. Wakers are called and work is stopped outside the lock, since both can run other tasks' stages.

use std::sync::{Arc, OnceLock};
use std::task::{Poll, Waker};

use tokio::task::AbortHandle;

use super::failure::Failure;
use super::inline::Inline;
use super::scope::Scope;
use super::timeout::TimeLimit;
use super::timer::TimeoutTimer;
use super::wakers::{WakerKey, Wakers};
use crate::error::{ErrorKind, TaskError};
use crate::policy::{Progress, StopReason};
use crate::pool::JobHandle;
use crate::sync::Mutex;

pub(super) struct TaskCell<T> {
    pub scope: Scope,
    result: OnceLock<Result<T, Failure>>,
    extras: OnceLock<Box<Extras>>,
    state: Mutex<CellState<T>>,
}

/// What few tasks have, boxed to keep the others small.
#[derive(Default)]
struct Extras {
    /// The errors inside the task's value, as `all_settled` has. They count as read when the value is read.
    contained: OnceLock<Box<[Failure]>>,
    /// Why the task's work was stopped, if it was.
    stop_reason: OnceLock<StopReason>,
}

struct CellState<T> {
    readers: usize,
    detached: bool,
    wakers: Wakers,
    work: Option<WorkHandle>,
    timer: Option<TimeoutTimer<T>>,
}

impl<T> Default for CellState<T> {
    fn default() -> Self {
        Self { readers: 0, detached: false, wakers: Wakers::default(), work: None, timer: None }
    }
}

/// The means to stop the work that would give a task its result.
pub(super) enum WorkHandle {
    Inline(Arc<Inline>),
    Spawned(AbortHandle, Option<Arc<Progress>>),
    BlockingJob(JobHandle),
}

impl WorkHandle {
    fn stop(self) {
        match self {
            Self::Inline(inline) => inline.stop(),
            Self::Spawned(handle, progress) => {
                // An abort takes effect only later, and meanwhile a pool's thread could begin the work.
                if let Some(progress) = progress {
                    progress.withdraw();
                }
                handle.abort();
            }
            Self::BlockingJob(handle) => {
                handle.abandon();
            }
        }
    }
}

impl<T> TaskCell<T> {
    /// Makes a cell that has one reader.
    pub fn new(scope: Scope) -> Arc<Self> {
        Arc::new(Self {
            scope,
            result: OnceLock::new(),
            extras: OnceLock::new(),
            state: Mutex::new(CellState { readers: 1, ..CellState::default() }),
        })
    }

    pub fn result(&self) -> Option<&Result<T, Failure>> {
        self.result.get()
    }

    /// Clones the result for a reader. The task's own error does not count as read yet.
    pub fn take(&self) -> Option<Result<T, Failure>>
    where
        T: Clone,
    {
        let result = self.result()?;
        if let (Ok(_), Some(failures)) = (result, self.extras.get().and_then(|extras| extras.contained.get()))
        {
            for failure in failures {
                failure.read();
            }
        }
        Some(result.clone())
    }

    pub fn set_contained(&self, failures: Vec<Failure>) {
        self.extras().contained.get_or_init(|| failures.into());
    }

    pub fn stop_reason(&self) -> StopReason {
        self.extras
            .get()
            .and_then(|extras| extras.stop_reason.get().copied())
            .unwrap_or(StopReason::Cancelled)
    }

    fn extras(&self) -> &Extras {
        self.extras.get_or_init(Box::default)
    }

    /// Stores the handle of the work. This is called before any other reader exists, so if there is a result already,
    /// the work itself gave it and need not be stopped.
    pub fn set_work(&self, work: WorkHandle) {
        self.while_pending(|state| state.work = Some(work));
    }

    /// Whether a timeout can be put on the task itself: it is spawned work with a single reader, and has no timer yet.
    pub fn accepts_timer(&self) -> bool {
        self.while_pending(|state| {
            matches!(
                state,
                CellState {
                    readers: 1,
                    detached: false,
                    work: Some(WorkHandle::Spawned(..)),
                    timer: None,
                    ..
                }
            )
        }) == Some(true)
    }

    /// Stores a timer that has been started. Returns whether it has fired already, when there was no limit to take.
    pub fn set_timer(&self, timer: TimeoutTimer<T>) -> bool {
        self.while_pending(|state| state.timer.insert(timer).has_fired()) == Some(true)
    }

    pub fn take_time_limit(&self) -> Option<TimeLimit<T>> {
        self.while_pending(|state| state.timer.as_mut()?.limit.take())?
    }

    pub fn add_reader(&self) {
        self.while_pending(|state| state.readers += 1);
    }

    pub fn remove_reader(&self, key: Option<WakerKey>) {
        // The waker is dropped outside the lock, as it may own a stage.
        let mut _waker = None;
        let is_unwanted = self.while_pending(|state| {
            state.readers -= 1;
            _waker = key.and_then(|key| state.wakers.remove(key));
            state.readers == 0 && !state.detached
        });
        if is_unwanted == Some(true) {
            let error = TaskError::of_kind(ErrorKind::Cancelled, "nobody was left to read the task");
            self.abort_with(Err(error.into()), StopReason::current());
        }
    }

    pub fn detach(&self) {
        if self.while_pending(|state| state.detached = true).is_none() {
            self.log_failure();
        }
    }

    /// Returns the result, or registers `waker`. `key` identifies the reader's waker, and is set by the first call.
    pub fn poll(&self, key: &mut Option<WakerKey>, waker: &Waker) -> Poll<&Result<T, Failure>> {
        let _replaced = self.while_pending(|state| state.wakers.set(key, waker));
        self.result().map_or(Poll::Pending, Poll::Ready)
    }

    /// Sets the result and wakes the readers. Returns false if there was a result already.
    pub fn finish(&self, result: Result<T, Failure>) -> bool {
        let Some(state) = self.set_result(result) else { return false };
        self.notify_readers(state);
        true
    }

    pub fn cancel(&self, why: &'static str) -> bool {
        self.result().is_none()
            && self
                .abort_with(Err(TaskError::of_kind(ErrorKind::Cancelled, why).into()), StopReason::Cancelled)
    }

    /// Like [`finish`](Self::finish), and also stops the task's work.
    pub fn abort_with(&self, result: Result<T, Failure>, stop_reason: StopReason) -> bool {
        let Some(mut state) = self.set_result(result) else { return false };
        self.extras().stop_reason.get_or_init(|| stop_reason);
        if let Some(work) = state.work.take() {
            work.stop();
        }
        self.notify_readers(state);
        true
    }

    fn set_result(&self, result: Result<T, Failure>) -> Option<CellState<T>> {
        let result = result.map_err(|failure| failure.attributed_to(&self.scope));
        self.while_pending(|state| {
            self.result.get_or_init(|| result);
            std::mem::take(state)
        })
    }

    fn notify_readers(&self, state: CellState<T>) {
        // A waiting reader may be about to read the error. If it does not, the error is logged when that reader is
        // dropped.
        if state.detached && state.wakers.is_empty() {
            self.log_failure();
        }
        state.wakers.wake();
    }

    fn log_failure(&self) {
        if let Some(Err(failure)) = self.result() {
            failure.log("a detached task failed");
        }
    }

    /// Calls `change` under the lock, unless the task has ended. In that case `change`, with all that it captures, is
    /// dropped outside the lock.
    #[inline]
    fn while_pending<R>(&self, change: impl FnOnce(&mut CellState<T>) -> R) -> Option<R> {
        if self.result().is_some() {
            return None;
        }
        let mut state = self.state.lock();
        if self.result().is_some() {
            drop(state);
            return None;
        }
        Some(change(&mut state))
    }
}
