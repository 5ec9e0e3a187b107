//! The wall clock of a store. It is handed in, so that a test can let days pass without sleeping.
//!
//! Every time that is stored, or compared with a stored time, comes from here. Pauses and timeouts within one process
//! use the monotonic clock instead.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

/// Tells the time of day. The default is the system's clock.
#[derive(Clone)]
pub struct Clock(Arc<dyn Fn() -> SystemTime + Send + Sync>);

impl Clock {
    pub(crate) fn new(now: impl Fn() -> SystemTime + Send + Sync + 'static) -> Self {
        Self(Arc::new(now))
    }

    /// The current time.
    pub fn now(&self) -> SystemTime {
        (self.0)()
    }

    /// How long ago `time` was. It is zero if the clock has been set back to before `time`.
    pub fn elapsed_since(&self, time: SystemTime) -> Duration {
        self.now().duration_since(time).unwrap_or_default()
    }
}

impl Default for Clock {
    fn default() -> Self {
        Self::new(SystemTime::now)
    }
}

/// Measures how far the wall clock gets ahead of the monotonic one, as it does when it is set or the machine sleeps.
pub(crate) struct Drift {
    clock: Clock,
    wall_start: SystemTime,
    monotonic_start: Instant,
}

impl Drift {
    pub fn start(clock: &Clock) -> Self {
        Self { clock: clock.clone(), wall_start: clock.now(), monotonic_start: Instant::now() }
    }

    pub fn so_far(&self) -> Duration {
        self.clock.elapsed_since(self.wall_start).saturating_sub(self.monotonic_start.elapsed())
    }
}
