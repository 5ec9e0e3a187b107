//! Carries what a running run has to save to the writer, in batches.

use std::sync::{Arc, mpsc};
use std::task::{self, Poll};
use std::time::Duration;

use stepweave::unstable::journal::{Entry, Journal, Outages, Position, Signal, SignalChange};
use stepweave::unstable::memory::{Account, MemoryError, Reservation};
use stepweave::unstable::progress::Snapshot;

use super::charges::Charges;
use super::columns::{RunNumber, to_json};
use super::feedback::{Counts, Feedback};
use super::gate::{WriteGate, WritePermit};
use super::load::RunRow;
use super::request::{Batch, Progress, Request};
use super::runner::Runner;
use super::uptime::{Epoch, OutageLog};
use crate::clock::Drift;
use crate::outcome::RunOutcome;

/// A part of a journal ends when it reaches this size, even if the run is not yet waiting for its entries.
const MAX_PART_BYTES: usize = 1 << 20;
/// A run has only a few batches unsaved at a time, so small ones are not worth counting.
const LEAST_CHARGED: usize = 16 << 10;
/// A run whose own clock lags the store's by more than this is resumed before it begins a wait.
const MAX_DRIFT: Duration = Duration::from_secs(1);

/// Buffers one run's entries and signal changes, and sends them to the writer.
pub(super) struct JournalWriter {
    run: RunNumber,
    last_part: i64,
    batch: Batch,
    counts: Counts,
    /// How many cancellations the run has been told of.
    cancels: usize,
    feedback: Arc<Feedback>,
    requests: mpsc::Sender<Request>,
    write_gate: WriteGate,
    /// Held until the outcomes of the run's writes, or of the whole run, have been sent to the writer.
    write_permit: Option<WritePermit>,
    drift: Drift,
    /// When the run first began.
    started_at: i64,
    outages: OutageLog,
    /// When the run last asked for the outages.
    epoch: Epoch,
    /// The run is suspected of killing the process.
    is_watched: bool,
    has_sent_position: bool,
    charges: Charges,
    /// How many entries there were up to the last large one.
    last_large_entry: usize,
}

impl JournalWriter {
    pub fn new(runner: &Runner, run: RunNumber, feedback: Arc<Feedback>, is_watched: bool) -> Self {
        Self {
            run,
            last_part: 0,
            batch: Batch::default(),
            counts: Counts::default(),
            cancels: 0,
            feedback,
            requests: runner.requests.clone(),
            write_gate: runner.write_gate.clone(),
            write_permit: None,
            drift: Drift::start(&runner.clock),
            started_at: 0,
            outages: runner.outages.clone(),
            epoch: 0,
            is_watched,
            has_sent_position: false,
            charges: Charges::new(&Account::stored(&runner.memory)),
            last_large_entry: 0,
        }
    }

    pub fn account(&self) -> &Account {
        self.charges.account()
    }

    /// Says what the file holds of the run, before that is executed, and takes over the memory for its replay.
    pub fn resume(&mut self, row: &RunRow, reservation: Reservation) {
        self.started_at = row.started_at;
        self.last_part = row.last_part;
        self.charges.loaded(row.size, reservation);
    }

    /// Counts the run's outcome until it is saved.
    pub fn charge_outcome(&self, outcome: &RunOutcome) {
        let texts = [&outcome.output, &outcome.attachment, &outcome.report];
        self.charge_until_saved(usize::MAX, texts.into_iter().flatten().map(String::len).sum());
    }

    fn charge_until_saved(&self, entries: usize, bytes: usize) {
        if bytes >= LEAST_CHARGED {
            self.feedback.hold_until_saved(entries, self.account().charge(bytes));
        }
    }

    pub fn is_store_closing(&self) -> bool {
        self.write_gate.is_closed()
    }

    pub fn flush(&mut self) {
        if self.batch.is_empty() {
            return;
        }
        self.last_part += 1;
        let batch = std::mem::take(&mut self.batch);
        let texts = batch.replacement.iter().flatten().chain([&batch.entries]);
        self.charge_until_saved(self.counts.entries, texts.map(String::len).sum());
        let feedback = Arc::clone(&self.feedback);
        self.send(Progress::Batch {
            run: self.run,
            part: self.last_part,
            batch,
            counts: self.counts,
            feedback,
        });
    }

    pub fn send(&self, progress: Progress) {
        // If the store has closed, this is never saved, and so no step that waits for it begins.
        let _ = self.requests.send(Request::Progress(progress));
    }
}

impl Journal for JournalWriter {
    fn append(&mut self, entry: Entry) {
        let mut line = to_json(&entry);
        drop(entry);
        line.push('\n');
        self.charges.appended(line.len());
        if line.len() < MAX_PART_BYTES {
            self.batch.entries.push_str(&line);
        } else {
            // A large entry is a part of its own, so that it is not copied.
            self.flush();
            line.shrink_to_fit();
            self.batch.entries = line;
            self.last_large_entry = self.counts.entries + 1;
        }
        self.counts.entries += 1;
        if self.batch.entries.len() >= MAX_PART_BYTES {
            self.flush();
        }
    }

    fn poll_saved(&mut self, cx: &mut task::Context<'_>) -> usize {
        self.flush();
        let saved = self.feedback.saved_entries(cx);
        // Steps that end as they begin would otherwise add all their values before the first was saved.
        if saved < self.last_large_entry { 0 } else { saved }
    }

    fn check_room(&mut self, value: &str) -> Result<(), MemoryError> {
        self.charges.check_room(value)
    }

    fn set_copy_size(&mut self, bytes: usize) {
        self.charges.set_copy_size(bytes);
    }

    fn begin_write(&mut self) -> bool {
        // The permit is taken before the check, so that a store which closes in between still waits for this write.
        self.write_permit.get_or_insert_with(|| self.write_gate.permit());
        !self.write_gate.is_closed()
    }

    fn writes_ended(&mut self) {
        self.flush();
        self.write_permit = None;
    }

    fn begin_wait(&mut self) -> bool {
        self.drift.so_far() <= MAX_DRIFT
    }

    fn change_signals(&mut self, change: SignalChange) {
        self.batch.signal_changes.push((change, None));
        self.counts.signal_changes += 1;
    }

    fn outages(&mut self) -> Outages {
        let (outages, epoch) = self.outages.since(self.started_at);
        self.epoch = epoch;
        outages
    }

    fn close_at_timeout(&mut self, name: String) {
        self.batch.signal_changes.push((SignalChange::Close(name), Some(self.epoch)));
        self.counts.signal_changes += 1;
    }

    fn take_postponed_timeouts(&mut self) -> bool {
        self.feedback.take_postponed_timeouts()
    }

    fn forget_signal(&mut self, name: String) {
        self.batch.forgotten_signals.push(name);
    }

    fn poll_replayed(&mut self, cx: &mut task::Context<'_>, position: &dyn Fn() -> Position) -> Poll<()> {
        self.charges.shrink();
        if !self.is_watched {
            return Poll::Ready(());
        }
        if !std::mem::replace(&mut self.has_sent_position, true) {
            let _ = self.requests.send(Request::Replayed(self.run, position(), Arc::clone(&self.feedback)));
        }
        self.feedback.poll_position_noted(cx)
    }

    fn poll_signal(&mut self, cx: &mut task::Context<'_>) -> Poll<Option<Signal>> {
        if self.counts.signal_changes == 0 {
            return Poll::Ready(None);
        }
        if !self.batch.signal_changes.is_empty() {
            self.flush();
        }
        self.feedback.poll_signal(cx, self.counts.signal_changes)
    }

    fn take_cancel(&mut self, cx: &mut task::Context<'_>) -> bool {
        let cancels = self.feedback.poll_cancels(cx);
        std::mem::replace(&mut self.cancels, cancels) < cancels
    }

    fn set_expiry(&mut self, expires_at: Option<Duration>) {
        self.batch.expiry = Some(expires_at);
    }

    fn cancel_handled(&mut self) {
        self.batch.handled_cancels = Some(self.cancels);
    }

    fn is_asked_to_show(&mut self) -> bool {
        self.feedback.snapshot_requests.has_any()
    }

    fn show(&mut self, snapshot: Snapshot) {
        self.feedback.snapshot_requests.show(&snapshot);
    }

    fn set_heeds_cancel(&mut self, is_heeded: bool) {
        if !is_heeded {
            self.feedback.snapshot_requests.invalidate();
        }
    }

    fn take_unwritable(&mut self) -> bool {
        self.feedback.take_failed_to_save()
    }

    fn rewrite(&mut self, entries: Vec<Entry>) {
        let mut parts = Vec::<String>::new();
        for entry in entries {
            if parts.last().is_none_or(|part| part.len() >= MAX_PART_BYTES) {
                parts.push(String::new());
            }
            add_line(parts.last_mut().expect("a part has just been added"), &entry);
        }
        self.charges.rewritten(parts.iter().map(String::len).sum());
        self.last_part = parts.len() as i64;
        self.batch.entries.clear();
        self.batch.replacement = Some(parts);
    }
}

fn add_line(part: &mut String, entry: &Entry) {
    part.push_str(&to_json(entry));
    part.push('\n');
}
