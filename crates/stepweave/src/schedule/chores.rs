//! What the schedule still has to look at.

use std::collections::VecDeque;

use super::{NodeId, Small};

/// Each is checked when its turn comes, as events may overtake it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Chore {
    Start,
    Settle,
    Recover,
    Stop,
    Unwind,
    Announce,
}

const IN_PLACE: usize = 4;

/// A queue that allocates only when it grows long.
#[derive(Debug)]
pub(super) struct Chores {
    first: [(Chore, Small); IN_PLACE],
    /// Counted from when it was last empty.
    pushed: usize,
    popped: usize,
    #[expect(clippy::box_collection, reason = "most runs have none, and each keeps room for this")]
    rest: Option<Box<VecDeque<(Chore, Small)>>>,
}

impl Default for Chores {
    fn default() -> Self {
        Self { first: [(Chore::Start, 0); IN_PLACE], pushed: 0, popped: 0, rest: None }
    }
}

impl Chores {
    #[inline(always)]
    pub fn push(&mut self, chore: Chore, id: NodeId) {
        let chore = (chore, id as Small);
        match self.first.get_mut(self.pushed) {
            Some(place) => *place = chore,
            None => self.rest.get_or_insert_default().push_back(chore),
        }
        self.pushed += 1;
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Option<(Chore, NodeId)> {
        if self.pushed == 0 {
            return None;
        }
        let chore = self.first.get(self.popped).copied().or_else(|| self.rest.as_mut()?.pop_front());
        self.popped += 1;
        if self.popped == self.pushed {
            (self.popped, self.pushed) = (0, 0);
        }
        chore.map(|(chore, id)| (chore, id as NodeId))
    }
}
