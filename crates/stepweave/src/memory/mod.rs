//! Each reply and each value has a limit of its own, but a hundred legal ones can still end the process. A
//! [`MemoryBudget`] bounds their sum.
//!
//! Each run has an [`Account`] with the budget. Code that is about to allocate takes a [`Reservation`] from that
//! account, and keeps it for as long as the memory lives. A reservation that does not fit waits in [`queue`], which
//! also says why waiting cannot deadlock. [`shares`] has the parts into which the limit is divided.

mod account;
mod budget;
mod error;
mod ledger;
mod queue;
mod reservation;
mod shares;
mod system;
mod time_credit;

pub use self::account::{Account, Unsent, Working};
pub use self::budget::{MemoryBudget, MemoryStats, record_metrics, until_pressure};
pub use self::error::MemoryError;
pub use self::reservation::{Reservation, Wait};
pub use self::time_credit::{postponed, timeout_at};
