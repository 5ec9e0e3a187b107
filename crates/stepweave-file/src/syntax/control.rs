//! Checks where waits, loops and `return` stand in a flow. These checks need the files that it runs.

use std::collections::HashSet;
use std::time::Duration;

use stepweave_expr::{Name, Template};

use super::{Action, Definition, Effect, StepDefinition, Wait, describe_name};
use crate::reader::Reader;

/// How many items of a nested flow with a long wait run at once by default.
const WAITING_FLOWS_AT_ONCE: u32 = 1000;
/// How many signals of one file are followed into the files that run it. Nesting could double them at each level.
const MOST_FIXED_SIGNALS: usize = 100;

/// What the files that run a file need to know of its waits.
#[derive(Debug, Default)]
pub(super) struct WaitSummary {
    longest: Option<Duration>,
    /// The signals whose names are the same whenever the file is given the same input.
    fixed_signals: Vec<SignalName>,
}

/// The name of a signal that a step waits for, itself or in its nested flow.
#[derive(Debug)]
struct SignalName {
    described: String,
    /// What the name is made of, as the step's own file calls it.
    reads: HashSet<Name>,
}

impl Definition {
    /// Whether the file, or one that it runs, has a `wait`. It is cached, so ask only once those are read.
    pub fn waits(&self) -> bool {
        self.wait_summary().longest.is_some()
    }

    /// The names of the signals that the file, and those that it runs, wait for.
    pub fn awaited_signals(&self) -> Vec<&Template> {
        let steps = self.and_nested().into_iter().flat_map(|file| &file.steps);
        steps.filter_map(StepDefinition::awaited_signal).collect()
    }

    fn wait_summary(&self) -> &WaitSummary {
        self.wait_summary.get_or_init(|| WaitSummary {
            longest: self.steps.iter().filter_map(StepDefinition::longest_wait).max(),
            fixed_signals: (self.steps.iter().flat_map(StepDefinition::signal_names))
                .filter(|signal| signal.reads.iter().all(is_input_or_of_run))
                .take(MOST_FIXED_SIGNALS)
                .collect(),
        })
    }

    /// The `return` steps, each with its index and its output.
    pub fn returns(&self) -> impl Iterator<Item = (usize, &Template)> {
        self.steps.iter().enumerate().filter_map(|(index, step)| match &step.action {
            Action::Return(output) => Some((index, output)),
            _ => None,
        })
    }

    /// Whether a run can succeed without a `return`.
    fn can_reach_end(&self) -> bool {
        self.returns().all(|(index, _)| self.steps[index].when.is_some())
    }

    /// Whether the output can be the default one: an object of every step's value.
    pub fn has_default_output(&self) -> bool {
        self.output.is_none() && self.can_reach_end()
    }

    /// Every output that the file writes: its `output`, and those of its `return` steps.
    pub fn outputs(&self) -> impl Iterator<Item = &Template> {
        self.output.iter().chain(self.returns().map(|(_, output)| output))
    }
}

impl StepDefinition {
    /// The longest that any one wait in the step or its nested flow can last, or `None` if there is none. It is
    /// `Duration::MAX` if the file does not say.
    pub fn longest_wait(&self) -> Option<Duration> {
        let own = match &self.action {
            Action::Wait(Wait::Time(time)) => *time,
            Action::Wait(_) => Duration::MAX,
            action => action.nested()?.wait_summary().longest?,
        };
        Some(self.timeout.map_or(own, |timeout| timeout.value.min(own)))
    }

    /// The step's own signal, or those of its nested flow whose names depend on nothing but its `with` and the run.
    fn signal_names(&self) -> Vec<SignalName> {
        if let Some(name) = self.awaited_signal() {
            return vec![SignalName { described: describe_name(name), reads: names_in(name).collect() }];
        }
        let (Action::Flow(nested), Some(inner)) = (&self.action, self.action.nested()) else {
            return Vec::new();
        };
        let as_given = |signal: &SignalName| SignalName {
            described: signal.described.clone(),
            reads: signal.reads.iter().flat_map(|name| sources_of(name, &nested.with.value)).collect(),
        };
        inner.wait_summary().fixed_signals.iter().map(as_given).collect()
    }

    /// How many items run at once if the file does not say, where that is not the engine's default. An item that waits
    /// keeps its place, so with that default most waits would begin late.
    pub fn default_concurrency(&self) -> Option<u32> {
        match self.action {
            Action::Wait(_) => Some(u32::MAX),
            _ => self.longest_wait().filter(|&wait| wait >= Wait::LONG).map(|_| WAITING_FLOWS_AT_ONCE),
        }
    }
}

impl Reader<'_> {
    /// Call this only for a file that has no other problems, once the files that it runs have been read.
    pub(super) fn check_control(&mut self, file: &Definition) {
        for step in &file.steps {
            self.refuse_ambiguous_index(step);
            self.refuse_shared_signal(step);
        }
        self.refuse_writes_beside_return(file);
    }

    fn refuse_ambiguous_index(&mut self, step: &StepDefinition) {
        if step.for_each.is_none() || step.repeat.is_none() {
            return;
        }
        for found in step.uses().filter(|found| *found.name == Name::Index) {
            let span = self.source.narrow_to_word(found.expression.span, found.text);
            self.error(span, "`index` is ambiguous in a step with both `for_each` and `repeat`").help(
                "write `iteration` for the round's number; if you need the item's, make it a part of `item`",
            );
        }
    }

    /// A run has one value for each name, so items or rounds that share a name would all get the first signal.
    fn refuse_shared_signal(&mut self, step: &StepDefinition) {
        let signals = step.signal_names();
        let shared = |varying: &[Name]| {
            signals.iter().find(|signal| !varying.iter().any(|name| signal.reads.contains(name)))
        };
        let (signal, unit, example) = match (&step.for_each, &step.repeat) {
            (Some(_), _) if let Some(signal) = shared(&[Name::Item, Name::Index]) => (signal, "item", "item"),
            (_, Some(_))
                if let Some(signal) =
                    shared(&[Name::Iteration, Name::Index, Name::Previous, Name::Round]) =>
            {
                (signal, "round", "iteration")
            }
            _ => return,
        };
        let help = match step.awaited_signal() {
            Some(_) => format!("give each its own name, as in `signal: \"decision-${{{example}}}\"`"),
            None => format!("pass `${{{example}}}` to the nested flow, and put it in the signal's name"),
        };
        let message = format!(
            "every {unit} of `{}` waits for `{}`, so one signal would answer them all",
            step.name, signal.described
        );
        self.error(step.span, message).help(help);
    }

    /// Whether a write that races with a `return` is sent would depend on timing.
    fn refuse_writes_beside_return(&mut self, file: &Definition) {
        let returns: Vec<_> = file.returns().map(|(index, _)| index).collect();
        if returns.is_empty() {
            return;
        }
        let earlier = file.earlier_steps();
        for (index, step) in file.main_steps().iter().enumerate() {
            let is_unordered =
                |&&exit: &&usize| !earlier[exit].contains(index) && !earlier[index].contains(exit);
            if step.effect() == Effect::Read {
                continue;
            }
            let Some(&exit) = returns.iter().find(is_unordered) else { continue };
            let (name, exit_name) = (&step.name, &file.steps[exit].name);
            let (writes, if_read) = match step.effect() {
                Effect::Unstated => ("may write", "; or, if it changes nothing, say `read_only: true`"),
                _ => ("writes", ""),
            };
            let (later, sooner) = if exit < index { (name, exit_name) } else { (exit_name, name) };
            self.error(
                step.span,
                format!(
                    "step `{name}` {writes}, and is neither before nor after the `return` of `{exit_name}`"
                ),
            )
            .help(format!("give `{later}` an `after: [{sooner}]`, or add `sequential: true`{if_read}"));
        }
    }
}

/// Whether a name has one value for all the runs of a nested flow that one run gives the same input.
fn is_input_or_of_run(name: &Name) -> bool {
    let is_of_request =
        matches!(name, Name::Request | Name::RequestBody | Name::RequestRaw | Name::RequestClaims);
    is_of_request || matches!(name, Name::Input | Name::InputField(_) | Name::Env(_) | Name::Run)
}

/// The names from which a step's `with` makes this name of its nested flow.
fn sources_of(name: &Name, with: &Template) -> Vec<Name> {
    match (name, with) {
        (Name::InputField(field), Template::Object(fields)) => {
            fields.iter().filter(|(key, _)| key == field).flat_map(|(_, value)| names_in(value)).collect()
        }
        (Name::Input | Name::InputField(_), _) => names_in(with).collect(),
        _ => vec![name.clone()],
    }
}

fn names_in(template: &Template) -> impl Iterator<Item = Name> {
    template.uses().map(|found| found.name.clone())
}
