//! Describes a run before its end, from its driver's state. It changes nothing, and runs none of the user's code.
//!
//! It passes over the nodes a few times, and builds paths and reports only for the bounded number that it shows.

use std::task;
use std::time::{Duration, SystemTime};

use super::driver::Driver;
use super::report::Assembler;
use crate::context::Monitored;
use crate::moment::Moment;
use crate::plan::OperatorNotes;
use crate::policy::Progress;
use crate::report::{
    AffectedSteps, Cancellation, ErrorReport, ItemCounts, MAX_SHOWN, RunProgress, Snapshot, StepNames,
    StepProgress, wall_time,
};
use crate::schedule::{Effect, NodeId, ROOT, Shape};
use crate::status::{Outcome, Status, StepPart, StepState, UndoStatus};

/// How many of the steps that are shown may be fan-outs and loops.
const MAX_CONTAINERS_SHOWN: usize = 30;

/// What is being done for a node that is under way, or that is being undone.
#[derive(Clone, Copy)]
pub(crate) struct Activity {
    pub state: StepState,
    pub since: Moment,
    /// When the wait or the pause is over.
    pub due: Option<Moment>,
    /// When the last pause between two attempts ended, or will.
    pub paused_until: Moment,
    /// The node is ready, and nothing has been done for it yet.
    pub is_unstarted: bool,
    /// An attempt is in flight, or one that is over may have taken effect.
    pub may_take_effect: bool,
    /// The node sleeps in a journal, and a cancellation past the point of no return would end it.
    pub is_abortable: bool,
    /// The last attempt that the node's report lists has not ended.
    pub is_last_attempt_open: bool,
}

/// Corrects an [`Activity`] by what a journal knows and the driver does not.
pub(crate) type Correction<'a> = &'a dyn Fn(NodeId, &mut Activity);

pub(super) struct Observer<'a, 'p> {
    pub driver: &'a Driver<'p>,
    pub assembler: Assembler<'a>,
    pub now: Moment,
    correct: Correction<'a>,
}

impl Driver<'_> {
    /// `status` is [`Status::Running`], unless the run has come to its end.
    pub fn snapshot(&self, status: Status, correct: Correction<'_>) -> Snapshot {
        let observer =
            Observer { driver: self, assembler: Assembler::of(self), now: self.run.now(), correct };
        let is_stuck = status == Status::Stuck;
        let affected = observer.affected(is_stuck);
        let mut progress = observer.progress(is_stuck);
        if status == Status::Running && self.schedule.is_cancelling() {
            progress.cancellation = Some(affected.cancellation());
        }
        Snapshot { report: observer.report(status), progress, affected }
    }

    #[cold]
    pub(super) fn serve_monitor(&self, monitor: &Monitored, cx: &task::Context<'_>) {
        monitor.serve(cx, || self.snapshot(Status::Running, &|_, _| {}));
    }
}

impl AffectedSteps {
    /// What a cancellation of the run has to wait for.
    pub fn cancellation(&self) -> Cancellation {
        let writes = self.commits_in_flight.first.iter().chain(&self.writes_in_flight.first);
        Cancellation { waits_for: writes.take(StepNames::MAX_NAMED).cloned().collect() }
    }
}

impl Observer<'_, '_> {
    pub fn activity(&self, id: NodeId) -> Activity {
        let record = self.driver.record();
        let node = &record.nodes[id];
        let detail = node.data.detail.as_deref();
        let is_undo = node.is_being_undone();
        let attempts = match detail {
            Some(detail) if is_undo => detail.undo_progress.as_deref(),
            _ => record.progress(id).filter(|_| !node.is_recovering()),
        };
        let summary = attempts.map(Progress::summary);
        let paused_until = summary.as_ref().map_or(Moment::START, |summary| summary.paused_until);
        let next_round = record.loop_state(id).map(|state| state.next_round_at).filter(|&at| self.now < at);
        let wait = self.driver.begun_wait(id).filter(|_| !node.is_recovering());
        let (state, due) = match (wait.map(|wait| wait.due).or(next_round), &summary) {
            (Some(due), _) => (StepState::Waiting, Some(due)),
            (None, Some(summary)) if summary.is_queued() => (StepState::Queued, None),
            (None, Some(_)) if self.now < paused_until => (StepState::Retrying, Some(paused_until)),
            (None, _) => (StepState::Running, None),
        };
        let undo_began = detail.and_then(|detail| detail.undo_times.as_ref()).map(|times| times.start);
        let mut activity = Activity {
            state,
            since: undo_began.filter(|_| is_undo).unwrap_or(node.data.started),
            due,
            paused_until,
            is_unstarted: false,
            may_take_effect: summary.as_ref().is_some_and(|summary| summary.outcome_unknown()),
            is_abortable: false,
            // Work that was called directly keeps no log, and its report makes up its one attempt.
            is_last_attempt_open: !is_undo && summary.is_none() && node.data.began,
        };
        (self.correct)(id, &mut activity);
        activity
    }

    fn progress(&self, is_stuck: bool) -> RunProgress {
        let schedule = &self.driver.schedule;
        let mut progress = RunProgress {
            is_rolling_back: schedule.is_rolling_back(),
            is_past_commit: schedule.is_committed(),
            ..RunProgress::default()
        };
        let (mut containers, mut others) = (Vec::new(), Vec::new());
        for id in 1..schedule.nodes().len() {
            if self.is_at(id, is_stuck) {
                progress.steps_omitted += 1;
                match schedule.shape(id) {
                    Shape::FanOut { .. } | Shape::Loop { .. } if containers.len() < MAX_CONTAINERS_SHOWN => {
                        containers.push(id);
                    }
                    _ if others.len() < MAX_SHOWN => others.push(id),
                    _ => {}
                }
            }
            if is_stuck {
                for part in self.driver.parts_in_doubt(id) {
                    progress.add_doubt(|| self.driver.doubt(id, part));
                }
            }
        }
        let mut shown = Vec::from_iter(containers.into_iter().chain(others).take(MAX_SHOWN));
        shown.sort_by_cached_key(|&id| self.place_in_report(id));
        progress.steps_omitted -= shown.len();
        progress.steps = shown.into_iter().map(|id| self.step_progress(id, is_stuck)).collect();
        progress
    }

    /// Whether the node is one of those that the run is at. A nested flow is not, as the steps inside it stand for it.
    fn is_at(&self, id: NodeId, is_stuck: bool) -> bool {
        let schedule = &self.driver.schedule;
        let node = &schedule.nodes()[id];
        if is_stuck {
            let has_own_error = || node.data.detail.as_ref().is_some_and(|detail| detail.error.is_some());
            return node.undo == Some(UndoStatus::Failed)
                || (node.outcome == Outcome::Failed && has_own_error() && schedule.is_redone(id));
        }
        (node.is_under_way() || node.is_being_undone())
            && (node.is_recovering()
                || !matches!(schedule.shape(id), Shape::Flow { .. } | Shape::Handlers { .. }))
    }

    fn place_in_report(&self, id: NodeId) -> Vec<usize> {
        let record = self.driver.record();
        let place = |id| match record.shape(id) {
            Shape::Handlers { .. } => usize::MAX,
            _ => record.position(id),
        };
        let mut places = Vec::from_iter(record.ancestors(id).filter(|&id| id != ROOT).map(place));
        places.reverse();
        places
    }

    fn step_progress(&self, id: NodeId, is_stuck: bool) -> StepProgress {
        let node = &self.driver.schedule.nodes()[id];
        let step = self.describe(id, false);
        let part = if node.is_being_undone() || node.undo.is_some() {
            StepPart::Undo
        } else if node.is_recovering() || step.original_error.is_some() {
            StepPart::Fallback
        } else {
            StepPart::Work
        };
        let (since, log, error) = match part {
            StepPart::Undo => (step.undo_started, &step.undo_attempt_log[..], &step.undo_error),
            StepPart::Work => (step.started, &step.attempt_log[..], &step.error),
            StepPart::Fallback => (step.started, &[][..], &step.error),
        };
        let error = error.as_ref().filter(|_| is_stuck || part == StepPart::Fallback);
        let last_error = error.or_else(|| log.iter().rev().find_map(|attempt| attempt.error.as_ref()));
        let mut progress = StepProgress {
            since: since.and_then(|since| self.wall_time(since)),
            attempt: log.last().map_or(0, |last| last.number),
            last_error: last_error.cloned().map(ErrorReport::into_brief),
            ..StepProgress::new(step.name.clone(), part, StepState::Failed)
        };
        if is_stuck {
            return progress;
        }
        let activity = self.activity(id);
        let due = activity.due.filter(|&due| due != Moment::NEVER);
        let due = due.and_then(|due| self.wall_time(due.since(Moment::START)));
        progress.state = activity.state;
        match activity.state {
            StepState::Retrying => progress.next_retry = due,
            StepState::Waiting => {
                progress.until = due;
                progress.signal = self.driver.begun_wait(id).and_then(|wait| wait.signal.clone());
            }
            _ => {}
        }
        if part != StepPart::Fallback {
            progress.items = self.count_items(id, part);
            progress.rounds = step.rounds.filter(|_| part == StepPart::Work);
        }
        progress
    }

    fn count_items(&self, id: NodeId, part: StepPart) -> Option<ItemCounts> {
        let record = self.driver.record();
        let items = &record.nodes[record.nodes[id].children()];
        if !matches!(record.shape(id), Shape::FanOut { .. }) || items.is_empty() {
            return None;
        }
        let mut counts = ItemCounts::default();
        for item in items.iter().filter(|item| part == StepPart::Work || item.took_effect()) {
            let (is_done, has_failed) = match part {
                StepPart::Undo => (item.is_rolled_back(), item.undo == Some(UndoStatus::Failed)),
                _ => (item.has_ended(), matches!(item.outcome, Outcome::Failed | Outcome::Degraded)),
            };
            counts.total += 1;
            counts.done += usize::from(is_done);
            counts.failed += usize::from(has_failed);
        }
        Some(counts)
    }

    fn affected(&self, is_stuck: bool) -> AffectedSteps {
        let schedule = &self.driver.schedule;
        let record = self.driver.record();
        let mut affected = AffectedSteps { is_ending: schedule.is_ending(), ..AffectedSteps::default() };
        let mut sleepers = StepNames::default();
        let mut is_too_late = schedule.is_committed();
        for (id, node) in record.nodes.iter().enumerate().skip(1) {
            let path = || record.path(id);
            let needs_undo = node.effect() == Effect::Undoable
                && node.took_effect()
                && !record.notes(id).is_some_and(OperatorNotes::is_undone);
            match node.undo {
                _ if !needs_undo => {}
                Some(UndoStatus::Failed) => affected.undos_failed.add(path),
                Some(UndoStatus::Owed) => affected.undos_owed.add(path),
                None if !schedule.is_committed() || node.is_being_undone() => affected.undos_owed.add(path),
                _ => {}
            }
            let is_leaf = || matches!(record.shape(id), Shape::Leaf);
            if is_stuck && is_leaf() && schedule.is_redone(id) {
                if !record.notes(id).is_some_and(OperatorNotes::has_succeeded) {
                    affected.steps_to_redo.add(path);
                }
            } else if schedule.is_committed() && schedule.is_open_loop(id) {
                sleepers.add(path);
            } else if node.is_under_way() && is_leaf() {
                let activity = self.activity(id);
                if activity.is_abortable {
                    sleepers.add(path);
                }
                match node.effect() {
                    _ if node.is_recovering() && self.driver.plan.specs[node.spec()].fallback_commits => {
                        affected.commits_in_flight.add(path);
                    }
                    _ if !activity.may_take_effect || node.is_recovering() => {}
                    // A commit that pauses with an unknown outcome counts as the point of no return.
                    Effect::Commit if activity.is_abortable => is_too_late = true,
                    Effect::Commit => affected.commits_in_flight.add(path),
                    // Any other write ends at its pause, and is undone.
                    Effect::Undoable if activity.is_abortable => affected.undos_owed.add(path),
                    Effect::Undoable | Effect::Uninterruptible => affected.writes_in_flight.add(path),
                    Effect::None | Effect::Return => {}
                }
                if !schedule.is_in_handlers(id) {
                    affected.steps_under_way.add(path);
                }
            }
        }
        if is_too_late {
            affected.abortable = sleepers;
        }
        affected
    }

    /// Gives `None` for a time that RFC 3339 cannot write.
    fn wall_time(&self, since_start: Duration) -> Option<SystemTime> {
        wall_time(self.driver.run.started_at(), since_start)
    }
}
