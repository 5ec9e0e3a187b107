//! A first attempt that is admitted at once and succeeds, as most do, needs no record and none of [`Policy::run`]'s state.
//!
//! So a step's work may begin with only its permits beside it. A step with no [`Progress`](super::Progress) has made that
//! one attempt. If the attempt fails, [`Policy::run_after`] takes over, and records and judges it like any other.

use std::convert::identity;
use std::pin::Pin;
use std::sync::Mutex;
use std::task::{self, Poll, Waker};

use pin_project_lite::pin_project;

use super::Policy;
use super::breaker::{BreakerPermit, CallOutcome};
use super::timing::CallTiming;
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
    call: Option<CountedCall>,
    enclosing: Option<Enclosing>,
}

/// The offer of a direct first attempt.
pub(crate) struct Offer<'a> {
    pub policy: &'a Policy,
    pub now: Moment,
    /// The waker with which the work is likely to be polled.
    pub waker: &'a Waker,
}

/// A call that a breaker counts. If it is dropped with its permit undecided, the call was stopped midway.
struct CountedCall {
    permit: Option<BreakerPermit>,
    cx: Context,
    began: Moment,
}

impl Drop for CountedCall {
    fn drop(&mut self) {
        if let Some(permit) = self.permit.as_mut().filter(|permit| permit.outcome != CallOutcome::Success) {
            let timing = CallTiming { cx: &self.cx, began: self.began, own_limit: None };
            permit.outcome = timing.outcome_if_stopped(self.cx.run.now());
        }
    }
}

impl Policy {
    /// Whether a first attempt needs nothing but its permits: no thread, and no timer of its own.
    pub fn allows_direct_attempt(&self) -> bool {
        self.hedge.is_none()
            && self.threads.is_none()
            && self.retry.as_ref().is_none_or(|retry| retry.attempt_timeout.is_none())
    }
}

impl Admission {
    /// Takes the permits, if the breaker is closed and the pool has a free slot. Otherwise nothing is counted, and it is for
    /// [`Policy::run`] to queue, probe or refuse.
    ///
    /// This fills in `self`, since moving a value that has just been written stalls the processor.
    pub fn try_admit(&mut self, &Offer { policy, now, waker }: &Offer<'_>, cx: &Context) -> bool {
        let mut permit = None;
        if let Some(breaker) = &policy.breaker {
            permit = breaker.admit_if_closed();
            if permit.is_none() {
                return false;
            }
        }
        if let Some(pool) = &policy.pool {
            let Some(slot) = pool.try_acquire(waker) else { return false };
            self.slot = Some(slot);
        }
        if permit.is_some() {
            self.call = Some(CountedCall { permit, cx: cx.clone(), began: now });
        }
        self.enclosing = prepare_attempt(cx, policy.may_call_twice() || policy.marks_errors());
        true
    }

    /// Runs the user's code as part of the attempt, and turns a panic into an error.
    #[inline(always)]
    pub fn enter<R>(&mut self, code: impl FnOnce() -> R) -> Result<R, StepError> {
        catch_panic(|| enter(&mut self.enclosing, code))
    }

    /// The error with which the attempt's future ends, which holds all that [`Policy::run_after`] needs to go on.
    #[cold]
    pub fn failed(&mut self, failure: Failure, work: BoundWork) -> StepError {
        let breaker_permit = self.call.as_mut().and_then(|call| call.permit.take());
        Handover(Mutex::new(Some((FailedAttempt { failure, breaker_permit }, work)))).into()
    }

    #[inline]
    fn succeeded(&mut self) {
        if let Some(CountedCall { permit: Some(permit), .. }) = &mut self.call {
            permit.outcome = CallOutcome::Success;
        }
    }
}

/// How a first attempt failed.
pub(crate) enum Failure {
    /// The work returned this error, which is yet to be marked.
    Returned(StepError),
    /// The work panicked, or its pool was shut down.
    CutOff(StepError),
}

pub(crate) struct FailedAttempt {
    failure: Failure,
    breaker_permit: Option<BreakerPermit>,
}

impl FailedAttempt {
    /// The failed attempt that `error` stands for, if it does, and the work for the next.
    pub fn take_from(error: &StepError) -> Option<(Self, BoundWork)> {
        error.as_error().downcast_ref::<Handover>()?.0.lock().ok()?.take()
    }

    pub(super) fn into_parts(self, policy: &Policy) -> (StepError, Option<BreakerPermit>) {
        let error = match self.failure {
            Failure::Returned(error) => {
                catch_panic(|| policy.access.mark_error(policy.classifier.as_ref(), error))
                    .unwrap_or_else(identity)
            }
            Failure::CutOff(error) => error,
        };
        (error, self.breaker_permit)
    }
}

/// A failed attempt on its way to the driver. It is an error so that no path for a step's success has to look for it.
#[derive(thiserror::Error)]
#[error("a first attempt has failed")]
struct Handover(Mutex<Option<(FailedAttempt, BoundWork)>>);

impl std::fmt::Debug for Handover {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Handover").finish_non_exhaustive()
    }
}

pin_project! {
    /// The future of a first attempt. The work comes first, so that it is dropped before its permits are.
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
            Ok(Poll::Ready(Ok(value))) => {
                this.admission.succeeded();
                return Poll::Ready(Ok(value));
            }
            Ok(Poll::Ready(Err(error))) => Failure::Returned(error),
            Err(error) => Failure::CutOff(error),
        };
        let again = this.again.take().expect("a future is not polled after its end");
        Poll::Ready(Err(this.admission.failed(failure, Box::new(again))))
    }
}
