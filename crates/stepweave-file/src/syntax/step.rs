//! One step and its policies.

use std::sync::Arc;
use std::time::Duration;

use stepweave_expr::{Expression, Span, Template, Use, Value, VisibleNames, is_identifier_char};

use super::{Action, CacheSettings, Effect, Reminder, Repeat, RetrySettings, keys};
use crate::connector::{Call, RequestPart};
use crate::reader::{Reader, Spanned, Table, key_names};
use crate::yaml::{Entry, NodeKind};

#[derive(Debug)]
pub(crate) struct StepDefinition {
    pub name: Arc<str>,
    pub span: Span,
    pub on_failure: bool,
    pub action: Action,
    /// The indices of the steps that this one names, lists in `after`, or follows in a sequential flow.
    pub needs: Vec<Spanned<usize>>,
    pub when: Option<Template>,
    pub timeout: Option<Spanned<Duration>>,
    /// The time limit for each round of a `repeat`, which only a service sets.
    pub round_timeout: Option<Duration>,
    pub retry: Option<RetrySettings>,
    pub hedge: Option<Spanned<Duration>>,
    pub cache: Option<CacheSettings>,
    /// An `optional` step has null as its fallback.
    pub fallback: Option<Template>,
    pub pool: Option<Spanned<Arc<str>>>,
    pub breaker: Option<Spanned<Arc<str>>>,
    pub for_each: Option<ForEach>,
    pub repeat: Option<Repeat>,
    pub remind: Option<Box<Reminder>>,
    pub commit: bool,
    pub undo: Option<Undo>,
}

#[derive(Debug)]
pub(crate) struct ForEach {
    pub list: Template,
    pub concurrency: Option<u32>,
    pub max_failures: Option<u32>,
}

impl ForEach {
    /// How many items there are, if the file lists them.
    pub fn count(&self) -> Option<usize> {
        match &self.list {
            Template::List(items) => Some(items.len()),
            Template::Constant(Value::List(items)) => Some(items.len()),
            _ => None,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Undo {
    pub action: Action,
    pub timeout: Option<Spanned<Duration>>,
    pub retry: Option<RetrySettings>,
    /// The time limit for each attempt that the undo's service sets, if the undo sets none.
    pub attempt_timeout: Option<Duration>,
}

/// Keys that cannot be used together, and why.
const CONFLICTS: &[(&str, &str, &str)] = &[
    ("fallback", "optional", "a step with a fallback is optional already"),
    ("commit", "undo", "a commit is the point of no return"),
    ("retry", "hedge", "a hedge is a retry that does not wait for the failure"),
    ("undo", "hedge", "only reads can be hedged"),
    ("commit", "hedge", "only reads can be hedged"),
    ("undo", "read_only", "what changes nothing has nothing to undo"),
    ("commit", "read_only", "what changes nothing cannot be the point of no return"),
    ("repeat", "remind", "put the wait and its reminder in a nested flow, and repeat that"),
];

/// The keys that a `wait` cannot have, since it calls nothing.
const NOT_FOR_WAIT: &[&str] = &["retry", "hedge", "pool", "breaker", "undo", "commit"];
/// The further keys that a `return` cannot have, since it happens once and takes no time.
const NOT_FOR_RETURN: &[&str] = &["for_each", "repeat", "timeout", "fallback", "optional"];

impl StepDefinition {
    /// The step's action, and then its undo's or its reminder's.
    pub fn actions(&self) -> impl Iterator<Item = &Action> {
        self.and_reminder().map(|step| &step.action).chain(self.undo.as_ref().map(|undo| &undo.action))
    }

    /// The step, and then its reminder.
    pub fn and_reminder(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(self.remind.as_ref().map(|reminder| &reminder.step))
    }

    /// How many lists are around the value of the step's action: one for its items, and one for its rounds.
    pub fn list_levels(&self) -> usize {
        let keeps_rounds = self.repeat.as_ref().is_some_and(|repeat| !repeat.keeps_last);
        usize::from(self.for_each.is_some()) + usize::from(keeps_rounds)
    }

    /// The parts of the step's request, and of its undo's or its reminder's.
    pub fn request_parts(&self) -> impl Iterator<Item = RequestPart<'_>> {
        self.actions().filter_map(Action::connector_call).flat_map(Call::request_parts)
    }

    /// The names that the step's expressions use, with those of its undo or its reminder.
    pub fn uses(&self) -> impl Iterator<Item = Use<'_>> {
        let templates = [
            self.for_each.as_ref().map(|for_each| &for_each.list),
            self.when.as_ref(),
            self.repeat.as_ref().map(|repeat| &repeat.condition),
            self.fallback.as_ref(),
            self.retry.as_ref().and_then(|retry| retry.when.as_ref()),
            self.undo.as_ref().and_then(|undo| undo.retry.as_ref()?.when.as_ref()),
            self.remind.as_ref().and_then(|reminder| reminder.step.retry.as_ref()?.when.as_ref()),
        ];
        let of_actions = self.actions().flat_map(Action::expressions).flat_map(Expression::uses);
        of_actions.chain(templates.into_iter().flatten().flat_map(Template::uses))
    }

    pub fn has_undo_or_commit(&self) -> bool {
        self.commit || self.undo.is_some()
    }

    /// Whether the step has a policy that must treat a nested flow as one piece of work. Without one, the flow's
    /// steps become nodes of the outer run.
    pub fn runs_flow_whole(&self) -> bool {
        self.has_undo_or_commit() || self.retry.is_some() || self.hedge.is_some() || self.breaker.is_some()
    }
}

impl Reader<'_> {
    pub(super) fn step(&mut self, entry: &Entry, names: VisibleNames<'_>) -> StepDefinition {
        if entry.key.is_empty()
            || !entry.key.chars().all(|character| is_identifier_char(character) || character == '-')
        {
            self.error(entry.key_span, format!("`{}` cannot be a step's name", entry.key))
                .help("use letters of any script, digits, `_` and `-`");
        }
        let table = self.table(entry, key_names(&keys::STEP));
        self.step_from(entry, table, names)
    }

    /// Reads a step or a reminder, whose keys have been checked.
    pub(super) fn step_from(
        &mut self,
        entry: &Entry,
        table: Table<'_>,
        names: VisibleNames<'_>,
    ) -> StepDefinition {
        let item_names = VisibleNames { item: names.item || table.get("for_each").is_some(), ..names };
        let round_names = match table.get("repeat") {
            Some(_) => VisibleNames { repeating: Some(&entry.key), iteration: true, ..item_names },
            None => item_names,
        };
        let optional = self.flag(table.get("optional")).unwrap_or(false);
        let fallback = table
            .get("fallback")
            .map(|fallback| self.template(&fallback.node, VisibleNames { error: true, ..item_names }));
        let commit = self.flag(table.get("commit")).unwrap_or(false);
        let writes = commit || table.get("undo").is_some();
        let read_only = self.flag(table.get("read_only")).or(writes.then_some(false));
        let mut step = StepDefinition {
            name: Arc::clone(&entry.key),
            span: entry.key_span,
            on_failure: names.on_failure,
            action: self.action(entry, table, read_only, round_names),
            needs: Self::several(table.get("after"))
                .iter()
                .filter_map(|after| self.after(after, names))
                .collect(),
            when: self.condition(table.get("when"), item_names),
            timeout: self.duration(table.get("timeout")),
            round_timeout: None,
            retry: self.retry(table.get("retry"), names),
            hedge: self.duration(table.get("hedge")),
            cache: None,
            fallback: fallback.or(optional.then_some(Template::Constant(Value::Null))),
            pool: self.setting(table.get("pool"), "a pool's name", |node| node.text().map(Arc::from)),
            breaker: self
                .setting(table.get("breaker"), "a breaker's name", |node| node.text().map(Arc::from)),
            for_each: self.for_each(table, names),
            repeat: table.get("repeat").and_then(|repeat| self.repeat(repeat, round_names)),
            remind: table.get("remind").and_then(|remind| self.reminder(remind, item_names)),
            commit,
            undo: table.get("undo").map(|undo| self.undo(undo, VisibleNames { undo: true, ..round_names })),
        };
        step.cache = self.cache(&step, table);
        self.apply_service_policies(&mut step, names);
        if step.for_each.as_ref().is_some_and(|for_each| for_each.max_failures > Some(0)) {
            step.fallback.get_or_insert(Template::Constant(Value::Null));
        }
        let named = step.uses().filter_map(|found| {
            Some(Spanned {
                value: found.name.step()?,
                span: self.source.narrow(found.expression.span, found.text),
            })
        });
        step.needs.extend(named.collect::<Vec<_>>());
        self.refuse_conflicts(&step, table);
        self.check_wait_or_return(&step, table);
        step
    }

    fn after(&mut self, entry: &Entry, names: VisibleNames<'_>) -> Option<Spanned<usize>> {
        let span = entry.node.span;
        match names.step(self.text(Some(entry))?) {
            Ok(index) => Some(Spanned { value: index, span }),
            Err(error) => {
                self.compile_errors(span, [error]);
                None
            }
        }
    }

    fn for_each(&mut self, table: Table<'_>, names: VisibleNames<'_>) -> Option<ForEach> {
        let is_list = |kind: &NodeKind| matches!(kind, NodeKind::List(_));
        let Some(list) = self.template_of(table.get("for_each"), names, "a list or one expression", is_list)
        else {
            for stray in ["concurrency", "max_failures"].into_iter().filter_map(|key| table.get(key)) {
                self.error(stray.key_span, format!("`{}` applies only with `for_each`", stray.key));
            }
            return None;
        };
        let concurrency = self.count(table.get("concurrency"), 1);
        Some(ForEach { list, concurrency, max_failures: self.count(table.get("max_failures"), 0) })
    }

    fn undo(&mut self, entry: &Entry, names: VisibleNames<'_>) -> Undo {
        let table = self.table(entry, key_names(&keys::UNDO));
        let action = self.action(entry, table, Some(false), names);
        self.refuse_control(&action, table, "an undo");
        Undo {
            action,
            timeout: self.duration(table.get("timeout")),
            retry: self.retry(table.get("retry"), names),
            attempt_timeout: None,
        }
    }

    fn refuse_conflicts(&mut self, step: &StepDefinition, table: Table<'_>) {
        let enabled = |key| enabled(table, key);
        for &(first, second, reason) in CONFLICTS {
            if let (Some(_), Some(entry)) = (enabled(first), enabled(second)) {
                self.error(entry.key_span, format!("`{second}` does not go with `{first}`")).help(reason);
            }
        }
        if let Some(hedge) = enabled("hedge").filter(|_| !step.has_undo_or_commit()) {
            match &step.action {
                Action::Connector(call) if call.is_write() => {
                    let verb = call.definition().verb();
                    self.error(hedge.key_span, format!("only reads can be hedged, and this is a {verb}"))
                        .help("if it changes nothing, add `read_only: true`");
                }
                Action::Function { name, effect: Effect::Write, .. } => {
                    self.error(
                        hedge.key_span,
                        format!("only reads can be hedged, and `{}` writes", name.value),
                    )
                    .help("if it changes nothing, write `read_only: true`");
                }
                Action::Signal(_) => {
                    self.error(hedge.key_span, "only reads can be hedged, and this sends a signal");
                }
                // A flow is checked once its file has been read.
                _ => {}
            }
        }
        if let Some(pool) =
            enabled("pool").filter(|_| matches!(step.action, Action::Flow(_)) && step.runs_flow_whole())
        {
            self.error(pool.key_span, "this flow would hold a slot while its own steps wait for one")
                .help("put `pool` on the steps inside it");
        }
        if let Some(effect) = enabled("undo").or(enabled("commit")).filter(|_| step.on_failure) {
            self.error(effect.key_span, format!("an on_failure step cannot have `{}`", effect.key));
        }
    }

    fn check_wait_or_return(&mut self, step: &StepDefinition, table: Table<'_>) {
        let (action, refused) = match step.action {
            Action::Wait(_) => ("wait", NOT_FOR_WAIT.to_vec()),
            Action::Return(_) => ("return", [NOT_FOR_WAIT, NOT_FOR_RETURN].concat()),
            _ => ("", Vec::new()),
        };
        for entry in refused.into_iter().filter_map(|key| enabled(table, key)) {
            self.error(entry.key_span, format!("`{}` does not go with `{action}`", entry.key));
        }
        if let Some(remind) = table.get("remind").filter(|_| action != "wait") {
            self.error(remind.key_span, "`remind` applies only with `wait`");
        }
        if step.on_failure {
            self.refuse_control(&step.action, table, "an on_failure step");
        } else if step.awaited_signal().is_some() && table.get("timeout").is_none() {
            self.error(step.span, format!("`{}` waits for a signal, so it needs a `timeout`", step.name))
                .help(
                    "say when to give up, as in `timeout: 3d`; add a `fallback` to go on without the signal",
                );
        }
    }
}

/// `key: false` counts as absent, except that `false` is a value for `fallback`.
fn enabled<'n>(table: Table<'n>, key: &str) -> Option<&'n Entry> {
    table.get(key).filter(|entry| key == "fallback" || entry.node.scalar() != Some(&Value::Bool(false)))
}
