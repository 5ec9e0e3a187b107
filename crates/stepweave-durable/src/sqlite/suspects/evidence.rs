//! Tells a run that kills its process from the runs that were merely under way when the process died.
//!
//! Nothing says why a process died, and running out of memory looks just like `kill -9`. But a death that a run causes
//! follows that run's start, and any other does not. So once runs have seen two deaths without making progress, each
//! process holds a *trial*:
//!
//! 1. It holds all these suspects back, for longer than they took to die. If it dies meanwhile, they were not the cause.
//! 2. It starts them in groups, some time apart. If it dies as long after the start of one group as it did before, that
//!    group goes first in the next trial, in smaller groups.
//! 3. A run that is alone in its group at three such deaths in a row is set aside. The hold doubles with each, so kills
//!    that come at random, or at any fixed interval, do not fit.
//!
//! A run that makes progress is no suspect any more. This module has no clock and no I/O.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use stepweave::RunId;
use stepweave::unstable::journal::Position;

use crate::outcome::DEATHS_TO_SET_ASIDE;
use crate::sqlite::columns::RunNumber;

/// A length of time, or a time counted from when the process opened the store.
pub(super) type Millis = u64;

/// One crash is ordinary, so the runs that it cuts off go on at once.
const DEATHS_BEFORE_TRIAL: u32 = 2;
/// How many more confirmations are needed, at most, after deaths that no suspect explains.
const MAX_EXTRA_CONFIRMATIONS: u32 = 2;
/// A run that takes long to kill, and never the same time, is set aside after this many deaths if it was running at each.
const MAX_DEATHS: u32 = 20;
const MIN_TOLERANCE: Millis = 150;
const MAX_TOLERANCE: Millis = 10_000;
const MAX_HOLD: Millis = 120_000;
/// The groups of a trial start within this time, unless that would leave fewer than [`MIN_GROUPS`].
const TIME_FOR_GROUPS: Millis = 6000;
const MIN_GROUPS: usize = 4;

/// What one process leaves for the next.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Evidence {
    /// The process has not begun to shut down. The next one that finds this set knows that it died.
    pub is_open: bool,
    /// The process lived at least this long.
    pub alive_for: Millis,
    /// The runs that have made no progress since a death.
    pub runs: BTreeMap<RunNumber, Suspect>,
    pub trial: Option<Trial>,
    /// How many recent trials have ended in a death that fitted no suspect.
    pub unexplained: u32,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Suspect {
    pub id: RunId,
    pub deaths: u32,
    /// When the trial starts the run, if it is in one. The runs of a group have the same time.
    pub turn: Option<Millis>,
    pub started_at: Option<Millis>,
    /// Where the run went on from when it was last started, if its replay came to an end.
    pub position: Option<Position>,
    /// Set once the run has been found to kill: how long after its start it does.
    pub kills_after: Option<Millis>,
    /// The run is to be set aside, and not started.
    pub is_culprit: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Trial {
    /// How long after its start the culprit is expected to kill.
    delay: Millis,
    /// How many deaths in a row have fitted one run alone.
    confirmations: u32,
}

impl Trial {
    fn tolerance(self) -> Millis {
        self.delay.clamp(MIN_TOLERANCE, MAX_TOLERANCE)
    }

    /// When the first group starts.
    pub fn hold(self) -> Millis {
        ((3 * self.tolerance()) << self.confirmations).min(MAX_HOLD)
    }

    fn fits(self, delay: Millis) -> bool {
        delay.abs_diff(self.delay) <= self.tolerance()
    }
}

/// A suspect that was running when the process died.
#[derive(Clone, Copy)]
struct Running {
    run: RunNumber,
    turn: Option<Millis>,
    /// The time from its start to the death.
    delay: Millis,
}

impl Evidence {
    /// Weighs how the last process ended, and plans this one's trial. `under_way` has the runs that it left running.
    pub fn reopen(&mut self, under_way: &BTreeMap<RunNumber, RunId>) {
        let has_died = self.is_open;
        self.runs.retain(|run, suspect| {
            suspect.kills_after.is_some() || (has_died && under_way.get(run) == Some(&suspect.id))
        });
        let had_held_runs = self.runs.values().any(|suspect| suspect.turn.is_some());
        let trial = self.trial.take().filter(|_| had_held_runs);
        let mut running = Vec::new();
        for (&run, suspect) in &mut self.runs {
            let turn = suspect.turn.take();
            if let Some(started_at) = suspect.started_at.take().filter(|_| has_died) {
                suspect.deaths += 1;
                running.push(Running { run, turn, delay: self.alive_for.saturating_sub(started_at) });
            }
        }
        if has_died {
            self.weigh_death(trial, running);
            for (&run, &id) in under_way {
                self.runs.entry(run).or_insert_with(|| Suspect::new(id));
            }
        } else {
            self.unexplained = 0;
        }
        self.is_open = true;
        self.alive_for = 0;
    }

    fn weigh_death(&mut self, trial: Option<Trial>, mut running: Vec<Running>) {
        if self.has_retried_run_killed_again(&running) {
            return;
        }
        running.retain(|running| self.runs[&running.run].deaths >= DEATHS_BEFORE_TRIAL);
        let everyone = Vec::from_iter(running.iter().map(|running| running.run));
        let Some(trial) = trial else {
            if let Some(delay) = running.iter().map(|running| running.delay).max() {
                self.plan(Trial { delay, confirmations: 0 }, &everyone);
            }
            return;
        };
        running.retain(|running| running.turn.is_some());
        let best_fit = running.iter().min_by_key(|running| running.delay.abs_diff(trial.delay));
        if let Some(best_fit) = best_fit.filter(|running| trial.fits(running.delay)) {
            let group = running.iter().filter(|running| running.turn == best_fit.turn);
            let group = Vec::from_iter(group.map(|running| running.run));
            return self.narrow_down(trial, &group, best_fit.turn == Some(trial.hold()));
        }
        self.unexplained = self.unexplained.saturating_add(1);
        match running[..] {
            // None of the trial's runs had started, so the next process starts them all at once.
            [] => {
                for suspect in self.runs.values_mut().filter(|suspect| suspect.kills_after.is_none()) {
                    suspect.deaths = 1;
                }
            }
            [Running { run, delay, .. }] if self.runs[&run].deaths >= MAX_DEATHS => self.convict(run, delay),
            _ => {
                let delay = running.iter().map(|running| running.delay).min().unwrap_or_default();
                self.plan(Trial { delay, confirmations: 0 }, &everyone);
            }
        }
    }

    /// A run that was set aside needs no second trial, unless it has outlived the time that it took to kill.
    fn has_retried_run_killed_again(&mut self, running: &[Running]) -> bool {
        let mut has_killed = false;
        for Running { run, delay, .. } in running {
            let Some(suspect) = self.runs.get_mut(run) else { continue };
            let Some(earlier) = suspect.kills_after else { continue };
            if *delay <= earlier + (Trial { delay: earlier, confirmations: 0 }).tolerance() {
                suspect.is_culprit = true;
                has_killed = true;
            } else {
                *suspect = Suspect::new(suspect.id);
            }
        }
        has_killed
    }

    /// The death has fitted `group`. `went_first` says that the last death fitted it too.
    fn narrow_down(&mut self, trial: Trial, group: &[RunNumber], went_first: bool) {
        let &[run] = group else { return self.plan(Trial { confirmations: 0, ..trial }, group) };
        let confirmations = if went_first { trial.confirmations + 1 } else { 1 };
        let needed =
            DEATHS_TO_SET_ASIDE - DEATHS_BEFORE_TRIAL + self.unexplained.min(MAX_EXTRA_CONFIRMATIONS);
        if confirmations >= needed {
            self.convict(run, trial.delay);
        } else {
            self.plan(Trial { confirmations, ..trial }, group);
        }
    }

    fn convict(&mut self, run: RunNumber, delay: Millis) {
        if let Some(suspect) = self.runs.get_mut(&run) {
            suspect.is_culprit = true;
            suspect.kills_after = Some(delay);
        }
    }

    /// Splits `first` into groups, and puts all other suspects into one more.
    fn plan(&mut self, trial: Trial, first: &[RunNumber]) {
        let spacing = 2 * trial.tolerance();
        let groups = ((TIME_FOR_GROUPS / spacing) as usize).max(MIN_GROUPS);
        let mut turn = trial.hold();
        for group in first.chunks(first.len().div_ceil(groups).max(1)) {
            for run in group {
                self.runs.entry(*run).and_modify(|suspect| suspect.turn = Some(turn));
            }
            turn += spacing;
        }
        for suspect in self.runs.values_mut() {
            if suspect.deaths >= DEATHS_BEFORE_TRIAL && suspect.kills_after.is_none() {
                suspect.turn.get_or_insert(turn);
            }
        }
        self.trial = Some(trial);
    }
}

impl Suspect {
    fn new(id: RunId) -> Self {
        Self {
            id,
            deaths: 1,
            turn: None,
            started_at: None,
            position: None,
            kills_after: None,
            is_culprit: false,
        }
    }
}
