//! The steps of a flow return different types, but the driver stores their values side by side. This module erases
//! those types.

use std::any::{Any, TypeId};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll, ready};

use futures_util::TryFutureExt;
use pin_project_lite::pin_project;
use sync_wrapper::SyncFuture;

use crate::error::StepError;

/// A value that can pass between steps. Each step that needs it gets a clone, so put big ones in an `Arc`.
///
/// Every type with these bounds has this trait.
pub trait Data: Clone + Send + Sync + 'static {}

impl<T: Clone + Send + Sync + 'static> Data for T {}

/// A value of any type, or the future that is about to give one.
///
/// A small future's box is reused for its value, which halves the allocations of a step.
pub(crate) type AnyValue = Pin<Box<dyn ErasedValue>>;

pub(crate) trait ErasedValue: Send + Sync {
    /// Returns `None` until [`poll_value`](Self::poll_value) has succeeded.
    fn value(&self) -> Option<&dyn Any>;

    /// Polls the future. On success, the future is dropped and its value takes its place.
    fn poll_value(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Result<(), StepError>>;

    /// Moves a value that is ready into a box of its own size, which may be far smaller than its future was.
    fn take_value(self: Pin<&mut Self>) -> Option<AnyValue>;
}

pin_project! {
    #[project = Projected]
    #[project_replace = Replaced]
    enum ValueState<Fut, T> {
        Pending { #[pin] future: SyncFuture<Fut> },
        Ready { value: T },
        Taken,
    }
}

/// Erases the type of a value that is ready.
pub(crate) fn erase<T: Data>(value: T) -> AnyValue {
    Box::pin(ValueState::<std::future::Pending<_>, T>::Ready { value })
}

/// Like `Box::pin(make())`, but the box comes first, so that the future is built in it. Copying a large one
/// touches memory that it may never use, and moving a value that has just been written stalls the processor.
#[inline(always)]
pub fn pin_in_place<T>(make: impl FnOnce() -> T) -> Pin<Box<T>> {
    Box::into_pin(Box::write(Box::new_uninit(), make()))
}

/// Erases the type of the future that `make` gives, and of that future's value.
#[inline(always)]
pub(crate) fn erase_future<T: Data, Fut>(make: impl FnOnce() -> Fut) -> AnyValue
where
    Fut: Future<Output = Result<T, StepError>> + Send + 'static,
{
    pin_in_place(|| ValueState::<Fut, T>::Pending { future: SyncFuture::new(make()) })
}

/// Like [`erase_future`], for a future whose output is already erased, such as one that applies a policy.
pub(crate) fn wrap_future(
    future: impl Future<Output = Result<AnyValue, StepError>> + Send + 'static,
) -> AnyValue {
    Box::pin(ValueState::Pending { future: SyncFuture::new(future.map_ok(Nested)) })
}

/// Turns an erased future back into a plain one, so that it can be wrapped and then passed to [`wrap_future`].
pub(crate) async fn into_future(mut erased: AnyValue) -> Result<AnyValue, StepError> {
    std::future::poll_fn(|cx| erased.as_mut().poll_value(cx)).await?;
    Ok(erased)
}

/// An erased value inside another. Reading the outer one gives the inner one's value.
struct Nested(AnyValue);

/// An erased value that keeps something else alive.
struct Guarded {
    value: AnyValue,
    _guard: Arc<dyn Send + Sync>,
}

/// Gives a value that reads as `value` does, and holds `guard` until it is dropped.
pub(crate) fn with_guard(value: AnyValue, guard: Arc<dyn Send + Sync>) -> AnyValue {
    Guarded { value, _guard: guard }.into_erased()
}

trait Content: Send + Sync {
    fn content(&self) -> Option<&dyn Any>;

    fn into_erased(self) -> AnyValue;
}

impl<T: Data> Content for T {
    fn content(&self) -> Option<&dyn Any> {
        Some(self)
    }

    fn into_erased(self) -> AnyValue {
        erase(self)
    }
}

impl Content for Nested {
    fn content(&self) -> Option<&dyn Any> {
        self.0.value()
    }

    fn into_erased(mut self) -> AnyValue {
        self.0.as_mut().take_value().unwrap_or(self.0)
    }
}

impl Content for Guarded {
    fn content(&self) -> Option<&dyn Any> {
        self.value.value()
    }

    fn into_erased(self) -> AnyValue {
        Box::pin(ValueState::<std::future::Pending<_>, Self>::Ready { value: self })
    }
}

impl<T: Content, Fut: Future<Output = Result<T, StepError>> + Send> ErasedValue for ValueState<Fut, T> {
    fn value(&self) -> Option<&dyn Any> {
        if let Self::Ready { value } = self { value.content() } else { None }
    }

    fn poll_value(mut self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Result<(), StepError>> {
        if let Projected::Pending { future } = self.as_mut().project() {
            let value = ready!(future.poll(cx))?;
            self.set(Self::Ready { value });
        }
        Poll::Ready(Ok(()))
    }

    fn take_value(self: Pin<&mut Self>) -> Option<AnyValue> {
        self.value()?;
        match self.project_replace(Self::Taken) {
            Replaced::Ready { value } => Some(value.into_erased()),
            Replaced::Pending { .. } | Replaced::Taken => None,
        }
    }
}

/// The value, if there is one and it is ready.
#[inline]
pub(crate) fn peek(erased: &Option<AnyValue>) -> Option<&dyn Any> {
    erased.as_ref()?.value()
}

/// The type of a value that a journal stores.
#[derive(Clone, Copy)]
pub struct ValueType {
    /// Tells a codec which type to load.
    pub id: TypeId,
    /// The type's name, for messages.
    pub name: &'static str,
    erase: fn(Box<dyn Any>) -> Option<AnyValue>,
}

impl ValueType {
    pub(crate) fn of<T: Data>() -> Self {
        let erase = |value: Box<dyn Any>| value.downcast::<T>().ok().map(|value| erase(*value));
        Self { id: TypeId::of::<T>(), name: std::any::type_name::<T>(), erase }
    }

    /// Erases a value that a codec has loaded. Returns `None` if the value is not of this type.
    pub(crate) fn erase(self, value: Box<dyn Any>) -> Option<AnyValue> {
        (self.erase)(value)
    }
}
