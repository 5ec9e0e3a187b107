//! The threads that read the store, each on a connection of its own, so that no read holds up a commit.
//!
//! A read begins after it is asked for, so its snapshot has every commit that was acknowledged by then. While a snapshot
//! is open the write-ahead log cannot be reset, so a read must be short. Longer work is done as several reads.

use std::collections::VecDeque;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;

use rusqlite::Connection;
use tokio::sync::oneshot;

use super::damage::unreadable;
use crate::error::{StoreError, StoreErrorKind, errors};

type Job = Box<dyn FnOnce(&Connection) + Send>;

/// A handle to the queue of reads. It begins paused.
#[derive(Clone, Default)]
pub(super) struct Readers(Arc<Shared>);

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    changed: Condvar,
    is_backing_up: AtomicBool,
    has_logged_damage: AtomicBool,
}

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Job>,
    /// How many jobs are being run.
    active: usize,
    may_begin: bool,
    is_closed: bool,
}

/// Dropping this waits for the jobs that have begun, and closes the threads' connections.
pub(super) struct ReaderThreads {
    readers: Readers,
    is_stopped: Arc<AtomicBool>,
    threads: Vec<JoinHandle<()>>,
}

impl Readers {
    /// Runs `query` on one snapshot of the store.
    pub async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Connection) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.run(|db, _| query(&*db.unchecked_transaction().map_err(unreadable)?)).await
    }

    /// Runs `job` outside any transaction. Its second argument tells whether the caller has left or the store is closing.
    pub async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Connection, &(dyn Fn() -> bool + Sync)) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let (reply, replied) = oneshot::channel();
        let readers = self.clone();
        self.push(Box::new(move |db| {
            if !reply.is_closed() {
                let result = job(db, &|| reply.is_closed() || readers.queue().is_closed);
                let _ = reply.send(result);
            }
        }));
        let result = replied.await.unwrap_or_else(|_| Err(errors::shut_down()));
        if let Err(error) = &result
            && error.kind() == StoreErrorKind::Damaged
            && !self.0.has_logged_damage.swap(true, Ordering::Relaxed)
        {
            tracing::error!(target: "stepweave::store", error = error.to_string(), "a read has met damage");
        }
        result
    }

    /// Lets no more jobs begin. Returns whether none is being run.
    pub fn pause(&self) -> bool {
        let mut queue = self.queue();
        queue.may_begin = false;
        queue.active == 0
    }

    pub fn resume(&self) {
        self.queue().may_begin = true;
        self.0.changed.notify_all();
    }

    /// Fails the jobs that have not begun, and all later ones.
    pub fn close(&self) {
        let mut queue = self.queue();
        queue.is_closed = true;
        queue.jobs.clear();
    }

    /// A backup is the one long read, so the writer leaves the log alone meanwhile.
    pub fn is_backing_up(&self) -> bool {
        self.0.is_backing_up.load(Ordering::Relaxed)
    }

    pub fn set_backing_up(&self, is_backing_up: bool) {
        self.0.is_backing_up.store(is_backing_up, Ordering::Relaxed);
    }

    pub fn start_threads(&self, connections: Vec<Connection>) -> io::Result<ReaderThreads> {
        let mut started =
            ReaderThreads { readers: self.clone(), is_stopped: Arc::default(), threads: Vec::new() };
        for db in connections {
            let (readers, is_stopped) = (self.clone(), Arc::clone(&started.is_stopped));
            let thread = std::thread::Builder::new().name("stepweave-read".into());
            started.threads.push(thread.spawn(move || readers.serve(&db, &is_stopped))?);
        }
        Ok(started)
    }

    fn push(&self, job: Job) {
        let mut queue = self.queue();
        if !queue.is_closed {
            queue.jobs.push_back(job);
            self.0.changed.notify_one();
        }
    }

    fn serve(&self, db: &Connection, is_stopped: &AtomicBool) {
        let mut queue = self.queue();
        while !is_stopped.load(Ordering::Relaxed) {
            let job = if queue.may_begin { queue.jobs.pop_front() } else { None };
            let Some(job) = job else {
                queue = self.0.changed.wait(queue).unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            queue.active += 1;
            drop(queue);
            // A job that panics drops its reply, which fails its own caller and no other.
            let _ = catch_unwind(AssertUnwindSafe(|| job(db)));
            queue = self.queue();
            queue.active -= 1;
        }
    }

    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.0.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for ReaderThreads {
    fn drop(&mut self) {
        // The lock is held so that no thread is between its look at the flag and its wait.
        let queue = self.readers.queue();
        self.is_stopped.store(true, Ordering::Relaxed);
        self.readers.0.changed.notify_all();
        drop(queue);
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}

/// Closes the queue when the writer's thread ends, however that happens, so that no read waits for ever.
pub(super) struct CloseOnDrop(pub Readers);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.close();
    }
}
