//! What a retry makes of the [resolutions](Resolution) in a stuck run's journal.
//!
//! A resolution changes nothing when it is appended, since the run is stuck. At the next retry, what the resolved write ended
//! with is removed as for any retry, and the resolution is moved to the journal's end, where it answers the write's action:
//!
//! | Resolved | As applied | As not applied |
//! |---|---|---|
//! | the work or the fallback of a step that is run again | it succeeds with the value | it fails for certain |
//! | the work of a step that is being undone | the undo gets the value | there is nothing to undo |
//! | an undo | it is done | it is sent again |
//!
//! Those that were applied come first, since a failure stops the steps beside it. Nothing is launched in between, as the
//! entries are all replayed before the run goes on.
//!
//! If an operator retries the run before its last doubt is settled, a step that was not applied is simply run again.

use std::collections::{BTreeMap, HashMap};

use crate::journal::entry::{Entry, Event, Resolution};
use crate::schedule::{NodeId, Schedule};
use crate::status::Resolved::{Applied, NotApplied};
use crate::status::{Resolved, StepPart};

/// What the resolutions since the last retry say of one step.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Findings {
    pub work: Option<Resolved>,
    pub fallback: Option<Resolved>,
    pub undo: Option<Resolved>,
}

impl Findings {
    /// Whether the step needs no undo, or its undo is known to have been applied.
    fn is_undone(self) -> bool {
        self.undo == Some(Applied) || self.work == Some(NotApplied)
    }

    /// Whether it no longer matters that the step's undo may have been sent.
    pub fn settles_undo(self) -> bool {
        self.undo.is_some() || self.is_undone()
    }
}

/// The resolutions that have been appended since the last retry.
#[derive(Default)]
pub(super) struct NewResolutions {
    entries: Vec<(Entry, NodeId)>,
    findings: BTreeMap<NodeId, Findings>,
    /// The entry with which each resolved write had ended, without its event. It has the write's time and attempts.
    endings: HashMap<(NodeId, StepPart), Entry>,
    /// The last doubt has been settled, so the retry is no more than the run going on.
    pub are_complete: bool,
}

impl NewResolutions {
    /// Removes the new resolutions from a stuck run's entries.
    pub fn take_from(entries: &mut Vec<(Entry, NodeId)>) -> Self {
        let is_new = |(entry, _): &mut (Entry, NodeId)| resolution_of(entry).is_some() && !entry.before_retry;
        let mut new = Self { entries: entries.extract_if(.., is_new).collect(), ..Self::default() };
        for (entry, id) in &new.entries {
            let Some(resolution) = resolution_of(entry) else { continue };
            let findings = new.findings.entry(*id).or_default();
            *match resolution.part {
                StepPart::Work => &mut findings.work,
                StepPart::Fallback => &mut findings.fallback,
                StepPart::Undo => &mut findings.undo,
            } = Some(resolution.resolved());
            new.are_complete |= resolution.is_last;
        }
        for (entry, id) in entries.iter().filter(|(_, id)| new.findings.contains_key(id)) {
            let part = match entry.event {
                Event::Failed { .. } | Event::Aborted { .. } => StepPart::Work,
                Event::FallbackFailed { .. } => StepPart::Fallback,
                Event::UndoFailed { .. } => StepPart::Undo,
                _ => continue,
            };
            let ending = Entry::new(entry.at(), entry.step.clone(), Event::Withdrawn);
            new.endings.insert((*id, part), Entry { attempts: entry.attempts.clone(), ..ending });
        }
        new
    }

    pub fn of(&self, id: NodeId) -> Findings {
        self.findings.get(&id).copied().unwrap_or_default()
    }

    /// Whether a step that would be run again keeps its failure, because its fallback has been resolved.
    pub fn answers_fallback(&self, id: NodeId) -> bool {
        match self.of(id) {
            Findings { work: Some(Applied), .. } => false,
            Findings { fallback, .. } => {
                fallback == Some(Applied) || (fallback.is_some() && self.are_complete)
            }
        }
    }

    /// The entries that end the retried run's journal.
    pub fn into_answers<S: Default>(mut self, schedule: &Schedule<'_, S>) -> Vec<Entry> {
        let (mut applied, mut not_applied) = (Vec::new(), Vec::new());
        for (mut entry, id) in std::mem::take(&mut self.entries) {
            let Some(resolution) = resolution_of(&entry) else { continue };
            let (part, is_applied) = (resolution.part, resolution.resolved() == Applied);
            if schedule.is_redone(id) {
                let is_answer = match part {
                    StepPart::Fallback => self.answers_fallback(id),
                    _ => is_applied || self.are_complete,
                };
                if !is_answer {
                    continue;
                }
                if let Some(ending) = self.endings.remove(&(id, part)) {
                    entry = Entry { event: entry.event, ..ending };
                }
            }
            entry.before_retry = true;
            if is_applied { &mut applied } else { &mut not_applied }.push((entry, id));
        }
        let mut undone = Vec::new();
        for (entry, id) in applied.iter().chain(&not_applied) {
            if !schedule.is_redone(*id) && self.findings.remove(id).is_some_and(Findings::is_undone) {
                let ending = self.endings.remove(&(*id, StepPart::Undo));
                let ending =
                    ending.unwrap_or_else(|| Entry::new(entry.at(), entry.step.clone(), Event::Undone));
                undone.push(Entry { event: Event::Undone, ..ending });
            }
        }
        applied.into_iter().chain(not_applied).map(|(entry, _)| entry).chain(undone).collect()
    }
}

pub(super) fn resolution_of(entry: &Entry) -> Option<&Resolution> {
    match &entry.event {
        Event::Resolved(resolution) => Some(resolution),
        _ => None,
    }
}
