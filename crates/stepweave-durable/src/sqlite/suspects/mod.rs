//! Finds a run that kills its process, and sets it aside. [`evidence`] has the rule.
//!
//! This is the writer's side: it holds suspects back until their turn, and notes when each starts, when it makes progress,
//! and how long the process lives. While there is no suspect it writes nothing between opening and closing the store.

mod evidence;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rusqlite::Connection;
use stepweave::RunId;
use stepweave::unstable::journal::Position;

use self::evidence::{Evidence, Millis, Suspect};
use super::columns::{RunNumber, read_run_id};
use super::notes;
use super::request::Progress;
use super::transaction::ClaimedRun;
use crate::error::{StoreError, errors};
use crate::outcome::RunOutcome;

const NOTE: &str = "store/suspects";
/// The time of a death is known to within an eighth of the time since a suspect last started, and these bounds.
const MIN_HEARTBEAT_INTERVAL: Millis = 20;
const MAX_HEARTBEAT_INTERVAL: Millis = 5000;
/// Once a process has lived this long, whatever killed the earlier ones has stopped.
const STABLE_AFTER: Millis = 600_000;
const MAX_RUNS_NAMED: usize = 10;

pub(super) struct Suspects {
    evidence: Evidence,
    opened_at: Instant,
    /// The runs that have a slot, and wait for their turn.
    held: Vec<ClaimedRun>,
    /// How much earlier than planned the remaining turns come, as the runs before them have made progress.
    time_saved: Millis,
    /// Set while a suspect is running.
    last_start: Option<Millis>,
}

impl Suspects {
    pub fn open(db: &Connection) -> rusqlite::Result<Self> {
        let mut evidence: Evidence = notes::read(db, NOTE)?;
        let under_way: BTreeMap<RunNumber, RunId> = db
            .prepare("SELECT number, id FROM runs WHERE status = 'running'")?
            .query_map([], |row| Ok((row.get(0)?, read_run_id(row, 1)?)))?
            .collect::<Result<_, _>>()?;
        evidence.reopen(&under_way);
        let sql = "SELECT 1 FROM runs WHERE id = ? AND status IN ('stuck', 'queued', 'running')";
        let mut may_go_on = db.prepare(sql)?;
        evidence.runs.retain(|_, suspect| {
            suspect.kills_after.is_none() || may_go_on.exists([suspect.id.to_string()]).unwrap_or(true)
        });
        let mut suspects =
            Self { evidence, opened_at: Instant::now(), held: Vec::new(), time_saved: 0, last_start: None };
        suspects.log_trial();
        suspects.save(db);
        Ok(suspects)
    }

    /// Takes the runs that have just been given a slot, and gives back those that need not wait, with any whose turn has come.
    pub fn admit(&mut self, db: &Connection, mut claimed: Vec<ClaimedRun>) -> Vec<ClaimedRun> {
        if self.evidence.runs.is_empty() {
            return claimed;
        }
        claimed.append(&mut self.held);
        let now = self.now();
        let runs = &mut self.evidence.runs;
        for ClaimedRun { run, id, .. } in &claimed {
            // A run that was discarded and has expired leaves its number to another.
            if runs.get(run).is_some_and(|suspect| suspect.id != *id) {
                runs.remove(run);
            }
        }
        let turn_of = |claimed: &ClaimedRun| runs.get(&claimed.run)?.turn;
        let is_hold_over = self.evidence.trial.is_some_and(|trial| trial.hold() <= now);
        let is_any_on_trial = runs.values().any(|suspect| suspect.turn.and(suspect.started_at).is_some());
        if is_hold_over
            && !is_any_on_trial
            && let Some(next) = claimed.iter().filter_map(turn_of).min()
        {
            self.time_saved = self.time_saved.max(next.saturating_sub(now));
        }
        let is_early =
            |claimed: &mut ClaimedRun| turn_of(claimed).is_some_and(|turn| turn > now + self.time_saved);
        self.held = claimed.extract_if(.., is_early).collect();

        let mut has_started = false;
        for ClaimedRun { run, .. } in &claimed {
            if let Some(suspect) = runs.get_mut(run).filter(|suspect| !suspect.is_culprit) {
                suspect.started_at = Some(now);
                suspect.position = None;
                has_started = true;
            }
        }
        if has_started {
            self.last_start = Some(now);
            self.save(db);
        }
        claimed
    }

    /// The outcome of a run that is to be set aside, and not started.
    pub fn take_verdict(&mut self, db: &Connection, run: RunNumber) -> Option<RunOutcome> {
        let suspect = self.evidence.runs.get_mut(&run).filter(|suspect| suspect.is_culprit)?;
        suspect.is_culprit = false;
        let outcome = RunOutcome::set_aside(suspect.deaths, Some(&place(suspect.position.as_ref())));
        self.save(db);
        Some(outcome)
    }

    /// Whether the run must say [where it goes on from](Self::note_position).
    pub fn is_watched(&self, run: RunNumber) -> bool {
        self.evidence.runs.get(&run).is_some_and(|suspect| suspect.turn.or(suspect.kills_after).is_some())
    }

    pub fn note_position(&mut self, db: &Connection, run: RunNumber, position: Position) {
        if let Some(suspect) = self.evidence.runs.get_mut(&run) {
            suspect.position = Some(position);
            self.save(db);
        }
    }

    /// Clears the suspects that have got further. Call this before they learn that it is saved, and do anything else.
    pub fn note_progress(&mut self, db: &Connection, saved: &[Progress]) {
        let runs = &mut self.evidence.runs;
        let before = runs.len();
        for progress in saved {
            let run = match progress {
                Progress::Batch { run, batch, .. } if !batch.entries.is_empty() => run,
                Progress::End { run, .. } | Progress::Parked { claimed: ClaimedRun { run, .. }, .. } => run,
                Progress::Batch { .. } | Progress::Suspended { .. } => continue,
            };
            // A run that is being set aside ends without having started.
            if runs.get(run).is_some_and(|suspect| suspect.started_at.is_some()) {
                runs.remove(run);
            }
        }
        if runs.len() < before {
            self.last_start = runs.values().filter_map(|suspect| suspect.started_at).max();
            self.save(db);
        }
    }

    /// Gives `None` unless this stuck run was set aside. Cancelling it replays it and undoes its steps, which is refused
    /// where that would only kill the process again.
    pub fn may_cancel(&self, run: RunNumber, id: RunId) -> Option<Result<(), StoreError>> {
        let is_set_aside = |suspect: &&Suspect| suspect.id == id && suspect.kills_after.is_some();
        let reason = match &self.evidence.runs.get(&run).filter(is_set_aside)?.position {
            None => "it cannot be undone without replaying its journal, which kills the process",
            Some(Position { is_ending: true, .. }) => "it was ending already when it killed the process",
            Some(Position { may_be_committed: true, .. }) => "it may be past its point of no return",
            Some(_) => return Some(Ok(())),
        };
        let message =
            format!("run {id} cannot be cancelled: {reason}. Mend the cause and retry it, or discard it");
        Some(Err(errors::wrong_status(message)))
    }

    /// Call this whenever the writer wakes.
    pub fn heartbeat(&mut self, db: &Connection) {
        if self.next_heartbeat().is_some_and(|due| due <= self.now()) {
            self.save(db);
        } else if self.evidence.unexplained > 0 && self.now() > STABLE_AFTER {
            self.evidence.unexplained = 0;
            self.save(db);
        }
    }

    /// When to call [`heartbeat`](Self::heartbeat) and [`admit`](Self::admit) next.
    pub fn next_wake(&self) -> Option<Instant> {
        let turns = self.held.iter().filter_map(|held| self.evidence.runs.get(&held.run)?.turn);
        let next = turns.map(|turn| turn.saturating_sub(self.time_saved)).chain(self.next_heartbeat()).min();
        next.map(|time| self.opened_at + Duration::from_millis(time))
    }

    /// Notes that the process is stopping of its own accord. The runs that are held back are left to the next one.
    pub fn stop(&mut self, db: &Connection) {
        self.held.clear();
        if std::mem::take(&mut self.evidence.is_open) {
            self.save(db);
        }
    }

    fn next_heartbeat(&self) -> Option<Millis> {
        let last = self.evidence.alive_for;
        let interval = last.saturating_sub(self.last_start?) / 8;
        Some(last + interval.clamp(MIN_HEARTBEAT_INTERVAL, MAX_HEARTBEAT_INTERVAL))
    }

    fn now(&self) -> Millis {
        self.opened_at.elapsed().as_millis() as Millis
    }

    fn save(&mut self, db: &Connection) {
        self.evidence.alive_for = self.now();
        notes::write(db, NOTE, &self.evidence);
    }

    fn log_trial(&self) {
        let mut held = Vec::from_iter(self.evidence.runs.values().filter(|suspect| suspect.turn.is_some()));
        held.sort_by_key(|suspect| suspect.turn);
        if !held.is_empty() {
            let first =
                Vec::from_iter(held.iter().take(MAX_RUNS_NAMED).map(|suspect| suspect.id.to_string()));
            tracing::warn!(
                target: "stepweave::store",
                runs = held.len(),
                run_ids = first.join(" "),
                "the process keeps dying while these runs make no progress, so they are started apart"
            );
        }
    }
}

/// Says where a run was when it killed the process. What it did last may not have been saved.
fn place(position: Option<&Position>) -> String {
    let Some(Position { steps, is_ending, .. }) = position else {
        return "while its journal was replayed".into();
    };
    let names = Vec::from_iter(steps.iter().map(|step| format!("`{step}`"))).join(" or ");
    match (steps.is_empty(), is_ending) {
        (true, _) => "as it ended".into(),
        (false, true) => format!("while it was being undone, in or just after {names}"),
        (false, false) => format!("in or just after {names}"),
    }
}
