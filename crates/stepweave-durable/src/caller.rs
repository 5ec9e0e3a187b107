//! Withdraws a queued run whose caller has left.
//!
//! A caller who sent no key and never got the run's id cannot learn what became of it, and may well ask again. So such a
//! run does not begin.

use std::fmt;
use std::sync::{Arc, Weak};

use stepweave::RunId;

use crate::backend::{Backend, NewRun};
use crate::error::StoreError;

/// Stands for the caller of a run. Dropping it withdraws the run, unless that has a key or has begun.
#[must_use = "dropping this withdraws a queued run"]
pub struct CallerGuard {
    id: RunId,
    /// `None` if the run is not to be withdrawn.
    backend: Option<Weak<dyn Backend>>,
}

impl CallerGuard {
    /// Submits a run whose caller gets its id at once. Only dropping the future withdraws it.
    pub(crate) async fn submit(backend: &Arc<dyn Backend>, run: NewRun) -> Result<RunId, StoreError> {
        let guard = Self::new(backend, &run);
        let submitted = backend.submit(run).await;
        guard.release();
        submitted
    }

    /// Submits a run whose caller waits for its answer.
    pub(crate) async fn submit_for_caller(
        backend: &Arc<dyn Backend>,
        run: NewRun,
    ) -> Result<Self, StoreError> {
        let mut guard = Self::new(backend, &run);
        let submitted = if run.key.is_some() { backend.submit(run) } else { backend.submit_for_caller(run) };
        match submitted.await {
            Ok(id) => {
                guard.id = id;
                Ok(guard)
            }
            Err(error) => {
                guard.release();
                Err(error)
            }
        }
    }

    fn new(backend: &Arc<dyn Backend>, run: &NewRun) -> Self {
        Self { id: run.id, backend: run.key.is_none().then(|| Arc::downgrade(backend)) }
    }

    /// The run's id.
    pub fn id(&self) -> RunId {
        self.id
    }

    /// Keeps a run that may still be queued, because its caller is about to be given its id.
    pub async fn keep(mut self) -> RunId {
        if let Some(backend) = self.backend.as_ref().and_then(Weak::upgrade) {
            // If this cannot be written, the run is still kept, unless the process crashes before it begins.
            let _ = backend.keep(self.id).await;
        }
        self.backend = None;
        self.id
    }

    /// Lets go of a run that is known to have begun, or to have been refused.
    pub fn release(mut self) {
        self.backend = None;
    }
}

impl Drop for CallerGuard {
    fn drop(&mut self) {
        if let Some(backend) = self.backend.as_ref().and_then(Weak::upgrade) {
            backend.withdraw(self.id);
        }
    }
}

impl fmt::Debug for CallerGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CallerGuard").field(&self.id).finish()
    }
}
