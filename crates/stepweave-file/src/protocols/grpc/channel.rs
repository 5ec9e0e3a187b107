//! Sends a call over the HTTP client, as gRPC's `doc/PROTOCOL-HTTP2.md` has it.
//!
//! The client's rules on what may be sent again hold here too. Dropping the future resets the stream, which the server
//! sees as a cancellation.

use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{HeaderName, HeaderValue};
use tokio::time::{Instant, sleep_until};
use url::Url;

use super::GrpcCall;
use super::code::{CANCELLED, DEADLINE_EXCEEDED};
use super::reply::{self, Content, GrpcReply};
use super::request::GrpcRequest;
use crate::connector::{Attempt, Transport, TransportError};
use crate::protocols::http::{Client, Intake};

const TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");
const ACCEPT_ENCODING: HeaderName = HeaderName::from_static("grpc-accept-encoding");

/// How far the server's idea of the deadline may be from ours.
const CLOCK_SKEW: Duration = Duration::from_millis(20);

/// Calls one method of one server.
pub(crate) struct Channel {
    pub(super) client: Client,
    pub(super) url: Url,
}

impl Transport<GrpcCall> for Channel {
    async fn send(&self, request: &GrpcRequest, attempt: &Attempt<'_>) -> Result<GrpcReply, TransportError> {
        let deadline = attempt.cx.deadline();
        let mut headers = request.metadata.clone();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity,gzip,deflate"));
        match deadline {
            Some(deadline) => {
                headers.insert(TIMEOUT, timeout(deadline.saturating_duration_since(Instant::now())))
            }
            None => headers.remove(TIMEOUT),
        };
        let reply = match self.client.post(self.url.clone(), headers, request.frame.clone(), attempt).await {
            Ok(reply) => reply::read(reply, Intake::of(attempt)).await,
            Err(error) => Err(error),
        };
        // The server also ends the call at the deadline. The engine's timer must win that race, so that the error's kind
        // is always `timeout`.
        if let Some(deadline) = deadline
            && is_cut_off(&reply)
            && Instant::now() + CLOCK_SKEW >= deadline
        {
            sleep_until(deadline + CLOCK_SKEW).await;
        }
        reply
    }
}

fn is_cut_off(reply: &Result<GrpcReply, TransportError>) -> bool {
    match reply {
        Ok(GrpcReply { content: Content::Failed(status), .. }) => {
            [CANCELLED, DEADLINE_EXCEEDED].contains(&status.code)
        }
        Ok(_) => false,
        Err(error) => matches!(error, TransportError::Lost(_)),
    }
}

/// The time left, rounded up, in the finest unit that needs at most eight digits.
fn timeout(left: Duration) -> HeaderValue {
    const MOST: u128 = 99_999_999;
    let units = [('u', 1), ('m', 1_000), ('S', 1_000_000), ('M', 60_000_000), ('H', 3_600_000_000)];
    let mut counts = units.into_iter().map(|(unit, micros)| (left.as_micros().div_ceil(micros).max(1), unit));
    let (count, unit) = counts.find(|&(count, _)| count <= MOST).unwrap_or((MOST, 'H'));
    format!("{count}{unit}").parse().expect("it is digits and a letter")
}
