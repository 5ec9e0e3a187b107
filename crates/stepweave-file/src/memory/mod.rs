//! Charges the engine's [budget for memory](stepweave::MemoryBudget) for what a run reads and computes.
//!
//! | Memory | Is reserved by | Until |
//! |---|---|---|
//! | a body or rows, as they arrive | a [`Buffer`] | they have become a value |
//! | what is built while expressions, requests and masks are worked out | the work's [`Allowance`] | the work ends |
//! | a step's value, and what is parsed out of it later | a hold in the value, from [`keep`] | its last clone is dropped |

mod allowance;
mod buffer;

use std::sync::LazyLock;

use stepweave::unstable::compiler::value_of;
use stepweave::unstable::memory::Account;
use stepweave::{MemoryBudget, RunOptions};

pub(crate) use self::allowance::{Allowance, Refused, hold_work, keep, keep_shared};
pub use self::buffer::{Buffer, HeldBytes};

/// The account of what belongs to no budget: flow tests, tokens and key sets.
pub(crate) fn unbudgeted() -> &'static Account {
    static ACCOUNT: LazyLock<Account> = LazyLock::new(|| Account::new(&MemoryBudget::new(usize::MAX)));
    &ACCOUNT
}

/// Gives a run an account, unless it has one.
pub(crate) fn with_account(options: RunOptions, open: impl FnOnce() -> Account) -> RunOptions {
    if value_of::<Account>(&options).is_some() { options } else { options.value(open()) }
}
