//! The locks that pools, breakers and tasks are built on.

use std::sync::{self as imp, PoisonError};

pub(crate) type Guard<'a, T> = imp::MutexGuard<'a, T>;

/// A mutex that is never poisoned. Users' code does not run under it.
#[derive(Debug, Default)]
pub(crate) struct Mutex<T>(imp::Mutex<T>);

impl<T> Mutex<T> {
    pub fn new(value: T) -> Self {
        Self(imp::Mutex::new(value))
    }

    pub fn lock(&self) -> Guard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
