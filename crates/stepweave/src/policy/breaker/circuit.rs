//! The state machine of a breaker. It has no clock of its own: each call is given the time.

use std::num::NonZeroU32;
use std::time::Duration;

use tokio::time::Instant;

use super::BreakerState;
use super::window::{Window, WindowSize};

/// How long the probes will take is unknown, so calls that are refused meanwhile are told to wait at most this long.
const LONGEST_WAIT_FOR_PROBES: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct BreakerConfig {
    pub failure_rate: f64,
    pub min_calls: u32,
    pub window_size: WindowSize,
    pub open_for: Duration,
    pub probes: u32,
}

/// What one call says about the backend.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum CallOutcome {
    Success,
    Failure,
    Ignored,
}

/// Counts a circuit's changes of state, so that a call admitted in one state is ignored in a later one.
pub(crate) type Epoch = NonZeroU32;

#[derive(Debug)]
enum CircuitState {
    Closed(Window),
    Open { since: Instant },
    HalfOpen { admitted: u32, succeeded: u32 },
}

#[derive(Debug)]
pub(super) struct Circuit {
    config: BreakerConfig,
    phase: CircuitState,
    epoch: Epoch,
}

impl Circuit {
    pub fn new(config: BreakerConfig) -> Self {
        Self { config, phase: CircuitState::Closed(Window::default()), epoch: Epoch::MIN }
    }

    pub fn state(&self, now: Instant) -> BreakerState {
        match self.phase {
            CircuitState::Closed(_) => BreakerState::Closed,
            CircuitState::Open { since } if !self.open_left(since, now).is_zero() => BreakerState::Open,
            CircuitState::Open { .. } | CircuitState::HalfOpen { .. } => BreakerState::HalfOpen,
        }
    }

    /// The epoch under which a closed circuit admits every call.
    pub fn epoch_if_closed(&self) -> Option<Epoch> {
        matches!(self.phase, CircuitState::Closed(_)).then_some(self.epoch)
    }

    /// Admits a call and returns the epoch to report it under, or refuses it and returns how long to wait.
    pub fn admit(&mut self, now: Instant) -> Result<Epoch, Duration> {
        match &mut self.phase {
            CircuitState::Closed(_) => {}
            &mut CircuitState::Open { since } => match self.open_left(since, now) {
                Duration::ZERO => self.enter(CircuitState::HalfOpen { admitted: 1, succeeded: 0 }),
                left => return Err(left),
            },
            CircuitState::HalfOpen { admitted, .. } if *admitted < self.config.probes => *admitted += 1,
            CircuitState::HalfOpen { .. } => return Err(self.config.open_for.min(LONGEST_WAIT_FOR_PROBES)),
        }
        Ok(self.epoch)
    }

    /// Records a call's outcome. Returns whether that changed the state.
    #[inline]
    pub fn report(&mut self, epoch: Epoch, outcome: CallOutcome, now: Instant) -> bool {
        if epoch != self.epoch {
            return false;
        }
        let BreakerConfig { failure_rate, min_calls, window_size, probes, .. } = self.config;
        match (&mut self.phase, outcome) {
            (CircuitState::Open { .. }, _) | (CircuitState::Closed(_), CallOutcome::Ignored) => {}
            (CircuitState::Closed(window), _) => {
                window.record(window_size, outcome == CallOutcome::Failure, now);
                let Window { calls, failures, .. } = *window;
                if calls >= min_calls.into() && failures > 0 && failures as f64 / calls as f64 >= failure_rate
                {
                    self.enter(CircuitState::Open { since: now });
                }
            }
            (CircuitState::HalfOpen { admitted, .. }, CallOutcome::Ignored) => *admitted -= 1,
            (CircuitState::HalfOpen { .. }, CallOutcome::Failure) => {
                self.enter(CircuitState::Open { since: now })
            }
            (CircuitState::HalfOpen { succeeded, .. }, CallOutcome::Success) => {
                *succeeded += 1;
                if *succeeded == probes {
                    self.enter(CircuitState::Closed(Window::default()));
                }
            }
        }
        epoch != self.epoch
    }

    fn open_left(&self, since: Instant, now: Instant) -> Duration {
        self.config.open_for.saturating_sub(now.saturating_duration_since(since))
    }

    fn enter(&mut self, phase: CircuitState) {
        self.phase = phase;
        self.epoch = self.epoch.checked_add(1).unwrap_or(Epoch::MIN);
    }
}
