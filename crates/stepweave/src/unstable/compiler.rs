//! For a compiler that turns another flow language into a [`Flow`](crate::Flow), as `stepweave-file` does.
//!
//! Such a compiler uses the public builder, and these items where that is not enough:
//! - To build steps: [`for_each_with`], [`items_of`], [`run_context`], [`with_journalled_input`] and
//!   [`with_pure_fallback`].
//! - To loop: [`loop_deciding`] and [`keep_all_as`]. To end early: [`with_return`].
//! - To cache: [`with_cache`], [`copying_with`] and [`with_refusals`].
//! - To run a flow whose errors may hold secrets: [`SecretErrors`].
//! - To wait: [`wait_step`], and [`starting_at`] for tests of it.
//! - To box a large future without copying it: [`pin_in_place`].
//! - To keep reports: [`on_end_sharing`].
//! - To check a run's options before it begins: [`value_of`].
//! - To run a flow as the work of one step: [`embedded_in`], and then [`writes_of`] to learn whether
//!   the flow wrote.
//! - To replace a step's error without changing how the policies treat it: [`with_marks_of`] and [`retryable`].

pub use crate::cache::{copying_with, with_refusals};
pub use crate::error::{retryable, with_marks_of};
pub use crate::flow::{
    for_each_with, items_of, keep_all_as, loop_deciding, on_end_sharing, run_context, wait_step, with_cache,
    with_journalled_input, with_pure_fallback, with_return,
};
pub use crate::plan::{EndedRound, Next, Until};
pub use crate::run::{WaitObserver, Writes, embedded_in, starting_at, value_of, writes_of};
pub use crate::signal::{MAX_SIGNAL_NAME, MAX_UNCLAIMED_SIGNALS};
pub use crate::telemetry::SecretErrors;
pub use crate::value::pin_in_place;
