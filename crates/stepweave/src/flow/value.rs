//! Values with their types erased.

use std::any::Any;
use std::pin::Pin;
use std::task::{self, Poll, ready};

use futures_util::TryFutureExt;
use pin_project_lite::pin_project;
use sync_wrapper::SyncFuture;

use super::Data;
use crate::error::StepError;

/// Holds a value, or the future that is about to give one: a small future's box is used again for its value,
/// which halves what a step allocates.
pub(crate) type AnyValue = Pin<Box<dyn Holder>>;

pub(crate) trait Holder: Send + Sync {
    fn value(&self) -> Option<&dyn Any>;

    /// Once this has succeeded, the future is gone and the value is there.
    fn poll_value(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Result<(), StepError>>;
}

pin_project! {
    #[project = Projected]
    enum Stage<Fut, T> {
        Awaited { #[pin] future: SyncFuture<Fut> },
        Held { value: T },
    }
}

pub(crate) fn hold<T: Data>(value: T) -> AnyValue {
    Box::pin(Stage::<std::future::Pending<_>, T>::Held { value })
}

pub(super) fn hold_future<T: Data>(
    future: impl Future<Output = Result<T, StepError>> + Send + 'static,
) -> AnyValue {
    Box::pin(Stage::Awaited { future: SyncFuture::new(future) })
}

/// For a future whose value is in a holder already, as a policy's is.
pub(crate) fn hold_boxed(
    future: impl Future<Output = Result<AnyValue, StepError>> + Send + 'static,
) -> AnyValue {
    Box::pin(Stage::Awaited { future: SyncFuture::new(future.map_ok(Indirect)) })
}

/// The future of a holder, to be wrapped and held again.
pub(crate) async fn settle(mut holder: AnyValue) -> Result<AnyValue, StepError> {
    std::future::poll_fn(|cx| holder.as_mut().poll_value(cx)).await?;
    Ok(holder)
}

struct Indirect(AnyValue);

trait Content: Send + Sync {
    fn content(&self) -> Option<&dyn Any>;
}

impl<T: Data> Content for T {
    fn content(&self) -> Option<&dyn Any> {
        Some(self)
    }
}

impl Content for Indirect {
    fn content(&self) -> Option<&dyn Any> {
        self.0.value()
    }
}

impl<T: Content, Fut: Future<Output = Result<T, StepError>> + Send> Holder for Stage<Fut, T> {
    fn value(&self) -> Option<&dyn Any> {
        if let Self::Held { value } = self { value.content() } else { None }
    }

    fn poll_value(mut self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Result<(), StepError>> {
        if let Projected::Awaited { future } = self.as_mut().project() {
            let value = ready!(future.poll(cx))?;
            self.set(Self::Held { value });
        }
        Poll::Ready(Ok(()))
    }
}

#[inline]
pub(crate) fn peek(holder: &Option<AnyValue>) -> Option<&dyn Any> {
    holder.as_ref()?.value()
}
