//! A loop as it was declared, and what a run records of its rounds.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use super::{Body, Plan, Record, StepDef, View};
use crate::access::Access;
use crate::error::StepError;
use crate::moment::Moment;
use crate::schedule::{NodeId, Shape, all_children};
use crate::signal::TakenSignals;
use crate::value::{AnyValue, peek};

/// The name of a loop's round in labels, as in `pages/round`. A path has the round's number in its place.
pub(crate) const ROUND_NAME: &str = "round";

/// The round that a loop has just finished.
#[derive(Debug)]
pub struct EndedRound<'a, T: ?Sized> {
    /// The round's number, from 0.
    pub number: u32,
    /// The round's value.
    pub value: &'a T,
    /// The memo of the decision that began this round. It is empty for the first.
    pub memo: &'a str,
}

/// What a loop does after a round.
#[derive(Debug, Clone)]
pub enum Next {
    /// The loop ends.
    Done,
    /// Another round begins.
    Again {
        /// How long to wait first.
        pause: Duration,
        /// A short text for the next decision to read, which a journal keeps.
        memo: String,
    },
}

pub(crate) type Decide =
    Box<dyn Fn(&View<'_>, EndedRound<'_, dyn Any>) -> Result<Next, StepError> + Send + Sync>;

/// Builds a loop's value from the values of its rounds.
pub(crate) type Collect = Box<dyn Fn(&mut dyn Iterator<Item = Option<&dyn Any>>) -> AnyValue + Send + Sync>;

pub(crate) struct LoopDef {
    /// Tells the handle of this loop's round from those of other loops.
    pub id: usize,
    pub round: Arc<StepDef>,
    pub decide: Decide,
    pub collect: Collect,
    /// Clones a round's value.
    pub copy: fn(Option<&dyn Any>) -> AnyValue,
    pub max_rounds: u32,
    pub first_pause: Duration,
    pub keeps_last: bool,
    pub is_background: bool,
}

/// What a loop remembers from one round to the next.
#[derive(Default)]
pub(crate) struct LoopState {
    pub memo: String,
    /// When the loop's last pause in memory ends.
    pub next_round_at: Moment,
    /// When a wait inside the loop last ended, which began the deadlines around the loop afresh.
    pub waited_at: Option<Moment>,
    /// The signals that the loop's waits have taken so far, and those that they had when the latest round began.
    pub taken: TakenSignals,
    pub taken_earlier: TakenSignals,
}

impl StepDef {
    #[inline]
    pub fn as_loop(&self) -> Option<&LoopDef> {
        match &self.body {
            Body::Loop(rounds) => Some(rounds),
            _ => None,
        }
    }

    pub(super) fn problem_of_loop(&self, rounds: &LoopDef) -> Option<&'static str> {
        let policy = &self.policy;
        if self.commit || self.undo.is_some() || policy.access != Access::Unstated {
            Some(
                "a loop takes no undo or commit, and neither reads nor writes by itself: say that of its round",
            )
        } else if policy.retry.is_some() || policy.hedge.is_some() || policy.breaker.is_some() {
            Some("a loop takes no retry, hedge or breaker: put those on its round")
        } else if rounds.max_rounds == 0 {
            Some("`max_rounds` must be at least 1")
        } else if rounds.round.returns.is_some() {
            Some("a round cannot return: end the loop, and return in a step after it")
        } else {
            rounds.round.problem()
        }
    }
}

impl Plan {
    /// Whether one of the steps is a loop that keeps only its last value.
    pub fn drops_rounds(&self) -> bool {
        self.has_waits_or_loops
            && self.specs.iter().any(|spec| matches!(spec.shape, Shape::Loop { keeps_last: true, .. }))
    }
}

impl<'a> Record<'a> {
    /// A container's children in order, with all the rounds that a loop has kept.
    pub fn all_children(self, id: NodeId) -> impl Iterator<Item = NodeId> {
        all_children(self.nodes, id)
    }

    /// How many rounds a loop has begun, or `None` for any other step.
    pub fn rounds_begun(self, id: NodeId) -> Option<u32> {
        let latest = self.nodes[id].children().next().and_then(|round| self.nodes[round].round_number());
        matches!(self.shape(id), Shape::Loop { .. }).then(|| latest.map_or(0, |number| number + 1))
    }

    pub fn rounds_dropped(self, id: NodeId) -> u32 {
        self.rounds_begun(id).map_or(0, |begun| begun - self.all_children(id).count() as u32)
    }

    /// The value of the round before this one. A loop that drops rounds gives each round a copy of it.
    pub fn previous_value(self, round: NodeId) -> Option<&'a dyn Any> {
        let node = &self.nodes[round];
        let copy = node.data.detail.as_ref().and_then(|detail| peek(&detail.previous));
        copy.or_else(|| peek(&self.nodes[node.earlier_round()?].data.value))
    }

    pub fn loop_state(self, id: NodeId) -> Option<&'a LoopState> {
        self.nodes[id].data.detail.as_ref()?.loop_state.as_deref()
    }
}
