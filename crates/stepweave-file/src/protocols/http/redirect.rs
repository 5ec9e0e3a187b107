//! Follows redirects within the step's origin, without repeating a write or hiding that one may have been applied.
//!
//! | Status | A read | A write |
//! |---|---|---|
//! | 307, 308 | is sent to the new URL | was not applied, and is sent to the new URL with the same key |
//! | 303 | becomes a GET | was handled, and its result is fetched with a GET. If that fails, the outcome is unknown |
//! | 302 | becomes a GET | is not followed |
//! | 301 | is sent to the new URL | is not followed |
//!
//! A 301 or a 302 to a write may mean "done", "moved" or "log in first". A GET would succeed in each case, and so
//! report a write that never happened, while sending the write on could apply it twice.

use std::sync::Arc;

use http::header::{CONTENT_ENCODING, CONTENT_LANGUAGE, CONTENT_TYPE, LOCATION, SET_COOKIE};
use http::{HeaderValue, Method};
use percent_encoding::{AsciiSet, percent_encode};
use stepweave::unstable::memory::timeout_at;

use super::HttpCall;
use super::credentials::add_query;
use super::interpret::status_line;
use super::link::{Destination, ResolveError, resolve};
use super::reply::HttpReply;
use super::request::{HttpRequest, IDEMPOTENCY_KEY};
use crate::connector::{
    Attempt, CallEffect, CallError, ErrorClass, Transport, TransportError, interpret_reply, shortly_before,
};
use crate::json::{Head, Json};

const MAX_REDIRECTS: usize = 5;

/// Why a redirect is not followed.
#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error("it has no `Location`")]
    NoLocation,
    #[error("its `Location` {0}")]
    Location(#[from] ResolveError),
    #[error("it does not say whether the write was applied")]
    AmbiguousForWrite,
    #[error("the write has been sent there already")]
    WouldRepeatWrite,
    #[error("the limit is {MAX_REDIRECTS} redirects")]
    TooMany,
}

/// Whether a reply is a redirect that the call follows. One whose status the call accepts or passes on is its answer.
pub(super) fn is_followed(call: &HttpCall, reply: &HttpReply) -> bool {
    let status = reply.head.status;
    call.follows_redirects
        && matches!(status, 301 | 302 | 303 | 307 | 308)
        && !call.accept_status.contains(&status)
        && !call.pass_status.contains(&status)
}

/// The requests of one attempt so far.
struct Chain {
    request: HttpRequest,
    redirects: usize,
    /// The method, path and query of each request that was a write.
    writes: Vec<(Method, String)>,
    /// Whether a 303 has said that the write was handled.
    has_written: bool,
    /// The cookies that the redirects have set, as the answer to a login often does.
    cookies: Vec<HeaderValue>,
}

/// Follows `reply`, which answered `request`, and interprets the last reply.
pub(super) async fn follow(
    call: &Arc<HttpCall>,
    request: &HttpRequest,
    mut reply: HttpReply,
    transport: &impl Transport<HttpCall>,
    attempt: &Attempt<'_>,
) -> Result<Json, Box<CallError>> {
    let mut chain = Chain {
        request: request.clone(),
        redirects: 0,
        writes: Vec::new(),
        has_written: false,
        cookies: Vec::new(),
    };
    let mut refusal = None;
    while is_followed(call, &reply) {
        if let Err(reason) = chain.advance(&reply.head, attempt) {
            refusal = Some(reason);
            break;
        }
        let sent = if chain.has_written {
            fetch_result(&chain.request, transport, attempt).await
        } else {
            transport.send(&chain.request, attempt).await
        };
        match sent {
            Ok(next) => reply = next,
            Err(error) => return Err(chain.failed(Box::new(error.into()))),
        }
    }
    let (status, headers) = (reply.head.status, &mut reply.head.headers);
    chain.cookies.extend(headers.get_all(SET_COOKIE).iter().cloned());
    headers.remove(SET_COOKIE);
    headers.extend(chain.cookies.drain(..).map(|cookie| (SET_COOKIE, cookie)));
    interpret_reply(call, &chain.request, reply, attempt).await.map_err(|mut error| {
        if let Some(reason) = refusal {
            error.description = format!("answered {} (not followed: {reason})", status_line(status));
        }
        chain.failed(error)
    })
}

/// Sends the GET after a 303. It gives up just before the attempt's time limit, because the engine would take its own
/// timeout as a reason to begin again with the write.
async fn fetch_result(
    request: &HttpRequest,
    transport: &impl Transport<HttpCall>,
    attempt: &Attempt<'_>,
) -> Result<HttpReply, TransportError> {
    let as_read = Attempt { effect: CallEffect::Read, ..*attempt };
    let sending = transport.send(request, &as_read);
    let Some(deadline) = attempt.cx.deadline() else { return sending.await };
    let sent = timeout_at(Some(attempt.scope.account()), shortly_before(deadline), sending).await;
    sent.unwrap_or_else(|| Err(TransportError::Lost("the time ran out".into())))
}

impl Chain {
    /// Makes the request that a redirect asks for.
    fn advance(&mut self, redirect: &Head, attempt: &Attempt<'_>) -> Result<(), Refusal> {
        let is_write = attempt.is_write() && !self.has_written;
        if is_write && matches!(redirect.status, 301 | 302) {
            return Err(Refusal::AmbiguousForWrite);
        } else if self.redirects >= MAX_REDIRECTS {
            return Err(Refusal::TooMany);
        }
        let location = redirect.headers.get(LOCATION).ok_or(Refusal::NoLocation)?;
        // Only bytes that are not ASCII are encoded, so they go back as they came, whatever their charset is.
        let location = percent_encode(location.as_bytes(), &AsciiSet::EMPTY);
        let Destination { url, given_query } = resolve(&self.request.url, &location.to_string())?;
        let mut next = HttpRequest { url, given_query, ..self.request.clone() };
        if let Some(credentials) = attempt.scope.credentials() {
            add_query(&mut next, credentials);
        }
        let (from, to) = (self.request.path_and_query().into_owned(), next.path_and_query().into_owned());
        if matches!(redirect.status, 302 | 303) {
            next.method = Method::GET;
            next.body = None;
            for name in [CONTENT_TYPE, CONTENT_ENCODING, CONTENT_LANGUAGE, IDEMPOTENCY_KEY] {
                next.headers.remove(name);
            }
        }
        if is_write {
            self.writes.push((self.request.method.clone(), from));
        }
        // A `get` that writes would also write again if the way to its result led back to its own URL.
        if self.writes.iter().any(|(method, url)| *method == next.method && *url == to) {
            return Err(Refusal::WouldRepeatWrite);
        }
        self.has_written |= is_write && redirect.status == 303;
        self.cookies.extend(redirect.headers.get_all(SET_COOKIE).iter().cloned());
        self.redirects += 1;
        self.request = next;
        Ok(())
    }

    fn failed(&self, mut error: Box<CallError>) -> Box<CallError> {
        if self.redirects > 0 {
            error.description = format!("(redirected to {}) {}", self.request.url.path(), error.description);
        }
        // Another attempt would begin with the write again.
        if self.has_written {
            error.class = ErrorClass::AfterWrite;
        }
        error
    }
}
