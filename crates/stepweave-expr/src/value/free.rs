//! Frees large lists and objects on a thread of its own. Freeing a million values takes long enough to delay timers,
//! and a value's last owner may be anywhere.

use std::cell::Cell;
use std::sync::LazyLock;
use std::sync::mpsc::{Sender, channel};
use std::thread;

use super::Lazy;
use super::read::Contents;
use crate::interrupt::is_heavy_thread;

/// Freeing what is parsed from less JSON than this takes a fraction of a millisecond.
const LARGE_JSON_SIZE: usize = 128 << 10;

thread_local!(static IS_FREEING_THREAD: Cell<bool> = const { Cell::new(false) });

/// If the thread cannot be started, each send fails, and frees its value in place.
static TO_FREE: LazyLock<Sender<Box<dyn Send>>> = LazyLock::new(|| {
    let (sender, values) = channel();
    let _ = thread::Builder::new().name("stepweave-free".into()).spawn(move || {
        IS_FREEING_THREAD.set(true);
        values.into_iter().for_each(drop);
    });
    sender
});

impl<T: Contents> Drop for Lazy<T> {
    #[inline]
    fn drop(&mut self) {
        if self.extent.json_size >= LARGE_JSON_SIZE {
            self.free_elsewhere();
        }
    }
}

impl<T: Contents> Lazy<T> {
    #[cold]
    fn free_elsewhere(&mut self) {
        if !IS_FREEING_THREAD.get()
            && !is_heavy_thread()
            && let Some(parsed) = self.parsed.take()
        {
            let _ = TO_FREE.send(Box::new((parsed, self.raw.take(), self.hold.take())));
        }
    }
}
