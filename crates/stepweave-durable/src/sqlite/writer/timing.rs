//! Says when the writer must wake, and when it must commit.

use std::time::{Duration, Instant};

use super::Writer;
use crate::sqlite::columns::from_micros;

/// Wake times are on the wall clock, and the thread sleeps on the monotonic one. The two part when the clock is set or the
/// machine is suspended. So while a run has a timer, the thread reads the wall clock this often, without touching the file.
const CLOCK_CHECK_INTERVAL: Duration = Duration::from_secs(5);

impl Writer {
    /// When the writer has work to do even if no request arrives.
    pub(super) fn next_wake(&self) -> Instant {
        if let Some(failure) = &self.failure {
            return failure.retry_at;
        }
        let timer = self.time_to_next_run().map(|time| Instant::now() + time.min(CLOCK_CHECK_INTERVAL));
        let sample = self.lateness.next_sample(&self.queues);
        let heartbeats = [self.uptime.next_heartbeat(), self.suspects.next_wake()];
        let times = [timer, sample, self.db.wal_due_at()].into_iter().chain(heartbeats);
        times.flatten().fold(self.sweeper.due_at, Instant::min)
    }

    /// How long it is until a parked run is due that could start.
    fn time_to_next_run(&self) -> Option<Duration> {
        let wake_at = self.queues.next_wake(self.config.in_flight).filter(|_| self.may_start_runs())?;
        Some(from_micros(wake_at).duration_since(self.clock.now()).unwrap_or_default())
    }

    pub(super) fn is_commit_due(&self) -> bool {
        match &self.failure {
            Some(failure) => failure.retry_at <= Instant::now(),
            None => {
                self.has_pending_writes()
                    || self.sweeper.is_due()
                    || self.time_to_next_run() == Some(Duration::ZERO)
            }
        }
    }
}
