//! Tasks: work that runs from the moment it exists, for chains that are put together on the spot.

mod builder;
mod cell;
mod completer;
mod failure;
mod inline;
mod join;
mod link;
mod listeners;
mod nesting;
mod race;
mod scope;
mod stages;
mod start;
mod submit;
mod telemetry;
mod timeout;
mod timer;

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use futures_util::TryFutureExt;

pub use self::builder::TaskBuilder;
use self::cell::TaskCell;
pub use self::completer::Completer;
use self::failure::Failure;
pub use self::join::Tasks;
use self::listeners::ListenerKey;
use self::scope::Scope;
use crate::error::{RunError, StepError, TaskError};
use crate::run::Run;
use crate::sync::thread;
use crate::value::Data;

/// A value that is on its way. Await it, attach stages to it, or clone it for another reader.
///
/// A task runs from the moment it exists, and so does every stage attached to it, whether or not anybody
/// awaits. **It is cancelled when its last reader is gone**, unless it was [detached](Self::detach). A stage is
/// a reader of its source, so a timeout or a lost race stops all the work behind it that nobody else wants.
///
/// A stage that takes a plain closure runs on the thread that ends its source, or at once if that has ended, so
/// it must be quick and must not block. Slow work goes in [`then`](Self::then) or [`then_on`](Self::then_on).
/// A panic anywhere is an error of the kind [`Panicked`](crate::ErrorKind::Panicked).
///
/// An error that nobody reads is logged, once, when the last task that holds it is dropped. So is one that a
/// [`fallback`](Self::fallback) replaces.
///
/// Stages inherit the [`Context`](crate::Context) of their source. They run in the `tracing` span in which they
/// are attached, or else their source's.
///
/// ```
/// use std::time::Duration;
/// use stepweave::Task;
///
/// # async fn fetch_price() -> std::io::Result<u32> { Ok(120) }
/// # async fn fetch_discount() -> std::io::Result<u32> { std::future::pending().await }
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let price = Task::spawn(async { Ok(fetch_price().await?) });
/// let discount = Task::spawn(async { Ok(fetch_discount().await?) })
///     .timeout(Duration::from_millis(300))
///     .fallback(|_error| 0);
///
/// assert_eq!(price.combine(discount, |price, discount| price - discount).await?, 120);
/// # Ok(())
/// # }
/// ```
#[must_use = "a task is cancelled when it is dropped: await it, or call `detach`"]
#[doc(alias("CompletableFuture", "CompletionStage"))]
pub struct Task<T> {
    cell: Arc<TaskCell<T>>,
    /// The key of this reader's waker in the cell, once it has polled.
    key: Option<ListenerKey>,
    /// False once a stage has taken this handle's place among the readers.
    is_reader: bool,
}

impl Task<()> {
    /// Begins a task that has a name, and can have the policies and context of a step.
    pub fn named(name: impl Into<String>) -> TaskBuilder {
        TaskBuilder::new(name.into())
    }
}

impl<T: Data> Task<T> {
    /// Starts `work` on the current Tokio runtime. Outside one, the task fails and says so.
    #[doc(alias("supplyAsync", "runAsync"))]
    pub fn spawn(work: impl Future<Output = Result<T, StepError>> + Send + 'static) -> Self {
        Self::on_runtime(Scope::new(), None, work.map_err(Failure::from))
    }

    /// Starts a flow's run, as in `Task::from_run(flow.run(input))`. Cancelling the task cancels the run, which
    /// still undoes what it has done.
    pub fn from_run(run: impl Future<Output = Run<T>> + Send + 'static) -> Self {
        Self::on_runtime(Scope::new(), None, async {
            let to_failure =
                |error: RunError| Failure::logged(TaskError::new(error.step(), error.clone().into()));
            run.await.into_result().map_err(to_failure)
        })
    }

    /// A task that has this value already.
    #[doc(alias = "completedFuture")]
    pub fn completed(value: T) -> Self {
        Self::ended(Scope::new(), Ok(value))
    }

    /// A task that has failed already.
    #[doc(alias = "failedFuture")]
    pub fn failed(error: impl Into<StepError>) -> Self {
        Self::ended(Scope::new(), Err(Failure::from(error.into())))
    }

    /// A task that ends when its [`Completer`] says so, for bridging from callbacks. It needs no runtime.
    ///
    /// ```
    /// # use std::time::Duration;
    /// let (reply, completer) = stepweave::Task::manual();
    /// std::thread::spawn(move || completer.complete("pong"));
    /// assert_eq!(reply.blocking_wait(Duration::from_secs(10))?, "pong");
    /// # Ok::<(), stepweave::TaskError>(())
    /// ```
    pub fn manual() -> (Self, Completer<T>) {
        let cell = TaskCell::new(Scope::new());
        (Self::of(Arc::clone(&cell)), Completer::new(cell))
    }

    /// The task's result, if it has ended.
    #[doc(alias("getNow", "isCompletedExceptionally", "isCancelled"))]
    pub fn peek(&self) -> Option<Result<T, TaskError>> {
        self.cell.take().map(read)
    }

    /// Blocks this thread until the task ends, for code outside a runtime. In async code, await it instead.
    ///
    /// # Errors
    ///
    /// The task's own error; or a timeout if `timeout` passes first, in which case the task goes on.
    #[doc(alias("get", "join"))]
    pub fn blocking_wait(&self, timeout: Duration) -> Result<T, TaskError> {
        // If this is called inside a stage, this thread may have deferred the job that would end this task.
        nesting::run_deferred();
        let began = Instant::now();
        let mut reader = self.clone();
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        loop {
            if let Poll::Ready(result) = reader.poll_result(&waker) {
                return read(result);
            }
            match timeout.saturating_sub(began.elapsed()) {
                Duration::ZERO => return Err(TaskError::unnamed(StepError::timed_out(timeout))),
                left => thread::park_timeout(left),
            }
        }
    }
}

impl<T> Task<T> {
    /// Makes the handle of a reader that `cell` has counted.
    fn of(cell: Arc<TaskCell<T>>) -> Self {
        Self { cell, key: None, is_reader: true }
    }

    /// Whether the task has ended, in any way.
    #[doc(alias = "isDone")]
    pub fn is_done(&self) -> bool {
        self.cell.has_ended()
    }

    /// Ends the task for every reader, with the kind [`Cancelled`](crate::ErrorKind::Cancelled). Returns false if it
    /// had ended already.
    ///
    /// The task's future is dropped when the runtime next gets to it. Blocking work is told to stop through its
    /// context.
    pub fn cancel(&self) -> bool {
        self.cell.cancel("the task was cancelled")
    }

    /// Lets the task run to its end without a reader. If it fails, the error is logged.
    pub fn detach(self) {
        self.cell.detach();
    }
}

impl<T: Clone> Future for Task<T> {
    type Output = Result<T, TaskError>;

    fn poll(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Self::Output> {
        self.get_mut().poll_result(cx.waker()).map(read)
    }
}

impl<T: Clone> Task<T> {
    fn into_result(self) -> ResultFuture<T> {
        ResultFuture(self)
    }

    fn poll_result(&mut self, waker: &Waker) -> Poll<Result<T, Failure>> {
        if self.cell.poll(&mut self.key, waker).is_pending() {
            return Poll::Pending;
        }
        self.cell.take().map_or(Poll::Pending, Poll::Ready)
    }
}

/// Waits for a task on behalf of a stage. An error does not count as read, because the stage may only pass it on.
struct ResultFuture<T>(Task<T>);

impl<T: Clone> Future for ResultFuture<T> {
    type Output = Result<T, Failure>;

    fn poll(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Self::Output> {
        self.get_mut().0.poll_result(cx.waker())
    }
}

/// Converts a result for the user, which marks its error as read.
fn read<T>(result: Result<T, Failure>) -> Result<T, TaskError> {
    result.map_err(|failure| failure.read())
}

impl<T> Clone for Task<T> {
    fn clone(&self) -> Self {
        self.cell.add_reader();
        Self::of(Arc::clone(&self.cell))
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        if self.is_reader {
            self.cell.remove_reader(self.key);
        }
    }
}

impl<T: fmt::Debug> fmt::Debug for Task<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Task").field("result", &self.cell.result()).finish()
    }
}

struct Unpark(thread::Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
