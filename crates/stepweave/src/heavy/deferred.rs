//! Lets a closure that cannot await, such as a step's condition, have its value computed elsewhere.
//!
//! The closure returns an error that holds a future. The driver awaits that as a job of the node, and then calls the
//! closure again, which this time finds the value. A closure whose values are light never gets here.

use std::any::Any;
use std::cell::RefCell;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use futures_util::future::BoxFuture;

use crate::error::StepError;
use crate::value::Data;

thread_local! {
    /// The values for the closures that are being called again, or `None` while nothing can be deferred.
    static COMPUTED: RefCell<Option<Computed>> = const { RefCell::new(Some(Computed(Vec::new()))) };
}

/// The results that have been computed for one node's closures, by their sites.
#[derive(Debug, Clone)]
pub(crate) struct Computed(Vec<(usize, Arc<dyn Any + Send + Sync>)>);

#[derive(thiserror::Error)]
#[error("its value is still being computed")]
struct Deferred(Mutex<Option<BoxFuture<'static, Computed>>>);

impl fmt::Debug for Deferred {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Deferred").finish_non_exhaustive()
    }
}

/// Gives what a condition, a list, an input, a cache's key, a pure fallback, a loop's decision or an output must return
/// in order to have its result computed by the future that `start` makes. `site` tells that closure from all others.
///
/// `None` means that the result must be computed in place, as in a replay.
pub fn defer<T: Data, F>(site: usize, start: impl FnOnce() -> F) -> Option<Result<T, StepError>>
where
    F: Future<Output = Result<T, StepError>> + Send + 'static,
{
    let mut computed = COMPUTED.with_borrow(Clone::clone)?;
    let found = computed.0.iter().find(|(known, _)| *known == site);
    if let Some(result) = found.and_then(|(_, result)| result.downcast_ref::<Result<T, StepError>>()) {
        return Some(result.clone());
    }
    let computing = start();
    let deferred = Deferred(Mutex::new(Some(Box::pin(async move {
        let result = computing.await;
        computed.0.push((site, Arc::new(result)));
        computed
    }))));
    Some(Err(deferred.into()))
}

pub(crate) fn is_deferred(error: &StepError) -> bool {
    error.as_error().is::<Deferred>()
}

/// The future in an error that [`defer`] made.
pub(crate) fn take_deferred(error: &StepError) -> Option<BoxFuture<'static, Computed>> {
    error.as_error().downcast_ref::<Deferred>()?.0.lock().unwrap_or_else(PoisonError::into_inner).take()
}

pub(crate) fn with_computed<T>(computed: Computed, call_again: impl FnOnce() -> T) -> T {
    with(Some(computed), call_again)
}

pub(crate) fn without_deferring<T>(call: impl FnOnce() -> T) -> T {
    with(None, call)
}

fn with<T>(computed: Option<Computed>, call: impl FnOnce() -> T) -> T {
    struct Restore(Option<Computed>);

    impl Drop for Restore {
        fn drop(&mut self) {
            COMPUTED.set(self.0.take());
        }
    }

    let _restore = Restore(COMPUTED.replace(computed));
    call()
}
