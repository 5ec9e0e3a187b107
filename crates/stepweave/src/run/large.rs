//! Keeps a run with very many nodes small, and counts its nodes towards the budget for memory.

use std::sync::Arc;

use super::brief::WholeReport;
use super::driver::Driver;
use crate::error::StepError;
use crate::heavy::defer;
use crate::memory::{Account, MemoryError, Reservation, Wait};
use crate::plan::{Body, NodeDetail};
use crate::schedule::{NodeId, Shape};
use crate::status::Outcome;
use crate::value::{AnyValue, with_guard};

/// Nodes from this one on are [shrunk](Driver::shrink_node) when they succeed. Smaller runs do not pay for that.
pub(crate) const FIRST_SHRUNK_NODE: NodeId = 4096;
/// About what an item of a fan-out takes once it has ended, apart from the contents of its value.
pub const BYTES_PER_ITEM: usize = 768;
/// What each further step inside an item takes. Unlike the item, it keeps its reply's headers.
const BYTES_PER_INNER_STEP: usize = 1536;
/// What a step takes in a [whole report](crate::RunOptions::whole_report), and in its JSON.
const BYTES_PER_STEP_REPORT: usize = 1280;
/// A fan-out of fewer items is not counted while its run is small.
const FEWEST_ITEMS_COUNTED: usize = 64;

impl Driver<'_> {
    /// Reserves memory for the items of a fan-out that is about to open, and gives a list that holds the reservation. If
    /// others have the memory, the error [defers](crate::heavy::defer) the opening.
    #[inline]
    pub(super) fn reserve_items(
        &self,
        id: NodeId,
        list: AnyValue,
        items: usize,
    ) -> Result<AnyValue, StepError> {
        if items < FEWEST_ITEMS_COUNTED && self.schedule.nodes().len() < FIRST_SHRUNK_NODE {
            return Ok(list);
        }
        let Some(account) = self.run.value::<Account>() else { return Ok(list) };
        Ok(with_guard(list, self.reserve(id, account, items.saturating_mul(self.bytes_per_item(id)))?))
    }

    #[cold]
    fn reserve(&self, id: NodeId, account: &Account, bytes: usize) -> Result<Arc<Reservation>, StepError> {
        let mut reservation = account.reservation();
        if !reservation.try_grow(bytes) {
            let account = account.clone();
            let wait = Wait::until(self.schedule.nodes()[id].data.limit.instant(self.run.origin));
            let waiting = move || async move {
                let _working = account.working();
                let mut reservation =
                    account.reserve(bytes, wait).await.map_err(MemoryError::into_step_error)?;
                reservation.shrink_to(bytes);
                Ok(Arc::new(reservation))
            };
            // Every other site is the address of a closure.
            if let Some(reserved) = defer(0, waiting) {
                return reserved;
            }
        }
        // A replay cannot wait, and its store has made room for it. This also ends the reservation's turn in the queue.
        reservation.resize(bytes);
        Ok(Arc::new(reservation))
    }

    fn bytes_per_item(&self, fan_out: NodeId) -> usize {
        let &Shape::FanOut { item, .. } = self.schedule.shape(fan_out) else { return 0 };
        let steps = self.plan.subtree(item).count();
        let of_report = if self.run.value::<WholeReport>().is_some() { BYTES_PER_STEP_REPORT } else { 0 };
        BYTES_PER_ITEM + (steps - 1) * BYTES_PER_INNER_STEP + steps * of_report
    }

    /// Frees what a step that has succeeded no longer needs: the room that its future took, and the record of its attempts
    /// if its node says as much.
    #[cold]
    pub fn shrink_node(&mut self, id: NodeId) {
        if !matches!(self.def(id).body, Body::Work(_)) {
            return;
        }
        let has_pool = self.plan.steps[self.schedule.nodes()[id].spec()].policy.has_pool();
        let data = self.schedule.data_mut(id);
        if let Some(value) = data.value.as_mut().and_then(|value| value.as_mut().take_value()) {
            data.value = Some(value);
        }
        if !has_pool && data.detail.as_deref().is_some_and(has_one_plain_attempt) {
            data.detail = None;
            data.began = true;
        }
    }
}

/// Whether all that the detail says is that one attempt succeeded. A new field must say here whether it matters afterwards.
fn has_one_plain_attempt(detail: &NodeDetail) -> bool {
    let NodeDetail {
        input: None,
        error: None,
        thread: _,
        original_error: None,
        progress,
        undo_progress: None,
        follows_unknown_outcome: false,
        limit_once_sent: _,
        began_past_commit: false,
        failed_at: None,
        recovered: false,
        cache_use: None,
        span: None,
        undo_times: None,
        undo_error: None,
        earlier_attempts,
        earlier_undo_attempts: _,
        wait: None,
        previous: None,
        loop_state: None,
        handlers: None,
        notes: None,
    } = detail
    else {
        return false;
    };
    match (progress, &earlier_attempts[..]) {
        (None, []) => true,
        (None, [only]) => only.outcome == Outcome::Succeeded,
        (Some(progress), []) => {
            let summary = progress.summary();
            summary.attempts == 1
                && summary.last_error.is_none()
                && summary.thread.is_none()
                && progress.cache_use().is_none()
        }
        _ => false,
    }
}
