//! Makes one attempt at a `signal` action.

use std::sync::Arc;

use http::HeaderMap;
use stepweave::{Context, StepError};
use stepweave_expr::{Template, Value};

use crate::connector::{MockTarget, Mocks, Role, TransportError};
use crate::failure::Failure;
use crate::json::{Head, Json};
use crate::key_text::render_key;
use crate::scope::Scope;
use crate::signals::{CREDENTIAL_IN_NAME, OutgoingSignal, SendError, Signals};
use crate::syntax::SendSignal;

/// What a flow test can expect of a signal.
pub(crate) const SIGNAL_FIELDS: [&str; 5] = ["flow", "key", "caller", "name", "with"];

/// Gives the signal, and its value as it was before it was written as JSON.
pub(super) fn render_signal(
    action: &SendSignal,
    scope: &Scope,
) -> Result<(OutgoingSignal, Value), StepError> {
    let text = |part: &str, template: &Template| {
        render_key(template, scope)
            .map_err(|error| scope.permanent_error(format!("the signal's `{part}` has no value: {error}")))
    };
    let value = action.with.render(scope).map_err(|error| scope.permanent_error(error))?;
    let signal = OutgoingSignal {
        flow: action.flow.value.clone(),
        key: text("key", &action.key)?,
        caller: action.caller.as_ref().map(|caller| text("caller", caller)).transpose()?,
        name: text("name", &action.name)?,
        value: value.to_string(),
    };
    if holds_credential(&action.name, &signal.name, scope) {
        return Err(scope.permanent_error(CREDENTIAL_IN_NAME));
    }
    Ok((signal, value))
}

/// In a flow test, `mocks` answer in place of the store.
pub(super) async fn send_signal(
    (signal, value): (OutgoingSignal, Value),
    mocks: Option<&Mocks>,
    role: Role,
    cx: &Context,
    scope: &Scope,
) -> Result<Json, StepError> {
    let result = match (mocks, cx.value::<Signals>()) {
        (Some(mocks), _) => {
            let target = MockTarget { path: cx.step().into(), role };
            match mocks.answer(target, mock_request(signal, value)).await {
                Ok(reply) => mock_result(reply.status, &reply.body),
                Err(TransportError::Unreachable(cause)) => return Err(StepError::from(cause).no_effect()),
                Err(error) => Err(SendError::Unavailable(error.to_string())),
            }
        }
        (None, Some(Signals(sender))) => sender.send(signal).await,
        (None, None) => {
            return Err(scope.permanent_error("a `signal` step needs a store, and this run has none"));
        }
    };
    result.map(|()| Json::default()).map_err(|error| step_error(&error, scope))
}

/// Whether a signal's name has come to hold a credential by a way that the file does not show, as through another step.
pub(super) fn holds_credential(template: &Template, name: &str, scope: &Scope) -> bool {
    let secrets = &scope.snapshot.config.secrets;
    // Only the scope's masker knows the caller's headers. Both also mask short words, which a name may hold by chance.
    let holds_header = || scope.credential_masker().mask(name) != secrets.credential_masker.mask(name);
    !matches!(template, Template::Constant(_)) && (secrets.would_conceal(name) || holds_header())
}

fn step_error(error: &SendError, scope: &Scope) -> StepError {
    let is_refusal = !matches!(error, SendError::Unavailable(_));
    let failure = StepError::from(Failure {
        head: Some(Arc::new(Head::new(error.status(), HeaderMap::new()))),
        meant_for_caller: is_refusal,
        has_public_message: is_refusal,
        ..scope.masked_failure(&error.to_string())
    });
    if is_refusal { failure.permanent() } else { failure.outcome_unknown() }
}

fn mock_request(signal: OutgoingSignal, value: Value) -> Value {
    let OutgoingSignal { flow, key, caller, name, .. } = signal;
    let values = [flow.into(), key.into(), caller.into(), name.into(), value];
    Value::object(SIGNAL_FIELDS.into_iter().zip(values))
}

/// What a mock's `status` stands for. Its `reply` is the message.
fn mock_result(status: Option<u16>, reply: &Value) -> Result<(), SendError> {
    let (error, usual): (fn(String) -> SendError, _) = match status {
        None | Some(..300) => return Ok(()),
        Some(404) => (SendError::NoSuchRun, "no run has this key"),
        Some(409) => (SendError::Conflict, "the run has another value for this signal"),
        Some(410) => (SendError::Closed, "the wait is over"),
        Some(413) => (SendError::TooLarge, "the signal is too large"),
        Some(500..) => (SendError::Unavailable, "the store is unavailable"),
        Some(_) => (SendError::Invalid, "the flow never waits for this signal"),
    };
    Err(error(if reply.is_null() { usual.into() } else { reply.to_text().into_owned() }))
}
