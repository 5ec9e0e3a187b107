//! Warns of values that may be null or a fallback, and are used as if they could not be.

use std::ptr;

use stepweave_expr::{Expression, Guard, Name, PathKey, Template, Use, Value};

use super::Reviewer;
use super::nullability::{Cause, NullCase, condition};
use crate::connector::RequestPart;
use crate::syntax::{Action, StepDefinition};

/// The conditions under which the expressions of a step, or of the output, are evaluated.
struct Conditions<'a> {
    /// `None` for the output.
    step: Option<&'a StepDefinition>,
    /// The conditions of the `fail` and `return` steps that the run has got past.
    fail_guards: Vec<Guard<'a>>,
}

impl<'a> Conditions<'a> {
    /// The guards around a use within its expression, and its step's `when`.
    fn own_guards(&self, found: &Use<'a>) -> Vec<Guard<'a>> {
        let mut guards = found.guards.clone();
        if let Some(when) = self.step.and_then(condition)
            && !ptr::eq(when, found.expression)
        {
            guards.push(when.as_guard(true));
        }
        guards
    }

    fn blocks(&self, found: &Use<'a>, case: &NullCase<'_>) -> bool {
        self.own_guards(found).iter().chain(&self.fail_guards).any(|&guard| case.is_blocked_by(guard))
    }
}

/// A use by which a step takes in another step's null or fallback, with no guard against that.
struct UnguardedInput<'a> {
    found: Use<'a>,
    /// The index of the step that was skipped or fell back.
    origin: usize,
    case: NullCase<'a>,
}

impl<'a> Reviewer<'a> {
    pub(super) fn review_values(&mut self) {
        let file = self.file;
        // A step that comes after a `fail` or a `return` runs only if that step's `when` was false.
        let mut fail_guards = Vec::new();
        for (index, step) in file.steps.iter().enumerate() {
            if matches!(step.action, Action::Fail { .. } | Action::Return(_))
                && step.fallback.is_none()
                && let Some(when) = condition(step)
            {
                fail_guards.push((index, when.as_guard(false)));
            }
        }
        // For each step, the step whose fallback or skipping can show in its value.
        let mut origins = vec![None; file.steps.len()];
        for &index in &file.order {
            let step = &file.steps[index];
            let passed = fail_guards.iter().filter(|(fail, _)| self.earlier[index].contains(*fail));
            let conditions =
                Conditions { step: Some(step), fail_guards: passed.map(|&(_, guard)| guard).collect() };
            let non_null = non_null_expressions(step);
            for found in step.uses() {
                let needs_non_null = found.expression.null_source() == Some(found.name)
                    && non_null.iter().any(|&expression| ptr::eq(expression, found.expression));
                self.review_read(&found, &conditions, needs_non_null);
                if non_null.iter().any(|&expression| ptr::eq(expression, found.expression)) {
                    self.review_last_success(&found, &conditions);
                }
            }
            let unguarded = self.first_unguarded_input(step, &conditions, &origins);
            if step.fallback.is_some() || step.when.is_some() {
                origins[index] = Some(index);
            } else if matches!(step.action, Action::Value(_)) {
                origins[index] = unguarded.as_ref().map(|input| input.origin);
            }
            if let Some(UnguardedInput { found, origin, case }) = unguarded
                && step.writes()
                && !step.on_failure
            {
                self.warn_of_write(step, &found, &file.steps[origin].name, &case);
            }
        }
        let passed = fail_guards.iter().filter(|(fail, _)| !file.steps[*fail].on_failure);
        let conditions = Conditions { step: None, fail_guards: passed.map(|&(_, guard)| guard).collect() };
        for found in file.output_uses() {
            self.review_read(&found, &conditions, false);
        }
    }

    fn first_unguarded_input(
        &self,
        step: &'a StepDefinition,
        conditions: &Conditions<'a>,
        origins: &[Option<usize>],
    ) -> Option<UnguardedInput<'a>> {
        let mut inputs = step.action.expressions();
        if let Some(for_each) = &step.for_each {
            inputs.extend(for_each.list.expressions());
        }
        inputs.into_iter().flat_map(Expression::uses).filter(|found| !found.is_tested).find_map(|found| {
            let &Name::Step(source) = found.name else { return None };
            let origin = origins[source]?;
            let case = NullCase::inherited(self.file, found.name, origin).into_iter().rfind(|case| {
                let is_meant = conditions.own_guards(&found).into_iter().any(|own| case.is_selected_by(own));
                !is_meant && !conditions.blocks(&found, case)
            })?;
            Some(UnguardedInput { found, origin, case })
        })
    }

    /// Warns if a use can fail. `needs_non_null` says that it stands where null itself fails the step.
    fn review_read(&mut self, found: &Use<'a>, conditions: &Conditions<'a>, needs_non_null: bool) {
        if (found.required_path.is_empty() && !needs_non_null)
            || conditions.step.is_some_and(|step| is_harmless(found, step))
        {
            return;
        }
        for case in NullCase::about(self.file, found.name, conditions.step) {
            let of_list = case.affects_items() && *found.name != Name::Item;
            let Some(path) = found.required_path.get(usize::from(of_list)..) else { continue };
            let is_null = matches!(case.substitute(), Template::Constant(Value::Null));
            let missing = match missing_level(case.substitute(), path) {
                Some(level) => &path[..=level],
                None if is_null && needs_non_null => &[],
                None => continue,
            };
            if !conditions.blocks(found, &case) {
                let span = self.file.source.narrow(found.expression.span, found.text);
                let message = format!("this can fail the run: {}", reason(found, &case, missing));
                return self.warn("unguarded-read", span, message, advice(found, &case, missing));
            }
        }
    }

    /// Warns if `run.last_success_at` stands alone where null fails the step. No run could then be the first to succeed.
    fn review_last_success(&mut self, found: &Use<'a>, conditions: &Conditions<'a>) {
        let is_last_success = *found.name == Name::Run && dotted(&found.full_path) == "last_success_at";
        if is_last_success
            && found.expression.display_name.starts_with("`${run.last_success_at}`")
            && conditions.own_guards(found).is_empty()
            && conditions.fail_guards.is_empty()
        {
            self.warn(
                "unguarded-read",
                self.file.source.narrow(found.expression.span, "run.last_success_at"),
                "this can fail the run: `run.last_success_at` is null until one has succeeded".into(),
                "write `run.last_success_at.orValue('1970-01-01T00:00:00Z')`, or put it in `query`, which leaves a null out",
            );
        }
    }

    fn warn_of_write(&mut self, step: &StepDefinition, found: &Use<'_>, origin: &str, case: &NullCase<'_>) {
        let what = match (case.cause, case.substitute()) {
            (Cause::Skipped(_), _) => "null, if it is skipped",
            (_, Template::Constant(Value::Null)) => "null, if it fails",
            _ => "its fallback, if it fails",
        };
        self.warn(
            "unguarded-write",
            self.file.source.narrow(found.expression.span, found.text),
            format!("step `{}` writes the value of `{origin}`, which is {what}", step.name),
            format!(
                "add `when: ${{info.{origin}.outcome == 'succeeded'}}`, or handle that case in the expression"
            ),
        );
    }
}

/// The expressions that fail the step if they are null.
fn non_null_expressions(step: &StepDefinition) -> Vec<&Expression> {
    let mut non_null: Vec<_> = step.request_parts().flat_map(RequestPart::non_null_expressions).collect();
    if let Some(list) = step.for_each.as_ref().and_then(|for_each| for_each.list.as_expression()) {
        non_null.push(list);
    }
    match &step.action {
        Action::Wait(_) => non_null.extend(step.action.expressions()),
        Action::Signal(signal) => {
            let parts = [&signal.key, &signal.name].into_iter().chain(&signal.caller);
            non_null.extend(parts.flat_map(Template::expressions));
        }
        _ => {}
    }
    non_null
}

/// Whether a use deserves no warning, even if its value can be null.
fn is_harmless(found: &Use<'_>, step: &StepDefinition) -> bool {
    let is_in_action = || step.action.expressions().into_iter().any(|own| ptr::eq(own, found.expression));
    match found.name {
        // A `while` always has a reply to look at.
        Name::Previous => step.repeat.as_ref().is_some_and(|repeat| {
            repeat.condition.as_expression().is_some_and(|condition| ptr::eq(condition, found.expression))
        }),
        Name::Step(_) if !found.required_path.is_empty() => false,
        // A step that is allowed to fail may well be meant to, when it has nothing to ask about.
        _ => step.fallback.is_some() && is_in_action(),
    }
}

/// The first key of `path` that cannot be read from `template`, as far as the file shows.
fn missing_level(template: &Template, path: &[PathKey]) -> Option<usize> {
    let (key, rest) = path.split_first()?;
    let index = || key.as_ref()?.parse::<usize>().ok();
    let in_constant = |value: &Value| missing_level(&Template::Constant(value.clone()), rest);
    let inside = match (template, key) {
        (Template::Expression(_), _) => return None,
        (Template::List(_) | Template::Object(_), None) => return None,
        (Template::Constant(Value::List(_) | Value::Object(_)), None) => return None,
        (Template::List(items), _) => index().and_then(|at| items.get(at)).map(|at| missing_level(at, rest)),
        (Template::Object(fields), Some(key)) => {
            fields.iter().find(|field| field.0 == *key).map(|field| missing_level(&field.1, rest))
        }
        (Template::Constant(Value::List(items)), _) => index().and_then(|at| items.get(at)).map(in_constant),
        (Template::Constant(value), Some(key)) => value.field(key).map(in_constant),
        _ => None,
    };
    inside.map_or(Some(0), |deeper| Some(deeper? + 1))
}

fn dotted(path: &[PathKey]) -> String {
    path.iter().map(|key| key.as_deref().unwrap_or("items")).collect::<Vec<_>>().join(".")
}

fn reason(found: &Use<'_>, case: &NullCase<'_>, missing: &[PathKey]) -> String {
    let name = case.source().map_or(found.text, |step| &step.name);
    let subject = if case.affects_items() { format!("an item of `{name}`") } else { format!("`{name}`") };
    match (case.cause, case.substitute()) {
        (Cause::NotRun(_), _) => format!("{subject} may not have run when the flow fails"),
        (Cause::Skipped(_), _) => format!("{subject} is null when it is skipped"),
        (Cause::FellBack(_), Template::Constant(Value::Null)) => format!("{subject} is null when it fails"),
        (Cause::FellBack(_), _) => format!("the fallback of `{name}` has no `{}`", dotted(missing)),
        (Cause::Returned { .. }, _) => {
            let exit = case.returning_step().map_or("", |step| &step.name);
            match missing {
                [] => format!("{subject} is null when its step `{exit}` returns"),
                _ => format!("{subject} has no `{}` when its step `{exit}` returns", dotted(missing)),
            }
        }
        (Cause::NotGiven, _) => format!("{subject} is null when it is not given"),
        (Cause::FirstRound, _) => format!("{subject} is null in the first round"),
        (Cause::OutcomeUnknown, _) => format!("{subject} is null when the step's outcome is unknown"),
    }
}

fn advice(found: &Use<'_>, case: &NullCase<'_>, missing: &[PathKey]) -> String {
    let text = found.text;
    match (case.cause, missing.split_last()) {
        (Cause::OutcomeUnknown, _) => {
            "after a timeout or a 5xx there is no reply: find the write by `key`".into()
        }
        (Cause::Returned { .. }, Some(_)) => "add it to that `return`, or read it with `.?`".into(),
        _ if case.affects_items() && *found.name == Name::Item => {
            "leave such items out of the list with `.filter(x, x != null)`, or test `item` in `when`".into()
        }
        _ if case.affects_items() => {
            format!("leave such items out, as in `{text}.filter(x, x != null)`, or read fields with `.?`")
        }
        (_, Some((Some(field), above))) => {
            let owner = if above.is_empty() { text.into() } else { format!("{text}.{}", dotted(above)) };
            let test =
                case.source().map_or(format!("{text} != null"), |step| format!("info.{}.outcome", step.name));
            format!("write `{owner}.?{field}.orValue(…)`, or test `{test}` first")
        }
        _ if found.expression.as_name().is_none() => {
            format!("`.?` gives null too: test `{text} != null` first, or end with `.orValue(…)`")
        }
        _ => format!("test `{text} != null` first, or write `{text}.orValue(…)`"),
    }
}
