//! How a budget's limit is divided.
//!
//! ```text
//! 0                      open                    heavy   small   limit    overdraft
//! |----- any run --------|------ the leader ------|-- light runs --|- writes -|
//! ```

/// A budget counts each account in whole units of this size. So a run with small replies never touches what all runs
/// share, and is never refused.
pub(super) const UNIT: usize = 16 << 10;

const MIN_LIGHT_RUN: usize = 128 << 10;
const MAX_LIGHT_RUN: usize = 8 << 20;

/// The levels of use up to which each kind of request is granted.
#[derive(Clone, Copy)]
pub(super) struct Shares {
    pub limit: usize,
    /// Up to here, heavy runs grow side by side. Above it they take turns, so that one of them can finish.
    pub open: usize,
    /// The most for large requests. The rest of the limit is kept for small ones.
    pub heavy: usize,
    /// The most for a heavy run's small requests.
    small: usize,
    /// The most for work that must not fail, once nothing else helps.
    pub overdraft: usize,
    /// A run is light while it holds at most this much.
    pub light_run: usize,
}

impl Shares {
    pub fn of(limit: usize) -> Self {
        let heavy = limit - limit / 8;
        Self {
            limit,
            open: heavy / 2,
            heavy,
            small: limit - limit / 16,
            overdraft: limit.saturating_add(limit / 8),
            light_run: (limit / 512).clamp(MIN_LIGHT_RUN, MAX_LIGHT_RUN),
        }
    }

    /// The level up to which a request is granted ahead of the queue, or `None` if it must take its turn. `held` is what
    /// its account holds.
    #[inline]
    pub fn express(&self, held: usize, request: Request) -> Option<usize> {
        let total = held.saturating_add(request.bytes);
        if total < UNIT {
            Some(usize::MAX)
        } else if request.is_owed && (total <= self.light_run || request.bytes <= UNIT) {
            Some(self.overdraft)
        } else if total <= self.light_run {
            Some(self.limit)
        } else if request.bytes <= UNIT {
            Some(self.small)
        } else {
            // What arrives in pieces is left out, or many halves of large replies would use up the leader's share.
            (request.is_first && total <= self.limit / 64).then_some(self.heavy)
        }
    }

    /// The level up to which a request is granted in its turn.
    pub fn ceiling(&self, held: usize, request: Request) -> usize {
        self.express(held, request).unwrap_or(self.heavy)
    }

    /// The most that a request's account may hold with it, if no other run holds anything.
    pub fn capacity(&self, held: usize, request: Request) -> usize {
        let ceiling = self.ceiling(held, request);
        if request.is_owed { ceiling.max(self.overdraft) } else { ceiling }
    }
}

/// What a reservation asks for.
#[derive(Clone, Copy)]
pub(super) struct Request {
    pub bytes: usize,
    /// The reservation holds nothing yet.
    pub is_first: bool,
    pub is_owed: bool,
}
