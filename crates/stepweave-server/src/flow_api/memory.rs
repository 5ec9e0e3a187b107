//! Counts a request's input and its answer against the budget for memory.

use std::time::Duration;

use axum::body::{Bytes, HttpBody};
use axum::http::StatusCode;
use axum::response::Response;
use futures_util::FutureExt;
use http_body_util::BodyExt;
use stepweave::unstable::memory::{Account, MemoryError, Reservation, Wait};
use stepweave::{ErrorKind, RunId};
use stepweave_durable::unstable::host::Fetched;
use stepweave_durable::{Store, StoredRun};
use stepweave_file::unstable::serving::ServedFile;
use tokio::time::Instant;

use crate::admission::Permit;
use crate::problem::{Problem, count_refusal};

/// A response of at most this many bytes goes straight into the socket's buffer.
const SMALL_RESPONSE: usize = 16 * 1024;
/// The time limit within which an answer waits for memory.
const TIME_TO_ANSWER: Duration = Duration::from_secs(20);
/// A stored run is in memory as the store's text, as a value, and as the answer.
const COPIES_OF_STORED_RUN: usize = 3;

/// The answer to a request whose body or input there is no memory for.
pub fn refusal(error: MemoryError) -> Problem {
    count_refusal("memory");
    match error {
        MemoryError::Busy { .. } => Problem::try_later(ErrorKind::Rejected, "the server is short of memory"),
        MemoryError::TooLarge { .. } => Problem::invalid(
            StatusCode::PAYLOAD_TOO_LARGE,
            "the body is too large for the server's `--max-memory`",
        ),
    }
}

/// The memory of one answer, from before it is made until the client has read it.
pub struct AnswerMemory {
    reservation: Reservation,
    /// The body shares memory that is counted already.
    is_counted: bool,
}

impl AnswerMemory {
    /// Reads a stored run, once there is memory to read it and to answer with it.
    ///
    /// If `is_only_answer`, nobody could ask for the run again, so it goes first and is read even if the memory does not come.
    pub async fn read_stored(
        account: &Account,
        store: &Store,
        id: RunId,
        fetched: Fetched<StoredRun>,
        is_only_answer: bool,
    ) -> Result<(Self, StoredRun), Problem> {
        let mut reservation = account.reservation();
        let run = match fetched {
            Fetched::Run(run) => run,
            Fetched::Large(bytes) => {
                // A run that is too large for that can still be read, by one request at a time.
                let bytes = bytes.saturating_mul(COPIES_OF_STORED_RUN).min(account.room() / 4 * 3);
                let wait = Wait::until(Some(Instant::now() + TIME_TO_ANSWER));
                match reservation.grow(bytes, if is_only_answer { wait.owed() } else { wait }).await {
                    Err(error) if !is_only_answer => return Err(refusal(error)),
                    _ => reservation.resize(bytes),
                }
                store.get(id).await?
            }
        };
        Ok((Self { reservation, is_counted: false }, run))
    }

    /// Waits for the `copied` bytes that making the answer to a run of `file` allocates.
    ///
    /// A caller must learn of its writes. So their answer goes first, and is made even if the memory does not come.
    pub async fn reserve(
        account: &Account,
        copied: usize,
        is_counted: bool,
        file: &ServedFile,
    ) -> Result<Self, Problem> {
        let mut reservation = account.reservation();
        if copied > SMALL_RESPONSE {
            let wait = Wait::until(Some(Instant::now() + TIME_TO_ANSWER));
            let reserved = reservation.grow(copied, if file.can_write { wait.owed() } else { wait }).await;
            if let Some(error) = reserved.err().filter(|_| !file.can_write) {
                tracing::warn!(target: "stepweave::server", flow = file.flow.name(), %error, "cannot make an answer");
                return Err(match error {
                    MemoryError::Busy { .. } => refusal(error),
                    MemoryError::TooLarge { .. } => Problem::new(
                        StatusCode::INTERNAL_SERVER_ERROR,
                        ErrorKind::Failed.as_str(),
                        "the answer is too large for the server's `--max-memory`",
                    ),
                });
            }
        }
        Ok(Self { reservation, is_counted })
    }

    /// Refuses an answer that was made with no reservation, and does not fit. It is for a stored result, which can be asked
    /// for again.
    pub fn admit(mut self, response: &Response) -> Result<Self, Problem> {
        let size = size_of_body(response);
        match (size > SMALL_RESPONSE && self.reservation.bytes() == 0)
            .then(|| self.reservation.grow_now(size))
        {
            Some(Err(error @ MemoryError::Busy { .. })) => Err(refusal(error)),
            _ => Ok(self),
        }
    }

    /// Makes a large response hold its memory and its request's permit until it is sent, so that slow readers cannot
    /// fill the memory.
    pub fn hold_until_sent(self, permit: Permit, response: Response) -> Response {
        struct HeldBody {
            bytes: Bytes,
            _held: (Permit, Reservation),
        }

        impl AsRef<[u8]> for HeldBody {
            fn as_ref(&self) -> &[u8] {
                &self.bytes
            }
        }

        let size = size_of_body(&response);
        if size <= SMALL_RESPONSE {
            return response;
        }
        let Self { mut reservation, is_counted } = self;
        reservation.resize(if is_counted { 0 } else { size });
        response.map(|body| {
            let whole =
                body.collect().now_or_never().and_then(Result::ok).expect("every response is made in memory");
            Bytes::from_owner(HeldBody { bytes: whole.to_bytes(), _held: (permit, reservation) }).into()
        })
    }
}

fn size_of_body(response: &Response) -> usize {
    usize::try_from(response.body().size_hint().lower()).unwrap_or(usize::MAX)
}
