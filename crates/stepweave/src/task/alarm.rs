//! A time limit on a task that has one reader. Nobody else can see that task, so the limit is put on it, and needs
//! neither a stage nor a spawn until it passes.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Wake, Waker};

use tokio::task::coop::unconstrained;
use tokio::time::{Instant, Sleep, sleep_until};

use super::cell::Cell;
use crate::error::TaskError;
use crate::flow::Data;
use crate::sync::Mutex;

/// Dropping it calls it off.
pub(super) struct Alarm {
    timer: Pin<Box<Sleep>>,
    /// Tokio drops a timer's waker under its own lock. This one outlives that, so no user's value is dropped there.
    bell: Waker,
}

struct Bell<T, F> {
    cell: Arc<Cell<T>>,
    late: Mutex<Option<F>>,
}

impl Alarm {
    /// At `deadline`, `cell` gets the result of `late` unless it has one.
    pub fn set<T: Data>(
        cell: &Arc<Cell<T>>,
        deadline: Instant,
        late: impl FnOnce() -> Result<T, TaskError> + Send + 'static,
    ) -> Self {
        let bell = Waker::from(Arc::new(Bell { cell: Arc::clone(cell), late: Mutex::new(Some(late)) }));
        let mut alarm = Self { timer: Box::pin(sleep_until(deadline)), bell };
        let mut timer = unconstrained(alarm.timer.as_mut());
        if Pin::new(&mut timer).poll(&mut task::Context::from_waker(&alarm.bell)).is_ready() {
            alarm.bell.wake_by_ref();
        }
        alarm
    }
}

impl<T: Data, F: FnOnce() -> Result<T, TaskError> + Send + 'static> Wake for Bell<T, F> {
    /// The stages that this sets off are the user's, and must not run inside Tokio's timer.
    fn wake(self: Arc<Self>) {
        let late = self.late.lock().take();
        if let (Some(late), Some(runtime)) = (late, &self.cell.scope.ambient.runtime) {
            let cell = Arc::clone(&self.cell);
            runtime.spawn(async move { cell.cut_short(late()) });
        }
    }
}
