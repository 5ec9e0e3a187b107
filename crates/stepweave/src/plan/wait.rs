//! A step that does no work, and waits for a time or for a signal.

use std::any::Any;
use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use super::definition::Reader;
use super::{Body, Plan, PlannedStep, Record, StepDef};
use crate::context::QueuedFor;
use crate::moment::Moment;
use crate::schedule::{NodeId, ROOT};
use crate::signal::KEY_SEPARATOR;
use crate::value::{AnyValue, ValueType};

/// What ends a wait.
#[derive(Debug, Clone)]
pub enum Until {
    /// This much time has passed since the wait began.
    Elapsed(Duration),
    /// The wall clock has reached this time.
    Time(SystemTime),
    /// The run has the signal of this name.
    Signal(String),
}

pub(crate) struct Wait {
    pub until: Reader<Until>,
    pub names: SignalNames,
    /// Makes the value of a timer that has run out. A wait that is always for a signal has none.
    pub timer_value: Option<fn() -> AnyValue>,
    /// Copies a signal's value, if it is of the step's type.
    pub signal_value: fn(&dyn Any) -> Option<AnyValue>,
}

/// The signals that a step may wait for, as far as that is known before a run.
pub(crate) enum SignalNames {
    None,
    Exactly(String),
    /// This name, with any key.
    Keyed(String),
    Any,
}

/// A wait whose end has been worked out. A journal keeps this, so that a restart does not begin the wait again.
#[derive(Debug, Clone)]
pub(crate) struct BegunWait {
    pub due: Moment,
    pub signal: Option<String>,
    /// The wait fails at its due time. Otherwise it is a timer, which succeeds then.
    pub times_out: bool,
    /// If `due` is when a flow expires: the `due` and `times_out` that hold once the run is past its point of no return.
    pub past_commit: Option<(Moment, bool)>,
    /// Those have taken the place of the first ones.
    pub outlives_expiry: bool,
}

impl BegunWait {
    pub fn outlive_expiry(&mut self) {
        if let Some(later) = self.past_commit.take() {
            (self.due, self.times_out) = later;
            self.outlives_expiry = true;
        }
    }
}

impl Record<'_> {
    /// When a flow expires, unless the run is retried. The run's own life began when it was submitted.
    pub fn expires_at(self, flow: NodeId) -> Moment {
        let Some(expires) = self.def(flow).expires() else { return Moment::NEVER };
        let queued =
            self.run.value().filter(|_| flow == ROOT).map_or(Duration::ZERO, |&QueuedFor(time)| time);
        self.nodes[flow].data.started.after(Some(expires.saturating_sub(queued)))
    }

    /// Whether only the rounds of this loop can wait for the signal `name`. Other items of a fan-out have the same steps.
    pub fn is_signal_only_for_rounds(self, rounds: NodeId, name: &str) -> bool {
        let inside = format!("{}/", self.label(rounds));
        let is_outside = |step: &PlannedStep| !format!("{}/", step.label).starts_with(&inside);
        !self.ancestors(rounds).any(|id| matches!(self.def(id).body, Body::FanOut(_)))
            && !self.plan.waits().any(|(step, wait)| wait.names.contains(name) && is_outside(step))
    }
}

impl SignalNames {
    /// The declared name, without any key.
    pub fn declared(&self) -> Option<&str> {
        match self {
            Self::Exactly(name) | Self::Keyed(name) => Some(name),
            Self::None | Self::Any => None,
        }
    }

    fn contains(&self, name: &str) -> bool {
        match self {
            Self::None => false,
            Self::Exactly(own) => own == name,
            Self::Keyed(own) => name.strip_prefix(own).is_some_and(|key| key.starts_with(KEY_SEPARATOR)),
            Self::Any => true,
        }
    }
}

impl StepDef {
    /// Whether the step is a wait, with or without reminders.
    pub fn is_wait(&self) -> bool {
        self.has_reminders || matches!(self.body, Body::Wait(_))
    }

    /// Whether the step is a wait, or has one inside it.
    pub fn has_wait(&self) -> bool {
        match &self.body {
            Body::Wait(_) => true,
            Body::Flow { flow_def, .. } => flow_def.steps.iter().any(|step| step.has_wait()),
            Body::FanOut(fan_out) => fan_out.item.has_wait(),
            Body::Loop(rounds) => rounds.round.has_wait(),
            Body::Work(_) | Body::Handlers => false,
        }
    }
}

impl Plan {
    fn waits(&self) -> impl Iterator<Item = (&PlannedStep, &Wait)> {
        self.steps.iter().filter_map(|step| match &step.def.body {
            Body::Wait(wait) => Some((step, wait)),
            _ => None,
        })
    }

    /// The type of the signal of this name, or `None` if no step can wait for it.
    pub fn signal_type(&self, name: &str) -> Option<ValueType> {
        self.waits().find(|(_, wait)| wait.names.contains(name)).map(|(step, _)| step.def.value_type)
    }

    /// Says which two steps expect different types of one signal, if any do. A run has one value for each name.
    pub(super) fn signal_conflict(&self) -> Option<String> {
        let mut first_by_name = HashMap::new();
        for (step, wait) in self.waits() {
            let Some(name) = wait.names.declared() else { continue };
            let first = *first_by_name.entry(name).or_insert(step);
            if first.def.value_type.id != step.def.value_type.id {
                return Some(format!(
                    "steps `{}` and `{}` wait for the signal `{name}` with different types",
                    first.label, step.label
                ));
            }
        }
        None
    }
}
