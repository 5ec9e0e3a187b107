//! Typed flows: a graph of steps that is built once and run for each request.

mod branches;
mod builder;
mod cache;
mod erased;
mod handle;
mod needs;
mod remind;
mod rounds;
#[cfg(feature = "tower")]
mod service;
mod step;
mod wait;

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

pub use self::branches::with_return;
pub use self::builder::{FlowBuilder, for_each_with, on_end_sharing};
pub use self::cache::with_cache;
pub use self::handle::{Always, Handle, Maybe, Presence, Settled, items_of};
pub use self::needs::{Derived, Needs, run_context};
pub use self::remind::Remind;
pub use self::rounds::{Loop, Round, keep_all_as, loop_deciding};
pub use self::step::{Step, with_journalled_input, with_pure_fallback};
pub use self::wait::{has_waits, signal_type, wait_step};
use crate::context::FlowInfo;
use crate::plan::Plan;
use crate::run::{Run, RunOptions, Start};
use crate::value::Data;

/// A graph of steps that turns an `I` into an `O`. It is cheap to clone, and any number of runs can share it.
///
/// ```
/// # use stepweave::Flow;
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let (mut flow, side) = Flow::builder::<u32>("cube");
/// let area = flow.step("area", side, async |_cx, side| Ok(side * side));
/// let volume = flow.step("volume", (area, side), async |_cx, (area, side)| Ok(area * side));
/// let cube = flow.build([area, volume])?;
///
/// assert_eq!(cube.run(3).await.into_result()?, [9, 27]);
/// # Ok(())
/// # }
/// ```
pub struct Flow<I, O> {
    info: Arc<FlowInfo>,
    types: PhantomData<fn(I) -> O>,
}

impl Flow<(), ()> {
    /// Begins a flow whose input is an `I`, and gives the handle of that input.
    pub fn builder<I: Data>(name: impl Into<String>) -> (FlowBuilder<I>, Handle<I>) {
        FlowBuilder::new(name.into())
    }
}

impl<I: Data, O: Data> Flow<I, O> {
    /// The flow's name.
    pub fn name(&self) -> &str {
        &self.info.name
    }

    /// The flow's [version](FlowBuilder::version).
    pub fn version(&self) -> u32 {
        self.plan().flow_def.version
    }

    pub(crate) fn info(&self) -> &Arc<FlowInfo> {
        &self.info
    }

    pub(crate) fn plan(&self) -> &Plan {
        Plan::of(&self.info)
    }

    /// Runs the flow once. Nothing starts until the future is polled.
    ///
    /// Dropping the future cancels the run. If the flow has an undo, a commit or `on_failure` steps, it runs
    /// on a Tokio task of its own, which finishes those even then; see [`drain`](Self::drain). Other flows spawn nothing.
    pub fn run(&self, input: I) -> impl Future<Output = Run<O>> + Send + use<I, O> {
        self.run_with(input, RunOptions::new())
    }

    /// Like [`run`](Self::run), with a trace id, a way to cancel, or values for the steps' context.
    pub fn run_with(&self, input: I, options: RunOptions) -> impl Future<Output = Run<O>> + Send + use<I, O> {
        crate::run::execute(Start::New(Arc::clone(&self.info)), input, options)
    }

    /// Waits up to `grace` for this flow's runs that are on tasks of their own, and returns how many are still under
    /// way.
    ///
    /// Call this before `main` returns, because a run whose caller has left may still be undoing. When the runtime
    /// drops a run that has not ended, each write that the run leaves behind is logged with its idempotency key.
    pub async fn drain(&self, grace: Duration) -> usize {
        let running = &self.plan().spawned_runs;
        let _ = tokio::time::timeout(grace, running.closed()).await;
        running.receiver_count()
    }
}

impl<I, O> Clone for Flow<I, O> {
    fn clone(&self) -> Self {
        Self { info: Arc::clone(&self.info), types: PhantomData }
    }
}

impl<I, O> fmt::Debug for Flow<I, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Flow").field("name", &self.info.name).finish_non_exhaustive()
    }
}
