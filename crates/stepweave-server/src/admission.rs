//! Bounds the requests in flight, and keeps a flow whose backend hangs from using up the whole limit.
//!
//! Part of the limit is reserved, in an equal share for each flow. A flow that has used its share borrows from the
//! rest, but never all of it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// The reserved part is the limit divided by this.
const RESERVE_DIVISOR: usize = 4;
/// A flow stops borrowing once its borrowed slots reach this multiple of the free slots.
const MAX_BORROWED_PER_FREE: usize = 4;

#[derive(Clone)]
pub struct Admission {
    limit: usize,
    by_flow: Arc<Mutex<BTreeMap<Arc<str>, usize>>>,
}

/// Counts as one request in flight until it is dropped.
pub struct Permit {
    admission: Admission,
    flow: Arc<str>,
    /// How many requests of the flow were in flight when this one came.
    pub others_of_flow: usize,
}

impl Admission {
    pub fn new(limit: usize) -> Self {
        Self { limit, by_flow: Arc::default() }
    }

    /// Admits a request for `flow`, one of `flow_count` served flows, or returns `None` if it must be refused.
    ///
    /// Requests for a stored run's status count as one more flow. If only one flow is served, it may use the whole
    /// limit.
    pub fn admit(&self, flow: &str, flow_count: usize) -> Option<Permit> {
        let shares = flow_count + 1;
        let min_share = if self.limit >= shares { 1 } else { 0 };
        let share = (self.limit / RESERVE_DIVISOR / shares).max(min_share);
        let mut counts = self.counts();
        let mut total = 0;
        let mut borrowed = 0;
        for count in counts.values() {
            total += count;
            borrowed += count.saturating_sub(share);
        }
        let free = (self.limit - share * shares).saturating_sub(borrowed);
        let flow_limit = free.saturating_mul(MAX_BORROWED_PER_FREE).saturating_add(share);
        let known = counts.get_key_value(flow).map(|(name, &count)| (Arc::clone(name), count));
        let (flow, own) = known.unwrap_or_else(|| (flow.into(), 0));
        if total >= self.limit || (flow_count > 1 && own >= flow_limit) {
            return None;
        }
        counts.insert(Arc::clone(&flow), own + 1);
        Some(Permit { admission: self.clone(), flow, others_of_flow: own })
    }

    pub fn in_flight(&self) -> usize {
        self.counts().values().sum()
    }

    pub fn in_flight_of(&self, flow: &str) -> usize {
        self.counts().get(flow).copied().unwrap_or(0)
    }

    fn counts(&self) -> MutexGuard<'_, BTreeMap<Arc<str>, usize>> {
        self.by_flow.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut counts = self.admission.counts();
        if let Some(count) = counts.get_mut(&self.flow)
            && *count > 1
        {
            *count -= 1;
        } else {
            counts.remove(&self.flow);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn however_many_flows_hang_each_of_the_others_has_its_share() {
        let admission = Admission::new(1000);
        let fill = |flow: u8, flows| {
            Vec::from_iter(std::iter::from_fn(|| admission.admit(&flow.to_string(), flows)))
        };
        let held = Vec::from_iter((0..9).map(|flow| fill(flow, 9)));
        assert_eq!(Vec::from_iter(held.iter().map(Vec::len)), [625, 145, 49, 30, 26, 25, 25, 25, 25]);
        drop(held);
        assert!(Vec::from_iter((0..255).map(|flow| fill(flow, 255))).iter().all(|held| !held.is_empty()));
        assert_eq!(fill(0, 1).len(), 1000);
        assert!(admission.counts().is_empty());
    }
}
