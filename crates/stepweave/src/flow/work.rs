//! Users' async functions, with their types erased.

use std::any::Any;
use std::pin::Pin;

use futures_util::TryFutureExt;

use super::{Data, Needs, View};
use crate::context::Context;
use crate::error::StepError;

pub(crate) type AnyValue = Box<dyn Any + Send + Sync>;

pub(crate) type StepFuture<'a> = Pin<Box<dyn Future<Output = Result<AnyValue, StepError>> + Send + 'a>>;

/// Work that has its values, and can be tried any number of times.
pub(crate) type Attempt<'a> = Box<dyn Fn(Context) -> StepFuture<'static> + Send + Sync + 'a>;

pub(crate) trait Work: Send + Sync {
    /// Begins the only attempt.
    fn call(&self, view: &View<'_>, cx: Context) -> Result<StepFuture<'static>, StepError>;

    fn bind(&self, view: &View<'_>) -> Result<Attempt<'_>, StepError>;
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
    fn call(&self, view: &View<'_>, cx: Context) -> Result<StepFuture<'static>, StepError> {
        Ok(erase(self.body.clone()(cx, self.needs.read(view)?)))
    }

    fn bind(&self, view: &View<'_>) -> Result<Attempt<'_>, StepError> {
        let values = self.needs.read(view)?;
        Ok(Box::new(move |cx| erase(self.body.clone()(cx, values.clone()))))
    }
}

fn erase<T: Data>(
    future: impl Future<Output = Result<T, StepError>> + Send + 'static,
) -> StepFuture<'static> {
    Box::pin(future.map_ok(|value| Box::new(value) as AnyValue))
}
