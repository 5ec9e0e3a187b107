//! A signal is a value that reaches a run from outside while it is under way, such as a person's decision.

mod inbox;
mod taken;

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

pub use self::inbox::{SignalError, Signals};
pub(crate) use self::taken::TakenSignals;

/// The most bytes in a signal's name.
pub const MAX_SIGNAL_NAME: usize = 200;

/// The most signals that a run keeps for waits that have not begun.
pub const MAX_UNCLAIMED_SIGNALS: usize = 1000;

/// Separates a signal's name from its key.
pub(crate) const KEY_SEPARATOR: char = ':';

/// The name of a signal whose value is a `T`. The step that [waits](crate::Step::signal) and the code that sends
/// share one, so that they agree on the type.
///
/// A run has at most one value for each name.
///
/// ```
/// # use stepweave::Signal;
/// const VOTE: Signal<bool> = Signal::new("vote");
/// assert_eq!(VOTE.keyed(7).name(), "vote:7");
/// ```
pub struct Signal<T> {
    name: Cow<'static, str>,
    value: PhantomData<fn(T) -> T>,
}

impl<T> Signal<T> {
    /// A signal with a fixed name, of 1 to 200 bytes.
    pub const fn new(name: &'static str) -> Self {
        Self { name: Cow::Borrowed(name), value: PhantomData }
    }

    /// A signal whose name is made while the program runs.
    pub fn named(name: impl Into<String>) -> Self {
        Self { name: Cow::Owned(name.into()), value: PhantomData }
    }

    /// The signal that a [`keyed_signal`](crate::Step::keyed_signal) step waits for when its key is `key`.
    pub fn keyed(&self, key: impl fmt::Display) -> Self {
        Self::named(format!("{}{KEY_SEPARATOR}{key}", self.name))
    }

    /// The signal's name, with its key if it has one.
    pub fn name(&self) -> &str {
        &self.name
    }
}

impl<T> Clone for Signal<T> {
    fn clone(&self) -> Self {
        Self { name: self.name.clone(), value: PhantomData }
    }
}

impl<T> fmt::Debug for Signal<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Signal").field(&self.name).finish()
    }
}
