//! Tells whether a waker is one that was stored earlier, without a clone of it or the lock that it is stored under.

use std::num::NonZeroUsize;
use std::ptr::NonNull;
use std::task::Waker;

/// A waker's addresses. They stand for it only while a clone of it is stored, which keeps them from being reused.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct WakerId {
    data: usize,
    vtable: NonZeroUsize,
}

impl WakerId {
    #[inline]
    pub fn of(waker: &Waker) -> Self {
        Self { data: waker.data().addr(), vtable: NonNull::from(waker.vtable()).addr() }
    }
}
