//! Saves all that is pending in one transaction, and then tells the callers and the runs.
//!
//! If a commit fails, as on a full disk, callers' changes are refused. The progress of running runs is kept and tried
//! again, so those runs wait and lose nothing. Once a commit has found the file corrupt, nothing more is written to it.

use std::time::{Duration, Instant};

use super::Writer;
use crate::error::{StoreError, StoreErrorKind};
use crate::outcome::RunOutcome;
use crate::sqlite::damage::{damaged, is_corrupt, is_damage};
use crate::sqlite::expiry::Swept;
use crate::sqlite::indexing::unindexed_up_to;
use crate::sqlite::lookup::CountChanges;
use crate::sqlite::outbox::Outbox;
use crate::sqlite::queues::Queues;
use crate::sqlite::reads;
use crate::sqlite::request::{Applied, Change, Progress};
use crate::sqlite::transaction::{ClaimedRun, Effects, Transaction};

const COMMIT_RETRY_PAUSE: Duration = Duration::from_millis(200);

/// Lets a test act around each commit. It is called on the store's thread.
pub trait CommitHook: Send {
    /// Returns a statement to run before the transaction, such as a `PRAGMA`.
    fn before(&mut self) -> Option<String> {
        None
    }

    /// Called when a commit has succeeded, before any caller or run learns of it.
    fn after(&mut self) {}
}

pub(super) struct CommitFailure {
    pub error: StoreError,
    is_corrupt: bool,
    pub retry_at: Instant,
}

/// The result of a transaction that committed.
struct Committed {
    queues: Queues,
    effects: Effects,
    /// One for each pending change, in the same order.
    results: Vec<Result<Applied, StoreError>>,
    swept: Option<Swept>,
}

impl Writer {
    /// The error of the commit that found the file corrupt, if one has.
    pub(super) fn corruption(&self) -> Option<&StoreError> {
        self.failure.as_ref().filter(|failure| failure.is_corrupt).map(|failure| &failure.error)
    }

    pub(super) fn commit(&mut self) {
        match self.try_commit() {
            Ok(committed) => self.after_commit(committed),
            Err(error) => self.after_failed_commit(&error),
        }
    }

    fn try_commit(&mut self) -> rusqlite::Result<Committed> {
        if let Some(statement) = self.commit_hook.as_mut().and_then(|hook| hook.before()) {
            self.db.execute_batch(&statement)?;
        }
        let rows_changed_before = self.db.total_changes();
        let db = self.db.unchecked_transaction()?;
        let mut transaction = Transaction {
            db: &db,
            config: self.config,
            salt: &self.salt,
            process: self.process,
            now: self.clock.now(),
            outages: &self.runner.outages,
            suspects: &self.suspects,
            running: &self.running,
            queues: self.queues.clone(),
            unindexed_up_to: unindexed_up_to(&db)?,
            count_changes: CountChanges::default(),
            effects: Effects::default(),
        };
        let swept = self.sweeper.is_due().then(|| transaction.delete_expired(&self.sweeper)).transpose()?;
        for progress in &self.pending_progress {
            transaction.record_progress(progress)?;
        }
        let may_start = self.may_start_runs();
        // A change to a run may withdraw one that was submitted before it, or give another a better claim to its slot.
        let last_to_run =
            self.pending_changes.iter().rposition(|pending| matches!(pending.change, Change::Run(..)));
        let mut results = Vec::with_capacity(self.pending_changes.len());
        for (index, pending) in self.pending_changes.iter().enumerate() {
            let is_settled = last_to_run.is_none_or(|last| last < index);
            results.push(transaction.apply_change(&pending.change, may_start && is_settled)?);
        }
        if may_start {
            transaction.claim_runs()?;
        }
        transaction.save_counts()?;
        if self.failure.is_some() {
            // A transaction that needs no new space would succeed on a disk that is still full, so this makes it need some.
            db.execute_batch(
                "INSERT INTO journal VALUES (0, 0, hex(zeroblob(32768))); DELETE FROM journal WHERE run = 0",
            )?;
        }
        let Transaction { queues, effects, .. } = transaction;
        db.commit()?;
        if self.db.total_changes() != rows_changed_before {
            self.db.note_write();
        }
        Ok(Committed { queues, effects, results, swept })
    }

    fn after_commit(&mut self, Committed { queues, effects, results, swept }: Committed) {
        if let Some(hook) = &mut self.commit_hook {
            hook.after();
        }
        if self.failure.take().is_some() {
            tracing::warn!(target: "stepweave::store", "the store can be written again");
            self.uptime.set_writable(&self.db);
        }
        self.suspects.note_progress(&self.db, &self.pending_progress);
        queues.publish_gauges(Some(&self.queues));
        self.queues = queues;
        self.queues.remove_empty();
        if let Some(swept) = swept {
            if !swept.has_more {
                self.waiters.remove_abandoned();
            }
            self.sweeper.after_commit(swept);
        }
        for (id, flow) in effects.cancelled_in_queue {
            RunOutcome::cancelled_in_queue().log_and_count(id, &flow, None);
        }
        for (run, signal) in effects.signals {
            if let Some(handle) = self.running.get(&run) {
                handle.feedback.deliver(signal);
            }
        }
        // A run hears of its cancellation first, so that it does not launch a commit whose entry was saved along with that.
        for run in effects.cancelled {
            if let Some(handle) = self.running.get(&run) {
                handle.feedback.cancel();
            }
        }
        let mut outbox = Outbox::new(&self.runner.runtime);
        for progress in self.pending_progress.drain(..) {
            match progress {
                Progress::Batch { counts, feedback, .. } => feedback.set_saved(counts, &mut outbox),
                Progress::End { run, id, .. }
                | Progress::Suspended { claimed: ClaimedRun { run, id, .. }, .. }
                | Progress::Parked { claimed: ClaimedRun { run, id, .. }, .. } => {
                    self.running.remove(&run);
                    self.running_ids.remove(&id);
                }
            }
        }
        for (pending, result) in self.pending_changes.drain(..).zip(results) {
            if let Some(reply) = pending.reply {
                outbox.reply(reply, result);
            }
        }
        for id in effects.stopped {
            self.waiters.notify(id, self.clock.now(), &mut outbox, || reads::get_unless_large(&self.db, id));
        }
        self.start_runs(effects.claimed, effects.new_rows, &mut outbox);
    }

    fn after_failed_commit(&mut self, cause: &rusqlite::Error) {
        let store = format!("the store {}", self.path.display());
        let error = match self.corruption() {
            Some(error) => error.clone(),
            None if is_damage(cause) => damaged(store, cause),
            None => StoreError::new(StoreErrorKind::Unavailable, format!("cannot write to {store}: {cause}")),
        };
        let is_corrupt = is_corrupt(cause) || self.corruption().is_some();
        if is_corrupt {
            // Every later write then fails, the writer's own notes included.
            let _ = self.db.pragma_update(None, "query_only", true);
            self.waiters.fail_all(&error);
        }
        if self.failure.is_none() {
            self.uptime.set_unwritable();
            tracing::error!(
                target: "stepweave::store",
                error = error.to_string(),
                "new runs are refused, and those under way wait until the store can be written"
            );
        }
        for progress in &self.pending_progress {
            if let Progress::Batch { feedback, .. } = progress {
                feedback.set_failed_to_save();
            }
        }
        self.pending_changes.retain_mut(|pending| {
            let Some(reply) = pending.reply.take() else { return true };
            reply.send(Err(error.clone()));
            false
        });
        // Once the log is checkpointed into the file, the log's space can be used again.
        let _ = self.db.execute_batch("PRAGMA wal_checkpoint(PASSIVE)");
        self.failure =
            Some(CommitFailure { error, is_corrupt, retry_at: Instant::now() + COMMIT_RETRY_PAUSE });
    }
}
