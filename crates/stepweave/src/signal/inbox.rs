//! Holds the signals of a run in memory. A stored run's signals are in its store.
//!
//! Sending and giving up take the same lock. So a signal is either there for the wait that is about to time out, or
//! is refused.

use std::any::Any;
use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::SetOnce;

use super::{MAX_UNCLAIMED_SIGNALS, Signal};
use crate::value::Data;

type SignalValue = Arc<dyn Any + Send + Sync>;

/// The inbox of one run in memory; see [`RunOptions::signals`](crate::RunOptions::signals). Clones are the same inbox.
#[derive(Clone, Default)]
pub struct Signals(Arc<Mutex<Inbox>>);

#[derive(Default)]
struct Inbox {
    slots: HashMap<String, Slot>,
    /// How many slots have a value that no wait has asked for.
    unclaimed: usize,
    has_run_ended: bool,
}

/// The state of one name.
#[derive(Default)]
struct Slot {
    value: Arc<SetOnce<SignalValue>>,
    /// A wait for the name has begun at some time.
    is_claimed: bool,
    /// How many waits for the name are under way.
    waits: usize,
}

/// Why a signal was refused. A refused signal changes nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SignalError {
    /// The run has another value for this signal.
    #[error("the run already has another value for this signal")]
    Conflict,
    /// The wait is over without the signal, or the run has ended.
    #[error("the run no longer waits for this signal")]
    TooLate,
    /// The run holds too many signals that it has not waited for.
    #[error("the run holds {MAX_UNCLAIMED_SIGNALS} signals that it has not waited for")]
    TooMany,
}

impl Signals {
    /// Makes an empty inbox.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives the run a signal. It is kept if the run is not waiting for it yet, and the same value again succeeds.
    ///
    /// # Errors
    ///
    /// If the run has another value for it, or its wait is over without it.
    pub fn send<T: Data + PartialEq>(&self, signal: &Signal<T>, value: T) -> Result<(), SignalError> {
        let inbox = &mut *self.lock();
        match inbox.slots.get(signal.name()) {
            Some(slot) if inbox.has_run_ended && !slot.is_claimed => return Err(SignalError::TooLate),
            Some(slot) => match slot.value.get() {
                Some(earlier) if earlier.downcast_ref() == Some(&value) => return Ok(()),
                Some(_) => return Err(SignalError::Conflict),
                None if slot.waits == 0 => return Err(SignalError::TooLate),
                None => {}
            },
            None if inbox.has_run_ended => return Err(SignalError::TooLate),
            None if inbox.unclaimed == MAX_UNCLAIMED_SIGNALS => return Err(SignalError::TooMany),
            None => inbox.unclaimed += 1,
        }
        let slot = inbox.slots.entry(signal.name().to_owned()).or_default();
        slot.value.set(Arc::new(value)).map_err(|_| SignalError::Conflict)
    }

    /// Waits for a signal. Once every such future has been dropped, the signal is too late, until the next call.
    pub(crate) fn receive(&self, name: &str) -> impl Future<Output = SignalValue> + Send + use<> {
        let inbox = &mut *self.lock();
        let slot = inbox.slots.entry(name.to_owned()).or_default();
        if !slot.is_claimed && slot.value.initialized() {
            inbox.unclaimed -= 1;
        }
        slot.is_claimed = true;
        slot.waits += 1;
        let value = Arc::clone(&slot.value);
        let guard = WaitGuard { signals: self.clone(), name: name.to_owned() };
        async move {
            let _guard = guard;
            Arc::clone(value.wait().await)
        }
    }

    pub(crate) fn get(&self, name: &str) -> Option<SignalValue> {
        self.lock().slots.get(name)?.value.get().cloned()
    }

    pub(crate) fn run_ended(&self) {
        self.lock().has_run_ended = true;
    }

    fn lock(&self) -> MutexGuard<'_, Inbox> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Counts a wait as over, however it ends.
struct WaitGuard {
    signals: Signals,
    name: String,
}

impl Drop for WaitGuard {
    fn drop(&mut self) {
        if let Some(slot) = self.signals.lock().slots.get_mut(&self.name) {
            slot.waits -= 1;
        }
    }
}

impl fmt::Debug for Signals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Signals").finish_non_exhaustive()
    }
}
