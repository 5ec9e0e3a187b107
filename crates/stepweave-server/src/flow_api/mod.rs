//! The address on which flows are served. A request is authenticated, routed, admitted and read, and then its flow runs
//! in memory or in the store.

mod bearer;
mod cors;
mod failure;
mod memory;
mod request;
mod response;
mod span;
mod stored;

use std::sync::{Arc, LazyLock};

use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::{ALLOW, AUTHORIZATION, ORIGIN, WWW_AUTHENTICATE};
use axum::response::{IntoResponse, Response};
use futures_util::future::OptionFuture;
use stepweave::ErrorKind;
use stepweave::unstable::heavy::{BYTES_PER_REPORTED_STEP, Owner, movable_request, move_once_for};
use stepweave::unstable::memory::{Account, Reservation};
use stepweave_durable::unstable::host::signals;
use stepweave_file::unstable::serving::{Descriptor, Input, ServedFile};
use stepweave_file::{InputError, RequestHeaders};

use self::memory::AnswerMemory;
use self::request::{Delivery, REQUEST_ID};
use self::response::FinishedRun;
use crate::admission::Permit;
use crate::catalog::{NoRoute, Target};
use crate::connection::Handler;
use crate::listener::out_of_descriptors;
use crate::problem::{Problem, count_refusal};
use crate::state::ServerState;

/// The input of a shorter body is too small to be worth measuring.
const LEAST_COUNTED_BODY: usize = 512;
/// Parsing and checking a body, and storing it, costs this many times as much as writing an answer of its size.
const BODY_COST: usize = 4;

/// Whom the heavy work of a request is for, until the request names its flow.
static REQUESTS: LazyLock<Owner> = LazyLock::new(|| Owner::named("requests"));

/// The `detail` of the 404 for a path that no flow has. The admin address never gives it.
pub const NO_SUCH_ROUTE: &str = "no flow has this route";

pub fn handler(state: &Arc<ServerState>) -> Handler {
    let state = Arc::clone(state);
    Arc::new(move |request| Box::pin(handle(Arc::clone(&state), request)))
}

async fn handle(state: Arc<ServerState>, mut request: Request) -> Response {
    let id = request::ensure_request_id(request.headers_mut());
    let origin = request.headers().get(ORIGIN).cloned();
    let span = span::open(&state.catalog, &mut request);
    let routing = || async move { (route(&state, request).await.into_response(), state) };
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
    // The one route without a file gives a stored run's status. What a run in memory does not need is boxed, since
    // this future is moved whole.
    let Some(file) = file else {
        return Box::pin(stored::status(state, &catalog, &parameters, head.headers, &account, permit)).await;
    };
    request::check_parameters(&parameters)?;
    let delivery = Delivery::of(&head.headers)?;
    let reading = request::read_body(&head.headers, body, state.limits, &account);
    // The token is checked first, so that a stranger cannot make the server read a body.
    let headers = file.flow.authenticate(head.headers.into()).await.map_err(bearer::refusal)?;
    let held_body = OptionFuture::from(reading).await.transpose()?;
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
    let needs_store = delivery.prefers_async
        || delivery.key.is_some()
        || file.is_background
        || file.has_key
        || file.has_undo_or_commit
        || file.waits;
    let request = Admitted { input, headers, permit, input_memory };
    if needs_store {
        return Box::pin(stored::run(state, file, request, delivery)).await;
    }
    run_in_memory(state, file, request).await
}

/// A request that has been admitted and read.
struct Admitted {
    input: Input,
    headers: RequestHeaders,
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

async fn run_in_memory(
    state: &ServerState,
    file: &ServedFile,
    request: Admitted,
) -> Result<Response, Problem> {
    let Admitted { input, headers, permit, input_memory } = request;
    let account = input_memory.account();
    let mut options = headers.into_options().cancel_on(state.grace_expired.clone().cancelled_owned());
    if file.sends_signals {
        options = options.value(signals(&state.store));
    }
    let run = file.run(input, options.value(account.clone())).await;
    let finished = FinishedRun::in_memory(&run);
    let (copied, is_counted) = finished.body_memory();
    let memory = AnswerMemory::reserve(account, copied, is_counted, file).await?;
    // Freeing the run belongs to this work too.
    move_once_for(file.flow.name(), copied + run.report().steps.len() * BYTES_PER_REPORTED_STEP).await;
    Ok(memory.hold_until_sent(permit, finished.into_response(file)))
}
