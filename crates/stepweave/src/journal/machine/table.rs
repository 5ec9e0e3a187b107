//! The table of legal transitions. Every entry goes through it, whether it is live or replayed, local or distributed.
//!
//! A second table says what becomes of each entry when a stuck run is retried.

use super::ActionKind::{self, Close, Fallback, Start, Undo};
use super::resolutions::Findings;
use super::{ActionState, Machine, Sent, Stage};
use crate::journal::entry::{Entry, Event, Pause, Resolution, moment_of};
use crate::journal::error::IllegalEntry;
use crate::moment::Moment;
use crate::schedule::{Ending, NodeId, ROOT, Schedule, Shape};
use crate::status::{Resolved, Status, StepPart};

/// All that decides whether an event is legal for a node.
#[derive(Debug, Clone, Copy)]
pub(super) struct NodeState {
    /// The action that the node waits to have answered.
    pub action: Option<ActionKind>,
    pub stage: Stage,
    /// The node has work of its own, and is not a container.
    pub is_leaf: bool,
    /// The number of the next round, if the node is a loop.
    pub next_round: Option<u32>,
    pub is_optional: bool,
}

/// Who made an entry. A `Began` from another process means that the action may already have been sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::journal) enum Origin {
    /// The executor that applies the entry made it, and is about to send the action.
    ThisExecutor,
    /// An earlier process or another one made it. Until an entry ends the action, it counts as possibly sent.
    Elsewhere,
}

/// What a legal event does to the run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::journal) enum Transition {
    /// The node's action may be sent from here on, and stays unanswered.
    Begin,
    Open {
        items: usize,
    },
    OpenRound {
        number: u32,
    },
    /// The node's action stays unanswered, and nothing is done for it until this time or its signal.
    Sleep {
        stage: Stage,
        until: Moment,
    },
    /// The node's wait is over, and its action is to give the result.
    Wake {
        is_signalled: bool,
    },
    /// The run's time limits begin afresh.
    Restart,
    /// The node's work, fallback or closing has ended.
    End(Ending),
    EndUndo {
        succeeded: bool,
    },
    Cancel {
        commits_were_idle: bool,
    },
    /// A retry keeps the entries of undos and `on_failure` steps that the retried run has yet to come to. This and
    /// the next two transitions remember them until it does.
    RememberUndoSent,
    RememberUndone,
    RememberSentOnFailure,
    /// Nothing follows for the schedule. The entry is for the report, for an undo, or for the next retry.
    Note,
}

impl Transition {
    pub fn completes_action(self) -> bool {
        matches!(self, Self::Open { .. } | Self::OpenRound { .. } | Self::End(_) | Self::EndUndo { .. })
    }
}

/// Gives `None` if the event is illegal for a node in this state.
pub(super) fn transition(node: NodeState, event: &Event) -> Option<Transition> {
    use Transition::{Begin, End, EndUndo, Sleep};
    let NodeState { action, stage, is_leaf, next_round, is_optional } = node;
    let is_loop = next_round.is_some();
    let is_work = is_leaf && !matches!(stage, Stage::Waiting | Stage::Woken);
    let paused = |&Pause { outcome_unknown, until_us, .. }: &Pause| Sleep {
        stage: Stage::Paused { outcome_unknown },
        until: moment_of(until_us),
    };
    Some(match (action, event) {
        (Some(Start), Event::Skipped) => End(Ending::Skipped),
        (Some(Start), Event::Began) if is_work => Begin,
        (Some(Start), Event::Succeeded { in_part: false, .. }) if is_work => End(Ending::Succeeded),
        (Some(Start), Event::Succeeded { in_part: true, .. }) if is_work => End(Ending::SucceededDegraded),
        (Some(Start), Event::Withdrawn) if is_leaf => End(Ending::Cancelled),
        (Some(Start), &Event::Opened { items, .. }) if !is_leaf => Transition::Open { items },
        (Some(Start | Close), &Event::Failed { outcome_unknown, .. }) => {
            End(Ending::Failed { outcome_unknown })
        }

        (Some(Start), Event::Paused(pause)) if is_work => paused(pause),
        (Some(Start), Event::Waiting { until_us, .. }) if is_leaf && stage == Stage::New => {
            Sleep { stage: Stage::Waiting, until: until_us.map_or(Moment::NEVER, moment_of) }
        }
        (Some(Start), &Event::Extended { until_us, .. }) if is_leaf && stage == Stage::Waiting => {
            Sleep { stage: Stage::Waiting, until: moment_of(until_us) }
        }
        (Some(Start), Event::Woke { value }) if stage == Stage::Waiting => {
            Transition::Wake { is_signalled: value.is_some() }
        }
        (Some(Start), Event::WaitEnded) if stage == Stage::Woken => End(Ending::Succeeded),
        (Some(Start | Close), &Event::Aborted { outcome_unknown, .. }) if stage != Stage::New || is_loop => {
            End(Ending::Failed { outcome_unknown })
        }

        (Some(Close), Event::Closed) => End(Ending::Succeeded),
        (Some(Close), Event::Delayed(delay)) if is_loop => {
            Sleep { stage: Stage::Delayed { is_long: delay.is_long }, until: moment_of(delay.until_us) }
        }
        // A checkpoint may follow a gap, where the entries of dropped rounds were.
        (Some(Close), Event::Round(start))
            if next_round.is_some_and(|next| {
                start.number == next || (start.drops_previous && start.number > next)
            }) =>
        {
            Transition::OpenRound { number: start.number }
        }
        (Some(Close), Event::Withdrawn) if is_loop => End(Ending::Cancelled),

        (Some(Fallback), Event::FallbackBegan) => Begin,
        (Some(Fallback), Event::Degraded { .. }) => End(Ending::Succeeded),
        (Some(Fallback), Event::FallbackFailed { .. }) if is_optional => End(Ending::Succeeded),
        (Some(Fallback), Event::FallbackFailed { .. }) => End(Ending::Failed { outcome_unknown: false }),
        (Some(Fallback), Event::Withdrawn) => End(Ending::Cancelled),

        (Some(Undo), Event::UndoBegan) => Begin,
        (Some(Undo), Event::UndoPaused(pause)) => paused(pause),
        (Some(Undo), Event::Undone) => EndUndo { succeeded: true },
        (Some(Undo), Event::UndoFailed { .. }) => EndUndo { succeeded: false },

        // A resolution answers its write's action. There is none while the run is stuck, nor if the step has been stopped since.
        (_, Event::Resolved(resolution)) if is_leaf => match (action, &**resolution) {
            (Some(Start), Resolution { part: StepPart::Work, value: Some(_), .. })
            | (Some(Fallback), Resolution { part: StepPart::Fallback, value: Some(_), .. }) => {
                End(Ending::Succeeded)
            }
            (Some(Fallback), Resolution { part: StepPart::Fallback, .. }) if is_optional => {
                End(Ending::Succeeded)
            }
            (Some(Start), Resolution { part: StepPart::Work, .. })
            | (Some(Fallback), Resolution { part: StepPart::Fallback, .. }) => {
                End(Ending::Failed { outcome_unknown: false })
            }
            _ => Transition::Note,
        },
        (_, Event::Tried(_)) => Transition::Note,

        (None, Event::UndoBegan) if is_leaf => Transition::RememberUndoSent,
        (None, Event::Undone) if is_leaf => Transition::RememberUndone,
        (_, Event::SentOnFailure) => Transition::RememberSentOnFailure,
        (_, &Event::Cancelled { commits_were_idle }) => Transition::Cancel { commits_were_idle },
        (_, Event::Resumed) => Transition::Restart,

        // This includes `Retried`, which is no transition: it rewrites the entries before it, for a new machine.
        _ => return None,
    })
}

/// The nodes that applying this event to node `id` would free. After a gap, the round that it drops is gone already.
pub(in crate::journal) fn nodes_dropped_by<S: Default>(
    schedule: &Schedule<'_, S>,
    id: NodeId,
    event: &Event,
) -> Vec<NodeId> {
    match event {
        Event::Round(start) if start.drops_previous && start.number == schedule.next_round(id) => {
            schedule.nodes_to_drop(id)
        }
        _ => Vec::new(),
    }
}

/// All that decides what a retry does with a node's entries.
#[derive(Clone, Copy)]
pub(super) struct StuckNode {
    /// The node is an `on_failure` step, or inside one.
    pub is_on_failure: bool,
    /// The node failed after a commit and the failure was not absorbed, so an operator's retry runs it again.
    pub is_redone: bool,
    /// The node's work is known to have taken no effect.
    pub took_no_effect: bool,
    pub has_failed_undo: bool,
    /// The node's fallback has been resolved or is in doubt, so its work stays failed and is not run again.
    pub keeps_failure: bool,
    /// What operators have found since the last retry.
    pub findings: Findings,
}

/// What the retried run's journal has in place of an entry.
///
/// A write that may have been applied stays in the journal as sent. If `resends` is set, it is marked so that it is
/// sent once more.
pub(super) fn after_retry(node: StuckNode, entry: Entry, resends: bool) -> Option<Entry> {
    match &entry.event {
        Event::SentOnFailure | Event::Tried(_) => Some(entry),
        Event::Began if node.is_on_failure && !node.took_no_effect => {
            Some(Entry { event: Event::SentOnFailure, before_retry: true, ..entry })
        }
        _ if node.is_on_failure => None,
        Event::UndoBegan => (!node.has_failed_undo).then_some(entry),
        Event::UndoFailed { .. } if entry.is_undo_in_doubt() && !node.findings.settles_undo() => {
            Some(Entry { event: Event::UndoBegan, attempts: Vec::new(), before_retry: resends, ..entry })
        }
        Event::UndoFailed { .. } => None,
        // The retried run may come to the undo later than the journal does, when there is no action to put to sleep.
        Event::UndoPaused(pause) => (pause.outcome_unknown && !node.has_failed_undo).then(|| Entry {
            event: Event::UndoBegan,
            attempts: Vec::new(),
            ..entry
        }),
        // Time limits count from the retry.
        Event::Resumed => None,
        _ if !node.is_redone => Some(Entry { still_running: false, ..entry }),
        Event::FallbackFailed { outcome_unknown: true, .. }
            if node.keeps_failure && node.findings.fallback.is_none() =>
        {
            Some(Entry { event: Event::FallbackBegan, attempts: Vec::new(), before_retry: resends, ..entry })
        }
        Event::FallbackFailed { .. } | Event::Withdrawn if node.keeps_failure => None,
        Event::Resolved(earlier) if earlier.part == StepPart::Fallback => None,
        Event::Failed { error, .. }
            if node.keeps_failure && node.findings.work == Some(Resolved::NotApplied) =>
        {
            Some(Entry { event: Event::Failed { error: error.clone(), outcome_unknown: false }, ..entry })
        }
        _ if node.keeps_failure => Some(entry),
        // The rest are entries of a node that is run again. A new kind of event must be given a row here.
        Event::Began => (!node.took_no_effect).then_some(Entry { before_retry: resends, ..entry }),
        Event::Opened { .. } | Event::Round(_) => Some(entry),
        // A write that was applied is never sent again, even if a failure beside it stopped its step before it got its value.
        Event::Resolved(earlier) => earlier.value.is_some().then_some(entry),
        Event::Skipped
        | Event::Closed
        | Event::Succeeded { .. }
        | Event::Failed { .. }
        | Event::Withdrawn
        | Event::FallbackBegan
        | Event::Degraded { .. }
        | Event::FallbackFailed { .. }
        | Event::Undone
        | Event::Cancelled { .. }
        | Event::Retried
        | Event::Waiting { .. }
        | Event::Extended { .. }
        | Event::Woke { .. }
        | Event::WaitEnded
        | Event::Paused(_)
        | Event::Delayed(_)
        | Event::Aborted { .. } => None,
    }
}

impl Machine<'_> {
    /// Finds the node that a stored entry is about, and checks that [`apply`](Self::apply) would accept the entry.
    pub fn check<S: Default>(
        &mut self,
        schedule: &Schedule<'_, S>,
        entry: &Entry,
    ) -> Result<NodeId, IllegalEntry> {
        let node = match entry.event {
            // The step has no node until the retried run fails again.
            Event::SentOnFailure => Some(ROOT),
            _ => self.find(schedule, &entry.step),
        };
        // A local run does not record its closing. If that failed once, the run must not succeed now that it is being undone.
        let has_succeeded = matches!(self.status, Some(Status::Succeeded | Status::Degraded));
        let is_legal = |&id: &NodeId| match self.transition(schedule, id, self.kind(id), &entry.event) {
            Some(Transition::RememberUndoSent | Transition::RememberUndone) => !has_succeeded,
            transition => transition.is_some(),
        };
        node.filter(is_legal).ok_or_else(|| IllegalEntry { step: entry.step.clone() })
    }

    /// Applies an entry about node `id`, live or replayed. An illegal entry changes nothing.
    pub fn apply<S: Default>(
        &mut self,
        schedule: &mut Schedule<'_, S>,
        id: NodeId,
        entry: &Entry,
        origin: Origin,
    ) -> Result<Transition, IllegalEntry> {
        let Some(transition) = self.transition(schedule, id, self.kind(id), &entry.event) else {
            return Err(IllegalEntry { step: entry.step.clone() });
        };
        let sent = if entry.before_retry { Sent::BeforeRetry } else { Sent::Maybe };
        self.last_entry_at = entry.at();
        self.is_aborted |= matches!(entry.event, Event::Aborted { .. });
        match transition {
            Transition::Begin => {
                if origin == Origin::Elsewhere
                    && let Some(action) = self.actions.get_mut(&id)
                {
                    action.sent = sent;
                    if action.state == ActionState::Asleep {
                        self.set_state(id, ActionState::Queued);
                    }
                }
            }
            Transition::Sleep { stage, until } => {
                self.sleep(id, stage, until);
                if let Event::Waiting { signal: Some(name), .. } = &entry.event {
                    self.listen(id, name);
                }
                if let Event::Waiting { past_commit: Some(later), .. } = &entry.event {
                    self.due_past_commit.insert(id, moment_of(later.until_us));
                }
                self.note_timeout(id, entry, schedule.is_committed());
            }
            Transition::Wake { is_signalled } => self.wake(id, is_signalled.then(|| entry.at())),
            Transition::Restart | Transition::Note => {}
            Transition::Open { items } => schedule.opened(id, items),
            Transition::OpenRound { number } => {
                let dropped = nodes_dropped_by(schedule, id, &entry.event);
                self.forget_nodes(schedule, &dropped);
                self.note_dropped_signals(id, &dropped);
                schedule.open_round(id, number, &dropped);
            }
            Transition::End(ending) => {
                if self.kind(id) == Some(ActionKind::Fallback) {
                    match &entry.event {
                        Event::Degraded { .. } => schedule.fallback_took_effect(id, true),
                        Event::Resolved(found) if found.value.is_some() => {
                            schedule.fallback_took_effect(id, true)
                        }
                        Event::FallbackFailed { outcome_unknown: true, .. } => {
                            schedule.fallback_took_effect(id, false)
                        }
                        _ => {}
                    }
                }
                schedule.ended(id, ending);
            }
            Transition::EndUndo { succeeded } => schedule.undone(id, succeeded),
            Transition::Cancel { commits_were_idle } => {
                self.was_cancelled = true;
                schedule.cancel(commits_were_idle);
            }
            Transition::RememberUndoSent => {
                self.undos_sent_early.insert(id, sent);
            }
            Transition::RememberUndone => {
                self.undone_early.insert(id);
            }
            Transition::RememberSentOnFailure => {
                self.sent_on_failure.insert(entry.step.clone());
            }
        }
        if transition.completes_action() {
            self.remove_action(id);
        }
        if schedule.is_committed() {
            self.let_waits_outlive_expiry();
        }
        if entry.still_running {
            self.still_running.insert(id);
        }
        Ok(transition)
    }

    /// What `event` would do to a node whose action is of this kind, or `None` if it would be illegal.
    pub fn transition<S: Default>(
        &self,
        schedule: &Schedule<'_, S>,
        id: NodeId,
        action: Option<ActionKind>,
        event: &Event,
    ) -> Option<Transition> {
        let node = NodeState {
            action,
            stage: self.action(id).map_or(Stage::New, |action| action.stage),
            is_leaf: matches!(schedule.shape(id), Shape::Leaf),
            next_round: matches!(schedule.shape(id), Shape::Loop { .. }).then(|| schedule.next_round(id)),
            is_optional: self.steps.is_optional(schedule.nodes()[id].spec()),
        };
        transition(node, event)
    }
}
