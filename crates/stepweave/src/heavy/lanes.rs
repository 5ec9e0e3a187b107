//! Runs heavy work on Tokio's blocking threads, in lanes that each have at most one thread for each core.
//!
//! Tokio does not advance a paused clock while one of its blocking threads works. Each runtime therefore has lanes of
//! its own, and a lane that has work always has such a thread.

use std::collections::{HashMap, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::task::{self, Poll};
use std::thread;

use tokio::runtime::{self, Handle};
use tokio::sync::oneshot;

/// Handling fewer bytes than this takes about a millisecond at most.
const MOST_BYTES_IN_PLACE: usize = 256 << 10;
const MOST_BYTES_IN_SHORT_LANE: usize = 8 << 20;

static THREADS_PER_LANE: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));

/// Only the lanes that have a thread are listed.
static QUEUES: LazyLock<Mutex<HashMap<QueueKey, Queue>>> = LazyLock::new(Mutex::default);

type QueueKey = (runtime::Id, Lane);

/// Work waits only behind work of its own lane.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Lane {
    /// Work that takes some tens of milliseconds at most.
    Short,
    /// Work that may take any time, and stops when it is abandoned.
    Long,
    /// Saving, writing or freeing large values, which takes time in proportion to their size.
    Bulk,
}

impl Lane {
    /// The lane for work that passes over this many bytes a few times, or `None` if it is best done in place.
    #[inline]
    pub fn for_bytes(bytes: usize) -> Option<Self> {
        match bytes {
            ..MOST_BYTES_IN_PLACE => None,
            MOST_BYTES_IN_PLACE..MOST_BYTES_IN_SHORT_LANE => Some(Self::Short),
            _ => Some(Self::Bulk),
        }
    }
}

/// Whom a piece of work is for. The owners that wait in a lane take turns, however much work each has queued.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Owner(u64);

impl Owner {
    /// The owner with this name, which is usually a flow's.
    pub fn named(name: &str) -> Self {
        let mut hasher = DefaultHasher::new();
        name.hash(&mut hasher);
        Self(hasher.finish())
    }
}

/// Queues `work` at once. Its argument becomes true when the work is abandoned, which dropping the result does.
///
/// Outside a runtime there is nothing to hold up, and the work is done in place.
pub fn offload<T: Send + 'static>(
    owner: Owner,
    lane: Lane,
    work: impl FnOnce(&Arc<AtomicBool>) -> T + Send + 'static,
) -> Offloaded<T> {
    let (sender, result) = oneshot::channel();
    let is_abandoned = Arc::new(AtomicBool::new(false));
    let flag = Arc::clone(&is_abandoned);
    let job = Arc::new(Job(Mutex::new(Some(Box::new(move || {
        // If nobody waits, the result is freed on this thread.
        let _ = sender.send(catch_unwind(AssertUnwindSafe(|| work(&flag))));
    })))));
    match Handle::try_current() {
        Ok(runtime) => enqueue(&runtime, lane, owner, Arc::clone(&job)),
        Err(_) => job.run(),
    }
    Offloaded { job: Some(job), is_abandoned, result }
}

/// The result of [`offload`]. Dropping it abandons the work, which is then not begun. A panic in the work is resumed
/// here.
#[must_use = "dropping it abandons the work"]
pub struct Offloaded<T> {
    /// `None` for work that is never abandoned.
    job: Option<Arc<Job>>,
    is_abandoned: Arc<AtomicBool>,
    result: oneshot::Receiver<thread::Result<T>>,
}

impl<T> Offloaded<T> {
    /// Makes the work run to its end even if this is dropped.
    pub fn never_abandoned(mut self) -> Self {
        self.job = None;
        self
    }
}

impl<T> Future for Offloaded<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<T> {
        match task::ready!(Pin::new(&mut self.result).poll(cx)) {
            Ok(Ok(value)) => Poll::Ready(value),
            Ok(Err(panic)) => resume_unwind(panic),
            // The runtime is shutting down, and is about to drop the task that waits here.
            Err(_) => Poll::Pending,
        }
    }
}

impl<T> Drop for Offloaded<T> {
    fn drop(&mut self) {
        if let Some(job) = &self.job {
            self.is_abandoned.store(true, Ordering::Relaxed);
            drop(job.take());
        }
    }
}

type Work = Box<dyn FnOnce() + Send>;

/// Work in a queue. Abandoning it frees what it holds without waiting for its turn.
struct Job(Mutex<Option<Work>>);

impl Job {
    fn take(&self) -> Option<Work> {
        lock(&self.0).take()
    }

    fn run(&self) {
        if let Some(work) = self.take() {
            work();
        }
    }
}

#[derive(Default)]
struct Queue {
    threads: usize,
    /// The owners that have jobs, in the order of their turns.
    owners: VecDeque<(Owner, VecDeque<Arc<Job>>)>,
}

impl Queue {
    fn push(&mut self, owner: Owner, job: Arc<Job>) {
        match self.owners.iter_mut().find(|(waiting, _)| *waiting == owner) {
            Some((_, jobs)) => jobs.push_back(job),
            None => self.owners.push_back((owner, VecDeque::from([job]))),
        }
    }

    fn pop(&mut self) -> Option<Arc<Job>> {
        let (owner, mut jobs) = self.owners.pop_front()?;
        let job = jobs.pop_front();
        if !jobs.is_empty() {
            self.owners.push_back((owner, jobs));
        }
        job
    }
}

fn enqueue(runtime: &Handle, lane: Lane, owner: Owner, job: Arc<Job>) {
    let key = (runtime.id(), lane);
    let mut queues = lock(&QUEUES);
    let queue = queues.entry(key).or_default();
    queue.push(owner, job);
    if queue.threads < *THREADS_PER_LANE {
        queue.threads += 1;
        // A runtime that is shutting down drops the worker at once, which takes the lock.
        drop(queues);
        let mut worker = Worker { key, has_left: false };
        runtime.spawn_blocking(move || {
            while let Some(job) = worker.next_job() {
                job.run();
            }
        });
    }
}

/// One of a lane's threads.
struct Worker {
    key: QueueKey,
    has_left: bool,
}

impl Worker {
    /// Leaves the lane under the same lock as it finds it empty, so that no job is left without a thread.
    fn next_job(&mut self) -> Option<Arc<Job>> {
        let mut queues = lock(&QUEUES);
        let job = queues.get_mut(&self.key)?.pop();
        if job.is_none() {
            self.leave(&mut queues);
        }
        job
    }

    /// Gives the queue if this was its last thread.
    fn leave(&mut self, queues: &mut HashMap<QueueKey, Queue>) -> Option<Queue> {
        self.has_left = true;
        let queue = queues.get_mut(&self.key)?;
        queue.threads -= 1;
        if queue.threads == 0 { queues.remove(&self.key) } else { None }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if !self.has_left {
            // What the jobs hold may offload work as it is dropped, so the lock is released first.
            let unserved = self.leave(&mut lock(&QUEUES));
            drop(unserved);
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
