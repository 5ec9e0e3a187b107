//! The current `tracing` span and Tokio runtime are thread-locals, so work loses them when it moves to another thread.
//! This module captures both, to restore them there.

use std::sync::Arc;

use tokio::runtime::{EnterGuard, Handle};
use tracing::Span;

/// The span and the runtime that were current on some thread.
#[derive(Clone)]
pub(crate) struct Ambient {
    /// `None` if no span was current. A span is large and most tasks have none, so it is behind a pointer.
    span: Option<Arc<Span>>,
    pub runtime: Option<Handle>,
}

impl Ambient {
    #[inline]
    pub fn current() -> Self {
        let span = Span::current();
        Self { span: (!span.is_none()).then(|| Arc::new(span)), runtime: Handle::try_current().ok() }
    }

    /// Whether a stage attached by the calling code would get this same runtime and span.
    pub fn is_current(&self) -> bool {
        let span = Span::current();
        let has_runtime = self
            .runtime
            .as_ref()
            .is_some_and(|own| Handle::try_current().is_ok_and(|now| now.id() == own.id()));
        has_runtime && (span.is_none() || self.span.as_deref() == Some(&span))
    }

    /// Takes the span or the runtime from `other` where `self` has none.
    #[inline]
    pub fn or(self, other: &Self) -> Self {
        Self {
            span: self.span.or_else(|| other.span.clone()),
            runtime: self.runtime.or_else(|| other.runtime.clone()),
        }
    }

    /// Runs `code` with this span and runtime as the current ones.
    pub fn enter<T>(&self, code: impl FnOnce() -> T) -> T {
        let _runtime = self.enter_runtime();
        self.in_span(code)
    }

    /// Runs `code` with this span as the current one.
    #[inline(always)]
    pub fn in_span<T>(&self, code: impl FnOnce() -> T) -> T {
        let _span = self.span.as_deref().map(Span::enter);
        code()
    }

    /// Makes this runtime the current one, unless it is already.
    pub fn enter_runtime(&self) -> Option<EnterGuard<'_>> {
        let must_enter = |own: &&Handle| match Handle::try_current() {
            Ok(current) => current.id() != own.id(),
            // Entering would panic on a thread whose locals are being destroyed, where a task may be dropped.
            Err(why) => !why.is_thread_local_destroyed(),
        };
        self.runtime.as_ref().filter(must_enter).map(Handle::enter)
    }
}
