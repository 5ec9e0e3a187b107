//! What differs when work is retried in a stored run.
//!
//! A long pause is not slept through. The policy's future ends, the journal records the pause, and a later future,
//! perhaps in another process, goes on with the next attempt.

use std::sync::OnceLock;
use std::time::Duration;

use crate::moment::Moment;

/// A stored run sleeps through a pause or a wait up to this long. For a longer one it is parked, and holds nothing.
pub const LONGEST_PAUSE_IN_TASK: Duration = Duration::from_secs(5);

/// The time for an undo in memory, and for each attempt of an undo in a stored run.
pub(crate) const DEFAULT_UNDO_TIMEOUT: Duration = Duration::from_secs(30);
pub(crate) const STORED_UNDO_TIMEOUT: Duration = Duration::from_secs(60 * 60);

/// Links one future of a policy to those before and after it.
pub(crate) struct StoredRetry {
    /// How many attempts were made before the last long pause.
    pub earlier_attempts: u32,
    /// One of those attempts had an unknown outcome, even if a later one has settled it.
    pub follows_unknown_outcome: bool,
    /// When the action's own time limit began to count.
    pub since: Moment,
    /// The action is an undo with time to outlast an outage, so its default pauses grow until they are long.
    pub slows_down: bool,
    /// Applies if the retry has no attempt timeout of its own.
    pub attempt_timeout: Option<Duration>,
    /// Set if the future has ended for a pause, and not for good.
    pub pause: OnceLock<LongPause>,
}

#[derive(Clone, Copy)]
pub(crate) struct LongPause {
    /// The number of the attempt that the pause follows.
    pub attempt: u32,
    pub length: Duration,
    pub follows_unknown_outcome: bool,
}
