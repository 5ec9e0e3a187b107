//! What the admin API and the dashboard share to find stored runs and to act on them.

mod filter;
mod time;

use std::collections::HashMap;
use std::sync::Arc;

use stepweave::{Report, RunId, Status};
use stepweave_durable::{Acted, Action, ActionKind, Page, Query, RunStatus, Store, StoreError};

pub use self::filter::{FilterError, RunFilter};
pub use self::time::{InvalidTime, parse_time, writable_time};
use crate::state::ServerState;

/// The page of runs that follows the cursor `after`, and how many runs match on all pages.
pub async fn list(store: &Store, query: Query, after: Option<&str>) -> Result<(Page, u64), StoreError> {
    let page = match after {
        Some(cursor) => store.list(query.clone().after(cursor)).await?,
        None => store.list(query.clone()).await?,
    };
    // A page that has every match needs no counting. Temporal allows only a few queries a second.
    let is_only_page = after.is_none() && page.next.is_none();
    let count = if is_only_page { page.runs.len() as u64 } else { store.count(query).await? };
    Ok((page, count))
}

/// Takes an action on a run. With the `revision` of a preview, it is refused if the run has moved on since.
pub async fn act(
    state: &ServerState,
    id: RunId,
    action: &Action,
    revision: Option<&str>,
) -> Result<Acted, StoreError> {
    let stuck = StuckReports::before(state, action);
    let result = match revision {
        Some(revision) => state.store.act_as_previewed(id, action, revision).await,
        None => state.store.act(id, action).await,
    };
    stuck.forget_if_moved_on(state, id, &result);
    result
}

/// Takes an action on each of these runs, which come with the revisions of their previews.
pub async fn act_on_each(
    state: &ServerState,
    runs: Vec<(RunId, String)>,
    action: &Action,
) -> Vec<(RunId, Result<Acted, StoreError>)> {
    let stuck = StuckReports::before(state, action);
    let results = state.store.act_on_each(runs, action).await;
    for (id, result) in &results {
        stuck.forget_if_moved_on(state, *id, result);
    }
    results
}

/// The recent reports of stuck runs. They are looked up before an action, since a retried run may end and replace its
/// report at any moment.
struct StuckReports(HashMap<RunId, Arc<Report>>);

impl StuckReports {
    fn before(state: &ServerState, action: &Action) -> Self {
        if matches!(action.kind(), ActionKind::Cancel | ActionKind::Signal) {
            return Self(HashMap::new());
        }
        let stuck = state.activity.recent(None).into_iter().filter(|report| report.status == Status::Stuck);
        Self(stuck.map(|report| (report.run_id, report)).collect())
    }

    fn forget_if_moved_on(&self, state: &ServerState, id: RunId, result: &Result<Acted, StoreError>) {
        if let (Some(report), Ok(acted)) = (self.0.get(&id), result)
            && acted.status != RunStatus::Stuck
        {
            state.activity.forget_stuck(report);
        }
    }
}
