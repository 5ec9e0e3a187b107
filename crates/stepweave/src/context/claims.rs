//! Tracks the idempotency keys that a run's tasks have claimed and the inner runs that its steps have made, so that no
//! write is lost or sent twice.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use tokio::sync::watch;

use super::inner_run::RepeatCause;
use super::keys::{Ancestry, ParentAttempt};

#[derive(Default)]
pub(crate) struct Claims {
    /// Keyed by the path of the step, or of the task that has no parent.
    steps: Mutex<HashMap<Arc<str>, StepClaims>>,
    /// The attempt that this whole run is inside, if it is an inner run.
    outer: OnceLock<Arc<ParentAttempt>>,
}

#[derive(Default)]
pub(super) struct StepClaims {
    /// The tasks that have asked for each idempotency key.
    pub keys: HashMap<String, Vec<KeyClaim>>,
    /// For each attempt, how many flows it has run whose writes may stand.
    pub inner_runs: HashMap<Ancestry, usize>,
    /// Set if the step's current call may have been made before, by an earlier process.
    pub repeat: Option<RepeatCause>,
    /// Each blocking task and inner run of the step's work holds a receiver until it ends.
    pub unfinished: Option<watch::Sender<()>>,
}

/// One task's claim on an idempotency key.
pub(super) struct KeyClaim {
    pub task: Ancestry,
    /// Set when another task claims the same key.
    pub is_shared: Arc<AtomicBool>,
}

impl Claims {
    /// Clears a step's claims when its work, fallback or undo begins, or begins afresh as when a Temporal activity is
    /// dispatched again.
    pub fn forget_attempts(&self, step: &str) {
        if let Some(claims) = self.lock().get_mut(step) {
            claims.keys.clear();
            claims.inner_runs.clear();
        }
    }

    /// Removes all that is known of a step whose round has been dropped.
    pub fn forget_step(&self, step: &str) {
        self.lock().remove(step);
    }

    /// Records whether the call of `step` that is about to begin may have been made before.
    pub fn set_repeat(&self, step: &str, repeat: Option<RepeatCause>) {
        if repeat.is_some() || self.lock().contains_key(step) {
            self.with_step(&step.into(), |claims| claims.repeat = repeat);
        }
    }

    /// Returns a channel that closes once the blocking tasks and inner runs of this step's work have ended.
    pub fn unfinished(&self, step: &str) -> Option<watch::Sender<()>> {
        self.lock().get(step)?.unfinished.clone()
    }

    pub(super) fn with_step<R>(&self, step: &Arc<str>, change: impl FnOnce(&mut StepClaims) -> R) -> R {
        change(self.lock().entry(Arc::clone(step)).or_default())
    }

    pub(super) fn outer(&self) -> Option<Arc<ParentAttempt>> {
        self.outer.get().cloned()
    }

    pub(super) fn set_outer(&self, outer: Arc<ParentAttempt>) {
        self.outer.get_or_init(|| outer);
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<Arc<str>, StepClaims>> {
        self.steps.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
