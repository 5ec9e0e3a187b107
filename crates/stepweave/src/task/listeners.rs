//! The readers that wait for a task to end. Most tasks have one, which is stored without allocating.

use std::sync::Arc;
use std::task::Waker;

use slab::Slab;

use super::cell::TaskCell;
use super::link::{Ending, Follower, Stage};

/// How a reader hears that its task has ended.
pub(super) enum Listener<T> {
    Waker(Waker),
    Stage(Box<dyn Stage<T>>),
    Follower(Arc<dyn Follower<T>>),
}

impl<T> Listener<T> {
    #[inline]
    pub fn notify(self, ending: Ending<'_, T>) {
        match self {
            Self::Waker(waker) => waker.wake(),
            Self::Stage(stage) => stage.source_ended(ending),
            Self::Follower(follower) => follower.leader_ended(ending),
        }
    }
}

/// Says where a reader's listener is.
#[derive(Clone, Copy)]
pub(super) enum ListenerKey {
    First,
    Other(u32),
}

pub(super) struct Listeners<T> {
    first: Option<Listener<T>>,
    others: Option<Box<Slab<Listener<T>>>>,
}

impl<T> Listeners<T> {
    pub const EMPTY: Self = Self { first: None, others: None };

    /// Stores a reader's waker, and sets `key` if the reader is new. Returns any waker that this replaces, for the
    /// caller to drop outside its lock.
    #[inline]
    pub fn set_waker(&mut self, key: &mut Option<ListenerKey>, waker: &Waker) -> Option<Listener<T>> {
        let known = match *key {
            Some(ListenerKey::First) => self.first.as_mut()?,
            Some(ListenerKey::Other(index)) => &mut self.others.as_mut()?[index as usize],
            None => {
                *key = Some(self.next_key());
                self.add(Listener::Waker(waker.clone()));
                return None;
            }
        };
        let is_same = matches!(known, Listener::Waker(known) if known.will_wake(waker));
        (!is_same).then(|| std::mem::replace(known, Listener::Waker(waker.clone())))
    }

    /// The key of the next listener to be added.
    #[inline]
    pub fn next_key(&self) -> ListenerKey {
        if self.first.is_none() {
            return ListenerKey::First;
        }
        let index = self.others.as_ref().map_or(0, |others| others.vacant_key());
        ListenerKey::Other(index.try_into().expect("no memory holds that many readers"))
    }

    #[inline]
    pub fn add(&mut self, listener: Listener<T>) {
        if self.first.is_none() {
            self.first = Some(listener);
        } else {
            self.others.get_or_insert_default().insert(listener);
        }
    }

    pub fn remove(&mut self, key: ListenerKey) -> Option<Listener<T>> {
        match key {
            ListenerKey::First => self.first.take(),
            ListenerKey::Other(index) => Some(self.others.as_mut()?.remove(index as usize)),
        }
    }

    /// Removes the first listener, unless it is a waker, which cannot be given a result.
    #[inline]
    pub fn take_link(&mut self) -> Option<Listener<T>> {
        self.first.take_if(|first| !matches!(first, Listener::Waker(_)))
    }

    pub fn is_empty(&self) -> bool {
        self.first.is_none() && self.others.as_ref().is_none_or(|others| others.is_empty())
    }

    #[inline]
    pub fn notify(self, ended: &TaskCell<T>) {
        if let Some(listener) = self.first {
            listener.notify(Ending::Shared(ended));
        }
        if let Some(others) = self.others {
            others.into_iter().for_each(|(_, listener)| listener.notify(Ending::Shared(ended)));
        }
    }
}
