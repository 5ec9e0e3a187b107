//! The recent calls that a breaker judges by.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

/// Calls are grouped, so that a window of time takes the same memory at any load.
const GROUPS_PER_WINDOW: u32 = 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Extent {
    Time(Duration),
    Calls(u32),
}

#[derive(Debug)]
struct Group {
    since: Instant,
    calls: u64,
    failures: u64,
}

#[derive(Debug, Default)]
pub(super) struct Window {
    groups: VecDeque<Group>,
    pub calls: u64,
    pub failures: u64,
}

impl Window {
    pub fn record(&mut self, extent: Extent, failed: bool, now: Instant) {
        let age = |group: &Group| now.saturating_duration_since(group.since);
        while let Some(old) = self.groups.pop_front_if(|oldest| match extent {
            Extent::Time(window) => age(oldest) >= window,
            Extent::Calls(calls) => self.calls >= u64::from(calls),
        }) {
            self.calls -= old.calls;
            self.failures -= old.failures;
        }
        let failures = u64::from(failed);
        match (self.groups.back_mut(), extent) {
            (Some(newest), Extent::Time(window)) if age(newest) < window / GROUPS_PER_WINDOW => {
                newest.calls += 1;
                newest.failures += failures;
            }
            _ => self.groups.push_back(Group { since: now, calls: 1, failures }),
        }
        self.calls += 1;
        self.failures += failures;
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
                Extent::Time(Duration::from_secs(1)),
                call % 4 == 0,
                start + Duration::from_millis(call),
            );
        }
        assert_eq!((window.groups.len(), window.calls, window.failures), (20, 1000, 250));
    }
}
