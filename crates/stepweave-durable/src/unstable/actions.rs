//! What a [backend](super::backend) needs in order to show runs to operators and to take their actions.

pub use crate::action::{MAX_ACTION_RECORDS, actions_taken, record_action};
pub use crate::backend::{Guard, NewAction, RunChange, RunSnapshot, RunState, SavedState};
