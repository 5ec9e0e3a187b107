//! The `wait` action, and the reminders that go with it.

use std::time::{Duration, SystemTime};

use stepweave_expr::{Part, Template, Value, VisibleNames, parse_timestamp};

use super::{Action, StepDefinition, keys};
use crate::reader::{Reader, Spanned, Table, has_key, key_names};
use crate::signals::CREDENTIAL_IN_NAME;
use crate::yaml::{Entry, NodeKind};

/// The store refuses a signal with a longer name.
const MAX_SIGNAL_NAME_BYTES: usize = 200;

/// What a step waits for.
#[derive(Debug)]
pub(crate) enum Wait {
    Time(Duration),
    /// A length of time that an expression gives.
    ComputedTime(Template),
    Until(Template),
    /// A signal, by its name.
    Signal(Template),
}

/// An action that runs at intervals for as long as its step waits.
#[derive(Debug)]
pub(crate) struct Reminder {
    pub every: Spanned<Duration>,
    pub max: Option<u32>,
    /// The action and its policies.
    pub step: StepDefinition,
}

impl Wait {
    /// A wait of this length is for something outside, and does more than pace the calls around it.
    pub const LONG: Duration = Duration::from_secs(60);

    pub fn template(&self) -> Option<&Template> {
        match self {
            Self::Time(_) => None,
            Self::ComputedTime(template) | Self::Until(template) | Self::Signal(template) => Some(template),
        }
    }
}

impl StepDefinition {
    /// The name of the signal that the step itself waits for.
    pub fn awaited_signal(&self) -> Option<&Template> {
        if let Action::Wait(Wait::Signal(name)) = &self.action { Some(name) } else { None }
    }
}

/// Whether the name of a signal that is waited for can come out as `name`.
pub(crate) fn can_be_named(template: &Template, name: &str) -> bool {
    let Template::Interpolated(parts) = template else {
        return !matches!(template, Template::Constant(fixed) if fixed.to_text() != name);
    };
    let start = if let Some(Part::Text(text)) = parts.first() { text } else { "" };
    let end = if let Some(Part::Text(text)) = parts.last() { text } else { "" };
    name.strip_prefix(start).is_some_and(|rest| rest.ends_with(end))
}

/// A signal's name for people, with `…` in place of each expression.
pub(crate) fn describe_name(template: &Template) -> String {
    match template {
        Template::Constant(name) => name.to_text().into_owned(),
        Template::Interpolated(parts) => {
            parts.iter().map(|part| if let Part::Text(text) = part { text } else { "…" }).collect()
        }
        _ => "…".into(),
    }
}

/// Reads a time as the function `timestamp` does.
pub(crate) fn parse_time(text: &str) -> Option<SystemTime> {
    parse_timestamp(text).ok()
}

/// How a message describes what [`parse_time`] reads.
pub(crate) const TIME_FORMAT: &str = "a date and a time, such as `2026-03-01T09:00:00+01:00`";

impl Reader<'_> {
    pub(super) fn wait(&mut self, entry: &Entry, names: VisibleNames<'_>) -> Wait {
        if !matches!(entry.node.kind, NodeKind::Map(_)) {
            return self.timer(entry, names);
        }
        let problems_before = self.problems.len();
        let table = self.table(entry, key_names(keys::WAIT));
        match (table.get("until"), table.get("signal")) {
            (Some(until), None) => return Wait::Until(self.until(until, names)),
            (None, Some(signal)) => return Wait::Signal(self.signal_name(signal, names)),
            (Some(_), Some(signal)) => {
                self.error(signal.key_span, "`wait` has both `until` and `signal`")
                    .help("to give up on a signal, give the step a `timeout`");
            }
            (None, None) if self.problems.len() == problems_before => {
                self.error(entry.key_span, "`wait` needs a time, an `until` or a `signal`")
                    .help("as in `wait: 15m` or `wait: {signal: decision}`");
            }
            (None, None) => {}
        }
        Wait::Time(Duration::ZERO)
    }

    fn timer(&mut self, entry: &Entry, names: VisibleNames<'_>) -> Wait {
        let text = entry.node.text().unwrap_or_default();
        if text.contains("${") {
            return Wait::ComputedTime(self.template(&entry.node, names));
        }
        let time = self.duration_or_zero(Some(entry));
        if time.is_none()
            && let Some(problem) = self.problems.last_mut()
        {
            if parse_time(text).is_some() {
                problem.help(format!("write `wait: {{until: {text}}}`"));
            } else if text.starts_with(char::is_alphabetic) {
                problem.help(format!("to wait for a signal, write `wait: {{signal: {text:.60}}}`"));
            }
        }
        Wait::Time(time.map_or(Duration::ZERO, |time| time.value))
    }

    fn until(&mut self, entry: &Entry, names: VisibleNames<'_>) -> Template {
        if !entry.node.text().is_some_and(|text| text.contains("${") || parse_time(text).is_some()) {
            self.expected(entry, TIME_FORMAT);
        }
        self.template(&entry.node, names)
    }

    /// Reads the name of a signal, as it is waited for or sent.
    pub(super) fn signal_name(&mut self, entry: &Entry, names: VisibleNames<'_>) -> Template {
        match entry.node.text() {
            Some(text) if text.contains("${") => {
                let name = self.template(&entry.node, names);
                self.refuse_credentials(
                    &name,
                    CREDENTIAL_IN_NAME,
                    "name it after what it answers, such as an order's number",
                );
                return name;
            }
            Some(text) if !text.trim().is_empty() && text.len() <= MAX_SIGNAL_NAME_BYTES => {
                return Template::Constant(text.into());
            }
            _ => self.expected(entry, &format!("a signal's name of 1 to {MAX_SIGNAL_NAME_BYTES} bytes")),
        };
        Template::Constant(Value::Null)
    }

    pub(super) fn reminder(&mut self, entry: &Entry, names: VisibleNames<'_>) -> Option<Box<Reminder>> {
        let table = self.table(entry, key_names(&keys::REMIND));
        if table.get("every").is_none() {
            self.error(entry.key_span, "`remind` needs an `every`").help("as in `every: 1d`");
        }
        let every = self.duration(table.get("every"));
        let max = self.count(table.get("max"), 1);
        // Keys that are unknown here have been reported, and must not be read as a step's.
        let is_for_step = |key: &str| has_key(&keys::REMIND, key) && has_key(&keys::STEP, key);
        let known: Vec<_> = table.0.iter().filter(|entry| is_for_step(&entry.key)).cloned().collect();
        let step = self.step_from(entry, Table(&known), VisibleNames { iteration: true, ..names });
        self.refuse_control(&step.action, table, "a reminder");
        Some(Box::new(Reminder { every: every?, max, step }))
    }
}
