//! Acts on many runs. They are chosen once and shown, and only those very runs are then acted on.

use std::collections::HashSet;

use futures_util::{StreamExt, stream};
use stepweave::RunId;

use crate::action::{Acted, Action, Selection};
use crate::error::{StoreError, StoreErrorKind};
use crate::query::Query;
use crate::status::RunStatus;
use crate::store::Store;

const MAX_SELECTED: usize = 10_000;
const PAGE: usize = 1000;
/// How many runs are dealt with at once, so that their changes share commits.
const CONCURRENCY: usize = 64;

impl Store {
    /// Finds the runs that match a query now, and previews a retry, a cancellation or a discard of each. It changes nothing.
    ///
    /// A query with no status matches only the statuses that the action can apply to. Its limit is ignored: a selection
    /// holds up to 10,000 runs.
    ///
    /// # Errors
    ///
    /// If the action is of another kind, the query cannot be used, or the store cannot be read.
    pub async fn select(&self, query: Query, action: &Action) -> Result<Selection, StoreError> {
        let applies_to = match action {
            Action::Retry | Action::Discard => vec![RunStatus::Stuck],
            Action::Cancel => vec![RunStatus::Queued, RunStatus::Running, RunStatus::Waiting],
            Action::Signal { .. } | Action::Resolve { .. } => {
                return Err(StoreError::invalid(format!("`{}` is for one run at a time", action.kind())));
            }
        };
        let wanted = query.0.status;
        let mut ids = self.matching_runs(query, wanted.map_or(applies_to, |status| vec![status])).await?;
        let mut selection =
            Selection { runs: Vec::new(), refused: Vec::new(), has_more: ids.len() > MAX_SELECTED };
        ids.truncate(MAX_SELECTED);
        let plan = |id| async move { (id, self.plan(id, action).await) };
        let mut plans = stream::iter(ids).map(plan).buffered(CONCURRENCY);
        while let Some((id, plan)) = plans.next().await {
            match plan {
                // A listing may lag.
                Ok(plan) if wanted.is_some_and(|status| status != plan.status_before) => {}
                Ok(plan) => selection.runs.push((id, plan.preview)),
                Err(error)
                    if matches!(error.kind(), StoreErrorKind::Unavailable | StoreErrorKind::ShutDown) =>
                {
                    return Err(error);
                }
                Err(refusal) => selection.refused.push((id, refusal)),
            }
        }
        Ok(selection)
    }

    /// Takes an action on each of these runs, [as previewed](Self::act_as_previewed), and says in their order what came of it.
    /// One that is refused does not keep the others from being done.
    pub async fn act_on_each(
        &self,
        runs: Vec<(RunId, String)>,
        action: &Action,
    ) -> Vec<(RunId, Result<Acted, StoreError>)> {
        let act = |(id, revision): (RunId, String)| async move {
            (id, self.act_as_previewed(id, action, &revision).await)
        };
        stream::iter(runs).map(act).buffered(CONCURRENCY).collect().await
    }

    /// Stops once it has more runs than a selection holds.
    async fn matching_runs(&self, query: Query, statuses: Vec<RunStatus>) -> Result<Vec<RunId>, StoreError> {
        let mut ids = Vec::new();
        // A run may go from one status to the next between two listings.
        let mut seen = HashSet::new();
        for status in statuses {
            let mut next = Some(query.clone().status(status).limit(PAGE));
            while let Some(query) = next.take().filter(|_| ids.len() <= MAX_SELECTED) {
                let page = self.list(query.clone()).await?;
                ids.extend(page.runs.iter().map(|run| run.id).filter(|&id| seen.insert(id)));
                next = page.next.map(|cursor| query.after(cursor));
            }
        }
        Ok(ids)
    }
}
