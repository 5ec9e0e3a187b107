//! Receives a reply, within the limit on its size and the budget for memory.

use std::error::Error;
use std::ops::Deref;
use std::pin::{Pin, pin};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use stepweave::unstable::memory::{Account, MemoryError, Reservation, Wait};
use stepweave_expr::{Value, format_size};

use crate::connector::{Attempt, TransportError};
use crate::json::Head;
use crate::memory::{Buffer, HeldBytes, unbudgeted};

/// A body that is declared to be longer than this is not read until it has its memory.
const SMALL_BODY: usize = 16 << 10;

pub(crate) struct HttpReply {
    pub head: Head,
    /// A status is of use even if its body cannot be read.
    pub body: Result<ReplyBody, TransportError>,
}

impl HttpReply {
    /// About how much memory reading the reply has taken or would have taken, if that is known.
    pub fn memory_to_read(&self, limit: usize) -> Option<usize> {
        match (declared_length(&self.head), &self.body) {
            (Some(length), _) => (length <= limit).then_some(length),
            // A body of unknown length is collected in blocks, which are then joined. Decompressing removes the header.
            (None, Ok(body)) => Some(2 * body.len() + body.len() / 8),
            (None, Err(_)) => None,
        }
    }
}

fn declared_length(head: &Head) -> Option<usize> {
    let declared = head.headers.get(CONTENT_LENGTH).filter(|_| !matches!(head.status, 204 | 304))?;
    Some(usize::try_from(declared.to_str().ok()?.parse::<u64>().ok()?).unwrap_or(usize::MAX))
}

/// A whole body, which dereferences to its bytes.
pub(crate) enum ReplyBody {
    /// A body that came in one small piece, or that something else counts.
    Small(Bytes),
    Held(HeldBytes),
    /// A large list or object, which has become a value without being copied.
    Json(Value),
}

impl Deref for ReplyBody {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Small(bytes) => bytes,
            Self::Held(bytes) => bytes,
            Self::Json(value) => value.raw_json().unwrap_or_default().as_bytes(),
        }
    }
}

impl AsRef<[u8]> for ReplyBody {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl From<Vec<u8>> for ReplyBody {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Small(bytes.into())
    }
}

/// The limits within which one call's reply is taken in.
#[derive(Clone, Copy)]
pub(crate) struct Intake<'a> {
    /// The most bytes that the reply may have.
    pub limit: usize,
    pub account: &'a Account,
    pub wait: Wait,
    pub is_read: bool,
}

impl<'a> Intake<'a> {
    pub fn of(attempt: &Attempt<'a>) -> Self {
        let (wait, is_read) = (Wait::within(attempt.cx), !attempt.is_write());
        let wait = if is_read { wait } else { wait.owed() };
        Self { limit: attempt.scope.limits().reply_size, account: attempt.scope.account(), wait, is_read }
    }

    /// For a read that is part of no run, and has a small limit.
    pub fn outside_runs(limit: usize) -> Self {
        Self { limit, account: unbudgeted(), wait: Wait::until(None), is_read: true }
    }

    pub(super) fn too_large(self) -> TransportError {
        TransportError::Unusable(format!(
            "is larger than the reply-size limit of {}",
            format_size(self.limit)
        ))
    }

    pub(super) fn refused(self, error: MemoryError) -> TransportError {
        TransportError::without_memory(error, self.is_read)
    }
}

/// Reads a body as it was sent.
///
/// `spare` is memory that has been reserved for it already. `window` is how much the connection takes in by itself while
/// the body is not being read.
pub(super) async fn receive<E: Error + 'static>(
    head: Head,
    chunks: impl Stream<Item = Result<Bytes, E>>,
    intake: &Intake<'_>,
    spare: &mut Option<Reservation>,
    window: usize,
) -> HttpReply {
    let declared = declared_length(&head);
    let whole = async {
        if declared.is_some_and(|length| length > intake.limit) {
            return Err(intake.too_large());
        }
        let mut chunks = pin!(chunks.map_err(|error| TransportError::Lost(root_cause(&error))));
        let mut start = [Bytes::new(), Bytes::new()];
        if declared.is_none_or(|length| length <= SMALL_BODY) {
            let Some(first) = chunks.try_next().await? else { return Ok(ReplyBody::Small(Bytes::new())) };
            if first.len() > intake.limit {
                return Err(intake.too_large());
            }
            let Some(second) = chunks.try_next().await? else { return Ok(ReplyBody::Small(first)) };
            start = [first, second];
        }
        let reserved = match spare {
            // The rest is for the body once it is decompressed.
            Some(spare) if head.headers.contains_key(CONTENT_ENCODING) => {
                Some(spare.split(declared.unwrap_or(spare.bytes() / 8)))
            }
            _ => spare.take(),
        };
        let buffer = Buffer::new(reserved.unwrap_or_else(|| intake.account.reservation()), intake.wait);
        Box::pin(collect(buffer, start, chunks, declared, window, *intake)).await.map(ReplyBody::Held)
    };
    HttpReply { body: whole.await, head }
}

async fn collect(
    mut buffer: Buffer,
    start: [Bytes; 2],
    rest: Pin<&mut impl Stream<Item = Result<Bytes, TransportError>>>,
    declared: Option<usize>,
    window: usize,
    intake: Intake<'_>,
) -> Result<HeldBytes, TransportError> {
    let mut in_window = intake.account.reservation();
    if let Some(length) = declared {
        in_window.charge(window.min(length));
        buffer.expect(length).await.map_err(|error| intake.refused(error))?;
    }
    let mut chunks = stream::iter(start.map(Ok)).chain(rest);
    while let Some(chunk) = chunks.try_next().await? {
        if buffer.length() + chunk.len() > intake.limit {
            return Err(intake.too_large());
        } else if in_window.bytes() == 0 && buffer.length() > window / 8 {
            in_window.charge(window);
        }
        buffer.push(&chunk).await.map_err(|error| intake.refused(error))?;
    }
    buffer.finish().await.map_err(|error| intake.refused(error))
}

pub(super) fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}
