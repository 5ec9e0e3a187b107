//! Time within one run, as a plain number so that it is cheap to store and compare.

use std::time::Duration;

use tokio::time::Instant;

/// Nanoseconds since the run began.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment(u64);

impl Moment {
    pub const START: Self = Self(0);
    pub const NEVER: Self = Self(u64::MAX);

    pub fn of(instant: Instant, origin: Instant) -> Self {
        Self::START.after(Some(instant.saturating_duration_since(origin)))
    }

    /// The moment `limit` later, or never if there is no limit.
    pub fn after(self, limit: Option<Duration>) -> Self {
        let nanos = limit.and_then(|limit| u64::try_from(limit.as_nanos()).ok());
        nanos.map_or(Self::NEVER, |nanos| Self(self.0.saturating_add(nanos)))
    }

    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }

    pub fn instant(self, origin: Instant) -> Option<Instant> {
        if self == Self::NEVER { None } else { origin.checked_add(self.since(Self::START)) }
    }
}
