//! When to try again, and after how long.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::{LONGEST_PAUSE_IN_TASK, RetryBudget};
use crate::error::{ErrorKind, StepError, catch_panic};

const DEFAULT_BACKOFF: Duration = Duration::from_millis(100);
const DEFAULT_MAX_BACKOFF: Duration = Duration::from_secs(10);
const UNLIMITED_MAX_BACKOFF: Duration = Duration::from_secs(2);
/// The bounds of the longest pause of a stored undo in an outage. Half of the lower one still parks the run.
const MIN_OUTAGE_BACKOFF: Duration = Duration::from_secs(12);
const MAX_OUTAGE_BACKOFF: Duration = Duration::from_secs(60);
/// With less time than this left, the pauses of [`Retry::until_timeout`] are no longer shortened to fit.
const MIN_TIME_TO_SHORTEN_PAUSE: Duration = Duration::from_millis(100);

type Condition = Arc<dyn Fn(&StepError) -> bool + Send + Sync>;

/// Tries work again after it fails. A plain number converts to this: `.retry(3)`.
///
/// Pauses double from [`backoff`](Self::backoff) up to [`max_backoff`](Self::max_backoff), and each is drawn
/// at random from the upper half of that span, so that callers who failed together do not return together. A
/// pause that cannot end before the time limit is not begun: the work fails at once with its last error.
///
/// Panics, cancellations and errors marked [`permanent`](StepError::permanent) are never retried. Nor is the refusal
/// of an open [breaker](crate::Breaker), unless [`when`](Self::when) asks for it or a write's outcome is unknown.
///
/// On a step that [writes](crate::Step::writes), a retry also allows the write to be sent again after a crash. So give
/// one only to a write whose backend applies each key once, or use `when` to leave out unknown outcomes.
#[derive(Clone)]
#[must_use]
pub struct Retry {
    attempts: u32,
    backoff: Duration,
    max_backoff: Option<Duration>,
    pub(super) attempt_timeout: Option<Duration>,
    pub(super) budget: Option<RetryBudget>,
    condition: Option<Condition>,
}

impl Retry {
    /// Makes at most this many calls, counting the first.
    pub fn attempts(attempts: u32) -> Self {
        Self {
            attempts,
            backoff: DEFAULT_BACKOFF,
            max_backoff: None,
            attempt_timeout: None,
            budget: None,
            condition: None,
        }
    }

    /// Makes as many calls as the time limit allows, at most 2 s apart. The last pauses are shortened to fit.
    ///
    /// A stored run's undo that has failed for 5 s slows down, to pauses of 6 s to a minute.
    pub fn until_timeout() -> Self {
        Self::attempts(u32::MAX)
    }

    /// The longest that the first pause can be. The default is 100 ms.
    pub fn backoff(mut self, backoff: Duration) -> Self {
        self.backoff = backoff;
        self
    }

    /// The longest that any pause can be, unless the error [asks for more](StepError::with_retry_after). The
    /// default is 10 s (2 s [until a timeout](Self::until_timeout)), or `backoff` if that is longer.
    pub fn max_backoff(mut self, max_backoff: Duration) -> Self {
        self.max_backoff = Some(max_backoff);
        self
    }

    /// Stops each attempt after this long, leaving time for the next.
    pub fn attempt_timeout(mut self, timeout: Duration) -> Self {
        self.attempt_timeout = Some(timeout);
        self
    }

    /// Retries only while `budget` lasts.
    pub fn budget(mut self, budget: &RetryBudget) -> Self {
        self.budget = Some(budget.clone());
        self
    }

    /// Retries only the errors for which `condition` is true.
    pub fn when(mut self, condition: impl Fn(&StepError) -> bool + Send + Sync + 'static) -> Self {
        self.condition = Some(Arc::new(condition));
        self
    }

    pub(super) fn problem(&self) -> Option<&'static str> {
        if self.attempts == 0 {
            return Some("a retry needs at least 1 attempt, as the first call counts");
        }
        self.budget.as_ref().and_then(RetryBudget::problem)
    }

    pub(super) fn has_condition(&self) -> bool {
        self.condition.is_some()
    }

    /// Whether there is a second attempt, with no condition on the error.
    pub(super) fn is_unconditional(&self) -> bool {
        self.attempts > 1 && !self.has_condition()
    }

    fn is_unlimited(&self) -> bool {
        self.attempts == u32::MAX
    }

    /// Whether another attempt should follow this one, if there is time. An error is a panic in the user's condition.
    pub(super) fn should_retry(&self, attempt: u32, error: &StepError) -> Result<bool, StepError> {
        let is_final =
            error.is_permanent() || matches!(error.kind(), ErrorKind::Panicked | ErrorKind::Cancelled);
        if is_final || attempt >= self.attempts {
            return Ok(false);
        }
        catch_panic(|| self.condition.as_ref().is_none_or(|condition| condition(error)))
    }

    /// The pause before the next attempt, or `None` if there should be no other in the time that is `left`.
    ///
    /// `outage` is for how long a stored undo has been failing. Its pauses are at most a third of that, so that it
    /// is done soon after a short outage.
    pub(super) fn pause_after(
        &self,
        attempt: u32,
        error: &StepError,
        left: Option<Duration>,
        outage: Option<Duration>,
    ) -> Result<Option<Duration>, StepError> {
        if !self.should_retry(attempt, error)? {
            return Ok(None);
        }
        let mut longest = self.longest_pause(attempt);
        if let Some(outage) = outage.filter(|&outage| outage >= LONGEST_PAUSE_IN_TASK)
            && self.is_unlimited()
            && self.max_backoff.is_none()
        {
            longest = longest.max((outage / 3).clamp(MIN_OUTAGE_BACKOFF, MAX_OUTAGE_BACKOFF));
        }
        let mut pause = rand::random_range(longest / 2..=longest);
        if let Some(left) = left.filter(|&left| self.is_unlimited() && left >= MIN_TIME_TO_SHORTEN_PAUSE) {
            pause = pause.min(left / 2);
        }
        let pause = pause.max(error.retry_after().unwrap_or_default());
        Ok(left.is_none_or(|left| pause < left).then_some(pause))
    }

    fn longest_pause(&self, attempt: u32) -> Duration {
        let default_cap = if self.is_unlimited() { UNLIMITED_MAX_BACKOFF } else { DEFAULT_MAX_BACKOFF };
        let cap = self.max_backoff.unwrap_or(default_cap.max(self.backoff));
        self.backoff.saturating_mul(2u32.saturating_pow(attempt - 1)).min(cap)
    }
}

impl From<u32> for Retry {
    fn from(attempts: u32) -> Self {
        Self::attempts(attempts)
    }
}

impl fmt::Debug for Retry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Retry")
            .field("attempts", &self.attempts)
            .field("backoff", &self.backoff)
            .field("attempt_timeout", &self.attempt_timeout)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pause(retry: &Retry, attempt: u32) -> Duration {
        retry.pause_after(attempt, &"down".into(), None, None).unwrap().unwrap()
    }

    #[test]
    fn pauses_double_from_100_ms_to_10_s_by_default() {
        let retry = Retry::attempts(20);
        let longest = [1, 2, 3, 7, 8, 19].map(|attempt| retry.longest_pause(attempt).as_millis());
        assert_eq!(longest, [100, 200, 400, 6400, 10_000, 10_000]);
    }

    #[test]
    fn the_thousandth_pause_is_capped_and_does_not_overflow() {
        let cap = Duration::from_secs(300);
        let retry = Retry::attempts(u32::MAX).backoff(Duration::from_secs(2)).max_backoff(cap);
        assert!((cap / 2..=cap).contains(&pause(&retry, 1000)));
        let extreme = Retry::attempts(u32::MAX).backoff(Duration::MAX);
        assert!(pause(&extreme, u32::MAX - 1) >= Duration::MAX / 2);
    }

    #[test]
    fn pauses_are_spread_over_the_upper_half() {
        let pauses: std::collections::BTreeSet<_> = (0..200).map(|_| pause(&Retry::attempts(2), 1)).collect();
        assert!(pauses.len() > 100);
        assert!(pauses.iter().all(|pause| (50..=100).contains(&pause.as_millis())));
    }
}
