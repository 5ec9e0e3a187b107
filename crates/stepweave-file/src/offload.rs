//! Does each piece of work on values where its cost belongs: evaluating, parsing, rendering and masking.
//!
//! The cost of an expression cannot be told from the size of its input. So work is first tried [`in_place`], with an
//! allowance of about a millisecond. Work that passes that is stopped, and begun again [`elsewhere`]: in the engine's
//! short lane, and if it passes that lane's allowance too, in the long lane. What is thrown away is a fraction of the
//! whole. Work must therefore have no effects.
//!
//! A run's work is also stopped if it is refused [memory](crate::memory), and is begun again once it has waited for that.

use std::any::Any;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use stepweave::unstable::connector::{rejected_error, timeout_error};
use stepweave::unstable::heavy::{Lane, Owner, defer, move_for_good, note_work, offload};
use stepweave::unstable::memory::{MemoryError, Wait, timeout_at};
use stepweave::{Context, Data, StepError};
use stepweave_expr::{Interrupted, until_abandoned, within};
use tokio::time::Instant;
use tracing::Span;

use crate::memory::{Allowance, Refused};
use crate::scope::Scope;

/// The allowances, in operations of some tens of nanoseconds.
const MOST_IN_PLACE: usize = 30_000;
const MOST_IN_SHORT_LANE: usize = 2_000_000;

/// Heavy work has its types erased. That costs it little, and one copy of its code for all callers shortens the build.
type AnyWork = Box<dyn FnMut(&Scope) -> AnyResult + Send>;
type AnyResult = Box<dyn Any + Send>;

/// Work was too heavy to be done in place, or was refused memory.
#[derive(Debug)]
pub struct Unfinished {
    interrupted: Interrupted,
    refused: Option<Refused>,
}

/// Why heavy work has no result.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Stopped {
    OutOfTime,
    OutOfMemory(MemoryError),
}

/// How long work may take that could not be done in place.
#[derive(Clone, Copy)]
pub(crate) struct WorkLimits {
    /// A step's timeout stops the work by dropping its future. A write gives up at this time instead, so that it can say
    /// whether it was applied.
    pub give_up_at: Option<Instant>,
    pub wait: Wait,
}

impl WorkLimits {
    pub fn within(cx: &Context) -> Self {
        Self { give_up_at: None, wait: Wait::within(cx) }
    }

    pub fn owed(self) -> Self {
        Self { wait: self.wait.owed(), ..self }
    }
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
            Err(Unfinished { interrupted, refused: None })
        }
    }
}

/// Does heavy work for the flow with this name, off the runtime's threads. Dropping the future stops the work.
pub async fn elsewhere<T: Send + 'static>(
    flow: &str,
    Unfinished { interrupted, .. }: Unfinished,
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
        Allowance::new(self.account()).spend(|| in_place(work)).unwrap_or_else(|refused| {
            Err(Unfinished { interrupted: Interrupted { next_operations: 0 }, refused: Some(refused) })
        })
    }

    /// Finishes what [`in_place`](Self::in_place) could not.
    pub async fn finish<T: Send + 'static>(
        &self,
        unfinished: Unfinished,
        limits: WorkLimits,
        mut work: impl FnMut(&Self) -> T + Send + 'static,
    ) -> Result<T, Stopped> {
        let result =
            self.finish_any(unfinished, limits, Box::new(move |scope| Box::new(work(scope)))).await?;
        Ok(*result.downcast().expect("it is the result of this work"))
    }

    fn finish_any(
        &self,
        Unfinished { interrupted, mut refused }: Unfinished,
        limits: WorkLimits,
        work: AnyWork,
    ) -> BoxFuture<'_, Result<AnyResult, Stopped>> {
        let account = self.account();
        let working = async move {
            let mut work = Some(work);
            loop {
                let mut allowance = match refused {
                    Some(refused) => Some(
                        Allowance::after(refused, account, limits.wait)
                            .await
                            .map_err(Stopped::OutOfMemory)?,
                    ),
                    None => None,
                };
                // Work that has been given memory goes to the long lane, so that it is not begun again without that.
                let interrupted = if allowance.is_some() {
                    Interrupted { next_operations: usize::MAX }
                } else {
                    interrupted
                };
                let scope = self.clone();
                let metered = move || {
                    let allowance = allowance.take().unwrap_or_else(|| Allowance::new(scope.account()));
                    let result = allowance.spend(|| work.as_mut().map(|work| work(&scope)));
                    result.map_err(|refused| (refused, work.take()))
                };
                let unfinished = Unfinished { interrupted, refused: None };
                match elsewhere(self.snapshot.cx.flow(), unfinished, metered).await {
                    Ok(result) => return Ok(result.expect("the work is taken only to be tried again")),
                    Err((again, same_work)) => (refused, work) = (Some(again), same_work),
                }
            }
        };
        match limits.give_up_at {
            Some(instant) => timeout_at(Some(account), instant, working)
                .map(|finished| finished.unwrap_or(Err(Stopped::OutOfTime)))
                .boxed(),
            None => working.boxed(),
        }
    }

    /// Does `work` wherever it belongs. Only heavy work has `with` cloned, or asks for its limits.
    pub async fn compute<A: Data, T: Send + 'static>(
        &self,
        with: &A,
        limits: impl FnOnce() -> WorkLimits,
        work: impl Fn(&Self, &A) -> T + Send + 'static,
    ) -> Result<T, Stopped> {
        let unfinished = match self.in_place(|| work(self, with)) {
            Ok(result) => return Ok(result),
            Err(unfinished) => unfinished,
        };
        let with = with.clone();
        Box::pin(self.finish(unfinished, limits(), move |scope| work(scope, &with))).await
    }
}

impl Stopped {
    /// What happened, for the middle of a sentence.
    pub fn summary(self) -> &'static str {
        match self {
            Self::OutOfTime => "timed out",
            Self::OutOfMemory(_) => "ran out of the memory that `--max-memory` allows",
        }
    }

    /// The error of a step that has sent nothing.
    pub fn before_sending(self, scope: &Scope) -> StepError {
        match self {
            Self::OutOfTime => {
                let failure =
                    scope.masked_failure("timed out while its request was worked out, so nothing was sent");
                timeout_error(failure).no_effect()
            }
            Self::OutOfMemory(error @ MemoryError::Busy { .. }) => {
                rejected_error(scope.masked_failure(&error.to_string())).no_effect()
            }
            Self::OutOfMemory(error) => scope.permanent_error(error),
        }
    }

    /// The error of a step whose call has succeeded.
    pub fn after_reply(self, scope: &Scope) -> StepError {
        let error = match self {
            Self::OutOfTime => timeout_error(scope.masked_failure("timed out while its reply was read")),
            Self::OutOfMemory(error) => {
                scope.masked_failure(&format!("its reply could not be read: {error}")).into()
            }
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
        scope
            .in_place(|| work(scope, with))
            .unwrap_or_else(|unfinished| defer_work(scope, with, unfinished, work.clone()))
    }
}

type SharedWork<A, T> = Arc<dyn Fn(&Scope, &A) -> Result<T, StepError> + Send + Sync>;

fn defer_work<A: Data, T: Data>(
    scope: &Scope,
    with: &A,
    unfinished: Unfinished,
    work: SharedWork<A, T>,
) -> Result<T, StepError> {
    let deferred = defer(Arc::as_ptr(&work).addr(), || {
        let (scope, with, work) = (scope.clone(), with.clone(), Arc::clone(&work));
        async move {
            let _working = scope.account().working();
            let limits = WorkLimits::within(&scope.snapshot.cx);
            let finished = scope.finish(unfinished, limits, move |scope| work(scope, &with)).await;
            finished.unwrap_or_else(|stopped| Err(stopped.before_sending(&scope)))
        }
    });
    deferred.unwrap_or_else(|| {
        Allowance::forced(scope.account()).spend(|| work(scope, with)).expect("it is refused nothing")
    })
}

/// Like [`deferrable_with`], for a closure that needs only the scope.
pub(crate) fn deferrable<T: Data>(
    work: impl Fn(&Scope) -> Result<T, StepError> + Send + Sync + 'static,
) -> impl Fn(Scope) -> Result<T, StepError> + Data {
    let work = deferrable_with(move |scope: &Scope, (): &()| work(scope));
    move |scope: Scope| work(&scope, &())
}
