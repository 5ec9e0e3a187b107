//! Bounds the requests in flight, and keeps one flow from taking all the room.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// A flow is refused once it holds this many times the room that is left. So one whose backend hangs stops at
/// four fifths, and however many do, some room stays free.
const SHARE_OF_FREE: usize = 4;

pub struct Admission {
    limit: usize,
    held: Mutex<Held>,
}

#[derive(Default)]
struct Held {
    total: usize,
    by_flow: HashMap<String, usize>,
}

/// A request's place, until it is dropped.
pub struct Place<'a> {
    admission: &'a Admission,
    flow: &'a str,
}

impl Admission {
    pub fn new(limit: usize) -> Self {
        Self { limit, held: Mutex::default() }
    }

    pub fn admit<'a>(&'a self, flow: &'a str, is_only_flow: bool) -> Option<Place<'a>> {
        let mut held = self.held();
        let (free, own) = (self.limit - held.total, held.by_flow.get(flow).copied().unwrap_or(0));
        if free == 0 || (!is_only_flow && own >= free.saturating_mul(SHARE_OF_FREE)) {
            return None;
        }
        held.total += 1;
        held.by_flow.insert(flow.to_owned(), own + 1);
        Some(Place { admission: self, flow })
    }

    pub fn in_flight(&self) -> usize {
        self.held().total
    }

    pub fn in_flight_of(&self, flow: &str) -> usize {
        self.held().by_flow.get(flow).copied().unwrap_or(0)
    }

    fn held(&self) -> MutexGuard<'_, Held> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut held = self.admission.held();
        held.total -= 1;
        match held.by_flow.get_mut(self.flow) {
            Some(own @ 2..) => *own -= 1,
            _ => drop(held.by_flow.remove(self.flow)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_flow_that_hangs_leaves_room_for_another() {
        let admission = Admission::new(1000);
        let fill = |flow, is_only| Vec::from_iter(std::iter::from_fn(|| admission.admit(flow, is_only)));
        let held = ["a", "b", "c"].map(|flow| fill(flow, false));
        assert_eq!(held.each_ref().map(Vec::len), [800, 160, 32]);
        drop(held);
        assert_eq!(fill("a", true).len(), 1000);
        assert_eq!((admission.in_flight(), admission.held().by_flow.len()), (0, 0));
    }
}
