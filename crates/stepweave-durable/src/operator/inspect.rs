//! Reads a run's journal for an operator, as the budget for memory allows.

use std::time::Duration;

use stepweave::RunId;
use stepweave::unstable::memory::{Account, MemoryError, Reservation, Wait};
use tokio::time::Instant;

use crate::backend::{RunSnapshot, RunState};
use crate::error::{StoreError, StoreErrorKind, errors};
use crate::status::RunStatus;
use crate::store::Store;

/// This much is read even when memory is short, since that is when operators look.
const SMALL_JOURNAL_BYTES: usize = 2 << 20;
/// The largest journal that is replayed just to show its run.
const MAX_SHOWN_BYTES: usize = 32 << 20;
/// A replay holds the values, and a copy of the entries if it is to be repeated.
const COPIES: usize = 2;
/// How long a resolution waits for memory, at most.
const MAX_WAIT_FOR_MEMORY: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// The end of the journal will do, if the whole does not fit.
    Show,
    /// The whole journal is needed.
    Resolve,
}

impl Store {
    /// The reservation must be kept for as long as the journal is, or anything that is replayed from it.
    pub(super) async fn read_snapshot(
        &self,
        id: RunId,
        purpose: Purpose,
    ) -> Result<(RunSnapshot, Reservation), StoreError> {
        let account = Account::new(&self.memory);
        let mut inspected = self.backend.inspect(id, SMALL_JOURNAL_BYTES).await?;
        let Some(RunState::Saved(saved)) = &mut inspected.state else {
            return Ok((inspected, account.reservation()));
        };
        // Such a run is not replayed. It may have been set aside for its size.
        let could_not_go_on =
            inspected.record.summary.status == RunStatus::Stuck && inspected.record.report.is_none();
        let bytes = saved.bytes;
        if saved.is_cut && !could_not_go_on && (purpose == Purpose::Resolve || bytes <= MAX_SHOWN_BYTES) {
            let needed = bytes.saturating_mul(COPIES);
            let mut reservation = account.reservation();
            let reserved = match purpose {
                Purpose::Show => reservation.grow_now(needed),
                Purpose::Resolve => {
                    reservation.grow(needed, Wait::until(Some(Instant::now() + MAX_WAIT_FOR_MEMORY))).await
                }
            };
            match reserved {
                Ok(()) => {
                    drop(inspected);
                    // The journal may have grown in between.
                    let inspected =
                        self.backend.inspect(id, bytes.saturating_add(SMALL_JOURNAL_BYTES)).await?;
                    return Ok((inspected, reservation));
                }
                Err(error) if purpose == Purpose::Resolve => return Err(cannot_resolve(id, error)),
                Err(_) => {
                    saved.incomplete = Some("there is not enough free memory to replay its journal".into())
                }
            }
        }
        Ok((inspected, account.charge(bytes.min(SMALL_JOURNAL_BYTES) * COPIES)))
    }
}

fn cannot_resolve(id: RunId, error: MemoryError) -> StoreError {
    match error {
        MemoryError::Busy { .. } => StoreError::new(
            StoreErrorKind::Unavailable,
            format!("run {id} cannot be resolved now, as {error}"),
        ),
        MemoryError::TooLarge { .. } => {
            errors::wrong_status(format!("run {id} cannot be resolved here, because {error}"))
        }
    }
}
