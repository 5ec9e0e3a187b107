//! A wall clock that the test sets.

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use stepweave::Flow;
use stepweave_durable::unstable::testing::with_clock;
use stepweave_durable::{Store, StoreBuilder};

use crate::support::*;

pub const SECOND: Duration = Duration::from_secs(1);
pub const MINUTE: Duration = Duration::from_mins(1);
pub const HOUR: Duration = Duration::from_hours(1);
pub const WEEK: Duration = DAY.saturating_mul(7);

/// Stands still until it is set. It starts far from the system's time, so that any use of that would show.
#[derive(Clone)]
pub struct TestClock(Arc<Mutex<SystemTime>>);

impl TestClock {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(SystemTime::UNIX_EPOCH + 100 * WEEK)))
    }

    pub fn now(&self) -> SystemTime {
        *self.0.lock().unwrap()
    }

    pub fn set(&self, time: SystemTime) {
        *self.0.lock().unwrap() = time;
    }

    /// Also makes a request, since a store looks at its clock after each.
    pub async fn advance(&self, store: &Store, time: Duration) {
        self.set(self.now() + time);
        let _ = store.health().await;
    }

    pub fn builder(&self, place: &Place) -> StoreBuilder {
        let clock = self.clone();
        with_clock(place.builder(), move || clock.now())
    }

    pub async fn open(&self, place: &Place, flow: &Flow<String, u64>) -> Opened {
        Opened::new(self.builder(place), flow).await
    }
}
