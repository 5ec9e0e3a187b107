//! Runs that survive a crash. A [`Store`] acknowledges a run once it is on disk, finishes it in the background,
//! and after a restart carries on where it stopped: finished steps are not run again, and undo resumes. An interrupted
//! step runs again with the same idempotency key, unless it is a write with no retry.
//!
//! ```
//! use serde::{Deserialize, Serialize};
//! use stepweave::{Flow, Step};
//! use stepweave_durable::{RunStatus, Store, Submit};
//!
//! #[derive(Clone, Serialize, Deserialize)]
//! struct Lock {
//!     id: u64,
//! }
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("orders.db");
//! let (mut flow, sku) = Flow::builder::<String>("order");
//! let lock = flow.add(Step::new("lock", sku, async |_cx, _sku| Ok(Lock { id: 7 })).undo(async |_cx, _, _| Ok(())));
//! let order = flow.add(Step::new("create", lock, async |_cx, lock| Ok(lock.id + 1000)).retry(3).commit());
//! let flow = flow.build(order)?;
//!
//! let mut store = Store::sqlite(path).value::<Lock>();
//! let orders = store.register(&flow)?;
//! let store = store.open().await?;
//!
//! let id = store.submit(&orders, &"teapot".to_owned(), Submit::new().key("cart-42")).await?;
//! let run = store.wait(id).await?;
//! assert_eq!((run.status, run.output::<u64>()?), (RunStatus::Succeeded, 1007));
//! # Ok(())
//! # }
//! ```
//!
//! With the feature `files`, a store runs flow files too.

// The layers, from the bottom up. Each imports only from itself and from those before it.

// Basics that know nothing of runs.
mod clock;
mod error;
mod signal;
mod size;
mod value;

// The data of a run.
mod action;
mod gauge;
mod inspection;
mod key;
mod outcome;
mod query;
mod recipient;
mod status;
mod stored;
mod trace;

// The two traits that a store stands on: a source of programs, and a backend.
mod backend;
mod program;

// What a store does in the same way on every backend.
mod caller;
mod delivery;

// The built-in sources and the built-in backend.
#[cfg(feature = "files")]
mod file_signals;
#[cfg(feature = "files")]
mod file_source;
mod sqlite;
mod typed;

// The public handles.
mod builder;
mod store;
mod submit;

// The public methods for operators and for flow files, and the seams.
#[cfg(feature = "files")]
mod files;
mod maintenance;
mod operator;
#[cfg(feature = "files")]
mod ticks;
pub mod unstable;

pub use crate::action::{Acted, Action, ActionKind, ActionRecord, Preview, Resolution, Selection};
pub use crate::builder::StoreBuilder;
pub use crate::error::{StoreError, StoreErrorKind};
pub use crate::inspection::Inspection;
pub use crate::query::{Page, Query};
pub use crate::recipient::Recipient;
pub use crate::status::RunStatus;
pub use crate::store::Store;
pub use crate::stored::{RunFailure, RunSummary, StoredRun, Waiting};
pub use crate::submit::Submit;
pub use crate::typed::Registered;

/// Runs the manual's examples as doctests.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../../docs/reference/rust/stored-runs.md")]
    struct StoredRuns;

    #[doc = include_str!("../../../docs/reference/rust/waiting.md")]
    struct Waiting;

    #[doc = include_str!("../../../docs/reference/rust/flow-files.md")]
    struct FlowFiles;
}
