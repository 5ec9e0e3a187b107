//! Warns of writes that may happen sooner, or less often, than the file suggests.

use std::collections::HashMap;
use std::sync::Arc;

use stepweave::StepError;
use stepweave_expr::{EvalLimits, Lookup, Name, Value};

use super::Reviewer;
use crate::connector::Call;
use crate::failure::error_value;
use crate::syntax::{Action, Definition, Effect, RetrySettings, StepDefinition};

/// Finds the files whose runs a server stores, and whose writes no retry around them allows to be sent again.
/// Each maps to whether it runs whole, as one step of another file.
///
/// `files` has each file after those that it runs.
pub(super) fn stored_without_retry(files: &[Arc<Definition>]) -> HashMap<*const Definition, bool> {
    let mut stored = HashMap::new();
    for file in files.iter().rev() {
        let own = Arc::as_ptr(file);
        let is_stored = file.background
            || file.schedule.is_some()
            || file.key.is_some()
            || file.has_undo_or_commit()
            || file.waits();
        if !(is_stored || stored.contains_key(&own)) {
            continue;
        }
        let is_in_whole = *stored.entry(own).or_default();
        for step in &file.steps {
            if let Some(inner) = nested_without_retry(&step.action, step.retry.as_ref()) {
                *stored.entry(inner).or_default() |= is_in_whole || step.runs_flow_whole();
            }
            if let Some(undo) = &step.undo
                && let Some(inner) = nested_without_retry(&undo.action, undo.retry.as_ref())
            {
                stored.insert(inner, true);
            }
        }
    }
    stored
}

/// The file that an action runs, unless its retry allows that file's writes to be sent again.
fn nested_without_retry(action: &Action, retry: Option<&RetrySettings>) -> Option<*const Definition> {
    if retry.is_some_and(RetrySettings::allows_repeats) { None } else { action.nested().map(Arc::as_ptr) }
}

/// What a retry's condition sees after a crash: an error with no status.
struct CrashScope<'a> {
    step: &'a str,
}

impl Lookup for CrashScope<'_> {
    fn get(&self, name: &Name) -> Value {
        match name {
            Name::Error => error_value(Some(self.step), &StepError::from("it was cut off")),
            // A variable's value is not known here, but it is text.
            _ => "".into(),
        }
    }

    fn eval_limits(&self) -> EvalLimits {
        EvalLimits::default()
    }
}

/// Whether an action is a nested flow whose unrepeatable writes get their warnings in its own file.
fn is_reported_in_own_file(action: &Action) -> bool {
    action.nested().is_some() && action.effect() == Effect::Write
}

/// Whether a retry sends its step again after a crash.
fn covers_crash(retry: &RetrySettings, step: &str) -> bool {
    let crash = CrashScope { step };
    retry.attempts > 1 && retry.when.as_ref().is_none_or(|when| when.is_true(&crash) == Ok(true))
}

impl Reviewer<'_> {
    /// Warns of writes that a crash would leave unfinished, in a file whose runs are stored. `is_whole` says that the
    /// file runs as one step of another.
    pub(super) fn review_crashes(&mut self, is_whole: bool) {
        const CODE: &str = "unrepeatable-write";
        const WIDEN_CONDITION: &str = "begin the `when` with `error.status == null ||`";
        let accept =
            format!("otherwise write `# accept {CODE}: it takes no keys`, and check such runs by hand");
        for step in &self.file.steps {
            let name = &step.name;
            // The journal does not say how far a whole flow had come, so no condition is evaluated there.
            let evaluates_condition = !is_whole;
            let retry = step.retry.as_ref().filter(|retry| retry.attempts > 1);
            let is_covered = retry.is_some_and(|retry| {
                retry.allows_repeats() || (evaluates_condition && covers_crash(retry, name))
            });
            if step.effect() == Effect::Write && !is_covered && !is_reported_in_own_file(&step.action) {
                let (why, fix) = match retry {
                    None => ("a write with no `retry` is never sent again", "add `retry: 3`"),
                    Some(_) if evaluates_condition => {
                        ("its retry's `when` is not true of a crash", WIDEN_CONDITION)
                    }
                    Some(_) => ("a retry with a `when` does not cover a crash here", "remove the `when`"),
                };
                let if_read = if step.has_undo_or_commit() {
                    ""
                } else {
                    "if it changes nothing, add `read_only: true`; "
                };
                self.warn(
                    CODE,
                    step.span,
                    format!("a crash during `{name}` would leave it unfinished, as {why}"),
                    format!("if its backend applies each idempotency key once, {fix}; {if_read}{accept}"),
                );
            }
            let Some(undo) = step.undo.as_ref().filter(|undo| !is_reported_in_own_file(&undo.action)) else {
                continue;
            };
            let fix = match &undo.retry {
                None if undo.is_sent_once() => "add `retry: unlimited` to the undo",
                Some(retry) if retry.attempts == 1 => "give the undo `retry: unlimited`",
                Some(retry) if !covers_crash(retry, name) => WIDEN_CONDITION,
                _ => continue,
            };
            self.warn(
                CODE,
                step.span,
                format!("a crash or a lost reply during the undo of `{name}` would leave the run stuck"),
                format!("if sending it twice does no harm, {fix}; {accept}"),
            );
        }
    }

    pub(super) fn review_writes(&mut self) {
        let steps = self.file.main_steps();
        for step in steps {
            self.review_key(step);
        }
        let writes: Vec<_> = steps.iter().enumerate().filter(|(_, step)| step.writes()).collect();
        for &(index, step) in &writes {
            // A step that is listed above this write, and is ordered neither before nor after it.
            let overtaken = self.earlier[index].zeroes().take_while(|&above| above < index).find(|&above| {
                !matches!(steps[above].action, Action::Value(_)) && !self.earlier[above].contains(index)
            });
            if let Some(above) = overtaken
                && self.file.sequential.is_none()
            {
                let above = &steps[above].name;
                self.warn(
                    "unordered-write",
                    step.span,
                    format!("step `{}` writes without waiting for `{above}`, which is listed above it", step.name),
                    format!("add `after: [{above}]` or `sequential: true`; if they may run together, say `sequential: false`"),
                );
            }
        }
    }

    fn review_key(&mut self, step: &StepDefinition) {
        let call = step.remind.as_ref().map_or(step, |reminder| &reminder.step);
        let key = call.action.connector_call().and_then(Call::idempotency_key);
        let Some(key) = key.filter(|_| call.writes()) else { return };
        let reads = |names: &[Name]| key.uses().any(|found| names.contains(found.name));
        let has_both = step.for_each.is_some() && step.repeat.is_some();
        let missing = if step.for_each.is_some() && !reads(&[Name::Item, Name::Index]) {
            if has_both { "item" } else { "index" }
        } else if step.remind.is_some() && !reads(&[Name::Iteration])
            || step.repeat.is_some() && !reads(&[Name::Iteration, Name::Index, Name::Previous, Name::Round])
        {
            "iteration"
        } else {
            return;
        };
        let message =
            format!("calls of `{}` share an idempotency key, so a backend applies only one", step.name);
        self.warn("shared-key", step.span, message, format!("put `${{{missing}}}` in the key"));
    }
}
