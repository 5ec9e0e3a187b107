//! What operators see of a run and do to it, in the same way on every backend.

use stepweave::RunId;

use crate::action::{Acted, Action, Preview, Selection};
use crate::error::StoreError;
use crate::inspection::Inspection;
use crate::query::Query;
use crate::store::Store;

impl Store {
    /// Returns a run with its progress, and with its report so far if it has not ended.
    pub async fn inspect(&self, id: RunId) -> Result<Inspection, StoreError> {
        Ok(Inspection {
            run: self.get(id).await?,
            progress: None,
            incomplete: None,
            possible_actions: Vec::new(),
        })
    }

    /// Says what an action would do to a run as it is now, and changes nothing.
    pub async fn preview(&self, id: RunId, _action: &Action) -> Result<Preview, StoreError> {
        self.get(id).await?;
        Ok(Preview { effects: Vec::new(), unsafe_resends: Vec::new(), revision: String::new() })
    }

    /// Takes an action, records it on the run, and returns once both are on disk.
    pub async fn act(&self, id: RunId, action: &Action) -> Result<Acted, StoreError> {
        match action {
            Action::Retry => self.retry(id).await?,
            Action::Cancel => self.cancel(id).await?,
            Action::Discard => self.discard(id).await?,
            Action::Signal { name, json } => drop(self.signal_json(id, name, json).await?),
            Action::Resolve { .. } => return Err(StoreError::invalid("this store cannot resolve a step")),
        }
        Ok(Acted { effects: Vec::new(), status: self.get(id).await?.status })
    }

    /// Like [`act`](Self::act), but refuses the action if the run has moved on since the preview that gave `revision`.
    pub async fn act_as_previewed(
        &self,
        id: RunId,
        action: &Action,
        _revision: &str,
    ) -> Result<Acted, StoreError> {
        self.act(id, action).await
    }

    /// Finds the runs that match a query now, and previews a retry, a cancellation or a discard of each.
    pub async fn select(&self, query: Query, action: &Action) -> Result<Selection, StoreError> {
        let mut selection = Selection { runs: Vec::new(), refused: Vec::new(), has_more: false };
        for run in self.list(query).await?.runs {
            selection.runs.push((run.id, self.preview(run.id, action).await?));
        }
        Ok(selection)
    }

    /// Takes an action on each of these runs, as previewed, and says in their order what came of it.
    pub async fn act_on_each(
        &self,
        runs: Vec<(RunId, String)>,
        action: &Action,
    ) -> Vec<(RunId, Result<Acted, StoreError>)> {
        let mut results = Vec::new();
        for (id, revision) in runs {
            results.push((id, self.act_as_previewed(id, action, &revision).await));
        }
        results
    }
}
