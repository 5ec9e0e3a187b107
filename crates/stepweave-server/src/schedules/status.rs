//! What operators are shown of a schedule. It is read from the store, so every server that shares one says the same.

use std::time::SystemTime;

use futures_util::future::try_join_all;
use stepweave::RunId;
use stepweave_durable::unstable::host::now;
use stepweave_durable::{RunStatus, Store, StoreError, StoreErrorKind};
use stepweave_file::unstable::serving::{Schedule, ServedFile};

use super::scheduler::read_state;
use super::state::TickOutcome;
use crate::state::ServerState;

pub struct ScheduleStatus {
    pub flow: String,
    pub schedule: Schedule,
    /// `None` if the pattern never matches again.
    pub next_tick: Option<SystemTime>,
    pub last_tick: Option<(SystemTime, TickOutcome)>,
    /// The latest tick that got a run.
    pub last_run: Option<TickRun>,
    /// The latest tick whose run succeeded with no degraded step.
    pub last_success: Option<SystemTime>,
    /// How many ticks wait for an earlier run to end.
    pub queued: usize,
}

pub struct TickRun {
    pub tick: SystemTime,
    pub id: RunId,
    /// `None` if the run has expired, or cannot be read.
    pub status: Option<RunStatus>,
}

/// Returns `None` if the file has no schedule.
pub async fn status_of(store: &Store, file: &ServedFile) -> Result<Option<ScheduleStatus>, StoreError> {
    let Some(schedule) = file.schedule.clone() else { return Ok(None) };
    let flow = file.flow.name().to_owned();
    let state = read_state(store, &flow).await?.value;
    let last_run = match state.last_run() {
        Some((tick, id)) => Some(TickRun { tick, id, status: run_status(store, id).await? }),
        None => None,
    };
    Ok(Some(ScheduleStatus {
        flow,
        next_tick: schedule.timing.next_after(now(store)),
        schedule,
        last_tick: state.last_tick(),
        last_run,
        last_success: state.last_success(),
        queued: state.queued(),
    }))
}

/// The status of each schedule that is being served.
pub async fn statuses(server: &ServerState) -> Result<Vec<ScheduleStatus>, StoreError> {
    let catalog = server.catalog.current();
    let all = try_join_all(catalog.flows().iter().map(|file| status_of(&server.store, file))).await?;
    Ok(all.into_iter().flatten().collect())
}

async fn run_status(store: &Store, id: RunId) -> Result<Option<RunStatus>, StoreError> {
    match store.get(id).await {
        Ok(run) => Ok(Some(run.status)),
        Err(error) if matches!(error.kind(), StoreErrorKind::NotFound | StoreErrorKind::Damaged) => Ok(None),
        Err(error) => Err(error),
    }
}
