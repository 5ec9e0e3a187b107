//! Lets a task find the work that starts it without being told [`within`](crate::TaskBuilder::within). While such work
//! is polled, a thread-local points to it.
//!
//! What the task inherits depends on where it starts:
//! - In work that can be retried, its idempotency key, which would otherwise be new in each attempt.
//! - In a write, or in a flow with a classifier, the way that its errors are marked.
//! - In a stage's closure, the chain's trace id and values too.

use std::cell::RefCell;
use std::pin::Pin;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};
use std::task::{self, Poll};

use pin_project_lite::pin_project;

use super::keys::{ParentAttempt, has_parent};
use super::{Context, Role, RunInfo};
use crate::moment::Moment;
use crate::schedule::{Index32, SpecId};
use crate::sync::thread_local;

thread_local! {
    static CURRENT: RefCell<Option<Enclosing>> = const { RefCell::new(None) };
}

/// The work that the current thread is running.
#[derive(Clone)]
pub(crate) enum Enclosing {
    /// An attempt of a step or a named task. The box makes this small, as it is swapped in and out at each poll.
    Attempt(Box<Context>),
    /// The first attempt of a step whose path the plan knows, which is the usual case and needs no box.
    FirstAttempt { run: Arc<RunInfo>, spec: Index32 },
    /// Work that such an attempt has started.
    Child(Arc<ParentAttempt>),
    /// A stage's closure.
    Stage(Arc<Chain>),
}

/// What a task and all its stages share.
#[derive(Default)]
pub(crate) struct Chain {
    /// The context of the chain's first task. It is made on first use, because many chains never need one.
    pub cx: OnceLock<Context>,
    /// How many stages have been numbered.
    pub stages: AtomicU64,
    pub inherited: Inherited,
}

impl Chain {
    /// What a task inherits if one of this chain's stages starts it.
    fn inherited_by_new_task(&self) -> Inherited {
        let trace = self.cx.get().or(self.inherited.trace.as_deref()).cloned().map(Box::new);
        Inherited { parent: self.inherited.parent.clone(), trace }
    }
}

/// What a new task inherits.
#[derive(Default)]
pub(crate) struct Inherited {
    pub parent: Option<Arc<ParentAttempt>>,
    /// A context from which the task takes the trace id and the caller's values.
    pub trace: Option<Box<Context>>,
}

impl Inherited {
    #[inline]
    pub fn current() -> Self {
        let read = |current: &RefCell<Option<Enclosing>>| match &*current.borrow() {
            None => Self::default(),
            Some(Enclosing::Attempt(cx)) => Self::within(cx),
            // A parent's time limit is not inherited.
            Some(Enclosing::FirstAttempt { run, spec }) => {
                Self::within(&Context::new(run, *spec as SpecId, Moment::NEVER))
            }
            Some(Enclosing::Child(parent)) => Self { parent: Some(Arc::clone(parent)), trace: None },
            Some(Enclosing::Stage(chain)) => chain.inherited_by_new_task(),
        };
        CURRENT.try_with(read).unwrap_or_default()
    }

    pub fn within(cx: &Context) -> Self {
        Self { parent: Some(ParentAttempt::of(cx)), trace: None }
    }

    /// Gives `cx`, the context of the task `name`, an idempotency key below the parent's, if there is a parent.
    pub fn assign_key(&self, cx: Context, name: &str) -> Context {
        match &self.parent {
            Some(parent) => parent.assign_key(cx, name.to_owned()),
            None => cx,
        }
    }

    /// The context of a task that is not `within` another.
    pub fn standalone(&self, name: &str) -> Context {
        let cx = Context::standalone(name);
        match &self.trace {
            Some(trace) => cx.extended(Some(trace.trace_id()), trace.caller_values().clone()),
            None => cx,
        }
    }
}

/// Runs `code` with `enclosing` as the thread's current work. The value is swapped in and back out, to save a clone.
/// `None` leaves the thread-local as it is.
#[inline(always)]
pub(crate) fn enter<R>(enclosing: &mut Option<Enclosing>, code: impl FnOnce() -> R) -> R {
    struct SwapGuard<'a>(&'a mut Option<Enclosing>);

    impl SwapGuard<'_> {
        #[inline]
        fn swap(&mut self) {
            // A thread whose locals are being destroyed has nothing to swap with, now or later.
            let _ = CURRENT.try_with(|current| std::mem::swap(&mut *current.borrow_mut(), self.0));
        }
    }

    impl Drop for SwapGuard<'_> {
        #[inline]
        fn drop(&mut self) {
            self.swap();
        }
    }

    if enclosing.is_none() {
        return code();
    }
    let mut guard = SwapGuard(enclosing);
    guard.swap();
    code()
}

pin_project! {
    pub(crate) struct Enclosed<F> {
        #[pin]
        work: F,
        enclosing: Option<Enclosing>,
    }
}

impl<F: Future> Future for Enclosed<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        enter(this.enclosing, || this.work.poll(cx))
    }
}

/// Begins one attempt of a step or a named task. With `encloses`, the tasks and flows that the attempt starts find it
/// as their parent.
#[inline(always)]
pub(crate) fn begin_attempt<F>(cx: Context, encloses: bool, begin: impl FnOnce(Context) -> F) -> Enclosed<F> {
    let mut enclosing = prepare_attempt(&cx, encloses);
    let work = enter(&mut enclosing, || begin(cx));
    Enclosed { work, enclosing }
}

/// The part of [`begin_attempt`] that comes before the work. Gives what the work must be [entered](enter) with.
#[inline(always)]
pub(crate) fn prepare_attempt(cx: &Context, encloses: bool) -> Option<Enclosing> {
    if cx.attempt == 1 && !has_parent(cx) {
        if let Some(claims) = cx.run.existing_claims() {
            claims.forget_attempts(cx.step());
        }
        if encloses && is_enclosed() {
            note_outer_attempt(cx);
        }
    }
    encloses.then(|| match cx {
        Context { path: None, attempt: 1, role: Role::Work, .. } => {
            Enclosing::FirstAttempt { run: Arc::clone(&cx.run), spec: cx.spec as Index32 }
        }
        _ => Enclosing::Attempt(Box::new(cx.clone())),
    })
}

/// The attempt of `cx` is about to replace the one that polls its run in the thread-local. An inner run must find both.
fn note_outer_attempt(cx: &Context) {
    if let Some(outer) = Inherited::current().parent {
        cx.run.claims().set_outer(outer);
    }
}

#[inline]
fn is_enclosed() -> bool {
    CURRENT.try_with(|current| current.borrow().is_some()).unwrap_or(false)
}

/// Like [`begin_attempt`] with `encloses`, for work that may fail to begin.
pub(crate) fn enclosed_call<F, E>(
    cx: Context,
    begin: impl FnOnce(Context) -> Result<F, E>,
) -> Result<Enclosed<F>, E> {
    let Enclosed { work, enclosing } = begin_attempt(cx, true, begin);
    Ok(Enclosed { work: work?, enclosing })
}
