//! For work that computes for too long to be done on the runtime's threads.
//!
//! - To run a closure elsewhere: [`offload`].
//! - To poll a whole future elsewhere once its values are large: [`movable`], [`handle_bytes`], [`move_once`] and
//!   [`move_for_good`]. [`keep_for_poll`] holds a reservation for the rest of such a poll.
//! - To do that for a request, with its run in memory: [`movable_request`], [`move_once_for`] and
//!   [`move_for_fan_out`].
//! - To offload from a closure that the engine calls and that cannot await: [`defer`].
//! - To account for light work that is done in place: [`note_work`].

pub use crate::heavy::{
    BYTES_PER_REPORTED_STEP, Lane, Offloaded, Owner, defer, handle_bytes, keep_for_poll, movable,
    movable_request, move_for_fan_out, move_for_good, move_once, move_once_for, note_work, offload,
};
