//! The inboxes of runs. Senders add signals, and a run opens and closes names as its waits begin and end.
//!
//! Both go through the writer's one thread. So if a signal and a timeout come together, exactly one of them is first,
//! and the other is told. Only a run's own task copies a signal into its journal.

use std::time::Duration;

use rusqlite::{OptionalExtension, params};
use stepweave::unstable::journal::{Signal, SignalChange};

use super::columns::{RunNumber, to_micros};
use super::request::Applied;
use super::transaction::{ChangeResult, RunState, Transaction};
use crate::error::errors;
use crate::key::salted;
use crate::signal::{NameState, NewSignal, Unclaimed, Verdict, judge_signal};
use crate::status::RunStatus;

/// The value of `runs.refuses_signals` that a retry clears.
const UNTIL_RETRY: i64 = 2;

impl Transaction<'_> {
    pub fn check_signal(&self, state: &RunState, signal: &NewSignal) -> ChangeResult {
        let name_state = self.name_state(state.run, &signal.name, &salted(self.salt, &signal.digest))?;
        self.judge(state, signal, name_state)
    }

    fn judge(&self, state: &RunState, signal: &NewSignal, name_state: NameState) -> ChangeResult {
        let is_awaited = name_state == NameState::Awaited;
        // A run that is stuck only because it could not be resumed goes on waiting once it is retried.
        let can_go_on = !state.status.has_ended() || (state.status == RunStatus::Stuck && !state.has_report);
        let has_expired = state.expires_at.is_some_and(|time| time <= to_micros(self.now));
        let is_run_open =
            can_go_on && !has_expired && !state.cancel_wanted && (is_awaited || !state.refuses_signals);
        let unclaimed =
            if name_state == NameState::Unused { self.unclaimed(state.run)? } else { Unclaimed::default() };
        let verdict = judge_signal(name_state, is_run_open, unclaimed, signal.text.len());
        Ok(verdict.map(Applied::Judged).map_err(|refusal| errors::signal_refused(&signal.name, refusal)))
    }

    pub fn add_signal(&mut self, state: &RunState, signal: &NewSignal) -> ChangeResult {
        let NewSignal { name, text, digest } = signal;
        let digest = salted(self.salt, digest);
        let name_state = self.name_state(state.run, name, &digest)?;
        let is_awaited = name_state == NameState::Awaited;
        match self.judge(state, signal, name_state)? {
            Ok(Applied::Judged(Verdict::New)) => {}
            repeated_or_refused => return Ok(repeated_or_refused),
        }
        self.execute(
            "INSERT OR REPLACE INTO signals VALUES (?, ?, iif(?, 'claimed', 'unclaimed'), ?, ?)",
            params![state.run, name, is_awaited, digest, text],
        )?;
        if is_awaited && state.status == RunStatus::Waiting {
            self.make_due(state.run, &state.flow)?;
        } else if is_awaited {
            self.effects.signals.push((state.run, Signal { name: name.clone(), value: text.clone() }));
        }
        Ok(Ok(Applied::Judged(Verdict::New)))
    }

    /// Carries out what a run's own task asks for.
    pub fn change_inbox(&mut self, run: RunNumber, change: &SignalChange) -> rusqlite::Result<()> {
        let (name, state) = match change {
            SignalChange::Open(name) => (name, "open"),
            SignalChange::Close(name) => (name, "closed"),
            SignalChange::CloseAll => {
                self.execute("UPDATE signals SET state = 'closed' WHERE run = ? AND state = 'open'", [run])?;
                return self.execute(
                    "UPDATE runs SET refuses_signals = 1 WHERE number = ? AND NOT refuses_signals",
                    [run],
                );
            }
            SignalChange::ReopenAtRetry(names) => {
                let sql = "UPDATE signals SET state = 'closed_until_retry' WHERE run = ? AND name = ? AND digest IS NULL";
                for name in names {
                    self.execute(sql, params![run, name])?;
                }
                let sql = "UPDATE runs SET refuses_signals = ? WHERE number = ?";
                return self.execute(sql, [UNTIL_RETRY, run]);
            }
        };
        let sql = "SELECT value FROM signals WHERE run = ? AND name = ? AND digest IS NOT NULL";
        let value: Option<String> =
            self.db.prepare_cached(sql)?.query_row(params![run, name], |row| row.get(0)).optional()?;
        // A run opens its names again whenever it wakes. That changes no row, and so costs no sync.
        let sql = "INSERT INTO signals (run, name, state) VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET state = ?3 WHERE state != ?3";
        self.execute(sql, params![run, name, if value.is_some() { "claimed" } else { state }])?;
        if let Some(value) = value {
            self.effects.signals.push((run, Signal { name: name.clone(), value }));
        }
        Ok(())
    }

    /// Keeps the signal's digest, so that its sender may still send it again.
    pub fn forget_signal(&self, run: RunNumber, name: &str) -> rusqlite::Result<()> {
        self.execute(
            "UPDATE signals SET value = '' WHERE run = ? AND name = ? AND digest IS NOT NULL",
            params![run, name],
        )
    }

    /// `after` counts from when the run first began.
    pub fn set_expiry(&self, run: RunNumber, after: Option<Duration>) -> rusqlite::Result<()> {
        let micros = after.and_then(|time| i64::try_from(time.as_micros()).ok());
        let sql = "UPDATE runs SET expires_at = started_at + ?1 WHERE number = ?2 AND expires_at IS NOT started_at + ?1";
        self.execute(sql, params![micros, run])
    }

    pub fn has_any_signal(&self, run: RunNumber, names: &[String]) -> rusqlite::Result<bool> {
        let mut statement = self
            .db
            .prepare_cached("SELECT 1 FROM signals WHERE run = ? AND name = ? AND digest IS NOT NULL")?;
        for name in names {
            if statement.exists(params![run, name])? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Reopens what was closed only [until a retry](SignalChange::ReopenAtRetry).
    pub fn reopen_inbox(&self, run: RunNumber) -> rusqlite::Result<()> {
        self.execute("DELETE FROM signals WHERE run = ? AND state = 'closed_until_retry'", [run])?;
        let sql = "UPDATE runs SET refuses_signals = iif(refuses_signals = ?, 0, refuses_signals), expires_at = NULL
                   WHERE number = ?";
        self.execute(sql, [UNTIL_RETRY, run])
    }

    /// Erases the values of a run that can never go on. Their digests stay until the run expires.
    pub fn erase_signals(&self, run: RunNumber) -> rusqlite::Result<()> {
        self.execute("UPDATE signals SET value = NULL WHERE run = ? AND digest IS NOT NULL", [run])
    }

    fn name_state(&self, run: RunNumber, name: &str, digest: &[u8]) -> rusqlite::Result<NameState> {
        let sql = "SELECT state = 'open', digest = ? FROM signals WHERE run = ? AND name = ?";
        let found = self.db.prepare_cached(sql)?.query_row(params![digest, run, name], |row| {
            Ok(match (row.get(0)?, row.get(1)?) {
                (_, Some(is_same)) => NameState::Sent { is_same },
                (true, None) => NameState::Awaited,
                (false, None) => NameState::Closed,
            })
        });
        Ok(found.optional()?.unwrap_or(NameState::Unused))
    }

    fn unclaimed(&self, run: RunNumber) -> rusqlite::Result<Unclaimed> {
        let sql =
            "SELECT count(*), coalesce(sum(octet_length(value)), 0) FROM signals INDEXED BY unclaimed_signals
                   WHERE run = ? AND state = 'unclaimed'";
        self.db.prepare_cached(sql)?.query_row([run], |row| {
            let (signals, bytes): (u32, u32) = row.try_into()?;
            Ok(Unclaimed { signals: signals as usize, bytes: bytes as usize })
        })
    }
}
