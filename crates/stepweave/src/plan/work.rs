//! Users' async functions, with their types erased.

use std::sync::Arc;

use super::View;
use crate::context::Context;
use crate::error::StepError;
use crate::policy::{BoundWork, Offer, Progress};
use crate::value::AnyValue;

/// What became of work that was offered a [first attempt](crate::policy::FirstAttempt).
pub(crate) enum Offered {
    Begun(AnyValue),
    NotAdmitted(BoundWork),
}

/// A step's body, fallback or undo.
pub(crate) trait Work: Send + Sync {
    /// Begins work that has only one attempt. An error means that the work did not begin.
    fn call(&self, view: &View<'_>, cx: Context) -> Result<AnyValue, StepError>;

    /// Reads the work's inputs, for a policy that may make several attempts.
    fn bind(&self, view: &View<'_>) -> Result<BoundWork, StepError>;

    /// Reads the work's inputs, and begins its first attempt if that is admitted at once.
    fn offer(&self, view: &View<'_>, offer: &Offer<'_>) -> Result<Offered, StepError>;
}

/// A step's cache, with the way to its key.
pub(crate) trait StepCache: Send + Sync {
    /// Wraps `work`, which is the step's under its policy and has not been polled.
    fn around(
        &self,
        view: &View<'_>,
        cx: Context,
        progress: Arc<Progress>,
        work: AnyValue,
    ) -> Result<AnyValue, StepError>;

    fn keeps_stale(&self) -> bool;

    /// The value that may stand in for the step, which has failed with `error`.
    fn stale_value(
        &self,
        view: &View<'_>,
        cx: &Context,
        error: &StepError,
    ) -> Result<Option<AnyValue>, StepError>;
}
