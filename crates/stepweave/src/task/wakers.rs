//! The wakers of a task's readers. Most tasks have one reader, whose waker is stored without allocating.

use std::task::Waker;

use slab::Slab;

/// The key of the waker in `first`.
const FIRST: usize = usize::MAX;

#[derive(Default)]
pub(super) struct Wakers {
    first: Option<Waker>,
    others: Option<Box<Slab<Waker>>>,
}

impl Wakers {
    /// Stores a reader's waker, and sets `key` if the reader is new. Returns any waker that this replaces, for the
    /// caller to drop outside its lock.
    #[inline]
    pub fn set(&mut self, key: &mut Option<usize>, waker: &Waker) -> Option<Waker> {
        let known = match *key {
            Some(FIRST) => self.first.as_mut()?,
            Some(key) => &mut self.others.as_mut()?[key],
            None => {
                *key = Some(self.add(waker.clone()));
                return None;
            }
        };
        (!known.will_wake(waker)).then(|| std::mem::replace(known, waker.clone()))
    }

    #[inline]
    fn add(&mut self, waker: Waker) -> usize {
        if self.first.is_some() {
            return self.others.get_or_insert_default().insert(waker);
        }
        self.first = Some(waker);
        FIRST
    }

    pub fn remove(&mut self, key: usize) -> Option<Waker> {
        if key == FIRST { self.first.take() } else { Some(self.others.as_mut()?.remove(key)) }
    }

    pub fn is_empty(&self) -> bool {
        self.first.is_none() && self.others.as_ref().is_none_or(|others| others.is_empty())
    }

    #[inline]
    pub fn wake(self) {
        if let Some(waker) = self.first {
            waker.wake();
        }
        if let Some(others) = self.others {
            others.into_iter().for_each(|(_, waker)| waker.wake());
        }
    }
}
