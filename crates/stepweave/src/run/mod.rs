//! Runs a flow: in memory, or with a journal.

mod commands;
mod driver;
mod finished;
mod info;
mod jobs;
pub(crate) mod journalled;
mod options;
mod parts;
mod record;
mod recovery;
mod starting;
mod watch;

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{self, Waker};

use tokio::sync::oneshot;
use tracing::Instrument;

use self::driver::Driver;
use self::finished::History;
pub use self::finished::Run;
pub(crate) use self::info::{CallerValues, RunInfo};
pub use self::options::{RunOptions, trace_id_of};
use self::options::{Signal, has_fired};
pub use self::parts::part_of;
pub(crate) use self::record::{Detail, Record, Slot};
use crate::flow::{Data, Plan};
use crate::moment::Moment;
use crate::schedule::ROOT;
use crate::telemetry::{self, logs};

pub(crate) async fn execute<I: Data, O: Data>(plan: Arc<Plan>, input: I, options: RunOptions) -> Run<O> {
    let RunOptions { trace_id, deadline, cancel, values, part_of } = options;
    let run = RunInfo::begin(plan, trace_id, values, part_of);
    let limit = deadline.map_or(Moment::NEVER, |deadline| Moment::of(deadline, run.origin));
    if !run.plan.outlives_caller {
        return drive(run, input, limit, cancel, None).await;
    }
    let (mut answer, answered) = oneshot::channel();
    let shared = Arc::clone(&run);
    let task = async move {
        let ended = drive(shared, input, limit, cancel, Some(&mut answer)).await;
        // If the caller has left, the log has the failure.
        let _ = answer.send(ended);
    };
    tokio::spawn(task.in_current_span());
    answered.await.unwrap_or_else(|_| Run::new(History::lost(run), None))
}

async fn drive<I: Data, O: Data>(
    run: Arc<RunInfo>,
    input: I,
    limit: Moment,
    mut cancel: Option<Signal>,
    mut caller: Option<&mut oneshot::Sender<Run<O>>>,
) -> Run<O> {
    let mut output = None::<O>;
    let remains = {
        let mut driver = Driver::new(&run, &input, &mut output);
        driver.schedule.slot(ROOT).limit = limit;
        if caller.is_some() {
            // The task may have waited for a thread.
            driver.clock = None;
        }
        if telemetry::is_subscribed() || run.meters().is_some() {
            driver.watch();
        }
        let mut timer = pin!(None);
        let status = poll_fn(|cx| {
            if cancel.take_if(|signal| has_fired(signal, cx)).is_some()
                | caller.take_if(|caller| caller.poll_closed(cx).is_ready()).is_some()
            {
                driver.cancel();
            }
            driver.poll(cx, timer.as_mut())
        })
        .await;
        driver.remains(status)
    };
    Run::new(History::conclude(run, remains), output)
}

impl Drop for Driver<'_> {
    /// A run that is polled in place has nothing to undo, so it can be cancelled here and now. One on a task of
    /// its own is dropped only by a runtime that is shutting down.
    #[inline]
    fn drop(&mut self) {
        if self.finished || std::thread::panicking() {
            return;
        }
        if self.run.plan.outlives_caller {
            return logs::run_lost(&self.record().context(ROOT));
        }
        self.abandon();
    }
}

impl Driver<'_> {
    #[cold]
    fn abandon(&mut self) {
        self.cancel();
        let status = loop {
            if let Some(status) = self.advance(&mut task::Context::from_waker(Waker::noop())) {
                break status;
            }
        };
        History::conclude(Arc::clone(self.run), self.remains(status));
    }
}
