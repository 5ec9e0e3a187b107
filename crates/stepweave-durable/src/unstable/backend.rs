//! The seam for a store backend other than SQLite. `stepweave-temporal` uses it.
//!
//! A backend implements [`Backend`], and gives its users a builder from [`builder_with_backend`]. When the store is
//! opened, the backend receives a [`BackendSetup`]. From then on, for each run:
//!
//! 1. It receives a [`NewRun`]. If that has a [`Key`], it looks up the key's names and lets [`Key::find_run`] decide
//!    whether the run is new.
//! 2. It asks [`Programs`] for the [`Program`] of the run's [`Definition`], and runs it with an [`Invocation`].
//! 3. It stores the [`RunOutcome`], and hands it back as a [`RunRecord`].
//!
//! The functions here build or open up stable types, whose own methods would be part of the stable API.

pub use crate::backend::{
    Backend, BackendSetup, Fetched, NewRun, OpenBackend, Record, RunRecord, StoreConfig, StoreFuture,
};
pub use crate::builder::builder_with_backend;
pub use crate::clock::Clock;
pub use crate::error::errors;
pub use crate::gauge::{set_stored_runs, set_timer_lateness};
pub use crate::key::{Key, KeyName, KeyedRun};
pub use crate::outcome::{DEATHS_TO_SET_ASIDE, RunOutcome, serialize_report};
pub use crate::program::{Definition, Invocation, Program, Programs, ResumeError, SignalValue};
pub use crate::query::{ListRequest, new_page};
pub use crate::signal::{NameState, NewSignal, SignalRefusal, Unclaimed, Verdict, judge_signal};
pub use crate::status::RESUMABLE_STATUSES;
pub use crate::stored::{failure_texts, new_summary, new_waiting};
pub use crate::trace::TraceContext;
