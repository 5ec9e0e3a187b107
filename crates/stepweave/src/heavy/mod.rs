//! Keeps work that computes for long off the runtime's threads, where it would delay every other run's I/O and timers.
//!
//! - [`lanes`] runs a closure on one of a bounded number of blocking threads.
//! - [`movable`](mod@movable) polls a whole future there, while it holds large values.
//! - [`deferred`] lets a condition, an input or an output, which cannot await, have its value computed there.
//! - [`yielding`] makes a run with many small pieces of work give way.

mod deferred;
mod lanes;
mod movable;
mod yielding;

pub use self::deferred::defer;
pub(crate) use self::deferred::{Computed, is_deferred, take_deferred, with_computed, without_deferring};
pub use self::lanes::{Lane, Offloaded, Owner, offload};
pub(crate) use self::movable::take_queued_at;
pub use self::movable::{
    handle_bytes, keep_for_poll, movable, movable_request, move_for_fan_out, move_for_good, move_once,
    move_once_for,
};
pub use self::yielding::note_work;
pub(crate) use self::yielding::{is_yield_due, yield_run};

/// Assembling and writing one step's part of a report costs about as much as handling this many bytes of a value.
pub const BYTES_PER_REPORTED_STEP: usize = 256;
