//! The sliding window of recent calls from which a breaker computes its failure rate.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

/// Calls are counted in buckets, so that a window of time takes the same memory at any load.
const BUCKETS_PER_WINDOW: u32 = 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum WindowSize {
    Time(Duration),
    Calls(u32),
}

#[derive(Debug)]
struct Bucket {
    since: Instant,
    calls: u64,
    failures: u64,
}

#[derive(Debug, Default)]
pub(super) struct Window {
    buckets: VecDeque<Bucket>,
    /// Until then no bucket is dropped and none is begun. Comparing instants is far cheaper than subtracting them.
    steady_until: Option<Instant>,
    pub calls: u64,
    pub failures: u64,
}

impl Window {
    pub fn record(&mut self, window_size: WindowSize, failed: bool, now: Instant) {
        if self.steady_until.is_none_or(|until| until <= now) {
            self.slide(window_size, now);
        }
        let failures = u64::from(failed);
        if let Some(newest) = self.buckets.back_mut() {
            newest.calls += 1;
            newest.failures += failures;
        }
        self.calls += 1;
        self.failures += failures;
    }

    /// Drops the buckets that have left the window, and makes the newest one right for a call at `now`.
    fn slide(&mut self, window_size: WindowSize, now: Instant) {
        let age = |bucket: &Bucket| now.saturating_duration_since(bucket.since);
        while let Some(old) = self.buckets.pop_front_if(|oldest| match window_size {
            WindowSize::Time(window) => age(oldest) >= window,
            WindowSize::Calls(calls) => self.calls >= u64::from(calls),
        }) {
            self.calls -= old.calls;
            self.failures -= old.failures;
        }
        let empty = Bucket { since: now, calls: 0, failures: 0 };
        let WindowSize::Time(window) = window_size else { return self.buckets.push_back(empty) };
        let width = window / BUCKETS_PER_WINDOW;
        if self.buckets.back().is_none_or(|newest| age(newest) >= width) {
            self.buckets.push_back(empty);
        }
        let end = |bucket: Option<&Bucket>, length| bucket?.since.checked_add(length);
        self.steady_until = end(self.buckets.front(), window).min(end(self.buckets.back(), width));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_of_time_keeps_twenty_groups_however_many_calls_it_holds() {
        let (mut window, start) = (Window::default(), Instant::now());
        for call in 0..3000 {
            window.record(
                WindowSize::Time(Duration::from_secs(1)),
                call % 4 == 0,
                start + Duration::from_millis(call),
            );
        }
        assert_eq!((window.buckets.len(), window.calls, window.failures), (20, 1000, 250));
    }
}
