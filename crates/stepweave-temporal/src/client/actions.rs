//! Sends an operator's action to a run's workflow, which judges it, takes it and records it.

use stepweave::unstable::journal::{Entry, clip};
use stepweave_durable::unstable::actions::{NewAction, RunChange, actions_taken};
use stepweave_durable::unstable::backend::RESUMABLE_STATUSES;
use stepweave_durable::unstable::backend::errors::{invalid, not_stuck, wrong_status};
use stepweave_durable::{RunStatus, StoreError};
use tokio::time::Instant;

use super::runs::CONTINUATION_TIMEOUT;
use super::workflow::{Updated, read_rejection};
use super::{RunExecution, TemporalClient, signals};
use crate::format::{ActionRejection, Change, LONGEST_LABEL, SentAction, SignalRejection, check_size};
use crate::seal::Keyring;

impl TemporalClient {
    /// Returns false, and changes nothing, if the action's guard does not hold.
    pub async fn act(
        &self,
        mut run: RunExecution,
        action: NewAction,
        keyring: &Keyring,
    ) -> Result<bool, StoreError> {
        let id = run.memo.id;
        let action = seal(&run, action, keyring)?;
        let give_up_at = Instant::now() + CONTINUATION_TIMEOUT;
        let reason = loop {
            let Some(rejection) = self.offer_action(&run, &action).await? else { return Ok(true) };
            match (rejection, &action.change) {
                (ActionRejection::Restoring | ActionRejection::Signal(SignalRejection::Restoring), _) => {}
                (ActionRejection::Outdated, _) => return Ok(false),
                (ActionRejection::NothingToCancel, _) => return Ok(true),
                (ActionRejection::Signal(rejection), Change::Signal(signal)) => {
                    return signals::verdict(id, signal, rejection, keyring).map(|_repeat| true);
                }
                (ActionRejection::NotStuck | ActionRejection::Signal(_), _) => return Err(not_stuck(id)),
                // A run must be cancellable even if that cannot be recorded.
                (ActionRejection::HistoryFull, Change::Cancel) if run.memo.status != RunStatus::Stuck => {
                    if self.notify(run.execution, "cancel").await? {
                        return Ok(true);
                    }
                }
                (ActionRejection::HistoryFull, Change::Cancel | Change::Retry { resolution: None }) => {
                    break "has no room left in its history for a retry; it can only be discarded";
                }
                (ActionRejection::HistoryFull, _) => break "has no room left in its history for a resolution",
                (ActionRejection::JournalLost, _) => break "has lost its journal; it can only be discarded",
            }
            run = self.find_again(id, give_up_at).await?;
        };
        Err(wrong_status(format!("run {id} {reason}")))
    }

    /// Offers an action to one execution of a run.
    async fn offer_action(
        &self,
        run: &RunExecution,
        action: &SentAction,
    ) -> Result<Option<ActionRejection>, StoreError> {
        if RESUMABLE_STATUSES.contains(&run.memo.status) {
            return match self.update(run.execution.clone(), "act", action).await? {
                Updated::Accepted => Ok(None),
                Updated::Rejected(message) => read_rejection(message).map(Some),
                Updated::Closed => Ok(Some(ActionRejection::Restoring)),
            };
        }
        Ok(Some(match (&action.change, action.guard) {
            (_, Some(guard)) if guard.actions_taken != actions_taken(&run.actions) => {
                ActionRejection::Outdated
            }
            (Change::Cancel, Some(_)) => ActionRejection::Outdated,
            (Change::Cancel, None) => ActionRejection::NothingToCancel,
            (Change::Signal(signal), _) => {
                ActionRejection::Signal(self.rejection_by_closed(run, signal).await?)
            }
            (Change::Retry { .. } | Change::Resolve(_) | Change::Discard, _) => ActionRejection::NotStuck,
        }))
    }
}

/// Checks an action against Temporal's limits, and encrypts it if its run is encrypted.
fn seal(run: &RunExecution, action: NewAction, keyring: &Keyring) -> Result<SentAction, StoreError> {
    let NewAction { change, mut record, guard } = action;
    let seal_entry = |mut entry: Entry| {
        for text in entry.texts_mut() {
            check_size(text).map_err(|too_large| invalid(format!("the step's value {too_large}")))?;
        }
        run.seal(entry.texts_mut(), keyring)?;
        Ok::<_, StoreError>(entry)
    };
    let change = match change {
        RunChange::Cancel => Change::Cancel,
        RunChange::Retry { resolution: None, resends: false } => {
            return Err(invalid("on Temporal, a retry sends every failed step again"));
        }
        RunChange::Retry { resolution, .. } => {
            Change::Retry { resolution: resolution.map(seal_entry).transpose()? }
        }
        RunChange::Resolve(resolution) => Change::Resolve(seal_entry(resolution)?),
        RunChange::Discard => Change::Discard,
        RunChange::Signal(signal) => Change::Signal(signals::seal(run, signal, keyring)?),
    };
    if let Some(target) = &mut record.target {
        clip(target, LONGEST_LABEL);
    }
    Ok(SentAction { change, record, guard })
}
