//! Takes a loop from one round to the next. In memory, the pause between two rounds is a job of the loop's own node.

use std::task::{self, Poll};
use std::time::Duration;

use super::deadlines::Expiry;
use super::driver::Driver;
use super::jobs::{DeferredAction, Job};
use crate::context::Role;
use crate::error::{ErrorKind, StepError};
use crate::plan::{EndedRound, LoopDef, LoopState, Next};
use crate::schedule::NodeId;
use crate::value::{AnyValue, erase_future, peek};

impl<'p> Driver<'p> {
    /// Answers a loop's `Close` in memory.
    pub(super) fn continue_loop(&mut self, id: NodeId, cx: &mut task::Context<'_>) {
        match self.decide(id) {
            Ok(Next::Done) => self.close(id),
            Ok(Next::Again { pause, .. }) if pause.is_zero() && self.schedule.latest_round(id).is_none() => {
                self.open_next_round(id);
            }
            Ok(Next::Again { pause, memo }) => {
                let next_round_at = self.now().after(Some(pause));
                let state = self.loop_state_mut(id);
                state.memo = memo;
                state.next_round_at = next_round_at;
                let limit = self.schedule.nodes()[id].data.limit;
                self.launch(Job::new(id, Role::Work, limit, erase_future(|| pause_for(pause))), cx);
            }
            Err(error) => self.fail_unless_deferred(id, DeferredAction::Close, error),
        }
    }

    /// Works out whether a loop that is between rounds goes on. An error fails the loop.
    pub fn decide(&mut self, id: NodeId) -> Result<Next, StepError> {
        let rounds = self.loop_def(id);
        self.update_loop_limit(id);
        let Some(latest) = self.schedule.latest_round(id) else {
            return Ok(Next::Again { pause: rounds.first_pause, memo: String::new() });
        };
        let begun = self.schedule.next_round(id);
        let record = self.record();
        let ended = EndedRound {
            number: begun - 1,
            value: peek(&record.nodes[latest].data.value).expect("a round that has ended well has a value"),
            memo: record.loop_state(id).map_or("", |state| &state.memo),
        };
        let next = self.read(id, |view| (rounds.decide)(view, ended))?;
        self.clock = None;
        if matches!(next, Next::Done) {
            Ok(next)
        } else if begun >= rounds.max_rounds {
            let message = format!("it is not done after {begun} rounds, which is its `max_rounds`");
            Err(StepError::from(message).permanent())
        } else {
            self.check_loop_has_time(id).map(|()| next)
        }
    }

    /// Fails a loop whose time has run out. Rounds that absorb their own timeouts would otherwise go on for ever.
    pub fn check_loop_has_time(&mut self, id: NodeId) -> Result<(), StepError> {
        self.update_loop_limit(id);
        if self.now() < self.schedule.nodes()[id].data.limit {
            return Ok(());
        }
        Err(StepError::of_kind(ErrorKind::Timeout, self.record().timeout_message(id, id)))
    }

    /// Lets a loop's pause go on if the loop's limit has moved since the pause began. Returns false for any other job.
    pub(super) fn extend_pause(&mut self, id: NodeId) -> bool {
        if self.def(id).as_loop().is_none() {
            return false;
        }
        self.update_loop_limit(id);
        let limit = self.schedule.nodes()[id].data.limit;
        let has_moved = self.jobs.limit(id) < Some(limit);
        if has_moved {
            self.jobs.extend(id, limit);
        }
        has_moved
    }

    pub(super) fn open_next_round(&mut self, id: NodeId) {
        let previous = self.copy_of_latest_value(id);
        let dropped = self.schedule.nodes_to_drop(id);
        self.forget_nodes(&dropped);
        let round = self.schedule.open_round(id, self.schedule.next_round(id), &dropped);
        self.round_opened(round, previous);
    }

    /// The value that the next round must be given, if the loop may drop the round that has it.
    pub fn copy_of_latest_value(&self, id: NodeId) -> Option<AnyValue> {
        let rounds = self.loop_def(id);
        let latest = self.schedule.latest_round(id).filter(|_| rounds.keeps_last)?;
        Some((rounds.copy)(peek(&self.schedule.nodes()[latest].data.value)))
    }

    /// Removes what the run has noted, by path, of nodes that are about to be freed.
    pub fn forget_nodes(&self, nodes: &[NodeId]) {
        for &id in nodes {
            let claims = self.run.existing_claims();
            let embedded_runs = self.run.embedded_runs();
            if claims.is_none() && embedded_runs.is_none() {
                return;
            }
            let path = self.record().full_path(id);
            if let Some(claims) = claims {
                claims.forget_step(&path);
            }
            if let Some(embedded_runs) = embedded_runs {
                embedded_runs.forget_step(&path);
            }
        }
    }

    pub fn round_opened(&mut self, round: NodeId, previous: Option<AnyValue>) {
        if previous.is_some() {
            self.schedule.data_mut(round).detail_mut().previous = previous;
        }
        let id = self.schedule.nodes()[round].parent();
        // If the run halts before this round starts, the round has no time from which to take the loop's end.
        self.schedule.data_mut(id).ended = self.now();
        if self.plan.has_waits {
            let state = self.loop_state_mut(id);
            state.taken_earlier.clone_from(&state.taken);
        }
        self.update_loop_limit(id);
    }

    pub fn loop_state_mut(&mut self, id: NodeId) -> &mut LoopState {
        self.schedule.data_mut(id).detail_mut().loop_state.get_or_insert_default()
    }

    /// Takes the deadline off a loop in the background, and off one whose run has passed its point of no return. The
    /// loop's own timeout still covers all its rounds.
    fn update_loop_limit(&mut self, id: NodeId) {
        let is_committed = self.schedule.is_committed();
        let is_background = self.loop_def(id).is_background;
        if !is_committed && !is_background {
            return;
        }
        self.schedule.data_mut(id).detail_mut().began_past_commit = is_committed;
        self.schedule.data_mut(id).limit = if is_background {
            self.hard_limit(id, Expiry::Counts).0
        } else {
            self.limit_around(id).min(self.timeout_at(id))
        };
    }

    pub(super) fn loop_value(&self, id: NodeId) -> AnyValue {
        let rounds = self.loop_def(id);
        let record = self.record();
        let value_of = |round: NodeId| peek(&record.nodes[round].data.value);
        if rounds.keeps_last {
            (rounds.collect)(&mut record.nodes[id].children().map(value_of))
        } else {
            (rounds.collect)(&mut record.all_children(id).map(value_of))
        }
    }

    fn loop_def(&self, id: NodeId) -> &'p LoopDef {
        self.def(id).as_loop().expect("only a loop has rounds")
    }
}

/// Even a pause of zero yields once, so that rounds which never wait cannot starve the run's other steps.
async fn pause_for(pause: Duration) -> Result<(), StepError> {
    if !pause.is_zero() {
        tokio::time::sleep(pause).await;
        return Ok(());
    }
    let mut has_yielded = false;
    std::future::poll_fn(|cx| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(Ok(()));
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await
}
