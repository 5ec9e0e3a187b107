//! Whether a step reads or writes, and whether its write may be sent twice.

use super::{Action, RetrySettings, StepDefinition, Undo};
use crate::connector::CallEffect;

/// What an action does to the world outside, from the least harmful to the most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Effect {
    /// The action changes nothing.
    Read,
    /// The action calls a Rust function, and the file does not say what that does.
    Unstated,
    /// A write that may be sent again when its outcome is unknown.
    IdempotentWrite,
    /// A write that must not reach its backend twice.
    Write,
}

impl From<CallEffect> for Effect {
    fn from(effect: CallEffect) -> Self {
        match effect {
            CallEffect::Read => Self::Read,
            CallEffect::IdempotentWrite => Self::IdempotentWrite,
            CallEffect::Write => Self::Write,
        }
    }
}

impl Effect {
    /// `read_only` is what the file says, if anything. An undo, and a step with an undo or a commit, say `false`.
    pub(super) fn of_function(read_only: Option<bool>) -> Self {
        match read_only {
            Some(true) => Self::Read,
            Some(false) => Self::Write,
            None => Self::Unstated,
        }
    }

    fn with_retry(self, retry: Option<&RetrySettings>) -> Self {
        if retry.is_some_and(RetrySettings::allows_repeats) { self.min(Self::IdempotentWrite) } else { self }
    }
}

impl RetrySettings {
    /// Whether this retry allows a write to be sent again after an unknown outcome. One with a `when` does not.
    pub fn allows_repeats(&self) -> bool {
        self.attempts > 1 && self.when.is_none()
    }
}

impl Action {
    /// The effect of a `flow` is that of its strongest step. It is cached, so ask only once its file has been read.
    pub fn effect(&self) -> Effect {
        match self {
            Self::Connector(call) => call.effect().into(),
            Self::Function { effect, .. } => *effect,
            Self::Value(_) | Self::Fail { .. } | Self::Return(_) => Effect::Read,
            // A reminder is never undone and may be left out, so it has no bearing on order or on repeats.
            Self::Wait(_) => Effect::Read,
            Self::Signal(_) => Effect::IdempotentWrite,
            Self::Flow(nested) => *nested.effect.get_or_init(|| {
                let Some(file) = nested.file.get() else { return Effect::Read };
                file.steps.iter().map(StepDefinition::effect_with_retry).max().unwrap_or(Effect::Read)
            }),
        }
    }
}

impl StepDefinition {
    /// The effect of one attempt. A step with an undo or a commit counts as a write, whatever its action is.
    pub fn effect(&self) -> Effect {
        match (self.action.effect(), self.has_undo_or_commit()) {
            (Effect::Read, true) => Effect::IdempotentWrite,
            (Effect::Unstated, true) => Effect::Write,
            (effect, _) => effect,
        }
    }

    /// Whether the step is known to write. A function of which the file says nothing does not count.
    pub fn writes(&self) -> bool {
        self.effect() >= Effect::IdempotentWrite
    }

    /// The step's effect, given that its `retry` may allow a write to be repeated.
    pub fn effect_with_retry(&self) -> Effect {
        self.effect().with_retry(self.retry.as_ref())
    }
}

impl Undo {
    /// Whether the undo must not be sent again after an unknown outcome.
    ///
    /// A function may be called again, because any undo in Rust must be safe to repeat.
    pub fn is_sent_once(&self) -> bool {
        self.retry.is_none()
            && !matches!(self.action, Action::Function { .. })
            && self.action.effect() == Effect::Write
    }
}
