//! A first attempt that is admitted at once and succeeds, as most do, needs no record and none of [`Policy::run`]'s state.
//!
//! So a step's work may begin with only its slot beside it. A step with no [`Progress`](super::Progress) has made that
//! one attempt. If the attempt fails, [`Policy::run_after`] takes over, and records and judges it like any other. If it
//! succeeds or is stopped, the driver tells its breaker.

use std::convert::identity;
use std::pin::Pin;
use std::sync::Mutex;
use std::task::{self, Poll, Waker};

use pin_project_lite::pin_project;

use super::Policy;
use super::breaker::Epoch;
use crate::context::{Context, Enclosing, enter, prepare_attempt};
use crate::error::{StepError, catch_panic};
use crate::moment::Moment;
use crate::pool::Permit;
use crate::value::AnyValue;

/// Work with its input values already read, which can be called once for each attempt.
pub(crate) type BoundWork = Box<dyn Fn(Context) -> AnyValue + Send + Sync>;

/// What a first attempt holds while its work runs.
#[derive(Default)]
pub(crate) struct Admission {
    slot: Option<Permit>,
    enclosing: Option<Enclosing>,
}

/// The offer of a direct first attempt.
pub(crate) struct Offer<'a> {
    pub policy: &'a Policy,
    /// The waker with which the work is likely to be polled.
    pub waker: &'a Waker,
}

impl Policy {
    /// Whether a first attempt needs nothing but to be admitted: no thread, and no timer of its own.
    pub fn allows_direct_attempt(&self) -> bool {
        self.hedge.is_none()
            && self.threads.is_none()
            && self.retry.as_ref().is_none_or(|retry| retry.attempt_timeout.is_none())
    }
}

impl Admission {
    /// Takes a slot, if the pool has one free. Otherwise nothing is counted, and it is for [`Policy::run`] to queue or refuse.
    ///
    /// This fills in `self`, since moving a value that has just been written stalls the processor.
    pub fn try_admit(&mut self, &Offer { policy, waker }: &Offer<'_>) -> bool {
        let Some(pool) = &policy.pool else { return true };
        let Some(slot) = pool.try_acquire(waker) else { return false };
        self.slot = Some(slot);
        true
    }

    /// Lets the tasks and flows that the attempt starts find it, if its policy needs that.
    #[inline(always)]
    pub fn enclose(&mut self, policy: &Policy, cx: &Context) {
        self.enclosing = prepare_attempt(cx, policy.may_call_twice() || policy.marks_errors());
    }

    /// Runs the user's code as part of the attempt, and turns a panic into an error.
    #[inline(always)]
    pub fn enter<R>(&mut self, code: impl FnOnce() -> R) -> Result<R, StepError> {
        catch_panic(|| enter(&mut self.enclosing, code))
    }
}

/// How a first attempt failed.
pub(crate) enum FirstAttemptError {
    /// The work returned this error, which is yet to be marked.
    Returned(StepError),
    /// The work panicked, or its pool was shut down.
    CutOff(StepError),
}

impl FirstAttemptError {
    /// The error with which the attempt's future ends. `work` begins the next attempt.
    #[cold]
    pub fn into_handover(self, work: BoundWork) -> StepError {
        Handover(Mutex::new(Some((self, work)))).into()
    }

    /// The failure that `error` hands over, if it does, and the work for the next attempt.
    pub fn take_from(error: &StepError) -> Option<(Self, BoundWork)> {
        error.as_error().downcast_ref::<Handover>()?.0.lock().ok()?.take()
    }

    pub(super) fn into_error(self, policy: &Policy) -> StepError {
        match self {
            Self::Returned(error) => {
                catch_panic(|| policy.access.mark_error(policy.classifier.as_ref(), error))
                    .unwrap_or_else(identity)
            }
            Self::CutOff(error) => error,
        }
    }
}

/// All that [`Policy::run_after`] needs to know of a first attempt.
pub(crate) struct FailedAttempt {
    pub failure: FirstAttemptError,
    pub began: Moment,
    /// When its breaker admitted it, if it has one.
    pub breaker_epoch: Option<Epoch>,
}

/// A failed attempt on its way to the driver. It is an error so that no path for a step's success has to look for it.
#[derive(thiserror::Error)]
#[error("a first attempt has failed")]
struct Handover(Mutex<Option<(FirstAttemptError, BoundWork)>>);

impl std::fmt::Debug for Handover {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Handover").finish_non_exhaustive()
    }
}

pin_project! {
    /// The future of a first attempt. The work comes first, so that it is dropped before its slot is.
    pub(crate) struct FirstAttempt<Fut, Again> {
        #[pin]
        work: Fut,
        admission: Admission,
        again: Option<Again>,
    }
}

impl<Fut, Again> FirstAttempt<Fut, Again> {
    /// `again` begins the work anew.
    pub fn new(work: Fut, admission: Admission, again: Again) -> Self {
        Self { work, admission, again: Some(again) }
    }
}

impl<T, Fut, Again> Future for FirstAttempt<Fut, Again>
where
    Fut: Future<Output = Result<T, StepError>>,
    Again: Fn(Context) -> AnyValue + Send + Sync + 'static,
{
    type Output = Result<T, StepError>;

    fn poll(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let running = this.admission.slot.as_mut().map_or(Ok(()), |slot| slot.check_not_stopped(cx.waker()));
        let failure = match running.and_then(|()| this.admission.enter(|| this.work.poll(cx))) {
            Ok(Poll::Pending) => return Poll::Pending,
            Ok(Poll::Ready(Ok(value))) => return Poll::Ready(Ok(value)),
            Ok(Poll::Ready(Err(error))) => FirstAttemptError::Returned(error),
            Err(error) => FirstAttemptError::CutOff(error),
        };
        let again = this.again.take().expect("a future is not polled after its end");
        Poll::Ready(Err(failure.into_handover(Box::new(again))))
    }
}
