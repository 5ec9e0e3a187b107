//! The values that an expression can name.

use std::sync::Arc;

const INFO_FIELDS: &[&str] = &["outcome", "error", "status", "headers", "links", "count", "failures"];
const ERROR_FIELDS: &[&str] = &["step", "kind", "message", "status", "code", "body"];
/// The values of `info.STEP.outcome`.
pub const OUTCOMES: &[&str] = &["succeeded", "degraded", "failed", "skipped", "cancelled", "not_started"];
/// The values of `error.kind`.
pub const ERROR_KINDS: &[&str] = &["failed", "timeout", "rejected", "breaker_open", "panicked", "cancelled"];

/// A name in an expression, resolved when the expression is compiled.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Name {
    /// `input`, as a whole.
    Input,
    /// `input.NAME`, which is null if the field is optional and was not given.
    InputField(Arc<str>),
    /// `steps.NAME`, by the step's index in the file. `on_failure` steps come after the others.
    Step(usize),
    /// `info.NAME`, by the same index.
    Info(usize),
    /// `env.NAME`.
    Env(Arc<str>),
    /// `request`: the caller's headers.
    Request,
    /// `request.body`: the request's body, decoded by its type.
    RequestBody,
    /// `request.raw`: the bytes of the request's body.
    RequestRaw,
    /// `request.claims`: the claims of the caller's token.
    RequestClaims,
    /// `run`: the run's ids and start time.
    Run,
    /// `item`: the current item of a `for_each`.
    Item,
    /// `index`: the number of the current item or round.
    Index,
    /// `iteration`: the number of the current round or reminder.
    Iteration,
    /// `previous`: the value of a repeating step's last round.
    Previous,
    /// A repeating step's own `info`, which describes its last round.
    Round,
    /// `error`: the failure that a fallback, a retry's condition or an `on_failure` step responds to.
    Error,
    /// `result`: the value of the step that is being undone.
    Result,
    /// `key`: the idempotency key of the step that is being undone, or that runs a SQL statement.
    Key,
    /// `reply`: the value that `fail_when` tests.
    Reply,
}

impl Name {
    /// The index of the step, for `steps.NAME` and `info.NAME`.
    pub fn step(&self) -> Option<usize> {
        if let Self::Step(step) | Self::Info(step) = *self { Some(step) } else { None }
    }

    /// The fields of the name's value, if they are always the same.
    pub(crate) fn fields(&self) -> Option<&'static [&'static str]> {
        match self {
            Self::Info(_) | Self::Round => Some(INFO_FIELDS),
            Self::Error => Some(ERROR_FIELDS),
            Self::Request => Some(&["headers", "body", "raw", "claims"]),
            Self::Run => Some(&["id", "trace_id", "started_at", "scheduled_at", "last_success_at"]),
            _ => None,
        }
    }
}
