//! Builds the responses about a run: its result, its acceptance, and its status at `/runs/ID`.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use axum::http::header::{
    CACHE_CONTROL, CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, LOCATION, RETRY_AFTER, TRANSFER_ENCODING,
};
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use stepweave::{ErrorKind, Outcome, Report, Run, RunId, StepReport, UndoStatus};
use stepweave_draw::step_path::without_numbers;
use stepweave_durable::unstable::host::attachment_of;
use stepweave_durable::{RunStatus, StoredRun};
use stepweave_file::Json;
use stepweave_file::unstable::serving::{CallerResponse, OutputBody, ServedFile};
use stepweave_file::unstable::stored::StoredFile;

use super::failure::RunFailure;
use crate::catalog::percent_encoded;
use crate::problem::Problem;

/// The most bytes of a header that lists steps. Proxies refuse a response whose head is over a few kilobytes.
const MAX_LIST_SIZE: usize = 1000;
const USUAL_LIST_SIZE: usize = 128;
const SERVER_TIMING: HeaderName = HeaderName::from_static("server-timing");
const JSON: HeaderValue = HeaderValue::from_static("application/json");
/// Every response about a stored run has this header, since a success's body is the flow's own.
const RUN_ID: HeaderName = HeaderName::from_static("stepweave-run-id");

/// A run that has ended, in memory or in the store.
pub struct FinishedRun<'a> {
    result: Result<Json, Problem>,
    /// The status and headers that the file's `response` sets.
    reply: Option<CallerResponse>,
    report: Option<&'a Report>,
    stored: Option<&'a StoredRun>,
}

impl<'a> FinishedRun<'a> {
    pub fn in_memory(run: &'a Run<Json>) -> Self {
        let report = run.report();
        let result = run.result().cloned().map_err(|error| match error.kind() {
            // The caller is still connected, so only a shutdown can have cancelled the run.
            ErrorKind::Cancelled => Problem::try_later(ErrorKind::Cancelled, "the server is shutting down"),
            kind => Problem::from(RunFailure {
                run_id: report.run_id,
                run_status: run.status().into(),
                step: error.step(),
                kind,
                message: &error.cause().to_string(),
                reply: CallerResponse::from_error(error.cause()),
                retry_after: error.cause().retry_after(),
            }),
        });
        Self {
            reply: result.as_ref().ok().and_then(CallerResponse::from_output),
            result,
            report: Some(report),
            stored: None,
        }
    }

    pub fn stored(run: &'a StoredRun) -> Self {
        let mut reply = attachment_of(run).and_then(CallerResponse::parse);
        let result = run.output().map_err(|_| {
            let error = run.error.as_ref();
            Problem::from(RunFailure {
                run_id: run.id,
                run_status: run.status,
                step: error.and_then(|error| error.step.as_deref()),
                kind: error.map_or(ErrorKind::Failed, |error| error.kind),
                message: error.map_or("", |error| &error.message),
                reply: reply.take(),
                // The store does not record how long a breaker stays open.
                retry_after: None,
            })
        });
        Self { result, reply, report: run.report(), stored: Some(run) }
    }

    fn steps(&self) -> &'a [StepReport] {
        self.report.map_or(&[], |report| &report.steps)
    }

    /// The paths of the steps that degraded. The items of a fan-out are listed once, under their step's path.
    fn degraded(&self) -> BTreeSet<String> {
        let degraded =
            self.steps().iter().filter(|step| step.outcome == Outcome::Degraded && !step.on_failure);
        degraded.map(|step| without_numbers(&step.name)).collect()
    }

    /// About how many bytes making the response allocates, and whether its body is counted without that.
    pub fn body_memory(&self) -> (usize, bool) {
        match &self.result {
            Ok(output) => {
                let body = OutputBody::new(output, self.reply.as_ref());
                (body.copied_size(), body.is_counted())
            }
            Err(problem) => (problem.copied_size(), false),
        }
    }

    /// Builds the response to the request that started the run.
    ///
    /// `Retry-After` invites the caller to try again, so it is removed if that could send a write twice. It is also
    /// removed if the run has a key, since the same key would get this same result.
    pub fn into_response(self, file: &ServedFile) -> Response {
        let not_undone = self.steps().iter().filter(|step| step.undo != Some(UndoStatus::Done));
        let has_key = self.stored.is_some_and(|run| run.key.is_some());
        let is_final = self.result.as_ref().is_err_and(|problem| !problem.is_passed_on())
            && (has_key || StoredFile(file.flow.clone()).may_have_written(not_undone));
        let timings = self.report.and_then(timings);
        let degraded = header_list(self.degraded(), |list, path| list.push_str(&encode_step_path(&path)));
        let mut response = self.result.map(|output| success(&output, self.reply)).into_response();
        if is_final {
            response.headers_mut().remove(RETRY_AFTER);
        }
        if let Some(run) = self.stored {
            let is_open = run.status == RunStatus::Stuck;
            response.headers_mut().extend(if is_open { id_and_location(run.id) } else { id_header(run.id) });
        }
        if let Some(timings) = timings {
            response.headers_mut().insert(SERVER_TIMING, timings);
        }
        if let Some(degraded) = degraded {
            response.headers_mut().insert("stepweave-degraded", degraded);
        }
        response
    }
}

fn encode_step_path(path: &str) -> String {
    Vec::from_iter(path.split('/').map(|name| percent_encoded(name).to_string())).join("/")
}

fn success(output: &Json, reply: Option<CallerResponse>) -> Response {
    let body = OutputBody::new(output, reply.as_ref()).into_bytes();
    let Some(CallerResponse { status, mut headers, .. }) = reply else {
        let mut response = Response::new(body.into());
        response.headers_mut().insert(CONTENT_TYPE, JSON);
        return response;
    };
    for framing in [CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING] {
        headers.remove(framing);
    }
    let status = StatusCode::from_u16(status).unwrap_or(StatusCode::OK);
    if matches!(status, StatusCode::NO_CONTENT | StatusCode::RESET_CONTENT | StatusCode::NOT_MODIFIED) {
        return (status, headers).into_response();
    }
    headers.entry(CONTENT_TYPE).or_insert(JSON);
    (status, headers, body).into_response()
}

/// `Server-Timing`: the whole run, and then its outermost steps, the slowest first.
fn timings(report: &Report) -> Option<HeaderValue> {
    let has_run = |step: &&StepReport| !matches!(step.outcome, Outcome::Skipped | Outcome::NotStarted);
    let outermost = report.steps.iter().filter(has_run).filter(|step| !step.name.contains('/'));
    let mut steps = Vec::from_iter(outermost.map(|step| (&*step.name, step.elapsed)));
    steps.sort_by_key(|&(_, elapsed)| Reverse(elapsed));
    header_list([("total", report.elapsed)].into_iter().chain(steps), |list, (name, elapsed)| {
        // Every response has this header, and formatting floats is slow.
        let tenths_of_millis = (elapsed.as_micros() as u64 + 50) / 100;
        list.extend(percent_encoded(name));
        list.push_str(";dur=");
        list.push_str(itoa::Buffer::new().format(tenths_of_millis / 10));
        list.extend(['.', char::from(b'0' + (tenths_of_millis % 10) as u8)]);
    })
}

/// Joins as many of the items as fit in a header, or returns `None` if there are none.
fn header_list<T>(items: impl IntoIterator<Item = T>, push: impl Fn(&mut String, T)) -> Option<HeaderValue> {
    let mut list = String::new();
    for item in items {
        let fitting = list.len();
        list.reserve(USUAL_LIST_SIZE.saturating_sub(fitting));
        if fitting > 0 {
            list.push_str(", ");
        }
        push(&mut list, item);
        if list.len() > MAX_LIST_SIZE {
            list.truncate(fitting);
            break;
        }
    }
    if list.is_empty() { None } else { HeaderValue::from_str(&list).ok() }
}

fn id_header(id: RunId) -> HeaderMap {
    HeaderMap::from_iter([(RUN_ID, id.to_string().parse().expect("a run's id can stand in a header"))])
}

/// The headers for a run whose result is still to come.
fn id_and_location(id: RunId) -> HeaderMap {
    let mut headers = id_header(id);
    headers.insert(LOCATION, format!("/runs/{id}").parse().expect("a run's id can stand in a header"));
    headers
}

/// The 202 for a run that goes on in the background, or that waits.
pub fn accepted(id: RunId, prefers_async: bool) -> Response {
    let applied = prefers_async.then_some([("preference-applied", "respond-async")]);
    (StatusCode::ACCEPTED, id_and_location(id), applied, axum::Json(serde_json::json!({"id": id})))
        .into_response()
}

/// The 504 for a stored run that its caller stopped waiting for.
pub fn unfinished(id: RunId) -> Problem {
    let detail =
        "the run was accepted and has not ended yet; it goes on, and `Location` will have its result";
    Problem::new(StatusCode::GATEWAY_TIMEOUT, ErrorKind::Timeout.as_str(), detail).with(|fields| {
        fields.run_id = Some(id);
        fields.headers = id_and_location(id);
    })
}

/// The response to `GET /runs/ID`.
pub fn run_status(run: &StoredRun) -> Response {
    #[derive(Serialize)]
    struct Body<'a> {
        id: RunId,
        flow: &'a str,
        status: RunStatus,
        #[serde(skip_serializing_if = "Option::is_none")]
        output: Option<&'a Json>,
        #[serde(skip_serializing_if = "Option::is_none")]
        error: Option<&'a Problem>,
        #[serde(skip_serializing_if = "BTreeSet::is_empty")]
        degraded: BTreeSet<String>,
    }

    let finished = run.status.has_ended().then(|| FinishedRun::stored(run));
    let result = finished.as_ref().map(|finished| finished.result.as_ref());
    let body = Body {
        id: run.id,
        flow: &run.flow,
        status: run.status,
        output: result.and_then(Result::ok),
        error: result.and_then(Result::err),
        degraded: finished.as_ref().map(FinishedRun::degraded).unwrap_or_default(),
    };
    let retry_after = finished.is_none().then_some([(RETRY_AFTER, "1")]);
    (id_header(run.id), retry_after, [(CACHE_CONTROL, "no-store")], axum::Json(body)).into_response()
}
