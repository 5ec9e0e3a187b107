//! A run's task, which can be aborted even while it waits in the [outbox](super::outbox) to be spawned.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

#[derive(Clone)]
pub(super) struct Task(Arc<Mutex<State>>);

enum State {
    New(BoxFuture<'static, ()>),
    Spawned(JoinHandle<()>),
    Aborted,
}

impl Task {
    pub fn new(future: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(Arc::new(Mutex::new(State::New(Box::pin(future)))))
    }

    pub fn spawn_on(&self, runtime: &Handle) {
        let mut state = self.state();
        *state = match std::mem::replace(&mut *state, State::Aborted) {
            State::New(future) => State::Spawned(runtime.spawn(future)),
            other => other,
        };
    }

    /// Returns what to wait for, unless the task had not been spawned.
    pub fn abort(&self) -> Option<JoinHandle<()>> {
        let State::Spawned(task) = std::mem::replace(&mut *self.state(), State::Aborted) else { return None };
        task.abort();
        Some(task)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
