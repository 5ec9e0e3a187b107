//! For work that computes for too long to be done on the runtime's threads.
//!
//! - To run a closure elsewhere: [`offload`].
//! - To poll a whole future elsewhere once its values are large: [`movable`], [`handle_bytes`], [`move_once`] and
//!   [`move_for_good`].
//! - To do that for a run in memory once it is wide: [`movable_if_wide`] and [`move_for_fan_out`].
//! - To offload from a closure that the engine calls and that cannot await: [`defer`].
//! - To account for light work that is done in place: [`note_work`].

pub use crate::heavy::{
    BYTES_PER_REPORTED_STEP, Lane, Offloaded, Owner, defer, handle_bytes, movable, movable_if_wide,
    move_for_fan_out, move_for_good, move_once, note_work, offload,
};
