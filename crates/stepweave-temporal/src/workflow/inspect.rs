//! Gives a run's journal to those who replay it: executors, and operators who ask where the run is.

use stepweave::unstable::journal::Entry;
use temporalio_sdk::WorkflowContextView;

use super::{Restore, StoredRunWorkflow};
use crate::format::{self, InspectPage, InspectRequest, LARGEST_VALUE, RUN_MEMO, RunMemo, size_of};

impl StoredRunWorkflow {
    /// Gives as much of the range as fits in a payload, and at least one entry of a range that exists.
    pub(super) fn entries(&self, from: usize, to: usize) -> Vec<Entry> {
        let range = self.journal.get(from..to).unwrap_or_default();
        range.iter().take(fitting(range.iter(), LARGEST_VALUE).max(1)).cloned().collect()
    }

    pub(super) fn inspect_page(
        &self,
        view: &WorkflowContextView,
        request: InspectRequest,
    ) -> Option<InspectPage> {
        if self.has_succeeded {
            return None;
        }
        let memo: RunMemo = format::read(view.memo().raw_value(RUN_MEMO)).ok()?;
        let (spec, from, entries) = match request {
            InspectRequest::First { max_bytes } => {
                let from = self.journal.len() - fitting(self.journal.iter().rev(), max_bytes);
                let rest = &self.journal[from..];
                let fit = fitting(rest.iter(), LARGEST_VALUE.saturating_sub(size_of(&self.spec)));
                (self.spec.clone(), from, rest[..fit].to_vec())
            }
            InspectRequest::Next { from, to } => (None, from, self.entries(from, to)),
        };
        let missing = if self.restore == Restore::Failed {
            Some("its journal has been deleted")
        } else {
            self.is_restoring(view).then_some("it is continuing as new")
        };
        let bytes =
            spec.as_ref().map_or(0, |spec| size_of(spec) + self.journal.iter().map(size_of).sum::<usize>());
        Some(InspectPage {
            phase: memo.phase(),
            is_cancel_wanted: self.cancel_requested && !self.is_stuck,
            spec,
            after: self.generation_after,
            from,
            entries,
            journal_len: self.journal.len(),
            bytes,
            missing: missing.map(str::to_owned),
        })
    }
}

/// How many of the first entries have at most `max_bytes` together.
fn fitting<'a>(entries: impl Iterator<Item = &'a Entry>, max_bytes: usize) -> usize {
    let mut bytes = 0;
    let fit = entries.take_while(|entry| {
        bytes += size_of(entry);
        bytes <= max_bytes
    });
    fit.count()
}
