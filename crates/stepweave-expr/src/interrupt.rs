//! Stops work on values part of the way through, when it has used its allowance or nobody wants it any more.
//!
//! Code that takes time calls [`checkpoint`] as it goes. A checkpoint stops the work by unwinding, as salsa cancels a
//! query, and not with an error. That reaches through `Deref`, `Display` and `==`, and no code that overlooks or absorbs
//! an error can turn it into a wrong value. So interruptible work must have no effects, and hold no lock.
//!
//! In a program that is built with `panic = "abort"`, nothing is interrupted.

use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// After this many operations, work checks whether it has been abandoned.
const OPERATIONS_PER_CHECK: usize = 20_000;

thread_local! {
    /// How many operations may be done before [`pass_limit`] is called.
    static LEFT: Cell<usize> = const { Cell::new(usize::MAX) };
    static MODE: Cell<Mode> = const { Cell::new(Mode::Unlimited) };
    static ABANDONED: RefCell<Option<Arc<AtomicBool>>> = const { RefCell::new(None) };
}

#[derive(Clone, Copy)]
enum Mode {
    Unlimited,
    /// `LEFT` is all that the work has.
    Within,
    /// The work looks at `ABANDONED`, and has this many operations besides `LEFT`.
    UntilAbandoned(usize),
}

/// Work has been stopped before its end.
#[derive(Debug, Clone, Copy)]
pub struct Interrupted {
    /// How many operations its next stage would have taken.
    pub next_operations: usize,
}

/// Announces work of about this many operations, each of some tens of nanoseconds. Call it before that work.
///
/// It does not return if the work is to stop.
#[inline]
pub fn checkpoint(operations: usize) {
    match LEFT.get().checked_sub(operations) {
        Some(left) => LEFT.set(left),
        None => pass_limit(operations),
    }
}

/// Like [`checkpoint`], for one fast pass over this many bytes.
#[inline]
pub fn checkpoint_bytes(bytes: usize) {
    checkpoint(bytes / 32);
}

#[cold]
fn pass_limit(operations: usize) {
    let must_stop = match MODE.get() {
        Mode::Unlimited => false,
        Mode::Within => true,
        Mode::UntilAbandoned(more) => {
            let is_abandoned = |flag: &Arc<AtomicBool>| flag.load(Ordering::Relaxed);
            let used = operations.saturating_add(OPERATIONS_PER_CHECK);
            MODE.set(Mode::UntilAbandoned(more.saturating_sub(used)));
            used > more || ABANDONED.with_borrow(|flag| flag.as_ref().is_some_and(is_abandoned))
        }
    };
    if must_stop && cfg!(panic = "unwind") && !std::thread::panicking() {
        resume_unwind(Box::new(Interrupted { next_operations: operations }));
    }
    LEFT.set(if let Mode::UntilAbandoned(_) = MODE.get() { OPERATIONS_PER_CHECK } else { usize::MAX });
}

/// Does `work` unless it takes more than `allowance` operations. Also gives how many it took.
///
/// # Errors
///
/// If it would take more.
#[inline]
pub fn within<T>(allowance: usize, work: impl FnOnce() -> T) -> Result<(T, usize), Interrupted> {
    interruptible(Mode::Within, allowance, || (work(), allowance.saturating_sub(LEFT.get())))
}

/// Like [`within`], but also stops soon after `is_abandoned` is set.
///
/// # Errors
///
/// If the work was stopped.
pub fn until_abandoned<T>(
    allowance: usize,
    is_abandoned: &Arc<AtomicBool>,
    work: impl FnOnce() -> T,
) -> Result<T, Interrupted> {
    ABANDONED.set(Some(Arc::clone(is_abandoned)));
    interruptible(Mode::UntilAbandoned(allowance), OPERATIONS_PER_CHECK, work)
}

/// Whether this thread is one for heavy work, which may take its time.
pub(crate) fn is_heavy_thread() -> bool {
    matches!(MODE.get(), Mode::UntilAbandoned(_))
}

#[inline]
fn interruptible<T>(mode: Mode, left: usize, work: impl FnOnce() -> T) -> Result<T, Interrupted> {
    let (outer_mode, outer_left) = (MODE.replace(mode), LEFT.replace(left));
    let result = catch_unwind(AssertUnwindSafe(work));
    MODE.set(outer_mode);
    LEFT.set(outer_left);
    result.map_err(|payload| *payload.downcast().unwrap_or_else(|other| resume_unwind(other)))
}
