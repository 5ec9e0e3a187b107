//! Loops: a step that runs round after round, for paging and polling.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use super::handle::Dependency;
use super::needs::dependencies_of;
use super::{Always, Handle, Needs, Presence, Step};
use crate::error::StepError;
use crate::plan::{Body, Collect, EndedRound, LoopDef, Next, ROUND_NAME, Source, View, typed};
use crate::value::{Data, ValueType, erase};

/// Bounds the list of a loop that keeps every value.
const DEFAULT_MAX_ROUNDS: u32 = 1000;

type Decide<T> = Box<dyn Fn(&View<'_>, EndedRound<'_, T>) -> Result<Next, StepError> + Send + Sync>;
type Pause<T> = Box<dyn Fn(&T) -> Duration + Send + Sync>;

/// What a round of a [`Loop`] knows about itself.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Round<T> {
    /// The round's number, from 0.
    pub number: u32,
    /// The value of the round before, or `None` in the first round.
    pub previous: Option<T>,
}

/// Runs a step again and again, until the `T` that it returns says that the work is done.
///
/// [`keep_all`](Self::keep_all) or [`keep_last`](Self::keep_last) takes the step of one round, and gives the step of the
/// whole loop. Rounds are reported as `name/0`, `name/1` and so on, and each has its own idempotency key. A stored run
/// goes on from the round that it was in, and a rollback undoes the rounds last first.
///
/// Put a retry, a hedge, a breaker, an undo or a commit on the round. A timeout or a fallback can go on either: on the
/// loop it covers all the rounds.
///
/// ```
/// # use std::time::Duration;
/// # use stepweave::{Flow, Loop, Step};
/// #[derive(Clone)]
/// struct Page { names: Vec<String>, next: Option<u32> }
/// # async fn fetch(team: &str, cursor: Option<u32>) -> std::io::Result<Page> {
/// #     let at = cursor.unwrap_or(0);
/// #     Ok(Page { names: vec![format!("{team} {at}")], next: (at < 2).then_some(at + 1) })
/// # }
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let (mut flow, team) = Flow::builder::<String>("members");
/// let pages = Loop::until(|page: &Page| page.next.is_none()).keep_all(|round| {
///     Step::new("pages", (team, round), async |_cx, (team, round)| {
///         Ok(fetch(&team, round.previous.and_then(|page| page.next)).await?)
///     })
///     .retry(3)
/// });
/// let pages = flow.add(pages.timeout(Duration::from_secs(60)));
///
/// let pages = flow.build(pages)?.run("core".into()).await.into_result()?;
/// assert_eq!(pages.len(), 3);
/// # Ok(())
/// # }
/// ```
#[must_use = "a loop does nothing until it has a round and is added to a flow"]
pub struct Loop<T> {
    decide: Decide<T>,
    dependencies: Vec<Dependency>,
    every: Option<Pause<T>>,
    max_rounds: Option<u32>,
    first_pause: Duration,
    is_background: bool,
}

impl<T: Data> Loop<T> {
    /// A loop that ends after the first round whose value `is_done`. Keep `is_done` quick and free of effects.
    pub fn until(is_done: impl Fn(&T) -> bool + Send + Sync + 'static) -> Self {
        Self::until_with((), move |(), value| Ok(is_done(value)))
    }

    /// Like [`until`](Self::until), with a condition that can use other values, and fail the loop. The loop waits for
    /// `needs` before it starts.
    pub fn until_with<N: Needs>(
        needs: N,
        is_done: impl Fn(N::Values, &T) -> Result<bool, StepError> + Send + Sync + 'static,
    ) -> Self {
        let decide = move |values, round: EndedRound<'_, T>| {
            let again = Next::Again { pause: Duration::ZERO, memo: String::new() };
            Ok(if is_done(values, round.value)? { Next::Done } else { again })
        };
        loop_deciding(needs, decide)
    }

    /// Pauses this long between rounds. The pause counts towards the loop's timeout and the deadline, and holds no slot
    /// of a pool. A stored run is parked during a long one.
    pub fn every(self, pause: Duration) -> Self {
        self.every_with(move |_| pause)
    }

    /// Like [`every`](Self::every), with a pause that depends on the latest value, as for a `Retry-After`.
    pub fn every_with(mut self, pause: impl Fn(&T) -> Duration + Send + Sync + 'static) -> Self {
        self.every = Some(Box::new(pause));
        self
    }

    /// Fails the loop if it is not done after this many rounds. The default is 1,000 with [`keep_all`](Self::keep_all),
    /// and no limit with [`keep_last`](Self::keep_last).
    pub fn max_rounds(mut self, rounds: u32) -> Self {
        self.max_rounds = Some(rounds);
        self
    }

    /// Gives the loop its round. The loop takes the round's name, and its value is the list of all the rounds' values.
    pub fn keep_all<V>(mut self, round: impl FnOnce(Handle<Round<T>>) -> Step<V, T>) -> Step<(), Vec<T>> {
        self.max_rounds.get_or_insert(DEFAULT_MAX_ROUNDS);
        keep_all_as(self, |values| values, round)
    }

    /// Like [`keep_all`](Self::keep_all), but the loop's value is that of its last round.
    ///
    /// An ended round that has nothing to undo is dropped from memory, from the journal and from the report, so any
    /// number of rounds take the same space.
    pub fn keep_last<V>(self, round: impl FnOnce(Handle<Round<T>>) -> Step<V, T>) -> Step<(), T> {
        let keeps_last = true;
        let collect: Collect = Box::new(|values| erase(Always::read::<T>(values.next().flatten())));
        self.into_step(keeps_last, collect, round)
    }

    /// Makes the loop run beside its flow's real work until that returns, as reminders do. No deadline bounds the loop,
    /// a write that it has in flight is left to end, and its degrading does not degrade the flow.
    pub(super) fn in_background(mut self, first_pause: Duration) -> Self {
        self.is_background = true;
        self.first_pause = first_pause;
        self
    }

    fn into_step<V, U: Data>(
        self,
        keeps_last: bool,
        collect: Collect,
        round: impl FnOnce(Handle<Round<T>>) -> Step<V, T>,
    ) -> Step<(), U> {
        static NEXT_ID: AtomicUsize = AtomicUsize::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        let Self { decide, mut dependencies, every, max_rounds, first_pause, is_background } = self;
        // The handle belongs to no builder. It is taken out of the round's dependencies, and refused anywhere else.
        let handle = Handle::new(u64::MAX, Source::Round(id), read_round::<T>);
        let Step { def: mut round, dependencies: of_round, concurrency, max_failures, .. } = round(handle);
        dependencies.extend(of_round.into_iter().filter(|dependency| dependency.source != Source::Round(id)));
        let name = std::mem::replace(&mut round.name, ROUND_NAME.to_owned());
        let decide = move |view: &View<'_>, ended: EndedRound<'_, dyn Any>| {
            let value = typed::<T>(Some(ended.value));
            let next = decide(view, EndedRound { number: ended.number, value, memo: ended.memo })?;
            Ok(match (next, &every) {
                (Next::Again { memo, .. }, Some(every)) => Next::Again { pause: every(value), memo },
                (next, _) => next,
            })
        };
        let rounds = LoopDef {
            id,
            round: Arc::new(round),
            decide: Box::new(decide),
            collect,
            copy: |value| erase(Always::read::<T>(value)),
            max_rounds: max_rounds.unwrap_or(u32::MAX),
            first_pause,
            keeps_last,
            is_background,
        };
        let mut step = Step::with_body(name, (), Body::Loop(rounds));
        step.def.journalled_input = keeps_last.then(ValueType::of::<T>);
        step.dependencies = dependencies;
        step.concurrency = concurrency;
        step.max_failures = max_failures;
        step
    }
}

fn read_round<T: Data>(view: &View<'_>, source: Source) -> Round<T> {
    let (round, number) = view.round(source);
    Round { number, previous: view.record.previous_value(round).map(|value| Always::read::<T>(Some(value))) }
}

/// A loop that asks `decide` after each round. After a crash, `decide` may be asked about
/// the same round again.
pub fn loop_deciding<N: Needs, T: Data>(
    needs: N,
    decide: impl Fn(N::Values, EndedRound<'_, T>) -> Result<Next, StepError> + Send + Sync + 'static,
) -> Loop<T> {
    Loop {
        dependencies: dependencies_of(&needs),
        decide: Box::new(move |view, round| decide(needs.read(view)?, round)),
        every: None,
        max_rounds: None,
        first_pause: Duration::ZERO,
        is_background: false,
    }
}

/// Like [`Loop::keep_all`], but the loop's value is what `combine` makes of the list, and its rounds have no
/// default limit.
pub fn keep_all_as<V, T: Data, U: Data>(
    rounds: Loop<T>,
    combine: fn(Vec<T>) -> U,
    round: impl FnOnce(Handle<Round<T>>) -> Step<V, T>,
) -> Step<(), U> {
    let keeps_last = false;
    let collect: Collect = Box::new(move |values| erase(combine(values.map(Always::read::<T>).collect())));
    rounds.into_step(keeps_last, collect, round)
}

impl<T> fmt::Debug for Loop<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loop").field("max_rounds", &self.max_rounds).finish_non_exhaustive()
    }
}
