//! The state that a task's work and its readers share: the result, the listeners, and the means to stop the work.
//!
//! Invariants:
//! 1. `ended` is set once, under the lock. From then on `state` is empty and nobody looks at it.
//! 2. Until then, `readers` is the number of `Task` handles and `Link`s. The work's `ResultWriter` is neither.
//! 3. `result` is set just before `ended`, unless the only reader is a `Link`, whose stage is given the result instead.
//! 4. Listeners are called and work is stopped outside the lock, since both can run other tasks' stages.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Poll, Waker};

use tokio::task::JoinHandle;

use super::failure::Failure;
use super::inline::Inline;
use super::link::{Ending, Link};
use super::listeners::{ListenerKey, Listeners};
use super::scope::Scope;
use super::timeout::TimeLimit;
use super::timer::TimeoutTimer;
use crate::error::{ErrorKind, TaskError};
use crate::policy::{Progress, StopReason};
use crate::pool::JobHandle;
use crate::sync::{Guard, Mutex};

pub(super) struct TaskCell<T> {
    pub scope: Scope,
    ended: AtomicBool,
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

pub(super) struct CellState<T> {
    readers: usize,
    detached: bool,
    pub listeners: Listeners<T>,
    work: Option<WorkHandle>,
    timer: Option<TimeoutTimer<T>>,
}

impl<T> Default for CellState<T> {
    fn default() -> Self {
        Self { readers: 0, detached: false, listeners: Listeners::EMPTY, work: None, timer: None }
    }
}

/// The means to stop the work that would give a task its result.
pub(super) enum WorkHandle {
    Inline(Arc<Inline>),
    Linked(Link),
    Spawned(JoinHandle<()>, Option<Arc<Progress>>),
    BlockingJob(JobHandle),
}

impl WorkHandle {
    fn stop<T>(self, cell: &TaskCell<T>) {
        match self {
            Self::Linked(link) => link.cut(cell),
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
        Self::with_work(scope, None)
    }

    #[inline]
    pub fn with_work(scope: Scope, work: Option<WorkHandle>) -> Arc<Self> {
        Arc::new(Self {
            scope,
            ended: AtomicBool::new(false),
            result: OnceLock::new(),
            extras: OnceLock::new(),
            state: Mutex::new(CellState { readers: 1, work, ..CellState::default() }),
        })
    }

    pub fn has_ended(&self) -> bool {
        self.ended.load(Ordering::Acquire)
    }

    pub fn result(&self) -> Option<&Result<T, Failure>> {
        self.result.get().filter(|_| self.has_ended())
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

    /// Replaces a stage's link to its source, which has ended. If the stage has been stopped, the new link is cut.
    pub fn relink(&self, link: Link) {
        let Some(mut state) = self.lock_if_pending() else { return link.cut(self) };
        let _old = state.work.replace(WorkHandle::Linked(link));
        // The old link may own the source's value.
        drop(state);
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

    pub fn remove_reader(&self, key: Option<ListenerKey>) {
        // The listener is dropped outside the lock, as it may own a stage.
        let mut _listener = None;
        let is_unwanted = self.while_pending(|state| {
            state.readers -= 1;
            _listener = key.and_then(|key| state.listeners.remove(key));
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
    pub fn poll(&self, key: &mut Option<ListenerKey>, waker: &Waker) -> Poll<&Result<T, Failure>> {
        let _replaced = self.while_pending(|state| state.listeners.set_waker(key, waker));
        self.result().map_or(Poll::Pending, Poll::Ready)
    }

    /// Sets the result and tells the readers. Returns false if the task had ended already.
    pub fn finish(&self, result: Result<T, Failure>) -> bool {
        let result = result.map_err(|failure| failure.attributed_to(&self.scope));
        let Some(mut state) = self.lock_if_pending() else { return false };
        // The errors inside a value are marked by `take`, so such a value is always stored.
        if state.readers == 1
            && self.extras.get().is_none()
            && let Some(only_reader) = state.listeners.take_link()
        {
            // This may own a user's value, whose destructor must not keep the reader from hearing.
            let _rest = self.end(state);
            only_reader.notify(Ending::Own(result));
        } else {
            self.result.get_or_init(|| result);
            self.notify_readers(self.end(state));
        }
        true
    }

    #[inline]
    pub fn cancel(&self, why: &'static str) -> bool {
        !self.has_ended()
            && self
                .abort_with(Err(TaskError::of_kind(ErrorKind::Cancelled, why).into()), StopReason::Cancelled)
    }

    /// Like [`finish`](Self::finish), and also stops the task's work.
    pub fn abort_with(&self, result: Result<T, Failure>, stop_reason: StopReason) -> bool {
        let result = result.map_err(|failure| failure.attributed_to(&self.scope));
        let Some(state) = self.lock_if_pending() else { return false };
        self.extras().stop_reason.get_or_init(|| stop_reason);
        self.result.get_or_init(|| result);
        let mut state = self.end(state);
        if let Some(work) = state.work.take() {
            work.stop(self);
        }
        self.notify_readers(state);
        true
    }

    /// Marks the task as ended, releases the lock, and returns what the lock guarded.
    #[inline]
    fn end(&self, mut state: Guard<'_, CellState<T>>) -> CellState<T> {
        self.ended.store(true, Ordering::Release);
        std::mem::take(&mut state)
    }

    fn notify_readers(&self, state: CellState<T>) {
        // A waiting reader may be about to read the error. If it does not, the error is logged when that reader is
        // dropped.
        if state.detached && state.listeners.is_empty() {
            self.log_failure();
        }
        state.listeners.notify(self);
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
        let mut state = self.lock_if_pending()?;
        Some(change(&mut state))
    }

    #[inline]
    pub fn lock_if_pending(&self) -> Option<Guard<'_, CellState<T>>> {
        if self.has_ended() {
            return None;
        }
        let state = self.state.lock();
        (!self.has_ended()).then_some(state)
    }
}
