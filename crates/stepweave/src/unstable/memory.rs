//! For the crates that charge a [`MemoryBudget`](crate::MemoryBudget): flow files, stores and the server.
//!
//! 1. Make an [`Account`] for each run, and give it to the run as one of its [values](crate::RunOptions::value).
//! 2. Before allocating, [`reserve`](Account::reserve) the bytes, or [`grow`](Reservation::grow) a reservation. A
//!    [`Wait`] says for how long that may wait. Memory that exists already is [charged](Account::charge).
//! 3. Keep the [`Reservation`] beside the memory, so that they are dropped together.
//!
//! A stored run is given back the time that it waits. Work that keeps a time limit of its own does that with
//! [`timeout_at`] and [`postponed`].
//!
//! [`until_pressure`] tells a cache when to let go, and [`record_metrics`] sets the budget's metrics.

pub use crate::memory::{
    Account, MemoryError, Reservation, Unsent, Wait, Working, postponed, record_metrics, timeout_at,
    until_pressure,
};
