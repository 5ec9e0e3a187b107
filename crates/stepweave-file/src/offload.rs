//! Does each piece of work on values where its cost belongs: evaluating, parsing, rendering and masking.
//!
//! The cost of an expression cannot be told from the size of its input. So work is first tried [`in_place`], with an
//! allowance of about a millisecond. Work that passes that is stopped, and begun again [`elsewhere`]: in the engine's
//! short lane, and if it passes that lane's allowance too, in the long lane. What is thrown away is a fraction of the
//! whole. Work must therefore have no effects.

use std::sync::Arc;

use stepweave::unstable::connector::timeout_error;
use stepweave::unstable::heavy::{Lane, Owner, defer, move_for_good, note_work, offload};
use stepweave::{Data, StepError};
use stepweave_expr::{Interrupted, until_abandoned, within};
use tokio::time::{Instant, timeout_at};
use tracing::Span;

use crate::scope::Scope;

/// The allowances, in operations of some tens of nanoseconds.
const MOST_IN_PLACE: usize = 30_000;
const MOST_IN_SHORT_LANE: usize = 2_000_000;

/// Work was too heavy to be done in place.
#[derive(Debug)]
pub struct Unfinished(Interrupted);

/// Why heavy work has no result.
#[derive(Debug, Clone, Copy, thiserror::Error)]
pub(crate) enum Stopped {
    #[error("timed out")]
    OutOfTime,
}

/// Does `work` on this thread, unless it turns out to be heavy.
///
/// # Errors
///
/// If it is. Pass the error to [`elsewhere`], with work that does the same.
#[inline]
pub fn in_place<T>(work: impl FnOnce() -> T) -> Result<T, Unfinished> {
    match within(MOST_IN_PLACE, work) {
        Ok((result, operations)) => {
            note_work(operations);
            Ok(result)
        }
        Err(interrupted) => {
            note_work(MOST_IN_PLACE);
            Err(Unfinished(interrupted))
        }
    }
}

/// Does heavy work for the flow with this name, off the runtime's threads. Dropping the future stops the work.
pub async fn elsewhere<T: Send + 'static>(
    flow: &str,
    Unfinished(interrupted): Unfinished,
    mut work: impl FnMut() -> T + Send + 'static,
) -> T {
    // A stored run saves what the work gives, which is likely to be large.
    move_for_good();
    let mut is_short = interrupted.next_operations < MOST_IN_SHORT_LANE;
    loop {
        let (lane, allowance) =
            if is_short { (Lane::Short, MOST_IN_SHORT_LANE) } else { (Lane::Long, usize::MAX) };
        let span = Span::current();
        let working = offload(Owner::named(flow), lane, move |is_abandoned| {
            span.in_scope(|| until_abandoned(allowance, is_abandoned, &mut work)).map_err(|_| work)
        });
        match working.await {
            Ok(result) => return result,
            Err(unfinished) => (work, is_short) = (unfinished, false),
        }
    }
}

/// All work for a run goes through these methods.
impl Scope {
    /// Does `work` on this thread, unless it cannot be finished here and now.
    #[inline]
    pub fn in_place<T>(&self, work: impl FnOnce() -> T) -> Result<T, Unfinished> {
        in_place(work)
    }

    /// Finishes what [`in_place`](Self::in_place) could not.
    ///
    /// A step's timeout stops the work by dropping this future. A write gives up at `give_up_at` instead, so that it can
    /// say whether it was applied.
    pub async fn finish<T: Send + 'static>(
        &self,
        unfinished: Unfinished,
        give_up_at: Option<Instant>,
        mut work: impl FnMut(&Self) -> T + Send + 'static,
    ) -> Result<T, Stopped> {
        let scope = self.clone();
        let working = elsewhere(self.snapshot.cx.flow(), unfinished, move || work(&scope));
        match give_up_at {
            Some(instant) => timeout_at(instant, working).await.map_err(|_| Stopped::OutOfTime),
            None => Ok(working.await),
        }
    }

    /// Does `work` wherever it belongs. Only heavy work has `with` cloned, or asks when to give up.
    pub async fn compute<A: Data, T: Send + 'static>(
        &self,
        with: &A,
        give_up_at: impl FnOnce() -> Option<Instant>,
        work: impl Fn(&Self, &A) -> T + Send + 'static,
    ) -> Result<T, Stopped> {
        let unfinished = match self.in_place(|| work(self, with)) {
            Ok(result) => return Ok(result),
            Err(unfinished) => unfinished,
        };
        let with = with.clone();
        Box::pin(self.finish(unfinished, give_up_at(), move |scope| work(scope, &with))).await
    }
}

impl Stopped {
    /// The error of a step that has sent nothing.
    pub fn before_sending(self, scope: &Scope) -> StepError {
        match self {
            Self::OutOfTime => {
                let failure =
                    scope.masked_failure("timed out while its request was worked out, so nothing was sent");
                timeout_error(failure).no_effect()
            }
        }
    }

    /// The error of a step whose call has succeeded.
    pub fn after_reply(self, scope: &Scope) -> StepError {
        let error = match self {
            Self::OutOfTime => timeout_error(scope.masked_failure("timed out while its reply was read")),
        };
        error.outcome_unknown()
    }
}

/// Makes a closure that the engine calls and that cannot await, such as a condition, have its heavy work done elsewhere.
pub(crate) fn deferrable_with<A: Data, T: Data>(
    work: impl Fn(&Scope, &A) -> Result<T, StepError> + Send + Sync + 'static,
) -> impl Fn(&Scope, &A) -> Result<T, StepError> + Data {
    let work = Arc::new(work);
    move |scope: &Scope, with: &A| {
        scope.in_place(|| work(scope, with)).unwrap_or_else(|unfinished| {
            let deferred = defer(Arc::as_ptr(&work).addr(), || {
                let (scope, with, work) = (scope.clone(), with.clone(), Arc::clone(&work));
                async move {
                    let finished = scope.finish(unfinished, None, move |scope| work(scope, &with)).await;
                    finished.unwrap_or_else(|stopped| Err(stopped.before_sending(&scope)))
                }
            });
            deferred.unwrap_or_else(|| work(scope, with))
        })
    }
}

/// Like [`deferrable_with`], for a closure that needs only the scope.
pub(crate) fn deferrable<T: Data>(
    work: impl Fn(&Scope) -> Result<T, StepError> + Send + Sync + 'static,
) -> impl Fn(Scope) -> Result<T, StepError> + Data {
    let work = deferrable_with(move |scope: &Scope, (): &()| work(scope));
    move |scope: Scope| work(&scope, &())
}
