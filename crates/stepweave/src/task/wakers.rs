//! The wakers of a task's readers. Most tasks have one reader, whose waker is stored without allocating.

use std::task::Waker;

use slab::Slab;

/// Says where a reader's waker is.
#[derive(Clone, Copy)]
pub(super) enum WakerKey {
    First,
    Other(u32),
}

#[derive(Default)]
pub(super) struct Wakers {
    first: Option<Waker>,
    others: Option<Box<Slab<Waker>>>,
}

impl Wakers {
    /// Stores a reader's waker, and sets `key` if the reader is new. Returns any waker that this replaces, for the
    /// caller to drop outside its lock.
    #[inline]
    pub fn set(&mut self, key: &mut Option<WakerKey>, waker: &Waker) -> Option<Waker> {
        let known = match *key {
            Some(WakerKey::First) => self.first.as_mut()?,
            Some(WakerKey::Other(index)) => &mut self.others.as_mut()?[index as usize],
            None => {
                *key = Some(self.add(waker.clone()));
                return None;
            }
        };
        (!known.will_wake(waker)).then(|| std::mem::replace(known, waker.clone()))
    }

    #[inline]
    fn add(&mut self, waker: Waker) -> WakerKey {
        if self.first.is_some() {
            let index = self.others.get_or_insert_default().insert(waker);
            return WakerKey::Other(index.try_into().expect("no memory holds that many readers"));
        }
        self.first = Some(waker);
        WakerKey::First
    }

    pub fn remove(&mut self, key: WakerKey) -> Option<Waker> {
        match key {
            WakerKey::First => self.first.take(),
            WakerKey::Other(index) => Some(self.others.as_mut()?.remove(index as usize)),
        }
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
