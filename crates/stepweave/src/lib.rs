//! Runs the async steps behind a request: in order where they depend on each other, side by side where they
//! do not, under a deadline that stops work, with a stated policy for each failure.
//!
//! ```
//! use std::time::Duration;
//! use stepweave::{Flow, Status, Step};
//!
//! # async fn fetch_name(id: u64) -> std::io::Result<String> { Ok(format!("user {id}")) }
//! # async fn fetch_coupons(_: u64) -> std::io::Result<u32> { std::future::pending().await }
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let (mut flow, user) = Flow::builder::<u64>("user-home");
//! let name = flow.step("name", user, async |_cx, id| Ok(fetch_name(id).await?));
//! let coupons = flow.add(
//!     Step::new("coupons", user, async |_cx, id| Ok(fetch_coupons(id).await?))
//!         .timeout(Duration::from_millis(300))
//!         .fallback(|_error| 0),
//! );
//! let home = flow.deadline(Duration::from_secs(1)).build((name, coupons))?;
//!
//! let run = home.run(1001).await;
//! assert_eq!(run.status(), Status::Degraded);
//! assert_eq!(run.into_result()?, ("user 1001".to_owned(), 0));
//! # Ok(())
//! # }
//! ```
//!
//! A [`Flow`] is built once and run for each request. [`Step`] has the policies, [`Context`] is what a step
//! knows about its run, and a [`Report`] says afterwards what happened.
//!
//! A [`Task`] is for a chain that is put together on the spot, as with Java's `CompletableFuture`. Steps and
//! tasks share [`Pool`]s, [`ThreadPool`]s, [`Breaker`]s and [`RetryBudget`]s.
//!
//! Runs need a Tokio runtime with its timer enabled.

// The layers, from the bottom up. A module imports only those that come before it:
//
// 1. ambient, ids, moment, status, sync, waker_id: small types that need nothing else.
// 2. error, access, value, signal, schedule, report, meters: plain data and decisions, with no knowledge of a live run.
// 3. context, telemetry, heavy: what work knows about its run, the logs and spans that are made from that, and the
//    threads for work that computes for long.
// 4. memory, pool, policy, cache: how one piece of work is admitted, retried, hedged and shared.
// 5. plan, run: a flow with its types erased, and the driver that runs it in memory.
// 6. flow, task: the typed API.
// 7. journal, unstable: durable runs, and the seams for other crates.
mod access;
mod ambient;
mod cache;
mod context;
mod error;
mod flow;
mod heavy;
mod ids;
#[cfg(test)]
mod interleavings;
mod journal;
mod memory;
mod meters;
mod moment;
mod plan;
mod policy;
mod pool;
mod report;
mod run;
mod schedule;
mod signal;
mod status;
mod sync;
mod task;
mod telemetry;
pub mod unstable;
mod value;
mod waker_id;

pub use crate::cache::Cache;
pub use crate::context::Context;
pub use crate::error::{BuildError, ErrorKind, RunError, StepError, TaskError};
pub use crate::flow::{
    Always, Derived, Flow, FlowBuilder, Handle, Loop, Maybe, Needs, Presence, Remind, Round, Settled, Step,
};
pub use crate::ids::{RunId, TraceId};
pub use crate::memory::{MemoryBudget, MemoryStats};
pub use crate::policy::{Breaker, BreakerBuilder, BreakerState, Retry, RetryBudget};
pub use crate::pool::{Overflow, Pool, PoolBuilder, PoolStats, ThreadPool, ThreadPoolBuilder, WhenFull};
pub use crate::report::{
    AttemptReport, Cancellation, Doubt, ErrorReport, ItemCounts, Report, RunProgress, StepProgress,
    StepReport, TryReport,
};
pub use crate::run::{Run, RunOptions};
pub use crate::signal::{Signal, SignalError, Signals};
pub use crate::status::{CacheUse, Outcome, Resolved, Status, StepPart, StepState, UndoStatus};
pub use crate::task::{Completer, Task, TaskBuilder, Tasks};
pub use crate::value::Data;

/// Runs the manual's examples as doctests.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../../README.md")]
    struct Readme;

    #[doc = include_str!("../../../docs/getting-started/rust.md")]
    struct GettingStarted;

    #[doc = include_str!("../../../docs/guides/from-completablefuture.md")]
    struct FromCompletableFuture;

    #[doc = include_str!("../../../docs/reference/rust/flows.md")]
    struct Flows;

    #[doc = include_str!("../../../docs/reference/rust/policies.md")]
    struct Policies;

    #[doc = include_str!("../../../docs/reference/rust/undo.md")]
    struct Undo;

    #[doc = include_str!("../../../docs/reference/rust/tasks.md")]
    struct Tasks;

    #[doc = include_str!("../../../docs/reference/rust/pools.md")]
    struct Pools;

    #[doc = include_str!("../../../docs/reference/rust/cache.md")]
    struct Cache;
}
