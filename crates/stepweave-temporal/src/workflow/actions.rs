//! Judges, takes and records an operator's actions.
//!
//! An action is an update, so one that is rejected changes nothing. The records are in the workflow's memo, where they can
//! be read after it has closed.

use stepweave_durable::ActionRecord;
use stepweave_durable::unstable::actions::{actions_taken, record_action};
use temporalio_common::Memo;
use temporalio_sdk::{MemoValue, SyncWorkflowContext, WorkflowContextView};

use super::history_budget::HistorySize;
use super::{MAX_UPDATES, MAX_UPDATES_FOR_SIGNALS, Restore, StoredRunWorkflow};
use crate::format::{self, ACTIONS_MEMO, ActionRejection, Change, Decision, SentAction, size_of, time_of};

/// An action adds a workflow task, its update and a memo to the history.
const EVENTS_OF_ACTION: usize = 6;

pub fn records(memo: &Memo) -> Vec<ActionRecord> {
    format::read(memo.raw_value(ACTIONS_MEMO)).unwrap_or_default()
}

impl StoredRunWorkflow {
    pub(super) fn judge_action(
        &self,
        view: &WorkflowContextView,
        SentAction { change, guard, .. }: &SentAction,
    ) -> Result<(), ActionRejection> {
        if guard.is_some_and(|guard| guard.actions_taken != actions_taken(&records(&view.memo()))) {
            return Err(ActionRejection::Outdated);
        }
        match change {
            Change::Cancel if guard.is_some() && self.may_cancel_stuck() => {
                self.judge_decision(Decision::Retry)
            }
            Change::Cancel => self.judge_cancel(view, guard.is_some()),
            Change::Signal(signal) => {
                self.judge_signal(view, &signal.outline()).map_err(ActionRejection::Signal)
            }
            Change::Discard => self.judge_decision(Decision::Discard),
            Change::Retry { .. } | Change::Resolve(_) => {
                self.judge_decision(Decision::Retry)?;
                // A run that stays stuck must keep room for the retry, and for a discard after that.
                let actions = if matches!(change, Change::Resolve(_)) { 2 } else { 1 };
                let needed =
                    HistorySize { events: actions * EVENTS_OF_ACTION, bytes: size_of(&change.resolution()) };
                let fits =
                    self.updates + (actions as u32) < MAX_UPDATES && !needed.reaches(self.room_when_stuck);
                if fits || change.resolution().is_none() { Ok(()) } else { Err(ActionRejection::HistoryFull) }
            }
        }
    }

    /// A run that was set aside can be cancelled, if that keeps it from the action which kills processes. It then goes on
    /// as at a retry, with the cancellation first.
    pub(super) fn may_cancel_stuck(&self) -> bool {
        self.is_stuck && self.culprit.is_some() && !self.ignores_cancel
    }

    fn judge_cancel(&self, view: &WorkflowContextView, is_guarded: bool) -> Result<(), ActionRejection> {
        let has_ended = self.is_stuck || self.decision == Some(Decision::Discard);
        if is_guarded && self.is_restoring(view) {
            Err(ActionRejection::Restoring)
        } else if is_guarded && (has_ended || self.ignores_cancel) {
            Err(ActionRejection::Outdated)
        } else if has_ended {
            Err(ActionRejection::NothingToCancel)
        } else if self.updates >= MAX_UPDATES_FOR_SIGNALS {
            Err(ActionRejection::HistoryFull)
        } else {
            Ok(())
        }
    }

    pub(super) fn judge_decision(&self, decision: Decision) -> Result<(), ActionRejection> {
        if !self.is_stuck {
            Err(ActionRejection::NotStuck)
        } else if decision == Decision::Retry && self.restore == Restore::Failed {
            Err(ActionRejection::JournalLost)
        } else if decision == Decision::Retry && (!self.can_be_retried || self.updates + 1 >= MAX_UPDATES) {
            Err(ActionRejection::HistoryFull)
        } else {
            Ok(())
        }
    }

    pub(super) fn take_action(&mut self, ctx: &SyncWorkflowContext<Self>, action: SentAction) {
        let mut records = records(&ctx.memo());
        record_action(&mut records, action.record, ctx.workflow_time().unwrap_or(time_of(0)));
        let bytes = size_of(&(&records, action.change.resolution()));
        self.uncounted_bytes += bytes;
        self.room_when_stuck = self.room_when_stuck.less(HistorySize { events: EVENTS_OF_ACTION, bytes });
        ctx.upsert_memo([(ACTIONS_MEMO, Some(MemoValue::new(records)))]).expect("a record is plain data");
        match action.change {
            Change::Cancel => {
                if self.may_cancel_stuck() {
                    self.take_decision(Decision::Retry);
                }
                self.cancel_requested = true;
            }
            Change::Signal(signal) => self.inbox.add(signal),
            Change::Resolve(resolution) => self.journal.push(resolution),
            Change::Retry { resolution } => {
                self.journal.extend(resolution);
                self.take_decision(Decision::Retry);
            }
            Change::Discard => self.take_decision(Decision::Discard),
        }
    }

    pub(super) fn take_decision(&mut self, decision: Decision) {
        self.decision = Some(decision);
        self.is_stuck = false;
        self.cancel_requested = false;
        self.ignores_cancel = false;
        self.inbox.reopen();
    }
}
