//! Runs a flow so that another process can carry it on from any point.
//!
//! The schedule is a pure function of the events that it is given, and of their order. So each event is written to
//! a journal as an [`Entry`]. Applying the same entries to a new schedule rebuilds the run, and whatever that
//! schedule has asked for without getting an answer is what remains to be done.
//!
//! | Module | Job |
//! |---|---|
//! | [`entry`] | defines what a journal holds |
//! | [`machine`] | says which entries are legal and what follows from them. It has no I/O, clock or user code |
//! | [`executor`] | runs the user's code, holds the values, and turns results into entries |
//! | [`local`] | drives a machine and an executor in one task, and writes to a [`Journal`] |
//! | [`coordinator`] | drives a machine alone, and hands its actions out to other processes |
//! | [`remote`] | drives an executor for a coordinator |
//! | [`inspect`] | replays a journal only to say where its run is, and [`outline`] says that without a replay |
//! | [`shorten`] | removes the pauses and restarts that later entries stand for |
//!
//! Write-ahead: no work, fallback or undo begins until every entry before it is saved.
//!
//! A write that has begun and not ended may therefore have been sent. It is sent again only if its policy allows
//! repeats, or an operator retries the run.
//!
//! Time is data. A wait or a long retry pause is an entry with a due time, and no future stands for it. So a run that
//! does nothing but wait needs no process.

mod codec;
mod coordinator;
mod dropped_rounds;
mod entry;
mod error;
mod executor;
mod graph;
mod inspect;
mod local;
mod machine;
mod outline;
mod recovery;
mod remote;
mod resume;
mod shorten;

pub use self::codec::{Codec, LARGEST_VALUE, value_types};
pub use self::coordinator::{ActionId, Assignment, Coordinator, Dispatch, FanOutSize};
pub use self::entry::{Entry, clip};
pub use self::error::{IllegalEntry, Mismatch, ReplayError};
pub use self::executor::{Exit, Suspension};
pub use self::graph::{Graph, graph_outline};
pub use self::inspect::{Inspector, Resolving, Unresolvable};
pub use self::local::{Journal, Signal};
pub use self::machine::{ActionKind, LONGEST_GRACE, Outage, SignalChange};
pub use self::outline::{progress_in_entries, progress_in_report};
pub use self::recovery::{Outages, Position};
pub use self::remote::{ExecutorInbox, ExecutorRequest};
pub use self::resume::{Mode, SavedRun, run_journalled};
pub use self::shorten::shorten_journal;
