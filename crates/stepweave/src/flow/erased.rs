//! Erases the types of users' closures and outputs, so that a plan can hold them.

use std::any::Any;

use super::Needs;
use crate::context::Context;
use crate::error::{StepError, catch_panic};
use crate::plan::{Offered, Output, View, Work};
use crate::policy::{Admission, BoundWork, FirstAttempt, FirstAttemptError, Offer};
use crate::value::{AnyValue, Data, erase, erase_future, pin_in_place, wrap_future};

/// A future's box is reused for its value. A future larger than this gets a box of its own, so that a wide fan-out does
/// not keep that much memory for each item.
const MAX_INLINE_FUTURE_SIZE: usize = 256;

/// A user's closure, with the handles whose values it takes.
pub(super) struct Call<N, F> {
    pub needs: N,
    pub body: F,
}

impl<N, F, Fut, T> Work for Call<N, F>
where
    N: Needs,
    F: FnOnce(Context, N::Values) -> Fut + Data,
    Fut: Future<Output = Result<T, StepError>> + Send + 'static,
    T: Data,
{
    fn call(&self, view: &View<'_>, cx: Context) -> Result<AnyValue, StepError> {
        let values = catch_panic(|| self.needs.read(view)).flatten()?;
        let begun = catch_panic(|| erase_work(|| self.body.clone()(cx, values)));
        // A closure that panics has begun, and may have had effects, so its panic is the result of the attempt.
        Ok(begun.unwrap_or_else(|panic| wrap_future(std::future::ready(Err(panic)))))
    }

    fn bind(&self, view: &View<'_>) -> Result<BoundWork, StepError> {
        Ok(Box::new(bound(self.body.clone(), self.needs.read(view)?)))
    }

    fn offer(&self, view: &View<'_>, offer: &Offer<'_>) -> Result<Offered, StepError> {
        let (body, values) =
            catch_panic(|| Ok::<_, StepError>((self.body.clone(), self.needs.read(view)?))).flatten()?;
        let mut admission = Admission::default();
        if !admission.try_admit(offer) {
            return Ok(Offered::NotAdmitted(Box::new(bound(body, values))));
        }
        let cx = view.record.context(view.node);
        admission.enclose(offer.policy, &cx);
        let begun = admission.enter(|| body.clone()(cx, values.clone()));
        let again = bound(body, values);
        Ok(Offered::Begun(match begun {
            Ok(work) if size_of::<Fut>() <= MAX_INLINE_FUTURE_SIZE => {
                erase_future(|| FirstAttempt::new(work, admission, again))
            }
            Ok(work) => erase_future(|| Box::pin(FirstAttempt::new(work, admission, again))),
            Err(panic) => wrap_future(std::future::ready(Err(
                FirstAttemptError::CutOff(panic).into_handover(Box::new(again))
            ))),
        }))
    }
}

/// Gives a function that begins an attempt with these values.
fn bound<V: Data, T: Data, Fut>(
    body: impl FnOnce(Context, V) -> Fut + Data,
    values: V,
) -> impl Fn(Context) -> AnyValue + Send + Sync + 'static
where
    Fut: Future<Output = Result<T, StepError>> + Send + 'static,
{
    move |cx| erase_work(|| body.clone()(cx, values.clone()))
}

#[inline(always)]
fn erase_work<T: Data, Fut>(make: impl FnOnce() -> Fut) -> AnyValue
where
    Fut: Future<Output = Result<T, StepError>> + Send + 'static,
{
    if size_of::<Fut>() <= MAX_INLINE_FUTURE_SIZE {
        erase_future(make)
    } else {
        erase_future(|| pin_in_place(make))
    }
}

impl<N: Needs> Output for N {
    fn value(&self, view: &View<'_>) -> Result<AnyValue, StepError> {
        self.read(view).map(erase)
    }

    fn put(&self, view: &View<'_>, destination: &mut dyn Any) -> Result<(), StepError> {
        *destination.downcast_mut().expect("a flow's output has the flow's type") = Some(self.read(view)?);
        Ok(())
    }
}
