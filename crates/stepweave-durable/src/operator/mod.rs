//! What operators see of a run and do to it, in the same way on every backend.
//!
//! An action is decided in three steps. A [`view`] says how the run is. A [`plan`] refuses the action, or says what it will
//! do. The backend then makes the change only if the plan's [guard](crate::backend::Guard) still holds, and otherwise all
//! three are done again. So what is done is always what was decided, although nothing is locked in between.

mod inspect;
mod plan;
mod resolve;
mod selection;
mod view;

use stepweave::RunId;

use self::plan::Plan;
use crate::action::{Acted, Action, ActionKind, Preview};
use crate::delivery::prepare_signal;
use crate::error::{StoreError, errors};
use crate::inspection::Inspection;
use crate::program::SignalValue;
use crate::store::Store;

/// How often an action is planned anew for a run that others keep acting on.
const MAX_PLANS: usize = 100;

impl Store {
    /// Returns a run with its progress, and with its report so far if it has not ended. Looking changes nothing, and
    /// does not wake a waiting run.
    ///
    /// # Errors
    ///
    /// If there is no such run.
    pub async fn inspect(&self, id: RunId) -> Result<Inspection, StoreError> {
        let view = self.view(id).await?;
        let possible_actions = plan::possible_actions(&view);
        Ok(Inspection {
            run: view.run,
            progress: view.progress,
            incomplete: view.incomplete,
            possible_actions,
        })
    }

    /// Says what an action would do to a run as it is now, and changes nothing.
    ///
    /// # Errors
    ///
    /// If [`act`](Self::act) would refuse the action, with the same reason.
    pub async fn preview(&self, id: RunId, action: &Action) -> Result<Preview, StoreError> {
        Ok(self.plan(id, action).await?.preview)
    }

    /// Takes an action, records it on the run, and returns once both are on disk.
    ///
    /// # Errors
    ///
    /// If there is no such run, or the action cannot apply, as when a run that is not stuck is retried, or one that is past
    /// its point of no return is cancelled. A signal is refused as by [`signal_json`](Self::signal_json). Nothing has changed then.
    pub async fn act(&self, id: RunId, action: &Action) -> Result<Acted, StoreError> {
        self.plan_and_act(id, action, None).await
    }

    /// Like [`act`](Self::act), for an action that was shown to someone with this [revision](Preview::revision).
    ///
    /// # Errors
    ///
    /// As [`act`](Self::act), and if the run has moved on since that preview.
    pub async fn act_as_previewed(
        &self,
        id: RunId,
        action: &Action,
        revision: &str,
    ) -> Result<Acted, StoreError> {
        self.plan_and_act(id, action, Some(revision)).await
    }

    async fn plan_and_act(
        &self,
        id: RunId,
        action: &Action,
        revision: Option<&str>,
    ) -> Result<Acted, StoreError> {
        let mut first_try = None;
        for _ in 0..MAX_PLANS {
            let Plan { preview, change, status_after, present_try, .. } = self.plan(id, action).await?;
            if revision.is_some_and(|revision| revision != preview.revision) {
                return Err(errors::wrong_status(format!("run {id} has moved on since the preview")));
            }
            // Otherwise two operators who retry a run at once could send its payment twice more.
            if *first_try.get_or_insert(present_try) != present_try {
                return Err(errors::wrong_status(format!(
                    "run {id} has just been set going by someone else"
                )));
            }
            if self.backend.act(id, change).await? {
                log_action(id, action.kind());
                return Ok(Acted { effects: preview.effects, status: status_after });
            }
        }
        Err(errors::wrong_status(format!("run {id} keeps changing; try again")))
    }

    async fn plan(&self, id: RunId, action: &Action) -> Result<Plan, StoreError> {
        match action {
            Action::Retry => plan::retry(&self.view(id).await?),
            Action::Cancel => plan::cancel(&self.view(id).await?),
            Action::Discard => plan::discard(&self.view(id).await?),
            Action::Signal { name, json } => {
                let value = SignalValue { json, typed: None };
                let (_, signal) =
                    prepare_signal(&*self.backend, &self.programs, id.into(), name, value).await?;
                let verdict = self.backend.check_signal(id, signal.clone()).await?;
                Ok(plan::signal(&self.view(id).await?, signal, verdict))
            }
            Action::Resolve { step, resolution } => self.plan_resolution(id, step, resolution).await,
        }
    }
}

/// A discard leaves effects behind for good, so it is a warning.
fn log_action(id: RunId, kind: ActionKind) {
    if kind == ActionKind::Discard {
        tracing::warn!(target: "stepweave::store", run_id = %id, "a stuck run was discarded");
    } else {
        tracing::info!(target: "stepweave::store", run_id = %id, action = kind.as_str(), "an operator acted on a run");
    }
}
