//! Values that may be a fallback or null, used as if they could not be.

use std::collections::HashSet;

use super::Reviewer;
use crate::expr::{Expression, Name, Use};
use crate::syntax::{Action, StepDefinition};
use crate::template::Template;
use crate::value::Value;

/// A step that asks about others, and so can be taken to have dealt with them.
struct Gate {
    step: usize,
    about: HashSet<usize>,
}

fn asks_about(step: &StepDefinition) -> HashSet<usize> {
    step.when.iter().flat_map(Template::uses).filter_map(|found| found.name.step()).collect()
}

fn condition(step: &StepDefinition) -> Option<&Expression> {
    step.when.as_ref()?.whole()
}

impl Reviewer<'_> {
    pub(super) fn review_values(&mut self) {
        let file = self.file;
        let is_gate =
            |step: &StepDefinition| matches!(step.action, Action::Fail { .. }) && step.fallback.is_none();
        let gates: Vec<_> = (file.steps.iter().enumerate().filter(|(_, step)| is_gate(step)))
            .map(|(step, gate)| Gate { step, about: asks_about(gate) })
            .collect();
        // For each step, the one whose fallback or skipping can show in its value.
        let mut origins = vec![None; file.steps.len()];
        for &index in &file.order {
            let step = &file.steps[index];
            let gated = gates.iter().filter(|gate| self.earlier[index].contains(gate.step));
            let settled: HashSet<_> = gated.flat_map(|gate| &gate.about).copied().collect();
            let asked = asks_about(step);
            let in_condition =
                |found: &Use<'_>| condition(step).is_some_and(|own| std::ptr::eq(own, found.expression));
            let is_guarded = |found: &Use<'_>, source: usize| {
                let own = condition(&file.steps[source]).filter(|_| file.steps[source].fallback.is_none());
                let by_condition = asked.contains(&source)
                    || condition(step).zip(own).is_some_and(|(mine, own)| mine.implies(own));
                settled.contains(&source)
                    || found.is_guarded(source, own)
                    || (by_condition && !in_condition(found))
            };
            for found in step.uses() {
                self.review_read(&found, step.on_failure, is_guarded);
            }
            let sent = step
                .action
                .expressions()
                .into_iter()
                .chain(step.for_each.iter().flat_map(|each| each.list.expressions()));
            let mut doubtful = sent.flat_map(Expression::uses).filter_map(|found| {
                let &Name::Step(source) = found.name else { return None };
                let origin: usize = origins[source]?;
                (!found.tested && !is_guarded(&found, source) && !is_guarded(&found, origin))
                    .then_some((found, origin))
            });
            let first = doubtful.next();
            let passes_on =
                first.as_ref().filter(|_| matches!(step.action, Action::Value(_))).map(|first| first.1);
            origins[index] = (step.fallback.is_some() || step.when.is_some()).then_some(index).or(passes_on);
            if let Some((found, origin)) = first.filter(|_| self.writes(step) && !step.on_failure) {
                self.warn_of_write(step, &found, &file.steps[origin]);
            }
        }
        let settled: HashSet<_> = gates.iter().flat_map(|gate| &gate.about).collect();
        for found in file.output_uses() {
            self.review_read(&found, false, |found, source| {
                let own = condition(&file.steps[source]).filter(|_| file.steps[source].fallback.is_none());
                settled.contains(&source) || found.is_guarded(source, own)
            });
        }
    }

    fn review_read(
        &mut self,
        found: &Use<'_>,
        on_failure: bool,
        is_guarded: impl Fn(&Use<'_>, usize) -> bool,
    ) {
        let (&Name::Step(index), Some(field)) = (found.name, &found.field) else { return };
        let source = &self.file.steps[index];
        let name = &source.name;
        let reason = match &source.fallback {
            _ if is_guarded(found, index) => return,
            _ if on_failure && !source.on_failure => format!("`{name}` may not have run when the flow fails"),
            _ if source.for_each.is_some() => return,
            _ if source.when.is_some() => format!("`{name}` is null when it is skipped"),
            Some(Template::Fixed(Value::Null)) => format!("`{name}` is null when it fails"),
            Some(fallback) if lacks(fallback, field) => format!("the fallback of `{name}` has no `{field}`"),
            _ => return,
        };
        let words = found.words;
        let help = match &**field {
            "" => format!("test `{words} != null` first"),
            _ => format!("write `{words}.?{field}.orValue(…)`, or test `info.{name}.outcome` first"),
        };
        let span = self.file.source.narrow(found.expression.span, words);
        self.warn("unguarded-read", span, format!("this can fail the run: {reason}"), help);
    }

    fn warn_of_write(&mut self, step: &StepDefinition, found: &Use<'_>, origin: &StepDefinition) {
        let what = match origin.fallback {
            Some(Template::Fixed(Value::Null)) => "null, if it fails",
            Some(_) => "its fallback, if it fails",
            None => "null, if it is skipped",
        };
        self.warn(
            "unguarded-write",
            self.file.source.narrow(found.expression.span, found.words),
            format!("step `{}` writes the value of `{}`, which is {what}", step.name, origin.name),
            format!(
                "add `when: ${{info.{}.outcome == 'succeeded'}}`, or handle that case in the expression",
                origin.name
            ),
        );
    }
}

/// An empty field is any index, or a loop.
fn lacks(fallback: &Template, field: &str) -> bool {
    match fallback {
        _ if field.is_empty() => false,
        Template::Whole(_) => false,
        Template::List(items) => !field.parse().is_ok_and(|index: usize| index < items.len()),
        Template::Fixed(Value::List(items)) => !field.parse().is_ok_and(|index: usize| index < items.len()),
        other => other.keys().is_none_or(|keys| !keys.contains(&field)),
    }
}
