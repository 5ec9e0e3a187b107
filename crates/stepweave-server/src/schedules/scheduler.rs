//! Starts the runs of one flow's schedule. It does the waiting and the I/O, and [`ScheduleState`] decides.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use stepweave::RunId;
use stepweave_durable::unstable::host::{now, submit_tick};
use stepweave_durable::{RunStatus, Store, StoreError, StoreErrorKind};
use stepweave_file::unstable::serving::Schedule;
use stepweave_file::unstable::stored::Tick;
use tokio::time::sleep;

use super::meters;
use super::record::Versioned;
use super::state::{DroppedTicks, ScheduleState, TickOutcome};
use crate::state::ServerState;

pub const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// Timers do not notice when the wall clock is set or the machine sleeps, so the clock is read at least this often.
const CLOCK_INTERVAL: Duration = Duration::from_secs(1);

pub struct Scheduler {
    pub server: Arc<ServerState>,
    pub flow: String,
    pub schedule: Schedule,
    pub loaded_at: SystemTime,
}

pub async fn read_state(store: &Store, flow: &str) -> Result<Versioned<ScheduleState>, StoreError> {
    Versioned::read(store, format!("schedule/{flow}")).await
}

impl Scheduler {
    pub async fn run(self) {
        meters::register(&self.flow, self.schedule.timing.next_after(self.loaded_at));
        let mut is_failing = false;
        loop {
            match self.start_due_runs().await {
                Ok(state) => {
                    is_failing = false;
                    if let Some(state) = state {
                        meters::set_times(&self.flow, state.next_tick(&self.schedule), state.last_success());
                        self.wait_for_work(&state).await;
                    }
                }
                Err(error) => {
                    if !std::mem::replace(&mut is_failing, true) {
                        let message = "a schedule cannot start its runs, and goes on trying";
                        tracing::error!(target: "stepweave::schedule", flow = self.flow, error = error.to_string(), "{message}");
                    }
                    sleep(RETRY_INTERVAL).await;
                }
            }
        }
    }

    /// Returns the state as it is stored afterwards, or `None` if another server changed it first.
    async fn start_due_runs(&self) -> Result<Option<ScheduleState>, StoreError> {
        let store = &self.server.store;
        let mut stored = read_state(store, &self.flow).await?;
        let mut state = stored.value.clone();
        self.record_ended_runs(&mut state).await?;
        let dropped = state.handle_ticks(&self.schedule, self.loaded_at, now(store));
        state.begin_next(self.schedule.overlap);
        if !stored.replace(store, state).await? {
            return Ok(None);
        }
        self.report(&dropped);
        while let Some(tick) = stored.value.starting() {
            let id = self.submit(tick).await?;
            let mut state = stored.value.clone();
            state.record_start(id);
            state.begin_next(self.schedule.overlap);
            if !stored.replace(store, state).await? {
                return Ok(None);
            }
            self.count(if id.is_some() { TickOutcome::Started } else { TickOutcome::Missed }, 1);
        }
        Ok(Some(stored.value))
    }

    /// A stuck run has ended, so it holds up no later tick. A degraded run is no success: it left some work undone,
    /// which the next run must cover.
    async fn record_ended_runs(&self, state: &mut ScheduleState) -> Result<(), StoreError> {
        for id in state.open_runs() {
            match self.server.store.get(id).await.map(|run| run.status) {
                Ok(status) if status.has_ended() => state.record_end(id, status == RunStatus::Succeeded),
                Ok(_) => {}
                Err(error) if matches!(error.kind(), StoreErrorKind::NotFound | StoreErrorKind::Damaged) => {
                    state.record_end(id, false);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Returns `None` if the run can never be submitted.
    async fn submit(&self, tick: Tick) -> Result<Option<RunId>, StoreError> {
        let catalog = self.server.catalog.current();
        // If a reload has just removed the schedule, this task is about to be stopped.
        let Some(file) = catalog.named(&self.flow) else { return Ok(None) };
        let Some(schedule) = &file.schedule else { return Ok(None) };
        match submit_tick(&self.server.store, &file.flow, &schedule.input, tick).await {
            Err(error) if error.kind() == StoreErrorKind::Invalid => {
                let message = "the store refuses a tick's run";
                tracing::error!(target: "stepweave::schedule", flow = self.flow, error = error.to_string(), "{message}");
                Ok(None)
            }
            submitted => submitted.map(Some),
        }
    }

    /// Waits for the next tick, or for the oldest open run to end.
    async fn wait_for_work(&self, state: &ScheduleState) {
        let store = &self.server.store;
        let next_tick = async {
            let Some(tick) = state.next_tick(&self.schedule) else { return std::future::pending().await };
            let mut longest = Duration::MAX;
            // If the time left grows, the clock was set back, which the state has to know.
            while let Ok(left) = tick.duration_since(now(store))
                && !left.is_zero()
                && left <= longest
            {
                longest = left + CLOCK_INTERVAL;
                sleep(left.min(CLOCK_INTERVAL)).await;
            }
        };
        let run_ended = async {
            let Some(&id) = state.open_runs().first() else { return std::future::pending().await };
            if store.wait(id).await.is_err() {
                sleep(RETRY_INTERVAL).await;
            }
        };
        tokio::select! {
            () = next_tick => {}
            () = run_ended => {}
        }
    }

    fn report(&self, dropped: &DroppedTicks) {
        for (outcome, ticks, message) in [
            (
                TickOutcome::Overlapped,
                dropped.overlapped,
                "a tick gets no run, as an earlier run has not ended",
            ),
            (TickOutcome::Missed, dropped.missed, "ticks that no server started on time get no run"),
        ] {
            if ticks > 0 {
                tracing::warn!(target: "stepweave::schedule", flow = self.flow, ticks, "{message}");
                self.count(outcome, ticks);
            }
        }
    }

    fn count(&self, outcome: TickOutcome, ticks: usize) {
        meters::count_ticks(&self.flow, outcome, ticks, now(&self.server.store));
    }
}
