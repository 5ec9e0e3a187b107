//! Reads what is needed to say where a run is. A query gives its journal, and adds nothing to its history.

use std::time::Duration;

use stepweave::unstable::journal::Entry;
use stepweave_durable::StoreError;
use stepweave_durable::unstable::actions::{RunSnapshot, RunState, SavedState};
use stepweave_durable::unstable::backend::{Definition, RESUMABLE_STATUSES};
use tokio::time::Instant;

use super::runs::CONTINUATION_TIMEOUT;
use super::{RunExecution, TemporalClient};
use crate::format::{InspectPage, InspectRequest, RunSpec};
use crate::seal::{Keyring, is_sealed};

impl TemporalClient {
    pub async fn inspect(
        &self,
        mut run: RunExecution,
        max_journal_bytes: usize,
        keyring: &Keyring,
    ) -> Result<RunSnapshot, StoreError> {
        let give_up_at = Instant::now() + CONTINUATION_TIMEOUT;
        let (is_cancel_wanted, state) = loop {
            if !RESUMABLE_STATUSES.contains(&run.memo.status) {
                break (false, None);
            }
            match self.read_pages(&run, max_journal_bytes).await? {
                Some((spec, page)) => {
                    let is_cancel_wanted = page.is_cancel_wanted;
                    let state = open(spec, page, keyring);
                    // A stuck run whose key is lost must still be seen, so that it can be discarded.
                    if is_sealed(&state.input) {
                        run.memo.concluded_before = None;
                    }
                    break (is_cancel_wanted, Some(RunState::Saved(Box::new(state))));
                }
                None => run = self.find_again(run.memo.id, give_up_at).await?,
            }
        };
        Ok(RunSnapshot { record: self.read(run, keyring).await?, is_cancel_wanted, position: 0, state })
    }

    /// Gives the first page with the entries of all, or `None` if the run has ended or been retried since it was found.
    async fn read_pages(
        &self,
        run: &RunExecution,
        max_bytes: usize,
    ) -> Result<Option<(RunSpec, InspectPage)>, StoreError> {
        let Some(mut whole) = self.read_page(run, InspectRequest::First { max_bytes }).await? else {
            return Ok(None);
        };
        while whole.from + whole.entries.len() < whole.journal_len {
            let rest = InspectRequest::Next { from: whole.from + whole.entries.len(), to: whole.journal_len };
            match self.read_page(run, rest).await? {
                Some(page) if !page.entries.is_empty() => whole.entries.extend(page.entries),
                _ => return Ok(None),
            }
        }
        Ok(whole.spec.take().map(|spec| (spec, whole)))
    }

    async fn read_page(
        &self,
        run: &RunExecution,
        request: InspectRequest,
    ) -> Result<Option<InspectPage>, StoreError> {
        let page: Option<InspectPage> = self.query(&run.execution, "inspect", &request).await?;
        Ok(page.filter(|page| page.phase == run.memo.phase()))
    }
}

/// Decrypts a run's state. Without the run's key, it has no journal and says so.
fn open(spec: RunSpec, page: InspectPage, keyring: &Keyring) -> SavedState {
    let RunSpec { id, flow, kind, definition, mut input, mut private, trace } = spec;
    let InspectPage { after, from, mut entries, missing, bytes, .. } = page;
    let is_cut = from > 0 && missing.is_none();
    let mut incomplete = missing.or_else(|| is_cut.then(|| "its journal is too large to read whole".into()));
    if is_sealed(&input) {
        let texts = entries.iter_mut().flat_map(Entry::texts_mut);
        let opened = [&mut input]
            .into_iter()
            .chain(&mut private)
            .chain(texts)
            .try_for_each(|text| keyring.open(id, text));
        if let Err(error) = opened {
            entries.clear();
            incomplete = Some(error.to_string());
        }
    }
    // The workflow has rewritten the journal already. This entry only says from when the deadline counts.
    entries.insert(0, Entry::retried(Duration::from_micros(after)));
    let definition = Definition::new(&kind, &flow, &definition);
    SavedState { definition, input, private, trace, entries, incomplete, bytes, is_cut, is_distributed: true }
}
