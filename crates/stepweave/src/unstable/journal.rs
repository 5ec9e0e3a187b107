//! Journalled runs, for a store to build on. `stepweave-durable` and `stepweave-temporal` use it.
//!
//! A store keeps a run's [`Entry`]s, and gives them back to [`run_journalled`] to carry the run on. A [`Codec`] turns
//! the steps' values into text for those entries. There are two ways to run:
//!
//! - **In one process.** The store implements [`Journal`], and passes it as [`Mode::Local`].
//! - **Spread over several.** One process drives a [`Coordinator`], which needs only the flow's [`Graph`] and writes
//!   the journal. Any other calls [`run_journalled`] with [`Mode::Remote`], and is sent the journal and the
//!   coordinator's [`Assignment`]s as [`ExecutorRequest`]s.
//!
//! With [`Mode::Inspect`], nothing is run: the journal is replayed for an [`Inspector`].

pub use crate::context::QueuedFor;
pub use crate::flow::{has_waits, signal_type};
pub use crate::journal::{
    ActionId, ActionKind, Assignment, Codec, Coordinator, Dispatch, Entry, ExecutorInbox, ExecutorRequest,
    Exit, FanOutSize, Graph, IllegalEntry, Journal, LARGEST_VALUE, Mismatch, Mode, ReplayError, SavedRun,
    Signal, SignalChange, Suspension, clip, graph_outline, run_journalled, shorten_journal, value_types,
};
pub use crate::journal::{Inspector, Resolving, Unresolvable, progress_in_entries, progress_in_report};
pub use crate::journal::{LONGEST_GRACE, Outage, Outages, Position};
pub use crate::policy::LONGEST_PAUSE_IN_TASK;
pub use crate::run::BYTES_PER_ITEM;
pub use crate::signal::{MAX_SIGNAL_NAME, MAX_UNCLAIMED_SIGNALS};
pub use crate::value::ValueType;
