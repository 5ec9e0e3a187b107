//! Plans the resolution of an unknown outcome.
//!
//! The journal is replayed once to find the write. If no doubt would be left, it is replayed again with the resolution, which
//! shows what the run will do, and that it can go on with the value at all.

use serde_json::value::RawValue;
use stepweave::unstable::journal::{Entry, Inspector, Resolving, Unresolvable};
use stepweave::unstable::progress::Snapshot;
use stepweave::{Resolved, RunId, RunProgress};

use super::inspect::Purpose;
use super::plan::{Plan, check_stuck, name_all_doubts};
use super::view::{Reader, View};
use crate::action::{ActionKind, ActionRecord, Resolution};
use crate::backend::{RunChange, RunState, SavedState};
use crate::error::{StoreError, StoreErrorKind, errors};
use crate::signal::MAX_SIGNAL_BYTES;
use crate::store::Store;

/// How much of a step's name an error quotes, since an operator may give any text.
const MAX_QUOTED_CHARS: usize = 255;
/// A value that an operator gives travels as a signal's does.
const MAX_VALUE_BYTES: usize = MAX_SIGNAL_BYTES;

impl Store {
    pub(super) async fn plan_resolution(
        &self,
        id: RunId,
        step: &str,
        resolution: &Resolution,
    ) -> Result<Plan, StoreError> {
        let json = match resolution {
            Resolution::Applied(json) => Some(check_json(json)?.to_owned()),
            Resolution::NotApplied => None,
        };
        // The whole journal is read next, which is of no use unless the run is stuck.
        check_stuck(id, self.backend.get(id).await?.summary.status)?;
        let step = step.to_owned();
        self.with_snapshot(id, Purpose::Resolve, move |reader, view, state| {
            check_stuck(id, view.run.status)?;
            if view.run.report().is_none() {
                let reason = "is stuck because it could not be carried on, so it has no step to resolve; retry it first";
                return Err(errors::wrong_status(format!("run {id} {reason}")));
            }
            match state {
                Some(RunState::Saved(saved)) => match &saved.incomplete {
                    None => plan(reader, &view, *saved, &step, json.as_deref()),
                    Some(why) => Err(cannot_replay(id, why)),
                },
                _ => Err(cannot_replay(id, "its journal cannot be read")),
            }
        })
        .await
    }
}

/// Gives the JSON without the space around it.
fn check_json(json: &str) -> Result<&str, StoreError> {
    if json.len() > MAX_VALUE_BYTES {
        let message = format!("the step's value is larger than the limit of {} KiB", MAX_VALUE_BYTES >> 10);
        return Err(StoreError::new(StoreErrorKind::TooLarge, message));
    }
    let value = serde_json::from_str::<&RawValue>(json);
    value
        .map(RawValue::get)
        .map_err(|error| StoreError::invalid(format!("the step's value is not JSON: {error}")))
}

/// `json` is `None` if the write was not applied.
fn plan(
    reader: &Reader,
    view: &View,
    mut saved: SavedState,
    step: &str,
    json: Option<&str>,
) -> Result<Plan, StoreError> {
    let id = view.run.id;
    let resolved = if json.is_some() { Resolved::Applied } else { Resolved::NotApplied };
    let program = reader.programs.find(&saved.definition).map_err(|error| cannot_replay(id, error))?;
    let replay = |saved: SavedState, resolve| {
        let inspector = Inspector { is_distributed: saved.is_distributed, resolve, ..Inspector::default() };
        reader.replay(&*program, &view.run, saved, inspector).map_err(|error| cannot_replay(id, error))
    };
    let (Snapshot { progress, .. }, inspector) = replay(saved.clone(), Some((step.to_owned(), resolved)))?;
    let resolving = inspector.resolving.expect("the replay was given a step to resolve");
    let resolving = resolving.map_err(|reason| unresolvable(id, step, &reason, &progress))?;
    let Resolving { doubt, value_type, .. } = &resolving;

    let value = value_type.zip(json).map(|(value_type, json)| program.save_step_value(value_type, json));
    let value = value
        .transpose()
        .map_err(|error| StoreError::invalid(format!("{doubt} cannot have that value: {error}")))?;
    let mut effects = vec![match (resolved, &value) {
        (Resolved::Applied, Some(_)) => format!("Takes {doubt} as applied, with the value that is given."),
        (Resolved::Applied, None) => format!("Takes {doubt} as applied."),
        _ => format!("Takes {doubt} as not applied."),
    }];
    let is_last = progress.in_doubt.is_empty();
    let age = reader.age(&view.run);
    let entry = resolving.entry(age, value, is_last);
    let change = if is_last {
        saved.entries.extend([entry.clone(), Entry::retried_without_resending(age)]);
        effects.push(what_follows(&replay(saved, None)?.0));
        RunChange::Retry { resolution: Some(entry), resends: false }
    } else {
        let others = name_all_doubts(&progress);
        effects.push(format!("Sends nothing. The run stays stuck, with the outcome of {others} unknown."));
        RunChange::Resolve(entry)
    };
    let record = ActionRecord {
        target: Some(doubt.resolve_as.clone()),
        resolved: Some(resolved),
        began_try: is_last,
        ..ActionRecord::new(ActionKind::Resolve)
    };
    Ok(Plan::new(view, change, record, "stuck", effects))
}

/// What a run does next that is as this snapshot says.
fn what_follows(Snapshot { report, progress, affected }: &Snapshot) -> String {
    let undos = &affected.undos_owed;
    match &report.error {
        _ if progress.is_rolling_back && undos.is_empty() => {
            "The run ends, with nothing left to undo.".into()
        }
        _ if progress.is_rolling_back => format!("The run undoes {undos}, and ends."),
        Some(error) if progress.is_past_commit && affected.is_ending => format!(
            "The run is past its point of no return, so nothing is undone, and it is stuck again until it is retried or \
             discarded. Its error is: {}.",
            error.message.trim_end_matches('.')
        ),
        _ if !affected.steps_under_way.is_empty() => {
            format!("The run goes on with {}.", affected.steps_under_way)
        }
        _ if !undos.is_empty() && affected.is_ending => format!("The run undoes {undos}, and ends."),
        _ => "The run goes on to its end.".into(),
    }
}

fn unresolvable(id: RunId, step: &str, reason: &Unresolvable, progress: &RunProgress) -> StoreError {
    let step = String::from_iter(step.escape_debug().take(MAX_QUOTED_CHARS));
    let names = Vec::from_iter(progress.in_doubt.iter().take(20).map(|doubt| doubt.resolve_as.as_str()));
    let instead = match &names[..] {
        [] => "none of its writes is in doubt".to_owned(),
        names => format!("in doubt: `{}`", names.join("`, `")),
    };
    match reason {
        Unresolvable::NoSuchStep => {
            StoreError::invalid(format!("run {id} has not come to a step `{step}`; {instead}"))
        }
        Unresolvable::NotInDoubt => errors::wrong_status(format!(
            "run {id} is not stuck on an unknown outcome of `{step}`; {instead}"
        )),
        Unresolvable::Ambiguous(names) => StoreError::invalid(format!(
            "run {id} has two writes of `{step}` in doubt, so say which is meant: `{}`",
            names.join("` or `")
        )),
    }
}

fn cannot_replay(id: RunId, why: impl std::fmt::Display) -> StoreError {
    errors::wrong_status(format!("run {id} cannot be resolved here, because {why}"))
}
