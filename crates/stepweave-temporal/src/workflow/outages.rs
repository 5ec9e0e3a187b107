//! Finds the outages during which a signal could not be sent, so that its wait does not time out because of them.
//!
//! A workflow learns of an outage only by waking late. An outage extends a wait only if it is longer than the time that
//! the wait has left after it. So the workflow wakes each time that the time left has halved, and no such outage fits
//! between two wakes. The outage is taken to have begun at the wake before, which errs in the sender's favour.

use std::time::Duration;

use stepweave::unstable::journal::Outage;

/// How long before a timeout the wakes begin and end, as powers of two seconds. No wait is extended by more than an hour.
const CHECKS: std::ops::RangeInclusive<u32> = 2..=12;
/// Temporal's timers are up to a second late, and a lost process holds its workflows up for two more.
const LATE: Duration = Duration::from_secs(3);
/// A wake that would be sooner than this is left out, since Temporal's timers are too coarse for it.
const SOONEST_CHECK: Duration = Duration::from_secs(1);
const MAX_OUTAGES: usize = 32;

/// All its times count from when the run began.
#[derive(Default)]
pub struct OutageWatch {
    pub outages: Vec<Outage>,
    /// When the workflow last ran, and when it is to run next, if it then had a wait for a signal.
    expected: Option<(Duration, Duration)>,
}

impl OutageWatch {
    /// Goes on from an execution that continued as new at `continued_at`.
    pub fn restore(outages: Vec<Outage>, continued_at: Duration) -> Self {
        Self { outages, expected: Some((continued_at, continued_at)) }
    }

    /// Notes that the workflow runs at `now`.
    pub fn observe(&mut self, now: Duration) {
        if let Some((began, due)) = self.expected.take()
            && now.saturating_sub(due) > LATE
        {
            self.outages.push(Outage { began, ended: now });
            self.outages.drain(..self.outages.len().saturating_sub(MAX_OUTAGES));
        }
    }

    /// When the workflow is to wake: at the run's next due time, or earlier for a check.
    pub fn next_wake(
        &mut self,
        now: Duration,
        next_due: Option<Duration>,
        signal_timeout: Option<Duration>,
    ) -> Option<Duration> {
        let Some(timeout) = signal_timeout else {
            self.outages.clear();
            return next_due;
        };
        let checks = CHECKS.rev().filter_map(|power| timeout.checked_sub(Duration::from_secs(1 << power)));
        let wake =
            checks.filter(|&check| check >= now + SOONEST_CHECK).chain(next_due).fold(timeout, Duration::min);
        self.expected = Some((now, wake));
        Some(wake)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::OutageWatch;

    /// The outages that a wait of `timeout` seconds sees, if no process is up during `down`. Also gives how often it wakes.
    fn seen(timeout: u64, down: std::ops::Range<u64>) -> (Vec<(u64, u64)>, usize) {
        let (mut watch, mut now, mut wakes) = (OutageWatch::default(), 0, 0);
        while now < timeout {
            let due = Some(Duration::from_secs(timeout));
            let wake = watch.next_wake(Duration::from_secs(now), due, due).unwrap().as_secs();
            now = if down.contains(&wake) { down.end } else { wake };
            watch.observe(Duration::from_secs(now));
            wakes += 1;
        }
        (watch.outages.iter().map(|outage| (outage.began.as_secs(), outage.ended.as_secs())).collect(), wakes)
    }

    #[test]
    fn every_outage_that_is_longer_than_the_time_left_after_it_is_seen() {
        const TIMEOUT: u64 = 900;
        for began in (1..TIMEOUT).step_by(7) {
            for ended in (began..2 * TIMEOUT).step_by(11) {
                // The margin is for the lateness that is not yet an outage, and for the last seconds.
                if ended - began > TIMEOUT.saturating_sub(ended) + 10 {
                    let (outages, _) = seen(TIMEOUT, began..ended);
                    assert!(matches!(outages[..], [(b, e)] if b <= began && e == ended), "{began}..{ended}");
                }
            }
        }
    }

    #[test]
    fn a_long_wait_wakes_only_near_its_end_and_sees_no_outage_if_there_is_none() {
        assert_eq!(seen(3 * 24 * 3600, 0..0), (Vec::new(), 12));
        assert_eq!(seen(3 * 24 * 3600, 10..2 * 24 * 3600), (Vec::new(), 12));
        assert_eq!(seen(3, 0..0), (Vec::new(), 1));
    }
}
