//! When a breaker opens and closes. It is handed events and the time.

use std::time::Duration;

use tokio::time::Instant;

use super::BreakerState;
use super::window::{Extent, Window};

/// Nobody knows when the probes will be back, so those refused meanwhile are asked to wait no longer than this.
const LONGEST_WAIT_FOR_PROBES: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Settings {
    pub failure_rate: f64,
    pub min_calls: u32,
    pub extent: Extent,
    pub open_for: Duration,
    pub probes: u32,
}

/// What one call says about the backend.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verdict {
    Healthy,
    Failing,
    Nothing,
}

#[derive(Debug)]
enum Phase {
    Closed(Window),
    Open { since: Instant },
    HalfOpen { admitted: u32, succeeded: u32 },
}

#[derive(Debug)]
pub(super) struct Circuit {
    settings: Settings,
    phase: Phase,
    /// Counts changes of phase, so that a call admitted in one phase has no say in a later one.
    epoch: u64,
}

impl Circuit {
    pub fn new(settings: Settings) -> Self {
        Self { settings, phase: Phase::Closed(Window::default()), epoch: 0 }
    }

    pub fn state(&self, now: Instant) -> BreakerState {
        match self.phase {
            Phase::Closed(_) => BreakerState::Closed,
            Phase::Open { since } if !self.open_left(since, now).is_zero() => BreakerState::Open,
            Phase::Open { .. } | Phase::HalfOpen { .. } => BreakerState::HalfOpen,
        }
    }

    /// The epoch to report under, or how long to stay away.
    pub fn admit(&mut self, now: Instant) -> Result<u64, Duration> {
        match &mut self.phase {
            Phase::Closed(_) => {}
            &mut Phase::Open { since } => match self.open_left(since, now) {
                Duration::ZERO => self.enter(Phase::HalfOpen { admitted: 1, succeeded: 0 }),
                left => return Err(left),
            },
            Phase::HalfOpen { admitted, .. } if *admitted < self.settings.probes => *admitted += 1,
            Phase::HalfOpen { .. } => return Err(self.settings.open_for.min(LONGEST_WAIT_FOR_PROBES)),
        }
        Ok(self.epoch)
    }

    /// The new state, if this changed it.
    pub fn report(&mut self, epoch: u64, verdict: Verdict, now: Instant) -> Option<BreakerState> {
        if epoch != self.epoch {
            return None;
        }
        let Settings { failure_rate, min_calls, extent, probes, .. } = self.settings;
        match (&mut self.phase, verdict) {
            (Phase::Open { .. }, _) | (Phase::Closed(_), Verdict::Nothing) => {}
            (Phase::Closed(window), _) => {
                window.record(extent, verdict == Verdict::Failing, now);
                let Window { calls, failures, .. } = *window;
                if calls >= min_calls.into() && failures > 0 && failures as f64 / calls as f64 >= failure_rate
                {
                    self.enter(Phase::Open { since: now });
                }
            }
            (Phase::HalfOpen { admitted, .. }, Verdict::Nothing) => *admitted -= 1,
            (Phase::HalfOpen { .. }, Verdict::Failing) => self.enter(Phase::Open { since: now }),
            (Phase::HalfOpen { succeeded, .. }, Verdict::Healthy) => {
                *succeeded += 1;
                if *succeeded == probes {
                    self.enter(Phase::Closed(Window::default()));
                }
            }
        }
        (epoch != self.epoch).then(|| self.state(now))
    }

    fn open_left(&self, since: Instant, now: Instant) -> Duration {
        self.settings.open_for.saturating_sub(now.saturating_duration_since(since))
    }

    fn enter(&mut self, phase: Phase) {
        self.phase = phase;
        self.epoch += 1;
    }
}
