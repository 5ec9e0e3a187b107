//! The current `tracing` span and Tokio runtime are thread-locals, so work loses them when it moves to another thread.
//! This module captures both, to restore them there.

use tokio::runtime::{EnterGuard, Handle};
use tracing::Span;

/// The span and the runtime that were current on some thread.
#[derive(Clone)]
pub(crate) struct Ambient {
    pub span: Span,
    pub runtime: Option<Handle>,
}

impl Ambient {
    #[inline]
    pub fn current() -> Self {
        Self { span: Span::current(), runtime: Handle::try_current().ok() }
    }

    /// Whether a stage attached by the calling code would get this same runtime and span.
    pub fn is_current(&self) -> bool {
        let now = Self::current();
        let has_runtime =
            now.runtime.zip(self.runtime.as_ref()).is_some_and(|(now, own)| now.id() == own.id());
        has_runtime && (now.span.is_none() || now.span == self.span)
    }

    /// Takes the span or the runtime from `other` where `self` has none.
    #[inline]
    pub fn or(self, other: &Self) -> Self {
        Self {
            span: if self.span.is_none() { other.span.clone() } else { self.span },
            runtime: self.runtime.or_else(|| other.runtime.clone()),
        }
    }

    /// Runs `code` with this span and runtime as the current ones.
    pub fn enter<T>(&self, code: impl FnOnce() -> T) -> T {
        let _runtime = self.enter_runtime();
        self.span.in_scope(code)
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
