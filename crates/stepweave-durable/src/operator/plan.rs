//! Decides whether an action applies to a run, and says in words what it will do.

use std::collections::BTreeSet;

use sha2::{Digest, Sha256};
use stepweave::unstable::journal::progress_in_report;
use stepweave::unstable::progress::AffectedSteps;
use stepweave::{Doubt, RunId, RunProgress, StepProgress, StepState};

use super::view::View;
use crate::action::{ActionKind, ActionRecord, Preview};
use crate::backend::{NewAction, RunChange};
use crate::error::{StoreError, errors};
use crate::signal::{NewSignal, Verdict};
use crate::status::RunStatus;

/// How many writes in doubt a sentence names.
const MAX_NAMED: usize = 20;

/// An action that applies to a run as it was seen.
pub(super) struct Plan {
    pub preview: Preview,
    pub change: NewAction,
    pub status_before: RunStatus,
    pub status_after: RunStatus,
    /// The number of the action that last set the run going, or 0.
    pub present_try: u32,
}

impl Plan {
    /// `case` tells apart the ways in which one kind of action can apply, so that a preview holds only for its own.
    pub fn new(
        view: &View,
        change: RunChange,
        record: ActionRecord,
        case: &str,
        effects: Vec<String>,
    ) -> Self {
        let last_number = |counts: fn(&&ActionRecord) -> bool| {
            view.run.actions().iter().rev().find(counts).map_or(0, |record| record.number)
        };
        let status_after = match change {
            RunChange::Retry { .. } => RunStatus::Queued,
            RunChange::Discard => RunStatus::Discarded,
            RunChange::Cancel if view.run.status == RunStatus::Stuck => RunStatus::Queued,
            RunChange::Cancel if view.run.started_at.is_none() => RunStatus::Cancelled,
            RunChange::Cancel | RunChange::Resolve(_) | RunChange::Signal(_) => view.run.status,
        };
        // A backend judges a signal by itself, whatever else has been done to the run.
        let guard = (record.kind != ActionKind::Signal).then_some(view.guard);
        let revision =
            format!("{}-{case}-{}", record.kind, last_number(|record| record.kind != ActionKind::Signal));
        Self {
            preview: Preview { effects, unsafe_resends: Vec::new(), revision },
            change: NewAction { change, record, guard },
            status_before: view.run.status,
            status_after,
            present_try: last_number(|record| record.began_try),
        }
    }
}

pub(super) fn possible_actions(view: &View) -> Vec<ActionKind> {
    let is_stuck = view.run.status == RunStatus::Stuck;
    let mut steps = view.progress.iter().flat_map(|progress| &progress.steps);
    let awaits_signal = steps.any(|step| step.signal.is_some())
        || view.run.waiting.as_ref().is_some_and(|waiting| !waiting.signals.is_empty());
    let is_cancelled = view.progress.as_ref().is_some_and(|progress| progress.cancellation.is_some());
    let kinds = [
        (ActionKind::Retry, is_stuck),
        (ActionKind::Cancel, cancel(view).is_ok()),
        (ActionKind::Discard, is_stuck),
        (ActionKind::Signal, awaits_signal && !is_cancelled),
        (ActionKind::Resolve, view.progress.as_ref().is_some_and(|progress| !progress.in_doubt.is_empty())),
    ];
    kinds.into_iter().filter(|&(_, applies)| applies).map(|(kind, _)| kind).collect()
}

pub(super) fn check_stuck(id: RunId, status: RunStatus) -> Result<(), StoreError> {
    match status {
        RunStatus::Stuck => Ok(()),
        status => Err(errors::wrong_status(format!("{}: its status is {status}", errors::not_stuck(id)))),
    }
}

pub(super) fn retry(view: &View) -> Result<Plan, StoreError> {
    check_stuck(view.run.id, view.run.status)?;
    let mut effects = Vec::new();
    let mut unsafe_resends = Vec::new();
    if let (Some(progress), Some(affected)) = (&view.progress, &view.affected) {
        let is_unsafe = |doubt: &&Doubt| doubt.is_resent_by_retry && !doubt.is_repeatable;
        unsafe_resends.extend(progress.in_doubt.iter().filter(is_unsafe).cloned());
        // The doubts that are safe to resend may have crowded the others out. A report marks only those others.
        if unsafe_resends.is_empty()
            && progress.in_doubt_omitted > 0
            && let Some(report) = view.run.report()
        {
            unsafe_resends = progress_in_report(report).0.in_doubt;
        }
        if !unsafe_resends.is_empty() {
            let names = name_doubts(&unsafe_resends, 0);
            effects.push(format!("Sends {names} again, although that may have been applied already."));
        }
        if progress.in_doubt_omitted > 0 {
            effects
                .push(format!("May do so to {} more writes that are in doubt.", progress.in_doubt_omitted));
        }
        if !affected.undos_failed.is_empty() {
            effects.push(format!("Tries again to undo {}.", affected.undos_failed));
        }
        if !affected.undos_owed.is_empty() {
            effects.push(format!("Then undoes {}.", affected.undos_owed));
        }
        if !affected.steps_to_redo.is_empty() {
            effects.push(format!(
                "Runs {} again, with the same idempotency keys, and goes on.",
                affected.steps_to_redo
            ));
        }
    }
    if effects.is_empty() {
        effects.push("Carries the run on from where it stopped.".into());
    }
    let change = RunChange::Retry { resolution: None, resends: true };
    let mut plan = Plan::new(view, change, ActionRecord::new(ActionKind::Retry), "stuck", effects);
    plan.preview.unsafe_resends = unsafe_resends;
    Ok(plan)
}

pub(super) fn discard(view: &View) -> Result<Plan, StoreError> {
    check_stuck(view.run.id, view.run.status)?;
    let mut effects = vec!["Gives the run up for good, and sends nothing.".to_owned()];
    match (&view.progress, &view.affected) {
        (Some(progress), Some(affected)) => {
            for undos in [&affected.undos_failed, &affected.undos_owed] {
                if !undos.is_empty() {
                    effects.push(format!("Leaves {undos} not undone."));
                }
            }
            if !affected.steps_to_redo.is_empty() {
                effects.push(format!(
                    "Leaves {} unfinished, and undoes none of the steps before.",
                    affected.steps_to_redo
                ));
            }
            if !progress.in_doubt.is_empty() {
                effects.push(format!("Leaves the outcome of {} unknown.", name_all_doubts(progress)));
            }
        }
        _ => effects.push("Leaves whatever the run has done so far as it is.".into()),
    }
    Ok(Plan::new(view, RunChange::Discard, ActionRecord::new(ActionKind::Discard), "stuck", effects))
}

pub(super) fn cancel(view: &View) -> Result<Plan, StoreError> {
    let refuse = |reason: &str| Err(errors::wrong_status(format!("run {} {reason}", view.run.id)));
    let progress = view.progress.as_ref();
    let (case, effects) = match (view.run.status, &view.affected) {
        (RunStatus::Stuck, _) => {
            view.may_cancel_set_aside.clone().unwrap_or_else(|| Err(errors::cancelled_stuck(view.run.id)))?;
            ("stuck", vec!["Undoes the run, without running again the step that it stopped at.".to_owned()])
        }
        (status, _) if status.has_ended() => {
            return refuse(&format!("has ended already: its status is {status}"));
        }
        _ if view.run.started_at.is_none() => (
            "queued",
            vec!["Takes the run out of its queue. It has not begun, so there is nothing to undo.".to_owned()],
        ),
        // A commit that was in flight at the first cancellation may have come to a pause since.
        (_, Some(affected))
            if !affected.abortable.is_empty() && !affected.is_ending && !is_aborting(view) =>
        {
            let ends = format!("Ends {}, as failed.", affected.abortable);
            let stuck = "The run is past its point of no return, so nothing is undone, and it is then stuck.";
            ("late", vec![ends, stuck.to_owned()])
        }
        _ if progress.is_some_and(|progress| progress.cancellation.is_some()) => {
            return refuse("is being cancelled already");
        }
        _ if progress.is_some_and(|progress| progress.is_rolling_back) => {
            return refuse("has failed, and is being undone already");
        }
        _ if progress.is_some_and(|progress| progress.is_past_commit) => {
            return refuse("is past its point of no return, and has no wait that a cancellation would end");
        }
        (_, Some(affected)) if affected.is_ending => return refuse("is ending already"),
        (_, Some(affected)) => effects_of_rollback(affected),
        (_, None) => {
            let why = view.incomplete.as_deref().unwrap_or("its progress is not known");
            let asks = "Stops the run and undoes it, unless it is past its point of no return.".to_owned();
            ("unknown", vec![asks, format!("No more can be said, because {why}.")])
        }
    };
    let case = format!("{case}{}", digest_of_waits(progress));
    Ok(Plan::new(view, RunChange::Cancel, ActionRecord::new(ActionKind::Cancel), &case, effects))
}

/// Whether a cancellation is on its way to the run, or has yet to end a loop of one that is past its point of no return.
fn is_aborting(view: &View) -> bool {
    let has_loop_to_end = |progress: &RunProgress| progress.is_past_commit && progress.cancellation.is_some();
    view.is_cancel_wanted || view.progress.as_ref().is_some_and(has_loop_to_end)
}

fn effects_of_rollback(affected: &AffectedSteps) -> (&'static str, Vec<String>) {
    let AffectedSteps { commits_in_flight, writes_in_flight, undos_owed, .. } = affected;
    let mut effects = Vec::new();
    if !commits_in_flight.is_empty() {
        effects.push(format!(
            "Waits for the commit {commits_in_flight} to end. Unless that certainly fails, the cancellation comes too late, \
             and does nothing more."
        ));
    }
    let stops = if commits_in_flight.is_empty() { "Stops" } else { "If it does fail, stops" };
    effects.push(match undos_owed.count {
        0 => format!("{stops} the run, which has nothing to undo so far."),
        _ => format!("{stops} the run, and undoes {undos_owed}."),
    });
    if !writes_in_flight.is_empty() {
        effects.push(format!(
            "Waits first for {writes_in_flight} to end, and undoes that too if it may have taken effect."
        ));
    }
    (if commits_in_flight.is_empty() { "undo" } else { "commit" }, effects)
}

/// Stands for the flow's own steps in which the run waits. A run has moved on once those are others, but not while a loop, a
/// fan-out or reminders go on inside them.
fn digest_of_waits(progress: Option<&RunProgress>) -> String {
    let is_wait = |step: &&StepProgress| step.state == StepState::Waiting && step.rounds.is_none();
    let waits = progress.into_iter().flat_map(|progress| &progress.steps).filter(is_wait);
    let outermost = BTreeSet::from_iter(waits.filter_map(|step| step.name.split('/').next()));
    if outermost.is_empty() {
        return String::new();
    }
    let digest = Sha256::digest(Vec::from_iter(outermost).join("/"));
    format!("-{:08x}", u32::from_be_bytes([digest[0], digest[1], digest[2], digest[3]]))
}

pub(super) fn signal(view: &View, signal: NewSignal, verdict: Verdict) -> Plan {
    let name = &signal.name;
    let mut steps = view.progress.iter().flat_map(|progress| &progress.steps);
    let waiting = steps.find(|step| step.signal.as_ref() == Some(name));
    let effect = match (verdict, waiting) {
        (Verdict::Repeat, _) => {
            format!("Changes nothing, since the run has the signal `{name}` with this value already.")
        }
        (Verdict::New, Some(step)) => {
            format!("Gives the signal `{name}` to `{}`, which waits for it.", step.name)
        }
        (Verdict::New, None) => format!("Keeps the signal `{name}` for any step that waits for it."),
    };
    let record = ActionRecord { target: Some(name.clone()), ..ActionRecord::new(ActionKind::Signal) };
    Plan::new(view, RunChange::Signal(signal), record, "open", vec![effect])
}

pub(super) fn name_all_doubts(progress: &RunProgress) -> String {
    name_doubts(&progress.in_doubt, progress.in_doubt_omitted)
}

/// `omitted` is how many more there are than `doubts` has.
fn name_doubts(doubts: &[Doubt], omitted: usize) -> String {
    let mut names = Vec::from_iter(doubts.iter().take(MAX_NAMED).map(ToString::to_string));
    let more = doubts.len() - names.len() + omitted;
    if more > 0 {
        names.push(format!("{more} more"));
    }
    match names.split_last() {
        Some((last, earlier @ [_, ..])) => format!("{} and {last}", earlier.join(", ")),
        _ => names.concat(),
    }
}
