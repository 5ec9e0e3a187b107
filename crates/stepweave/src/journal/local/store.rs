//! What a local run needs of its store.

use std::task::{self, Poll};
use std::time::Duration;

use crate::journal::entry::Entry;
use crate::journal::machine::SignalChange;
use crate::journal::recovery::{Outages, Position};
use crate::memory::MemoryError;
use crate::report::Snapshot;

/// A signal that a store has accepted for a run.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Signal {
    /// The name that waits ask for.
    pub name: String,
    /// The text that the run's codec loads as their value. It is empty if that has been
    /// [forgotten](Journal::forget_signal).
    pub value: String,
}

/// Where a local run's entries go.
pub trait Journal: Send {
    /// Adds an entry after all the others.
    fn append(&mut self, entry: Entry);

    /// Asks whether a step's value may be added.
    ///
    /// # Errors
    ///
    /// If the journal would then be too large for this process to replay. The step fails.
    fn check_room(&mut self, _value: &str) -> Result<(), MemoryError> {
        Ok(())
    }

    /// Says about how many bytes the run's own copy of its journal takes. A run that drops rounds keeps one.
    fn set_copy_size(&mut self, _bytes: usize) {}

    /// Starts saving whatever has been appended, and gives how many of the appended entries are saved so far. The
    /// task is woken when that number grows. While a large value is unsaved a store may give 0, so that no work begins.
    fn poll_saved(&mut self, cx: &mut task::Context<'_>) -> usize;

    /// Asks to begin a write or an undo. A store that is closing refuses, and waits for the writes that it has
    /// allowed. A run that has nothing left but refused writes is [suspended](crate::journal::Suspension::Closing).
    fn begin_write(&mut self) -> bool {
        true
    }

    /// Says that every write which was allowed has ended, and that its entry has been appended.
    fn writes_ended(&mut self) {}

    /// Asks to begin a wait. A store refuses if the run's clock lags its own, as after the machine has slept, since the
    /// wait would then end too soon. The run is suspended as for a refused write, and resumed with its true age.
    fn begin_wait(&mut self) -> bool {
        true
    }

    /// Changes which signals the run accepts. Changes take effect in order, among themselves and with the entries.
    fn change_signals(&mut self, _change: SignalChange) {}

    /// When the store could take no signal. A run asks this when a wait for one is due.
    fn outages(&mut self) -> Outages {
        Outages::default()
    }

    /// Closes the name of a wait that is due, and that the last [`outages`](Self::outages) gave no more time. If another
    /// outage comes first, the store leaves the name open, and [says so](Self::take_postponed_timeouts).
    fn close_at_timeout(&mut self, name: String) {
        self.change_signals(SignalChange::Close(name));
    }

    /// Whether any [timeout](Self::close_at_timeout) has left its name open since this was last called. The answer is
    /// complete once [`poll_signal`](Self::poll_signal) has given `None`.
    fn take_postponed_timeouts(&mut self) -> bool {
        false
    }

    /// Says that the run has no more use for a signal's value, once the entries so far are saved.
    fn forget_signal(&mut self, _name: String) {}

    /// Says that the journal has been replayed, and where the run goes on. It does nothing until this is ready, so a store
    /// that suspects the run of killing its process can first write that down.
    fn poll_replayed(&mut self, _cx: &mut task::Context<'_>, _position: &dyn Fn() -> Position) -> Poll<()> {
        Poll::Ready(())
    }

    /// Gives the next signal: the value of a name that has been opened or closed, or one that was sent just now.
    ///
    /// `Ready(None)` says that every change so far has taken effect, and that every signal which was accepted before
    /// then has been given. So a wait that times out after that contradicts no sender. With `Ready(None)` as with
    /// `Pending`, the task is woken when there is more to tell.
    fn poll_signal(&mut self, _cx: &mut task::Context<'_>) -> Poll<Option<Signal>> {
        Poll::Ready(None)
    }

    /// Whether the run has been asked to cancel since this last gave true. If not, the task is woken when it is.
    fn take_cancel(&mut self, _cx: &mut task::Context<'_>) -> bool {
        false
    }

    /// Says how long after it began the run expires, from when it is to be sent no signal. `None` says that it no
    /// longer does.
    fn set_expiry(&mut self, _expires_at: Option<Duration>) {}

    /// Says that the run has appended all that follows from its cancellation. Once that is saved, the same request must
    /// not cancel the run again: one that came too late for a rollback would end a later wait.
    fn cancel_handled(&mut self) {}

    /// Whether a save has failed since this was last called. The run's time limits then begin afresh.
    fn take_unwritable(&mut self) -> bool {
        false
    }

    /// Whether anybody waits to be [shown](Self::show) the run. When one begins to, the task that last called
    /// [`take_cancel`](Self::take_cancel) is woken.
    fn is_asked_to_show(&mut self) -> bool {
        false
    }

    /// Answers those who have asked to see the run.
    fn show(&mut self, _snapshot: Snapshot) {}

    /// Says whether a cancellation would have any effect. From when the run is first shown, this is called after each
    /// entry is appended, and before that can be saved.
    fn set_heeds_cancel(&mut self, _is_heeded: bool) {}

    /// Replaces the whole journal, with all that has been appended so far, by fewer entries that mean the same. This
    /// must be atomic, and does not count in [`poll_saved`](Self::poll_saved).
    fn rewrite(&mut self, _entries: Vec<Entry>) {}
}
