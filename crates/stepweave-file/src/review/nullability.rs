//! The cases in which a name holds null or a fallback in place of its usual value, and the guards that exclude them.

use stepweave_expr::{Assumption, Expression, Guard, Name, Template, Value};

use crate::syntax::{Action, Definition, StepDefinition};

static NULL: Template = Template::Constant(Value::Null);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cause {
    /// The step with this index was skipped.
    Skipped(usize),
    /// The step with this index failed, and has its fallback as its value.
    FellBack(usize),
    /// The nested flow of the step with this index ended at the `return` that has this index in its own file.
    Returned { step: usize, at: usize },
    /// The flow failed before the step with this index had run.
    NotRun(usize),
    /// An optional input was left out.
    NotGiven,
    /// `previous` is null in the first round.
    FirstRound,
    /// An undo's `result` is null if its step got no reply.
    OutcomeUnknown,
}

/// One way in which a name can be null or a fallback.
pub(super) struct NullCase<'a> {
    file: &'a Definition,
    pub name: &'a Name,
    pub cause: Cause,
}

impl<'a> NullCase<'a> {
    /// Every case of `name`, as the step `user` sees it. `user` is `None` for the output.
    pub fn about(file: &'a Definition, name: &'a Name, user: Option<&StepDefinition>) -> Vec<Self> {
        let causes = match name {
            &Name::Step(index)
                if user.is_some_and(|user| user.on_failure) && !file.steps[index].on_failure =>
            {
                vec![Cause::NotRun(index)]
            }
            &Name::Step(index) => {
                let step = resolve_alias(file, index);
                let inner = file.steps[step].action.nested().filter(|_| file.steps[step].list_levels() == 0);
                let returns = inner.into_iter().flat_map(|inner| inner.returns());
                causes_in(file, step)
                    .into_iter()
                    .chain(returns.map(|(at, _)| Cause::Returned { step, at }))
                    .collect()
            }
            Name::Item => match user.and_then(|user| user.for_each.as_ref()?.list.as_expression()?.as_name())
            {
                Some(&Name::Step(list)) if file.steps[resolve_alias(file, list)].for_each.is_some() => {
                    causes_in(file, resolve_alias(file, list))
                }
                _ => Vec::new(),
            },
            Name::InputField(field)
                if file.inputs.get(field).is_some_and(|field| field.optional && field.default.is_none()) =>
            {
                vec![Cause::NotGiven]
            }
            Name::Previous => vec![Cause::FirstRound],
            Name::Result if user.is_some_and(|user| !matches!(user.action, Action::Value(_))) => {
                vec![Cause::OutcomeUnknown]
            }
            _ => Vec::new(),
        };
        causes.into_iter().map(|cause| Self { file, name, cause }).collect()
    }

    /// The cases that `name` inherits from the step `origin`, whose value shows in its own.
    pub fn inherited(file: &'a Definition, name: &'a Name, origin: usize) -> Vec<Self> {
        causes_in(file, origin).into_iter().map(|cause| Self { file, name, cause }).collect()
    }

    fn index(&self) -> Option<usize> {
        match self.cause {
            Cause::Skipped(index) | Cause::FellBack(index) | Cause::NotRun(index) => Some(index),
            Cause::Returned { step, .. } => Some(step),
            _ => None,
        }
    }

    /// The step that causes this case, if a step does.
    pub fn source(&self) -> Option<&'a StepDefinition> {
        self.index().map(|index| &self.file.steps[index])
    }

    /// Whether the [`substitute`](Self::substitute) replaces single items of the source, and not its whole value.
    pub fn affects_items(&self) -> bool {
        !matches!(self.cause, Cause::NotRun(_)) && self.source().is_some_and(|step| step.for_each.is_some())
    }

    /// The `return` of the source's nested flow that causes this case, if one does.
    pub fn returning_step(&self) -> Option<&'a StepDefinition> {
        let Cause::Returned { at, .. } = self.cause else { return None };
        Some(&self.source()?.action.nested()?.steps[at])
    }

    /// What the name holds in this case: a fallback, the output of a `return`, or null.
    pub fn substitute(&self) -> &'a Template {
        if let Some(StepDefinition { action: Action::Return(output), .. }) = self.returning_step() {
            return output;
        }
        let fell_back = self.source().filter(|_| matches!(self.cause, Cause::FellBack(_)));
        fell_back.and_then(|step| step.fallback.as_ref()).unwrap_or(&NULL)
    }

    /// Whether `guard` may keep this case from reaching what it guards.
    pub fn is_blocked_by(&self, guard: Guard<'_>) -> bool {
        let skipped = self.source().filter(|_| matches!(self.cause, Cause::Skipped(_)));
        skipped.and_then(condition).is_some_and(|own| guard.implies(own))
            || guard.may_block(&|name| self.assume(name))
    }

    /// Whether `guard` lets this case through on purpose.
    pub fn is_selected_by(&self, guard: Guard<'_>) -> bool {
        guard.selects(&|name| self.assume(name))
    }

    /// What this case implies about a name that a guard reads.
    fn assume(&self, name: &Name) -> Assumption {
        let outcome = |outcome: &str| Assumption::Known(Value::object([("outcome", outcome.into())]));
        let is_source = |index| self.index() == Some(resolve_alias(self.file, index));
        let holds_substitute = match *name {
            Name::Step(index) => is_source(index) && !self.affects_items(),
            _ => name == self.name,
        };
        match (name, self.cause) {
            _ if holds_substitute && let Template::Constant(value) = self.substitute() => {
                Assumption::Known(value.clone())
            }
            (&Name::Info(step), Cause::Skipped(index)) if step == index && !self.affects_items() => {
                outcome("skipped")
            }
            (&Name::Info(step), Cause::FellBack(index)) if step == index => outcome("degraded"),
            (Name::Index | Name::Iteration | Name::Round, Cause::FirstRound)
            | (Name::Input, Cause::NotGiven) => Assumption::Unknown,
            _ if self.is_subject(name) || self.is_derived_from_subject(name) => Assumption::Unknown,
            _ => Assumption::Unrelated,
        }
    }

    fn is_subject(&self, name: &Name) -> bool {
        name == self.name || name.step().is_some_and(|step| self.index() == Some(step))
    }

    /// Whether `name` is a `value` step that reads the subject, as when a file gives a name to a test.
    fn is_derived_from_subject(&self, name: &Name) -> bool {
        let &Name::Step(index) = name else { return false };
        let Action::Value(value) = &self.file.steps[index].action else { return false };
        value.uses().any(|found| self.is_subject(found.name))
    }
}

/// A step's `when`, unless that is a constant.
pub(super) fn condition(step: &StepDefinition) -> Option<&Expression> {
    step.when.as_ref()?.as_expression()
}

fn causes_in(file: &Definition, index: usize) -> Vec<Cause> {
    let step = &file.steps[index];
    let mut causes = Vec::new();
    if step.when.is_some() {
        causes.push(Cause::Skipped(index));
    }
    if step.fallback.is_some() {
        causes.push(Cause::FellBack(index));
    }
    causes
}

/// Follows a step that is only `value: ${steps.other}` to that other step. Any other step resolves to itself.
fn resolve_alias(file: &Definition, index: usize) -> usize {
    let step = &file.steps[index];
    let is_plain =
        step.when.is_none() && step.fallback.is_none() && step.for_each.is_none() && step.repeat.is_none();
    match &step.action {
        Action::Value(Template::Expression(value))
            if is_plain && let Some(&Name::Step(other)) = value.as_name() =>
        {
            other
        }
        _ => index,
    }
}
