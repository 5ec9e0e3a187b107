//! Runs share pools and a retry budget within their limits, and share nothing else.

use std::collections::HashMap;

use crate::backend::Call;
use crate::case::{Case, Tries};
use crate::history::History;
use crate::play::{Played, trace_id};

pub fn check(case: &Case, played: &Played, runs: &[History]) {
    let workers = || runs.iter().flat_map(History::workers);
    for (number, (plan, stats)) in case.pools.iter().zip(&played.pools).enumerate() {
        let users = workers().filter(|(node, _)| node.pool == Some(number));
        let calls = Vec::from_iter(users.flat_map(|(node, _)| node.work()));
        for call in &calls {
            let earlier = calls.iter().filter(|other| other.began < call.began);
            assert!(
                earlier.clone().filter(|other| call.began < other.ended).count() < plan.limit,
                "{plan:?} is overfull"
            );
            let last = earlier.map(|other| other.began.at).max();
            assert!(
                last.is_none_or(|last| last + plan.spacing.unwrap_or(0) <= call.began.at),
                "{plan:?} is too fast"
            );
        }
        assert_eq!((stats.active, stats.queued), (0, 0), "a slot was not returned");
        assert_eq!(stats.completed, calls.len() as u64);
    }

    let budgeted = workers().filter(|(_, plan)| matches!(plan.tries, Tries::Retry { has_budget: true, .. }));
    let retries = budgeted.flat_map(|(node, _)| node.work()).filter(|call| call.attempt > 1);
    assert!(retries.count() <= case.retry_budget as usize, "the retry budget is overspent");

    let (mut owners, mut keys) = (HashMap::new(), HashMap::new());
    for call @ Call { caller, path, role, key, .. } in &played.calls {
        let owner = (caller, path, role);
        assert_eq!(call.trace_id, trace_id(*caller), "{call:?} has another run's context");
        assert_eq!(*owners.entry(key).or_insert(owner), owner, "two share a key");
        assert_eq!(*keys.entry(owner).or_insert(key), key, "{call:?} changed its key");
    }
}
