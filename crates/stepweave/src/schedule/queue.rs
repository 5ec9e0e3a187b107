//! The queue of nodes that the schedule has yet to look at.

use std::collections::VecDeque;

use super::{Index32, NodeId};

/// Something to do for a node. Each item is checked again when it is popped, because later events may have made it
/// needless.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum WorkItem {
    Start,
    ChildrenEnded,
    Recover,
    Stop,
    RollBack,
    Announce,
}

const INLINE_CAPACITY: usize = 4;

/// A FIFO queue that allocates only when it grows past [`INLINE_CAPACITY`].
#[derive(Debug)]
pub(super) struct WorkQueue {
    inline: [(WorkItem, Index32); INLINE_CAPACITY],
    /// These count the items of `inline` from when the queue was last empty. `overflow` has those that came later.
    pushed: u8,
    popped: u8,
    #[expect(clippy::box_collection, reason = "most runs never overflow, and a box keeps this field small")]
    overflow: Option<Box<VecDeque<(WorkItem, Index32)>>>,
}

impl Default for WorkQueue {
    fn default() -> Self {
        Self { inline: [(WorkItem::Start, 0); INLINE_CAPACITY], pushed: 0, popped: 0, overflow: None }
    }
}

impl WorkQueue {
    #[inline(always)]
    pub fn push(&mut self, item: WorkItem, id: NodeId) {
        let item = (item, id as Index32);
        match self.inline.get_mut(usize::from(self.pushed)) {
            Some(entry) => {
                *entry = item;
                self.pushed += 1;
            }
            None => self.push_overflow(item),
        }
    }

    #[inline(never)]
    fn push_overflow(&mut self, item: (WorkItem, Index32)) {
        self.overflow.get_or_insert_default().push_back(item);
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Option<(WorkItem, NodeId)> {
        if self.pushed == 0 {
            return None;
        }
        let (item, id) = match self.inline.get(usize::from(self.popped)) {
            Some(&item) => {
                self.popped += 1;
                item
            }
            None => self.overflow.as_mut()?.pop_front()?,
        };
        if self.popped == self.pushed && self.overflow.as_ref().is_none_or(|overflow| overflow.is_empty()) {
            self.popped = 0;
            self.pushed = 0;
        }
        Some((item, id as NodeId))
    }
}
