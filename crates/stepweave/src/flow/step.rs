//! One step and its policies.

use std::fmt;
use std::future::ready;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use super::erased::Call;
use super::handle::Dependency;
use super::needs::dependencies_of;
use super::{Always, Derived, Flow, Maybe, Needs, Presence};
use crate::access::Access;
use crate::context::Context;
use crate::error::StepError;
use crate::plan::{Body, StepDef, View};
use crate::policy::{Breaker, Retry};
use crate::pool::{Pool, ThreadPool};
use crate::value::{Data, ValueType, erase, peek};

/// A piece of work that is given a `V` and returns a `T`, with the policies for when it goes wrong.
///
/// Whatever order they are set in, policies nest in one order, outermost first:
/// fallback > timeout > cache > retry or hedge > breaker > pool > attempt timeout > the work.
///
/// A step is required unless it is [`optional`](Self::optional) or has a [`fallback`](Self::fallback). When a
/// required step fails, nothing more starts, running steps are cancelled, and the run fails. A panic in the
/// work, a condition or a fallback is a failure like any other.
#[must_use = "a step does nothing until it is added to a flow"]
pub struct Step<V, T, P = Always> {
    pub(super) def: StepDef,
    pub(super) dependencies: Vec<Dependency>,
    pub(super) concurrency: Option<usize>,
    pub(super) max_failures: Option<usize>,
    pub(super) values: Derived<V>,
    types: PhantomData<fn() -> (T, P)>,
}

impl<V: Data, T: Data> Step<V, T> {
    /// A step that waits for `needs` and then calls `body` with their values.
    ///
    /// `body` is cloned for each attempt, so an `async move` closure can simply use what it captures. It is
    /// stopped by dropping its future, and it must not block the thread.
    pub fn new<N, F, Fut>(name: impl Into<String>, needs: N, body: F) -> Self
    where
        N: Needs<Values = V>,
        F: FnOnce(Context, V) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<T, StepError>> + Send + 'static,
    {
        Self::with_body(name.into(), needs.clone(), Body::Work(Box::new(Call { needs, body })))
    }

    /// A step whose `body` blocks or computes, and so runs on one of `threads`.
    ///
    /// Such work cannot be dropped. When it times out or is cancelled, the run goes on at once and `body` is told
    /// through [`Context::is_cancelled`]. It keeps its thread, and any slot in a [`pool`](Self::pool), until it
    /// returns. A retry may overlap it, but the step's undo waits for it.
    ///
    /// ```
    /// # use stepweave::{Flow, Step, ThreadPool};
    /// let cpu = ThreadPool::builder("cpu").core(2).build()?;
    /// let (mut flow, text) = Flow::builder::<String>("count");
    /// let words = flow.add(Step::blocking("words", text, &cpu, |_cx, text| Ok(text.split(' ').count())));
    /// let flow: Flow<String, usize> = flow.build(words)?;
    /// # Ok::<(), stepweave::BuildError>(())
    /// ```
    pub fn blocking<N, F>(name: impl Into<String>, needs: N, threads: &ThreadPool, body: F) -> Self
    where
        N: Needs<Values = V>,
        F: FnOnce(Context, V) -> Result<T, StepError> + Clone + Send + Sync + 'static,
    {
        let mut step = Self::new(name, needs, async |cx, values| body(cx, values));
        step.def.policy.threads = Some(threads.clone());
        step
    }

    /// A step that runs another flow as part of this run.
    ///
    /// The inner steps are reported as `name/inner`, keep to both flows' deadlines, and are undone if the
    /// outer flow fails later. It takes no retry, hedge, breaker, undo or commit of its own.
    ///
    /// ```
    /// # use stepweave::{Flow, Step};
    /// let (mut pricing, sku) = Flow::builder::<String>("pricing");
    /// let price = pricing.step("price", sku, async |_cx, sku| Ok(sku.len()));
    /// let pricing = pricing.build(price)?;
    ///
    /// let (mut page, sku) = Flow::builder::<String>("page");
    /// let price = page.add(Step::nested("pricing", sku, &pricing).optional());
    /// let page: Flow<String, Option<usize>> = page.build(price)?;
    /// # Ok::<(), stepweave::BuildError>(())
    /// ```
    pub fn nested(name: impl Into<String>, input: impl Needs<Values = V>, flow: &Flow<V, T>) -> Self {
        let input = input.map(|values| values);
        let values = input.clone();
        let read = move |view: &View<'_>| input.get(view).map(erase);
        let body = Body::Flow { input: Some(Box::new(read)), flow_def: Arc::clone(&flow.plan().flow_def) };
        Self::with_body(name.into(), values, body)
    }

    pub(super) fn with_body(name: String, needs: impl Needs<Values = V>, body: Body) -> Self {
        Self {
            def: StepDef { value_type: ValueType::of::<T>(), ..StepDef::new(name, body) },
            dependencies: dependencies_of(&needs),
            concurrency: None,
            max_failures: None,
            values: needs.map(|values| values),
            types: PhantomData,
        }
    }
}

impl<V: Data, T: Data, P: Presence> Step<V, T, P> {
    /// Also waits for these steps, without using their values.
    pub fn after(mut self, steps: impl Needs) -> Self {
        self.dependencies.extend(
            dependencies_of(&steps)
                .into_iter()
                .map(|dependency| Dependency { needs_value: false, ..dependency }),
        );
        self
    }

    /// Skips the step unless `condition` is true, as in `.when(stock.map(|left| left > 0))`. Several
    /// conditions must all be true.
    ///
    /// A skipped step's value is `None`, and the steps after it still run.
    pub fn when(mut self, condition: impl Needs<Values = bool>) -> Step<V, T, Maybe> {
        condition.dependencies(&mut self.dependencies);
        let earlier = self.def.condition.take();
        self.def.condition = Some(Box::new(move |view| {
            if let Some(earlier) = &earlier
                && !earlier(view)?
            {
                return Ok(false);
            }
            condition.read(view)
        }));
        self.into_maybe()
    }

    /// Stops the step after this long, counting every queue, attempt and pause.
    ///
    /// A step that [writes](Self::writes) gets 30 s if no time limit applies to it. Other steps have no default.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.def.timeout = Some(timeout);
        self
    }

    /// Tries again after a failure: `.retry(3)`, or a [`Retry`] with more settings.
    pub fn retry(mut self, retry: impl Into<Retry>) -> Self {
        self.def.policy.retry = Some(retry.into());
        self
    }

    /// Calls a second time if the first call has run this long. The first success wins, and the other call is
    /// stopped. A permanent error from either ends both.
    ///
    /// Hedging is for reads, so a step that [writes](Self::writes) cannot use it. It cannot be combined with a retry.
    pub fn hedge(mut self, delay: Duration) -> Self {
        self.def.policy.hedge = Some(delay);
        self
    }

    /// Checks `breaker` before each attempt, and reports the attempt's result to it. An undo bypasses the breaker.
    pub fn breaker(mut self, breaker: &Breaker) -> Self {
        self.def.policy.breaker = Some(breaker.clone());
        self
    }

    /// Runs each attempt in a slot of `pool`. A fallback and an undo bypass it.
    ///
    /// A [nested](Self::nested) flow holds no slot itself. Its steps use this pool unless they have their own;
    /// its `on_failure` steps do not.
    pub fn pool(mut self, pool: &Pool) -> Self {
        self.def.policy.pool = Some(pool.clone());
        self
    }

    /// Lets the run go on without this step. If it fails it is degraded, and its value is `None`.
    pub fn optional(mut self) -> Step<V, T, Maybe> {
        self.def.optional = true;
        self.into_maybe()
    }

    /// Gives a value to use if the step fails. The step is then degraded, and its error is still reported.
    ///
    /// Later steps can tell a fallback from a real value with [`Handle::settled`](super::Handle::settled).
    pub fn fallback(self, fallback: impl FnOnce(StepError) -> T + Clone + Send + Sync + 'static) -> Self {
        with_pure_fallback(self.recover((), move |_, (), error| ready(Ok(fallback(error)))))
    }

    /// A [`fallback`](Self::fallback) that can use other values, wait, and fail. To decline an error, return
    /// it. The step waits for `needs` before it starts.
    ///
    /// The fallback is outside the step's timeout but inside the run's deadline. Once the deadline has passed, only a
    /// fallback that is ready without waiting can still succeed.
    ///
    /// On a step that [writes](Self::writes), the fallback counts as a write too: after a crash it runs again only if
    /// the step's own work could. The step's [undo](Self::undo) does not cover what the fallback writes.
    ///
    /// On a [commit](Self::commit), the fallback is a commit too. It is left to end, and once it has succeeded or has an
    /// unknown outcome, the run is not undone. For a value that pays nothing, use [`fallback`](Self::fallback).
    pub fn recover<N, F, Fut>(mut self, needs: N, fallback: F) -> Self
    where
        N: Needs,
        F: FnOnce(Context, N::Values, StepError) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<T, StepError>> + Send + 'static,
    {
        needs.dependencies(&mut self.dependencies);
        let error =
            Derived::new(Vec::new(), |view| Ok(view.error.cloned().expect("a fallback has an error")));
        let body = move |cx, (values, error)| fallback(cx, values, error);
        self.def.fallback = Some(Box::new(Call { needs: (needs, error), body }));
        self.def.is_fallback_pure = false;
        self
    }

    /// Declares that the step changes something. A step with an undo, or a commit, is a write already.
    ///
    /// An error of a write leaves its [outcome unknown](StepError::outcome_unknown), unless it is marked as certain. A
    /// write that a crash cuts off is not sent again, unless it has a [`retry`](Self::retry) or is
    /// [`idempotent`](Self::idempotent). Any other step of a stored run is simply run again.
    pub fn writes(mut self) -> Self {
        if !self.def.policy.access.is_write() {
            self.def.policy.access = Access::Write;
        }
        self
    }

    /// Declares that the step is a write with the same effect however often it is sent, such as setting a field. After
    /// a crash it is sent again even if it has no [`retry`](Self::retry).
    pub fn idempotent(mut self) -> Self {
        self.def.policy.access = Access::IdempotentWrite;
        self
    }

    /// Declares that the step changes nothing. A stored run that fails after only such steps frees its idempotency key,
    /// so that its caller can try again.
    pub fn read_only(mut self) -> Self {
        self.def.policy.access = Access::Read;
        self
    }

    /// Reverses the step if the run fails or is cancelled. Undos run in reverse dependency order.
    ///
    /// `undo` is given the step's input, which is read again, and its value. It also runs when the step's
    /// [outcome is unknown](StepError::outcome_unknown), as after a timeout. There is no value then, so find
    /// the write by [`Context::step_key`], and return [`nothing_to_undo`](StepError::nothing_to_undo) if there is none.
    ///
    /// **An undo must be safe to repeat.** It is tried until its [time limit](Self::undo_timeout), and again after a
    /// crash. For one that is not, such as a refund at a backend that takes no keys, see [`undo_retry`](Self::undo_retry).
    ///
    /// Once a step with an undo has begun, it is not cancelled. It is left to end, within its timeout and the deadline.
    ///
    /// ```
    /// # use stepweave::{Flow, Step, StepError, UndoStatus};
    /// # async fn lock(_sku: &str, _key: &str) -> std::io::Result<u64> { Ok(7) }
    /// # async fn unlock_by_key(_key: &str) -> std::io::Result<()> { Ok(()) }
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), stepweave::BuildError> {
    /// let (mut flow, sku) = Flow::builder::<&str>("order");
    /// let locked = flow.add(
    ///     Step::new("lock", sku, async |cx, sku| Ok(lock(sku, &cx.idempotency_key()).await?))
    ///         .undo(async |cx, _sku, _lock| Ok(unlock_by_key(&cx.step_key()).await?)),
    /// );
    /// let order = flow.step("create", locked, async |_cx, _lock| Err::<u64, _>(StepError::from("closed")));
    ///
    /// let run = flow.build(order)?.run("teapot").await;
    /// assert_eq!(run.report().step("lock").unwrap().undo, Some(UndoStatus::Done));
    /// # Ok(())
    /// # }
    /// ```
    pub fn undo<F, Fut>(mut self, undo: F) -> Self
    where
        F: FnOnce(Context, V, Option<T>) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<(), StepError>> + Send + 'static,
    {
        let result = Derived::new(Vec::new(), |view| {
            if let Some(value) = view.record.resolved_value(view.node) {
                return Ok(Maybe::read::<T>(Some(value)));
            }
            // A fallback's value is not the result of the work that is being undone.
            if view.record.is_recovered(view.node) {
                return Ok(None);
            }
            Ok(Maybe::read::<T>(peek(&view.record.nodes[view.node].data.value)))
        });
        let body = move |cx, (values, result)| undo(cx, values, result);
        self.def.undo = Some(Box::new(Call { needs: (self.values.clone(), result), body }));
        self
    }

    /// The time limit for the undo, with all its attempts. The deadline does not apply.
    ///
    /// The default is 30 s in memory. In a stored run it is an hour, with 30 s for each attempt.
    pub fn undo_timeout(mut self, timeout: Duration) -> Self {
        self.def.undo_timeout = Some(timeout);
        self
    }

    /// How the undo is retried. The default is [`Retry::until_timeout`]. When it gives up, the run is stuck.
    ///
    /// With `Retry::until_timeout().when(|error| !error.is_outcome_unknown())`, an undo that may have been applied is
    /// never sent again, not even after a crash.
    pub fn undo_retry(mut self, retry: impl Into<Retry>) -> Self {
        self.def.undo_policy.retry = Some(retry.into());
        self
    }

    /// Marks the point of no return, such as a payment. Once it has been sent it is not cancelled, and only its
    /// own timeout applies to it. The deadline does not apply to the steps that follow it either.
    ///
    /// Once it has succeeded or its outcome is unknown, nothing is undone, the caller can no longer cancel the
    /// run, and a failure leaves the run stuck. So mark a definite refusal as [`not_applied`](StepError::not_applied).
    ///
    /// ```
    /// # use stepweave::{Flow, Status, Step, StepError};
    /// # async fn charge(_cents: u64, _key: &str) -> std::io::Result<Option<u64>> { Ok(None) }
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), stepweave::BuildError> {
    /// let (mut flow, cents) = Flow::builder::<u64>("checkout");
    /// let pay = Step::new("pay", cents, async |cx, cents| {
    ///     let receipt = charge(cents, &cx.idempotency_key()).await?;
    ///     receipt.ok_or_else(|| StepError::from("the card was declined").not_applied().with_code("declined"))
    /// });
    /// let receipt = flow.add(pay.retry(3).commit());
    ///
    /// let error = flow.build(receipt)?.run(1999).await.into_result().unwrap_err();
    /// assert_eq!((error.status(), error.cause().code()), (Status::Failed, Some("declined")));
    /// # Ok(())
    /// # }
    /// ```
    pub fn commit(mut self) -> Self {
        self.def.commit = true;
        self
    }

    /// In a [fan-out](super::FlowBuilder::for_each), how many items run at once. The default is 16, or 1,000 for
    /// nested flows that wait. Items that are themselves waits all begin at once.
    pub fn concurrency(mut self, items: usize) -> Self {
        self.concurrency = Some(items);
        self
    }

    /// In a [fan-out](super::FlowBuilder::for_each) that is optional or has a fallback, how many items may
    /// fail. One more fails the step. By default any number may.
    pub fn max_failures(mut self, items: usize) -> Self {
        self.max_failures = Some(items);
        self
    }

    /// Waits for `needs`, whose values the step reads through its body and not as its `V`.
    pub(super) fn after_values(mut self, needs: &impl Needs) -> Self {
        needs.dependencies(&mut self.dependencies);
        self
    }

    fn into_maybe(self) -> Step<V, T, Maybe> {
        let Self { def, dependencies, concurrency, max_failures, values, .. } = self;
        Step { def, dependencies, concurrency, max_failures, values, types: PhantomData }
    }
}

/// Declares that the fallback given to [`Step::recover`] only computes a value, so that it never counts as a write.
pub fn with_pure_fallback<V, T, P>(mut step: Step<V, T, P>) -> Step<V, T, P> {
    step.def.is_fallback_pure = true;
    step
}

/// Makes a stored run save the input of a [nested](Step::nested) flow. Use it if the input may come out differently
/// after a restart.
pub fn with_journalled_input<V: Data, T>(mut step: Step<V, T>) -> Step<V, T> {
    step.def.journalled_input = Some(ValueType::of::<V>());
    step
}

impl<V, T, P> fmt::Debug for Step<V, T, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Step").field("name", &self.def.name).finish_non_exhaustive()
    }
}
