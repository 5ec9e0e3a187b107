//! What the schedule still has to look at.

use std::collections::VecDeque;

use super::NodeId;

/// Each is checked when its turn comes, as events may overtake it.
#[derive(Debug, Clone, Copy)]
pub(super) enum Chore {
    Start(NodeId),
    Settle(NodeId),
    Recover(NodeId),
    Stop(NodeId),
    Unwind(NodeId),
    Announce(NodeId),
}

const IN_PLACE: usize = 4;

/// A queue that allocates only when it grows long.
#[derive(Debug)]
pub(super) struct Chores {
    first: [Chore; IN_PLACE],
    /// Counted from when it was last empty.
    pushed: usize,
    popped: usize,
    rest: VecDeque<Chore>,
}

impl Default for Chores {
    fn default() -> Self {
        Self { first: [Chore::Start(0); IN_PLACE], pushed: 0, popped: 0, rest: VecDeque::new() }
    }
}

impl Chores {
    #[inline(always)]
    pub fn push(&mut self, chore: Chore) {
        match self.first.get_mut(self.pushed) {
            Some(place) => *place = chore,
            None => self.rest.push_back(chore),
        }
        self.pushed += 1;
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Option<Chore> {
        if self.pushed == 0 {
            return None;
        }
        let chore = self.first.get(self.popped).copied().or_else(|| self.rest.pop_front());
        self.popped += 1;
        if self.popped == self.pushed {
            (self.popped, self.pushed) = (0, 0);
        }
        chore
    }
}
