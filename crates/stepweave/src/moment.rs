//! Time within one run, as a plain number so that it is cheap to store and compare.

use std::time::Duration;

use tokio::time::Instant;

/// Nanoseconds since the run began.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment(u64);

impl Moment {
    pub const START: Self = Self(0);
    pub const NEVER: Self = Self(u64::MAX);

    #[inline]
    pub fn of(instant: Instant, origin: Instant) -> Self {
        Self::START.after(Some(instant.saturating_duration_since(origin)))
    }

    /// The moment `limit` later, or never if there is no limit.
    #[inline]
    pub fn after(self, limit: Option<Duration>) -> Self {
        let nanos = |limit: Duration| {
            limit.as_secs().saturating_mul(1_000_000_000).saturating_add(limit.subsec_nanos().into())
        };
        self.later_by(limit.map_or(Self::NEVER, |limit| Self(nanos(limit))))
    }

    /// As long after this as `span` is after the start.
    #[inline]
    pub fn later_by(self, span: Self) -> Self {
        Self(self.0.saturating_add(span.0))
    }

    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }

    pub fn instant(self, origin: Instant) -> Option<Instant> {
        if self == Self::NEVER { None } else { origin.checked_add(self.since(Self::START)) }
    }
}
