//! Keeps the journal of a run that drops rounds from growing, by rewriting it without their entries.
//!
//! The journal is rewritten only when that at least halves it, so rewriting costs no more than appending did.

use super::Journal;
use crate::journal::entry::{Entry, Event};
use crate::journal::shorten::shorten_journal;

/// How much a journal must have grown before it is looked at again, in bytes.
const LEAST_GROWTH: usize = 64 << 10;
/// About how many bytes an entry or an attempt takes, apart from its texts.
const OVERHEAD: usize = 120;

/// A copy of a run's journal, which a store cannot be asked for while the run is live.
pub(in crate::journal) struct Compaction {
    entries: Vec<Entry>,
    /// About how large the journal is in the store, which may still have entries that this copy has lost.
    stored_bytes: usize,
    /// About how large this copy is.
    copy_bytes: usize,
    next_check_at: usize,
}

impl Compaction {
    pub fn new(mut entries: Vec<Entry>) -> Self {
        let bytes = entries.iter_mut().map(size_of_entry).sum();
        Self { entries, stored_bytes: bytes, copy_bytes: bytes, next_check_at: LEAST_GROWTH }
    }

    /// Appends an entry to the journal, and rewrites that if it is due.
    pub(super) fn append(&mut self, journal: &mut dyn Journal, mut entry: Entry) {
        let drops_round = matches!(&entry.event, Event::Round(start) if start.drops_previous);
        let bytes = size_of_entry(&mut entry);
        self.stored_bytes += bytes;
        self.copy_bytes += bytes;
        journal.set_copy_size(self.copy_bytes);
        self.entries.push(entry.clone());
        journal.append(entry);
        if !drops_round || self.stored_bytes < self.next_check_at {
            return;
        }
        self.entries = shorten_journal(std::mem::take(&mut self.entries));
        let needed_bytes: usize = self.entries.iter_mut().map(size_of_entry).sum();
        self.copy_bytes = needed_bytes;
        journal.set_copy_size(needed_bytes);
        if needed_bytes <= self.stored_bytes / 2 {
            journal.rewrite(self.entries.clone());
            self.stored_bytes = needed_bytes;
        }
        self.next_check_at = self.stored_bytes + needed_bytes.max(LEAST_GROWTH);
    }
}

fn size_of_entry(entry: &mut Entry) -> usize {
    OVERHEAD * (1 + entry.attempts.len()) + entry.texts_mut().map(|text| text.len()).sum::<usize>()
}
