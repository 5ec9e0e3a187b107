//! Finds the action that kills each process which takes it, without blaming those that were lost beside it.
//!
//! An action that has been lost twice is a *suspect*, and each process takes one suspect at a time. From then on, a death
//! counts only if the last heartbeat says that the action had begun, and was the only suspect there.
//!
//! Kills from outside must not count either. So a process holds a suspect back until it has been up for several times as
//! long as the last process survived that suspect. A death meanwhile is not the suspect's doing, and clears it of the others.

use std::collections::BTreeMap;

use stepweave::unstable::journal::{ActionId, Assignment, Dispatch};
use stepweave_durable::unstable::backend::DEATHS_TO_SET_ASIDE;
use temporalio_sdk::ActivityExecutionError;

use crate::format::{self, RunSpec, Suspect, SuspectState};

const DEATHS_TO_SUSPECT: u32 = 2;
/// A process must have been up for this many times as long as the last one survived, and twice that after each death.
const UPTIME_FACTOR: u64 = 3;
const MAX_UPTIME_SECONDS: u64 = 600;

#[derive(Default)]
pub struct Suspects {
    actions: BTreeMap<ActionId, Losses>,
    /// The action for which the run was set aside before its retry. One more death sets it aside again.
    culprit: Option<Assignment>,
}

#[derive(Clone, Copy, Default)]
pub struct Losses {
    pub deaths: u32,
    /// How many whole seconds the action had run at the last death that counted.
    survived: u64,
}

/// What is known of a lost activity.
#[derive(Debug, PartialEq)]
pub enum Loss {
    /// It counts among its action's failed dispatches.
    FailedDispatch,
    /// The action had begun as a suspect, so it is judged by its deaths alone.
    LostAsSuspect,
    /// The process died while it held the action back.
    NeverBegan,
}

impl Suspects {
    pub fn new(culprit: Option<Assignment>) -> Self {
        Self { actions: BTreeMap::new(), culprit }
    }

    /// The losses of an action that is about to be handed out.
    pub fn losses(&mut self, Dispatch { id, assignment, failed_dispatches, .. }: &Dispatch<'_>) -> Losses {
        let is_same =
            |culprit: &mut Assignment| culprit.step == assignment.step && culprit.kind == assignment.kind;
        if self.culprit.take_if(is_same).is_some() {
            self.actions.insert(*id, Losses { deaths: DEATHS_TO_SET_ASIDE - 1, survived: 0 });
        } else if *failed_dispatches == 0 {
            // The action that had this id before has ended.
            self.actions.remove(id);
        }
        self.actions.get(id).copied().unwrap_or_default()
    }

    pub fn note_loss(&mut self, id: ActionId, error: &ActivityExecutionError) -> Loss {
        let details = error.as_timeout().and_then(|timeout| timeout.raw_last_heartbeat_details());
        let state = format::read(details.and_then(<[_]>::first)).ok();
        self.actions.entry(id).or_default().add(state)
    }
}

impl Losses {
    /// `state` is what the last heartbeat said, if anything.
    fn add(&mut self, state: Option<SuspectState>) -> Loss {
        match state {
            _ if !self.is_suspect() => {
                self.deaths += 1;
                Loss::FailedDispatch
            }
            Some(SuspectState::Alone(survived)) => {
                *self = Self { deaths: self.deaths + 1, survived };
                if self.is_culprit() { Loss::FailedDispatch } else { Loss::LostAsSuspect }
            }
            Some(SuspectState::Accompanied) => Loss::LostAsSuspect,
            Some(SuspectState::HeldBack) => {
                self.deaths = DEATHS_TO_SUSPECT;
                Loss::NeverBegan
            }
            None => Loss::FailedDispatch,
        }
    }

    pub fn is_suspect(self) -> bool {
        self.deaths >= DEATHS_TO_SUSPECT
    }

    pub fn is_culprit(self) -> bool {
        self.deaths >= DEATHS_TO_SET_ASIDE
    }

    pub fn as_suspect(self, run: &RunSpec) -> Suspect {
        Suspect { run_id: run.id, flow: run.flow.clone(), deaths: self.deaths, min_uptime: self.min_uptime() }
    }

    fn min_uptime(self) -> u64 {
        let factor = UPTIME_FACTOR << self.deaths.saturating_sub(DEATHS_TO_SUSPECT);
        self.survived.saturating_add(1).saturating_mul(factor).min(MAX_UPTIME_SECONDS)
    }
}

#[cfg(test)]
mod tests {
    use super::{Loss, Losses};
    use crate::format::SuspectState;
    use crate::workflow::HEARTBEAT_TIMEOUT;

    #[test]
    fn only_a_death_with_a_suspect_alone_counts_against_it() {
        let mut losses = Losses::default();
        assert_eq!(
            [None; 3].map(|state| losses.add(state)),
            [Loss::FailedDispatch, Loss::FailedDispatch, Loss::FailedDispatch]
        );
        let begun = [SuspectState::Accompanied, SuspectState::Alone(0)];
        assert_eq!(begun.map(|state| losses.add(Some(state))), [Loss::LostAsSuspect, Loss::LostAsSuspect]);
        assert_eq!(losses.deaths, 3);
        assert_eq!((losses.add(Some(SuspectState::HeldBack)), losses.deaths), (Loss::NeverBegan, 2));
        let culprit = [0; 3].map(|_| {
            losses.add(Some(SuspectState::Alone(0)));
            losses.is_culprit()
        });
        assert_eq!(culprit, [false, false, true]);
    }

    /// The process is killed every `period` tenths of a second and is back at once, under a step that never ends.
    #[test]
    fn kills_from_outside_at_any_steady_pace_set_no_step_aside() {
        for period in 5..3000 {
            let mut losses = Losses::default();
            for _ in 0..20 {
                let taken_at = HEARTBEAT_TIMEOUT.as_secs() * 10 % period;
                let begins_at = taken_at.max(losses.min_uptime() * 10);
                let survived = period.checked_sub(begins_at + 1).map(|tenths| tenths / 10);
                losses.add(Some(survived.map_or(SuspectState::HeldBack, SuspectState::Alone)));
                assert!(!losses.is_culprit(), "{period}");
            }
        }
    }
}
