//! What one run's task holds of the budget for memory on behalf of the store.

use stepweave::unstable::memory::{Account, MemoryError, Reservation};

use super::load::Size;

/// A smaller value is never refused, so that a run whose journal is full can still end.
const SMALLEST_REFUSED: usize = 4 << 10;

pub(super) struct Charges {
    /// Stands for the run's input, and for the values that its replay has loaded.
    replayed: Reservation,
    /// Stands for the copy of its journal that a run keeps in order to shorten it.
    copy: Reservation,
    /// The run's size in the file, with the entries that are on their way there.
    size: Size,
    /// The most that one run can be given.
    capacity: usize,
}

impl Charges {
    /// The account must hold nothing yet.
    pub fn new(account: &Account) -> Self {
        Self {
            replayed: account.reservation(),
            copy: account.reservation(),
            size: Size::default(),
            capacity: account.room(),
        }
    }

    pub fn account(&self) -> &Account {
        self.replayed.account()
    }

    pub fn loaded(&mut self, size: Size, reservation: Reservation) {
        self.size = size;
        self.replayed = reservation;
    }

    /// Gives back what only the replay needed, or what a shorter journal no longer has.
    pub fn shrink(&mut self) {
        self.replayed.shrink_to(self.size.once_replayed());
    }

    pub fn appended(&mut self, bytes: usize) {
        self.size.journal += bytes;
    }

    pub fn rewritten(&mut self, bytes: usize) {
        self.size.journal = bytes;
        self.shrink();
    }

    pub fn set_copy_size(&mut self, bytes: usize) {
        self.copy.resize(bytes);
    }

    /// Refuses a value with which the run could not be loaded again under the same budget.
    pub fn check_room(&self, value: &str) -> Result<(), MemoryError> {
        // In an entry's JSON, the value's quotes and backslashes are escaped. They are counted only if they could matter.
        let held = self.size.once_replayed();
        if value.len() < SMALLEST_REFUSED || held + 2 * value.len() <= self.capacity {
            return Ok(());
        }
        let needed = held + value.len() + value.bytes().filter(|byte| matches!(byte, b'"' | b'\\')).count();
        if needed <= self.capacity {
            return Ok(());
        }
        Err(MemoryError::TooLarge { needed, capacity: self.capacity, limit: self.account().budget().limit() })
    }
}
