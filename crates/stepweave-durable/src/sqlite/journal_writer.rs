//! Carries what a running run has to save to the writer, in batches.

use std::sync::{Arc, mpsc};
use std::task::{self, Poll};
use std::time::Duration;

use stepweave::unstable::journal::{Entry, Journal, Outages, Position, Signal, SignalChange};
use stepweave::unstable::progress::Snapshot;

use super::columns::{RunNumber, to_json};
use super::feedback::{Counts, Feedback};
use super::gate::{WriteGate, WritePermit};
use super::request::{Batch, Progress, Request};
use super::runner::Runner;
use super::uptime::{Epoch, OutageLog};
use crate::clock::Drift;

/// A part of a journal ends when it reaches this size, even if the run is not yet waiting for its entries.
const MAX_PART_BYTES: usize = 1 << 20;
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
        }
    }

    /// Says what the file holds of the run, before that is executed.
    pub fn resume(&mut self, started_at: i64, last_part: i64) {
        self.started_at = started_at;
        self.last_part = last_part;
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
        add_line(&mut self.batch.entries, &entry);
        self.counts.entries += 1;
        if self.batch.entries.len() >= MAX_PART_BYTES {
            self.flush();
        }
    }

    fn poll_saved(&mut self, cx: &mut task::Context<'_>) -> usize {
        self.flush();
        self.feedback.saved_entries(cx)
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
        self.feedback.onlookers.has_any()
    }

    fn show(&mut self, snapshot: Snapshot) {
        self.feedback.onlookers.show(&snapshot);
    }

    fn set_heeds_cancel(&mut self, is_heeded: bool) {
        if !is_heeded {
            self.feedback.onlookers.move_on();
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
        self.last_part = parts.len() as i64;
        self.batch.entries.clear();
        self.batch.replacement = Some(parts);
    }
}

fn add_line(part: &mut String, entry: &Entry) {
    part.push_str(&to_json(entry));
    part.push('\n');
}
