//! The address on which flows are served. A request is authenticated, routed, admitted and read, and then its flow runs
//! in memory or in the store.

mod bearer;
mod cors;
mod failure;
mod memory;
mod request;
mod response;
mod span;

use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime};

use axum::Router;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::{ALLOW, AUTHORIZATION, ORIGIN, WWW_AUTHENTICATE};
use axum::response::{IntoResponse, Response};
use stepweave::unstable::heavy::{BYTES_PER_REPORTED_STEP, Owner, movable_request, move_once_for};
use stepweave::unstable::memory::{Account, Reservation};
use stepweave::{ErrorKind, RunId};
use stepweave_durable::unstable::host::{get_unless_large, signals, submit_for_caller, wait_unless_large};
use stepweave_durable::{StoreError, StoreErrorKind, Submit};
use stepweave_file::unstable::serving::{Descriptor, Input, ServedFile};
use stepweave_file::{InputError, RequestHeaders};

use self::memory::AnswerMemory;
use self::request::{Delivery, REQUEST_ID};
use self::response::FinishedRun;
use crate::admission::Permit;
use crate::catalog::{NoRoute, Target};
use crate::extract::SharedState;
use crate::listener::out_of_descriptors;
use crate::problem::{Problem, count_refusal};
use crate::state::ServerState;

/// How long past its deadline a stored run is waited for, since it may be queued or undoing.
const WAIT_PAST_DEADLINE: Duration = Duration::from_secs(60);
/// The input of a shorter body is too small to be worth measuring.
const LEAST_COUNTED_BODY: usize = 512;
/// Parsing and checking a body, and storing it, costs this many times as much as writing an answer of its size.
const BODY_COST: usize = 4;

/// Whom the heavy work of a request is for, until the request names its flow.
static REQUESTS: LazyLock<Owner> = LazyLock::new(|| Owner::named("requests"));

/// The `detail` of the 404 for a path that no flow has. The admin address never gives it.
pub const NO_SUCH_ROUTE: &str = "no flow has this route";

pub fn router(state: &Arc<ServerState>) -> Router {
    Router::new().fallback(handle).with_state(Arc::clone(state))
}

async fn handle(State(state): SharedState, mut request: Request) -> Response {
    let id = request::ensure_request_id(request.headers_mut());
    let origin = request.headers().get(ORIGIN).cloned();
    let span = span::open(&state.catalog, &mut request);
    let routing = async move { (route(&state, request).await.into_response(), state) };
    let (mut response, state) = movable_request(*REQUESTS, routing).await;
    span::close(&span, response.status());
    response.headers_mut().insert(REQUEST_ID, id);
    cors::add_headers(&state.origins, origin, response.headers_mut());
    response
}

async fn route(state: &ServerState, request: Request) -> Result<Response, Problem> {
    let (mut head, body) = request.into_parts();
    // A browser sends no token with a preflight.
    if cors::is_preflight(&head) {
        return cors::preflight(&state.origins, &head.headers);
    }
    if let Some(token) = &state.token {
        if !token.is_bearer_in(&head.headers) {
            count_refusal("token");
            let problem = Problem::invalid(StatusCode::UNAUTHORIZED, "the bearer token is missing or wrong");
            return Err(problem.header(WWW_AUTHENTICATE, "Bearer"));
        }
        // The token is the server's own secret, so a flow must not be able to forward it.
        head.headers.remove(AUTHORIZATION);
    } else {
        cors::check_host(state, &head.headers)?;
    }
    let catalog = state.catalog.current();
    let (target, parameters) =
        catalog.routes.find(head.method.as_str(), head.uri.path()).map_err(no_route)?;
    let file = if let Target::Flow(index) = target { Some(&catalog.flows()[index]) } else { None };
    if !head.method.is_safe() || file.is_some_and(|file| file.can_write) {
        cors::check_origin(&state.origins, &head)?;
    }
    let name = file.map_or("", |file| file.flow.name());
    let permit = state.admission.admit(name, catalog.flows().len()).ok_or_else(|| {
        count_refusal("overload");
        if let Some(file) = file {
            state.activity.record_rejection(file.flow.name());
        }
        Problem::try_later(ErrorKind::Rejected, "too many requests are in flight")
    })?;
    if catalog.flows().len() > 1 && !Descriptor::leaves_room(permit.others_of_flow) {
        return Err(out_of_descriptors());
    }
    let account = Account::new(&state.memory);
    // The one route without a file gives a stored run's status.
    let Some(file) = file else {
        let id = parameters.first().and_then(|(_, id)| RunId::parse(str::from_utf8(id).ok()?));
        let id = id.ok_or_else(|| Problem::not_found("there is no such run"))?;
        let fetched = get_unless_large(&state.store, id).await?;
        let (memory, run) = AnswerMemory::read_stored(&account, &state.store, id, fetched, false).await?;
        if let Some(file) = catalog.named(&run.flow) {
            // A flow that only its schedule starts has no callers, and its output was not written for any.
            if !file.is_callable() {
                return Err(Problem::not_found("there is no such run"));
            }
            file.flow.authenticate(head.headers.into()).await.map_err(bearer::refusal)?;
        }
        let response = response::run_status(&run);
        return Ok(memory.admit(&response)?.hold_until_sent(permit, response));
    };
    request::check_parameters(&parameters)?;
    let delivery = Delivery::of(&head.headers)?;
    let reading = request::read_body(&head.headers, body, state.limits, &account);
    // The token is checked first, so that a stranger cannot make the server read a body.
    let headers = file.flow.authenticate(head.headers.into()).await.map_err(bearer::refusal)?;
    let held_body = reading.await?;
    let body = held_body.as_deref().unwrap_or_default();
    move_once_for(name, body.len().saturating_mul(BODY_COST)).await;
    let invalid = |error: InputError| Problem::bad_request(error.to_string());
    let input =
        file.input(&parameters, head.uri.query().unwrap_or_default(), &headers, body).map_err(invalid)?;
    let headers = file.flow.with_body(headers, body).map_err(invalid)?;
    let input_size = if body.len() < LEAST_COUNTED_BODY { 0 } else { input.memory(&headers) };
    // The run can be long, and does not need the raw body.
    drop(held_body);
    let mut input_memory = account.reservation();
    input_memory.grow_now(input_size).map_err(memory::refusal)?;
    run(state, file, Admitted { input, headers, delivery, permit, input_memory }).await
}

/// A request that has been admitted and read.
struct Admitted {
    input: Input,
    headers: RequestHeaders,
    delivery: Delivery,
    permit: Permit,
    /// Its account is the request's.
    input_memory: Reservation,
}

fn no_route(reason: NoRoute) -> Problem {
    match reason {
        NoRoute::NoSuchPath => Problem::not_found(NO_SUCH_ROUTE),
        NoRoute::OtherMethod(methods) => {
            let allow = methods.parse().expect("methods can stand in a header");
            Problem::invalid(StatusCode::METHOD_NOT_ALLOWED, format!("this path takes {methods}"))
                .header_value(ALLOW, allow)
        }
    }
}

async fn run(state: &ServerState, file: &ServedFile, request: Admitted) -> Result<Response, Problem> {
    let Admitted { input, headers, delivery: Delivery { key, prefers_async }, permit, input_memory } =
        request;
    let account = input_memory.account().clone();
    let is_background = prefers_async || file.is_background;
    let needs_store = is_background || key.is_some() || file.has_key || file.has_undo_or_commit || file.waits;
    if !needs_store {
        let mut options = headers.into_options().cancel_on(state.grace_expired.clone().cancelled_owned());
        if file.sends_signals {
            options = options.value(signals(&state.store));
        }
        let run = file.run(input, options.value(account.clone())).await;
        let finished = FinishedRun::in_memory(&run);
        let (copied, is_counted) = finished.body_memory();
        let memory = AnswerMemory::reserve(&account, copied, is_counted, file).await?;
        // Freeing the run belongs to this work too.
        move_once_for(file.flow.name(), copied + run.report().steps.len() * BYTES_PER_REPORTED_STEP).await;
        return Ok(memory.hold_until_sent(permit, finished.into_response(file)));
    }
    let has_key = key.is_some() || file.has_key;
    let mut submit = Submit::new().headers(headers);
    if let Some(key) = key {
        submit = submit.key(key);
    }
    let note_refusal = |error: &StoreError| {
        if error.kind() == StoreErrorKind::Full {
            state.activity.record_rejection(file.flow.name());
        }
    };
    if is_background {
        let id = state.store.submit_file(&file.flow, &input.given, submit).await.inspect_err(note_refusal)?;
        return Ok(response::accepted(id, prefers_async));
    }
    // If the caller leaves, this future is dropped, and the guard withdraws a run that nobody could ask about.
    let submitted_at = SystemTime::now();
    let guard =
        submit_for_caller(&state.store, &file.flow, &input.given, submit).await.inspect_err(note_refusal)?;
    // The stored run has an account of its own, and may need this memory to begin.
    drop((input, input_memory));
    let longest = file.deadline.saturating_add(WAIT_PAST_DEADLINE);
    let id = guard.id();
    let Ok(Ok(fetched)) = tokio::time::timeout(longest, wait_unless_large(&state.store, id)).await else {
        // The run goes on, so this must not read as a refusal.
        return Err(response::unfinished(guard.keep().await));
    };
    guard.release();
    let (memory, run) = match AnswerMemory::read_stored(&account, &state.store, id, fetched, !has_key).await {
        Ok(read) => read,
        // Without a key, a request that is sent again would be a second run.
        Err(_) if !has_key => return Err(response::unfinished(id)),
        Err(problem) => return Err(problem),
    };
    if run.status.has_ended() {
        let response = FinishedRun::stored(&run).into_response(file);
        // A run that has only just ended has given back more than its answer takes.
        let is_repeat = run.key.is_some() && run.ended_at.is_some_and(|ended| ended < submitted_at);
        Ok(if is_repeat { memory.admit(&response)? } else { memory }.hold_until_sent(permit, response))
    } else {
        Ok(response::accepted(run.id, false))
    }
}
