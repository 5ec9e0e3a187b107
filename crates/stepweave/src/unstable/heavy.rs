//! For work that computes for too long to be done on the runtime's threads.
//!
//! - To run a closure elsewhere: [`offload`].
//! - To poll a whole future elsewhere once its values are large: [`movable`], [`handle_bytes`] and [`move_for_good`].
//! - To do either from a closure that the engine calls and that cannot await: [`defer`].
//! - To account for light work that is done in place: [`note_work`].

pub use crate::heavy::{
    BYTES_PER_REPORTED_STEP, Lane, Offloaded, Owner, defer, handle_bytes, movable, move_for_good, note_work,
    offload,
};
