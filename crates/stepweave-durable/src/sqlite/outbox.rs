//! Gathers the replies, wakes and starts that follow from a commit, and hands them to the store's runtime at once.
//!
//! Each would otherwise wake the runtime's thread. Where that shares a core with the writer, it would take the core, serve
//! one task and go back to sleep, several times for each run.

use std::sync::LazyLock;
use std::task::Waker;
use std::thread;

use tokio::runtime::Handle;

use super::reply::Reply;
use super::task::Task;
use crate::error::StoreError;

/// After this many deliveries on a single core, the writer lets their tasks run before it goes on. What they save then shares
/// the next commit. Otherwise the runs fall into two groups that take turns, with twice as many syncs.
const MANY_DELIVERIES: usize = 8;

static HAS_ONE_CORE: LazyLock<bool> =
    LazyLock::new(|| thread::available_parallelism().is_ok_and(|cores| cores.get() == 1));

/// What it holds is delivered in order, when it is dropped.
pub(super) struct Outbox {
    runtime: Handle,
    deliveries: Vec<Box<dyn FnOnce() + Send>>,
}

impl Outbox {
    pub fn new(runtime: &Handle) -> Self {
        Self { runtime: runtime.clone(), deliveries: Vec::new() }
    }

    /// A caller elsewhere is answered at once, since the store's runtime may be busy, or not running at all.
    pub fn reply<T: Send + 'static>(&mut self, reply: Reply<T>, result: Result<T, StoreError>) {
        if reply.is_for_task_of(&self.runtime) {
            self.deliveries.push(Box::new(move || reply.send(result)));
        } else {
            reply.send(result);
        }
    }

    pub fn wake(&mut self, run: Waker) {
        self.deliveries.push(Box::new(move || run.wake()));
    }

    pub fn spawn(&mut self, run: impl Future<Output = ()> + Send + 'static) -> Task {
        let task = Task::new(run);
        let (own, runtime) = (task.clone(), self.runtime.clone());
        self.deliveries.push(Box::new(move || own.spawn_on(&runtime)));
        task
    }
}

impl Drop for Outbox {
    fn drop(&mut self) {
        let deliveries = std::mem::take(&mut self.deliveries);
        let count = deliveries.len();
        let deliver = move || deliveries.into_iter().for_each(|delivery| delivery());
        if count > 1 {
            self.runtime.spawn(async { deliver() });
        } else {
            deliver();
        }
        if count >= MANY_DELIVERIES && *HAS_ONE_CORE {
            thread::yield_now();
        }
    }
}
