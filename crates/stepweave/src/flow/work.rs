//! Users' async functions, with their types erased.

use std::pin::Pin;

use futures_util::TryFutureExt;

use super::value::hold_future;
use super::{AnyValue, Data, Needs, View, hold, hold_boxed};
use crate::context::Context;
use crate::error::{StepError, contain};

/// A larger future gets a box of its own, so that a wide fan-out does not keep that much for each item.
const LARGEST_FUTURE_KEPT: usize = 256;

pub(super) type StepFuture<'a> = Pin<Box<dyn Future<Output = Result<AnyValue, StepError>> + Send + 'a>>;

/// Work that has its values, and can be tried any number of times.
pub(crate) type Attempt = Box<dyn Fn(Context) -> StepFuture<'static> + Send + Sync>;

pub(crate) trait Work: Send + Sync {
    /// Begins the only attempt. An error means that it did not begin.
    fn call(&self, view: &View<'_>, cx: Context) -> Result<AnyValue, StepError>;

    fn bind(&self, view: &View<'_>) -> Result<Attempt, StepError>;
}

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
        let values = contain(|| self.needs.read(view)).flatten()?;
        let begun = contain(|| {
            let future = self.body.clone()(cx, values);
            if size_of::<Fut>() <= LARGEST_FUTURE_KEPT {
                hold_future(future)
            } else {
                hold_future(Box::pin(future))
            }
        });
        Ok(begun.unwrap_or_else(|panic| hold_boxed(std::future::ready(Err(panic)))))
    }

    fn bind(&self, view: &View<'_>) -> Result<Attempt, StepError> {
        let (body, values) = (self.body.clone(), self.needs.read(view)?);
        Ok(Box::new(move |cx| Box::pin(body.clone()(cx, values.clone()).map_ok(hold))))
    }
}
