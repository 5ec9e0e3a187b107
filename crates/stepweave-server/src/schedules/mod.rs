//! Runs the flows that have a `schedule`: one task for each, which follows the catalog through its reloads.
//!
//! A tick's run is an ordinary stored run, whose key is the tick. All else that must outlast a restart is in one record
//! of the store for each schedule. Servers that share a store all run every schedule, and none is the leader.

mod meters;
mod record;
mod scheduler;
mod state;
mod status;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::SystemTime;

use stepweave_durable::unstable::host::now;
use stepweave_durable::{Store, StoreError};
use tokio::task::{AbortHandle, JoinSet};

use self::record::Versioned;
use self::scheduler::{RETRY_INTERVAL, Scheduler, read_state};
pub use self::state::TickOutcome;
pub use self::status::{ScheduleStatus, status_of, statuses};
use crate::state::ServerState;

/// The name of the record that lists the flows with a schedule.
const INDEX: &str = "schedules";

/// The schedules that are running. Dropping it stops them.
pub struct Schedules {
    server: Arc<ServerState>,
    tasks: JoinSet<()>,
    by_flow: BTreeMap<String, RunningSchedule>,
}

struct RunningSchedule {
    identity: String,
    task: AbortHandle,
}

impl Schedules {
    pub fn start(server: Arc<ServerState>) -> Self {
        let started_at = now(&server.store);
        let mut schedules = Self { server, tasks: JoinSet::new(), by_flow: BTreeMap::new() };
        schedules.match_catalog(started_at);
        schedules
    }

    pub async fn follow_reloads(mut self) {
        loop {
            let flows = self.by_flow.keys().cloned().collect();
            // The schedulers log the store's errors, and a server that has none is not affected by them.
            let is_done = retire_removed(&self.server.store, flows).await.unwrap_or(false);
            tokio::select! {
                () = self.server.catalog.reloaded() => self.match_catalog(now(&self.server.store)),
                () = tokio::time::sleep(RETRY_INTERVAL), if !is_done => {}
            }
        }
    }

    /// Starts and stops schedulers. One whose schedule has not changed goes on, whatever else changed in its file.
    fn match_catalog(&mut self, loaded_at: SystemTime) {
        let catalog = self.server.catalog.current();
        let mut before = std::mem::take(&mut self.by_flow);
        for file in catalog.flows() {
            let Some(schedule) = file.schedule.clone() else { continue };
            let flow = file.flow.name().to_owned();
            let identity = schedule.identity();
            let is_unchanged = before.get(&flow).is_some_and(|running| running.identity == identity);
            let running = if is_unchanged && let Some(running) = before.remove(&flow) {
                running
            } else {
                let scheduler =
                    Scheduler { server: Arc::clone(&self.server), flow: flow.clone(), schedule, loaded_at };
                RunningSchedule { identity, task: self.tasks.spawn(scheduler.run()) }
            };
            self.by_flow.insert(flow, running);
        }
        for (flow, replaced) in before {
            replaced.task.abort();
            if !self.by_flow.contains_key(&flow) {
                meters::set_times(&flow, None, None);
            }
        }
        while self.tasks.try_join_next().is_some() {}
    }
}

/// Retires each schedule that the store knows and that is not among `flows`. Otherwise one that was taken out for a
/// month would make up for that month when it came back. Returns false if another server changed a record first.
async fn retire_removed(store: &Store, flows: BTreeSet<String>) -> Result<bool, StoreError> {
    let mut index = Versioned::<BTreeSet<String>>::read(store, INDEX.into()).await?;
    for flow in index.value.difference(&flows) {
        let mut stored = read_state(store, flow).await?;
        let mut state = stored.value.clone();
        state.retire();
        if !stored.replace(store, state).await? {
            return Ok(false);
        }
    }
    index.replace(store, flows).await
}
