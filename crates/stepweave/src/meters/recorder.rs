//! A metric handle belongs to the recorder that was installed when the handle was made, and a program may install its
//! recorder late. So handles are cached for each recorder.

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use metrics::{IntoF64, Recorder, Unit, describe_counter, describe_gauge, describe_histogram};

/// A linked list with one `T` for each recorder that has been seen.
pub(crate) struct PerRecorder<T>(OnceLock<Box<Link<T>>>);

struct Link<T> {
    recorder: usize,
    handles: T,
    next: PerRecorder<T>,
}

impl<T> PerRecorder<T> {
    pub const fn new() -> Self {
        Self(OnceLock::new())
    }

    /// The handles for the current recorder, or `None` while no recorder is installed.
    #[inline]
    pub fn get(&self, make: impl Fn() -> T) -> Option<&T> {
        let recorder = metrics::with_recorder(address_if_real)?;
        match self.0.get() {
            Some(first) if first.recorder == recorder => Some(&first.handles),
            _ => Some(self.for_recorder(recorder, &make)),
        }
    }

    #[cold]
    fn for_recorder(&self, recorder: usize, make: &dyn Fn() -> T) -> &T {
        let link = self.0.get_or_init(|| {
            describe();
            Box::new(Link { recorder, handles: make(), next: Self::new() })
        });
        if link.recorder == recorder { &link.handles } else { link.next.for_recorder(recorder, make) }
    }
}

/// The recorder's address, or `None` for the no-op recorder. `metrics` does not say whether a recorder is installed,
/// but its no-op recorder has no size and never reads the values that it is given.
#[inline]
fn address_if_real(recorder: &dyn Recorder) -> Option<usize> {
    static NOOP_RECORDER: AtomicUsize = AtomicUsize::new(0);
    let address = std::ptr::from_ref(recorder).addr();
    if size_of_val(recorder) > 0 {
        return Some(address);
    } else if NOOP_RECORDER.load(Ordering::Relaxed) == address {
        return None;
    } else if set_info_gauge() {
        return Some(address);
    }
    NOOP_RECORDER.store(address, Ordering::Relaxed);
    None
}

/// Sets `stepweave_info`, and returns whether a recorder read the value.
#[cold]
fn set_info_gauge() -> bool {
    struct One<'a>(&'a Cell<bool>);

    impl IntoF64 for One<'_> {
        fn into_f64(self) -> f64 {
            self.0.set(true);
            1.0
        }
    }

    let was_read = Cell::new(false);
    metrics::gauge!("stepweave_info", "version" => env!("CARGO_PKG_VERSION")).set(One(&was_read));
    was_read.get()
}

fn describe() {
    describe_gauge!("stepweave_info", "Always 1. Its label gives the version.");
    describe_counter!("stepweave_runs_total", "Runs that have ended.");
    describe_histogram!(
        "stepweave_run_duration_seconds",
        Unit::Seconds,
        "How long runs took, with any undo."
    );
    describe_counter!("stepweave_steps_total", "Steps, fan-out items and named tasks that have ended.");
    describe_histogram!(
        "stepweave_step_duration_seconds",
        Unit::Seconds,
        "How long steps took, with every queue, attempt, pause and fallback."
    );
    describe_histogram!(
        "stepweave_step_queue_seconds",
        Unit::Seconds,
        "How long steps waited for their pool."
    );
    describe_counter!(
        "stepweave_step_errors_total",
        "Steps that failed, whether or not a fallback followed."
    );
    describe_counter!("stepweave_retries_total", "Retries that went ahead, or that their budget refused.");
    describe_counter!("stepweave_undos_total", "Undos that have ended.");
    describe_counter!(
        "stepweave_cache_total",
        "Steps that hit their cache, missed it or shared a call, and stale values that then stood in."
    );
    describe_gauge!("stepweave_pool_active", "Work that holds a slot or a thread of the pool.");
    describe_gauge!("stepweave_pool_queued", "Work that waits for the pool.");
    describe_gauge!("stepweave_pool_overrunning", "Blocking work that was told to stop, and has not.");
    describe_counter!("stepweave_pool_rejected_total", "Work that the pool refused or discarded.");
    describe_gauge!("stepweave_breaker_open", "1 from when the breaker opens until it closes again.");
    set_info_gauge();
}
