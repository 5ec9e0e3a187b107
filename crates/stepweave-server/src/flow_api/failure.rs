//! Chooses the status and the text of the response to a failed run.
//!
//! An error's own message can hold a backend's address or reply, so it is left out unless the file wrote it for
//! callers.

use std::time::Duration;

use axum::http::StatusCode;
use axum::http::header::RETRY_AFTER;
use stepweave::{ErrorKind, RunId};
use stepweave_durable::RunStatus;
use stepweave_file::unstable::serving::CallerResponse;

use crate::problem::Problem;

pub struct RunFailure<'a> {
    pub run_id: RunId,
    pub run_status: RunStatus,
    pub step: Option<&'a str>,
    pub kind: ErrorKind,
    pub message: &'a str,
    /// The reply that the file wants its caller to get, if it chose one.
    pub reply: Option<CallerResponse>,
    /// How long a breaker will go on refusing.
    pub retry_after: Option<Duration>,
}

impl From<RunFailure<'_>> for Problem {
    fn from(failure: RunFailure<'_>) -> Self {
        let RunFailure { run_id, run_status, step, kind, message, reply, retry_after } = failure;
        let subject = step.map_or_else(|| "the run".into(), |step| format!("step `{step}`"));
        let advice = advice(run_id, run_status);
        let left_effects = advice.is_some();
        let with_advice = |status, text: &str| match &advice {
            Some(advice) => {
                Self::new(status, kind.as_str(), format!("{}. {advice}", text.trim_end_matches('.')))
            }
            None => Self::new(status, kind.as_str(), text),
        };
        let describe =
            |status, what_happened: &str| with_advice(status, &format!("{subject} {what_happened}"));
        let status_of =
            |reply: &CallerResponse| StatusCode::from_u16(reply.status).unwrap_or(StatusCode::BAD_GATEWAY);
        let reply = reply.filter(|reply| !left_effects || !invites_another_request(reply.status));
        let problem = match (reply, kind) {
            (Some(reply), _) if reply.has_public_message => with_advice(status_of(&reply), message),
            (Some(reply), _) => {
                describe(status_of(&reply), &format!("was answered {}", reply.status)).with(|fields| {
                    fields.headers = reply.headers;
                    fields.body = Some(reply.body);
                })
            }
            (None, ErrorKind::Timeout) if left_effects => describe(StatusCode::BAD_GATEWAY, "timed out"),
            (None, ErrorKind::Timeout) => describe(StatusCode::GATEWAY_TIMEOUT, "timed out"),
            (None, ErrorKind::Cancelled) => describe(StatusCode::CONFLICT, "was cancelled"),
            (None, ErrorKind::Rejected | ErrorKind::BreakerOpen) if !left_effects => {
                let detail = format!("{subject} was turned away, to protect its backend or this server");
                Self::try_after(retry_after.unwrap_or_default(), kind, detail)
            }
            (None, _) if step.is_some() => describe(StatusCode::BAD_GATEWAY, "failed"),
            (None, _) => describe(StatusCode::INTERNAL_SERVER_ERROR, "failed"),
        };
        problem.with(|fields| {
            fields.step = step.map(str::to_owned);
            fields.run_id = Some(run_id);
            fields.run_status = Some(run_status);
            if left_effects {
                fields.headers.remove(RETRY_AFTER);
            }
        })
    }
}

/// Whether clients answer this status with another request: after a redirect, a new login or a pause.
fn invites_another_request(status: u16) -> bool {
    matches!(status, 300..=399 | 401 | 407 | 408 | 421 | 425 | 429 | 503 | 504)
}

/// What the caller of a run that has left effects behind is told, in place of anything that invites a second run.
fn advice(id: RunId, status: RunStatus) -> Option<String> {
    let state = match status {
        RunStatus::Stuck => "The run is stuck, and waits for an operator",
        RunStatus::Discarded => "The run was stuck, and an operator has closed it",
        _ => return None,
    };
    Some(format!(
        "{state}. Part of it may have taken effect, so do not repeat the request. `GET /runs/{id}` has its status, and \
         an operator sees why with `stepweave runs show {id}`"
    ))
}
