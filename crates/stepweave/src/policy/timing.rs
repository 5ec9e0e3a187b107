//! Decides whether a call that ran out of time says anything about its backend's health.

use std::time::Duration;

use super::breaker::CallOutcome;
use super::stop_reason::expired_limit;
use crate::context::Context;
use crate::memory::Account;
use crate::moment::{Moment, shorter_limit};

/// The times of a call that has begun.
pub(crate) struct CallTiming<'a> {
    pub cx: &'a Context,
    pub began: Moment,
    /// The shorter of the attempt's timeout and a task's own. A step's limits are found through its context.
    pub own_limit: Option<Duration>,
}

impl CallTiming<'_> {
    /// What a call that is dropped at `now` counts as. A timeout and a cancellation both drop it, and only the clock tells
    /// them apart.
    pub fn outcome_if_stopped(&self, now: Moment) -> CallOutcome {
        if (self.cx.limit <= now && !self.was_starved_of_time()) || self.hit_reader_timeout(now) {
            CallOutcome::Failure
        } else {
            CallOutcome::Ignored
        }
    }

    /// Whether the attempt ran out of time after being given under three quarters of what its limits allow, because
    /// earlier steps, a queue or the caller had taken the rest. Such a failure says nothing about the backend's health.
    ///
    /// Work that passes `Context::remaining` to its client fails a little before the limit, so using nine tenths of the
    /// time counts as running out.
    pub fn was_starved_of_time(&self) -> bool {
        if self.has_waited_for_memory() {
            return true;
        }
        let given = self.cx.limit.since(self.began);
        let allowed = shorter_limit(self.own_limit, self.cx.time_allowed())
            .unwrap_or(self.cx.limit.since(Moment::START));
        given < allowed / 4 * 3 && self.cx.run.now().since(self.began) >= given / 10 * 9
    }

    /// Whether the run has waited for memory since the attempt began. That takes the attempt's time, and a backend may
    /// close a connection that is not being read.
    fn has_waited_for_memory(&self) -> bool {
        let since = Account::of(self.cx).zip(self.began.instant(self.cx.run.origin));
        since.is_some_and(|(account, began)| account.has_waited_since(began))
    }

    /// Whether a task's `timeout` is dropping the attempt, and the attempt had at least three quarters of that time.
    fn hit_reader_timeout(&self, now: Moment) -> bool {
        expired_limit().is_some_and(|limit| now.since(self.began) >= limit / 4 * 3)
    }
}
