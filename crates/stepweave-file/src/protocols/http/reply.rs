//! Receives a reply.

use std::error::Error;
use std::pin::pin;

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use http::header::CONTENT_LENGTH;
use http::response::Parts;
use stepweave_expr::format_size;

use crate::connector::TransportError;
use crate::json::Head;

pub(crate) struct HttpReply {
    pub head: Head,
    /// A status is of use even if its body cannot be read.
    pub body: Result<Vec<u8>, TransportError>,
}

pub(super) fn too_large(limit: usize) -> TransportError {
    TransportError::Unusable(format!("is larger than the reply-size limit of {}", format_size(limit)))
}

/// Reads a body of at most `limit` bytes, as it was sent.
pub(super) async fn receive<E: Error + 'static>(
    parts: Parts,
    chunks: impl Stream<Item = Result<Bytes, E>>,
    limit: usize,
) -> HttpReply {
    let head = Head::new(parts.status.as_u16(), parts.headers);
    let declared =
        head.headers.get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse::<u64>().ok());
    if !matches!(head.status, 204 | 304) && declared.is_some_and(|length| length > limit as u64) {
        return HttpReply { head, body: Err(too_large(limit)) };
    }
    let whole = async {
        let mut chunks = pin!(chunks);
        let mut whole = Vec::new();
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(|error| TransportError::Lost(root_cause(&error)))?;
            if whole.len() + chunk.len() > limit {
                return Err(too_large(limit));
            }
            whole.extend_from_slice(&chunk);
        }
        Ok(whole)
    };
    HttpReply { head, body: whole.await }
}

pub(super) fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}
