//! The error of a step, and the marks by which it tells retries, breakers and rollback what happened.

use std::any::Any;
use std::borrow::Cow;
use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::ErrorKind;

pub(super) type DynError = dyn Error + Send + Sync + 'static;

/// The error that a step returns. `?` makes one from any error, and `.into()` from a string.
///
/// [`downcast_ref`](Self::downcast_ref) gives the original error back. The error of a run or a task converts to its
/// root cause, so no chain of wrappers builds up.
///
/// An error that passes through `anyhow` has its type and marks when `?` makes it a `StepError` again. While it is an
/// `anyhow::Error`, the original is one of its sources, where anyhow's own `downcast_ref` does not look: use
/// `error.chain().find_map(|cause| cause.downcast_ref::<E>())`.
///
/// In a step that [writes](crate::Step::writes), an error leaves the [outcome unknown](Self::outcome_unknown) unless it
/// is marked [`permanent`](Self::permanent), [`not_applied`](Self::not_applied) or [`no_effect`](Self::no_effect).
/// The error of a task or a run that such a step passes on with `?` leaves it unknown whatever its marks, since the step
/// may have written something else first. If it cannot have, return `error.cause().clone()`.
///
/// A type that converts from every error cannot be an [`Error`] itself. [`as_error`](Self::as_error) gives one.
///
/// ```
/// use stepweave::StepError;
///
/// let error = StepError::from("x".parse::<u32>().unwrap_err()).permanent();
/// assert!(error.is_permanent());
/// assert!(error.downcast_ref::<std::num::ParseIntError>().is_some());
/// ```
#[derive(Clone)]
pub struct StepError(Arc<StepErrorInner>);

#[derive(Clone)]
struct StepErrorInner {
    kind: ErrorKind,
    source: Arc<DynError>,
    marks: Marks,
    code: Option<Cow<'static, str>>,
    /// The error came from a task or an inner run, so it says nothing about what else the step that returns it has
    /// done.
    is_propagated: bool,
}

/// The flags by which an error steers retries, breakers and rollback. This is a stored format.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Marks {
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    permanent: bool,
    applied: Applied,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    nothing_to_undo: bool,
    /// This attempt changed nothing, but an earlier one reached its backend.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    follows_sent_attempt: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    retry_after: Option<Duration>,
}

/// What an error says about whether its step has taken effect.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Applied {
    #[default]
    Unstated,
    /// This attempt changed nothing. That says nothing about earlier attempts.
    NotNow,
    Unknown,
    /// No attempt was applied, and none will be.
    Never,
}

impl Marks {
    pub fn is_outcome_unknown(self) -> bool {
        self.applied == Applied::Unknown
    }
}

impl StepError {
    pub(crate) fn of_kind(kind: ErrorKind, source: impl Into<Box<DynError>>) -> Self {
        let is_cut_off = matches!(kind, ErrorKind::Timeout | ErrorKind::Panicked | ErrorKind::Cancelled);
        let applied = if is_cut_off { Applied::Unknown } else { Applied::Unstated };
        let marks = Marks { applied, ..Marks::default() };
        Self(Arc::new(StepErrorInner {
            kind,
            source: Arc::from(source.into()),
            marks,
            code: None,
            is_propagated: false,
        }))
    }

    /// Replaces the underlying error, and keeps the kind, marks and code.
    pub(super) fn with_source(mut self, source: Box<DynError>) -> Self {
        Arc::make_mut(&mut self.0).source = Arc::from(source);
        self
    }

    pub(crate) fn marks(&self) -> Marks {
        self.0.marks
    }

    pub(crate) fn with_marks(mut self, marks: Marks) -> Self {
        if self.0.marks != marks {
            Arc::make_mut(&mut self.0).marks = marks;
        }
        self
    }

    /// Marking an error by hand vouches for the whole attempt, so the error no longer counts as propagated.
    fn with_applied(mut self, applied: Applied) -> Self {
        if self.0.is_propagated {
            Arc::make_mut(&mut self.0).is_propagated = false;
        }
        let marks = Marks { applied, ..self.0.marks };
        self.with_marks(marks)
    }

    pub(crate) fn timed_out(limit: Duration) -> Self {
        Self::of_kind(ErrorKind::Timeout, format!("timed out after {}", humantime::format_duration(limit)))
    }

    pub(crate) fn panicked(payload: Box<dyn Any + Send>) -> Self {
        let text = payload.downcast_ref::<&str>().copied();
        let text = text.or_else(|| payload.downcast_ref::<String>().map(String::as_str));
        Self::of_kind(ErrorKind::Panicked, text.map_or("panicked".into(), |text| format!("panicked: {text}")))
    }

    /// Marks an error that trying again cannot mend, such as a 404. It is not retried, and a circuit breaker
    /// does not count it. The attempt is taken to have changed nothing, unless the error is also marked
    /// [`outcome_unknown`](Self::outcome_unknown).
    #[must_use]
    pub fn permanent(self) -> Self {
        let marks = Marks { permanent: true, ..self.0.marks };
        self.with_marks(marks)
    }

    /// Marks an error after which the work may have taken effect all the same, such as a 504 or a connection
    /// lost after sending. The step is then undone as if it had succeeded.
    ///
    /// Timeouts and panics are marked already, and so is any unmarked error of a step that writes.
    #[must_use]
    pub fn outcome_unknown(self) -> Self {
        self.with_applied(Applied::Unknown)
    }

    /// Marks an attempt that certainly changed nothing and may be tried again, such as one whose connection was
    /// never made, or a 429. It says nothing of earlier attempts.
    #[must_use]
    pub fn no_effect(self) -> Self {
        self.with_applied(Applied::NotNow)
    }

    /// Sets or clears the unknown outcome, so that the error agrees with what is known of all the attempts.
    pub(crate) fn with_outcome_unknown(self, unknown: bool) -> Self {
        match (unknown, self.is_outcome_unknown()) {
            (true, false) => self.outcome_unknown(),
            (false, true) => self.no_effect(),
            _ => self,
        }
    }

    /// Marks the error of a write as of unknown outcome, unless the error says that nothing changed.
    pub(crate) fn unknown_unless_marked(self) -> Self {
        if self.0.marks.applied == Applied::Unstated && (self.is_propagated() || !self.is_permanent()) {
            self.outcome_unknown()
        } else {
            self
        }
    }

    /// Whether no attempt reached a backend: each was refused, or was marked [`no_effect`](Self::no_effect).
    pub(crate) fn sent_nothing(&self) -> bool {
        let was_refused = self.is_refusal() && !self.is_propagated();
        (self.0.marks.applied == Applied::NotNow || was_refused) && !self.0.marks.follows_sent_attempt
    }

    /// Records that an earlier attempt of the same work reached its backend.
    pub(crate) fn after_sent_attempt(self) -> Self {
        let marks = Marks { follows_sent_attempt: true, ..self.0.marks };
        self.with_marks(marks)
    }

    /// Marks an undo that did not find the write, as with a 404. The error is also [`permanent`](Self::permanent).
    ///
    /// The undo is done if the write's outcome was unknown, or that of an earlier attempt of the undo. Otherwise the
    /// write is known to exist, so the undo has looked in the wrong place, and has failed.
    ///
    /// The mark counts only on the undo's own error. `?` removes it from the error of a task or a run.
    #[must_use]
    pub fn nothing_to_undo(self) -> Self {
        let marks = Marks { permanent: true, nothing_to_undo: true, ..self.0.marks };
        self.with_marks(marks)
    }

    pub(crate) fn found_nothing_to_undo(&self) -> bool {
        self.0.marks.nothing_to_undo
    }

    /// Marks a backend's final answer for this step's idempotency key: it has applied no attempt, and will apply none.
    /// A declined card is an example. The error is also [`permanent`](Self::permanent).
    ///
    /// Any other error leaves the outcome unknown if an earlier attempt timed out, or was cut off by a crash. For
    /// a [`commit`](crate::Step::commit) that means a stuck run; with this, the run fails and is undone.
    ///
    /// The mark counts only on the step's own error. `?` removes it from the error of a task or a run, because those
    /// have other idempotency keys.
    #[must_use]
    pub fn not_applied(self) -> Self {
        self.with_applied(Applied::Never).permanent()
    }

    pub(crate) fn is_not_applied(&self) -> bool {
        self.0.marks.applied == Applied::Never
    }

    /// Prepares the error of a run or a task to be returned by the step that started it. Marks that claim that nothing
    /// happened are removed, because the step may have done other work first.
    pub(crate) fn propagated(mut self) -> Self {
        let applied = if self.is_outcome_unknown() { Applied::Unknown } else { Applied::Unstated };
        let inner = Arc::make_mut(&mut self.0);
        inner.marks = Marks { applied, nothing_to_undo: false, ..inner.marks };
        inner.is_propagated = true;
        self
    }

    pub(crate) fn is_propagated(&self) -> bool {
        self.0.is_propagated
    }

    /// Names the error for programs, such as `"sold_out"`. A report and a stored run keep the code, where they
    /// cannot keep the error's type.
    #[must_use]
    pub fn with_code(self, code: &'static str) -> Self {
        self.with_optional_code(Some(code.into()))
    }

    pub(crate) fn with_optional_code(mut self, code: Option<Cow<'static, str>>) -> Self {
        Arc::make_mut(&mut self.0).code = code;
        self
    }

    /// The code given to [`with_code`](Self::with_code).
    pub fn code(&self) -> Option<&str> {
        self.0.code.as_deref()
    }

    /// Asks for a pause of at least this long before any retry.
    #[must_use]
    pub fn with_retry_after(self, pause: Duration) -> Self {
        let marks = Marks { retry_after: Some(pause), ..self.0.marks };
        self.with_marks(marks)
    }

    /// What kind of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Whether the error was marked [`permanent`](Self::permanent).
    pub fn is_permanent(&self) -> bool {
        self.0.marks.permanent
    }

    /// Whether the work may have taken effect, in this attempt or in one that a retry followed; see
    /// [`outcome_unknown`](Self::outcome_unknown).
    pub fn is_outcome_unknown(&self) -> bool {
        self.0.marks.is_outcome_unknown()
    }

    /// The pause asked for by [`with_retry_after`](Self::with_retry_after).
    pub fn retry_after(&self) -> Option<Duration> {
        self.0.marks.retry_after
    }

    /// The original error that this one was made from.
    pub fn as_error(&self) -> &(dyn Error + Send + Sync + 'static) {
        &*self.0.source
    }

    /// The first error of this type among the original and its sources.
    pub fn downcast_ref<E: Error + 'static>(&self) -> Option<&E> {
        self.chain().find_map(<dyn Error>::downcast_ref)
    }

    /// Whether a pool or a breaker refused the attempt.
    pub(crate) fn is_refusal(&self) -> bool {
        matches!(self.kind(), ErrorKind::Rejected | ErrorKind::BreakerOpen)
    }

    pub(crate) fn has_same_source(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0.source, &other.0.source)
    }

    fn chain(&self) -> impl Iterator<Item = &(dyn Error + 'static)> {
        super::convert::chain(self.as_error())
    }
}

/// Copies the marks and the code of `old` onto `new`, for an error that replaces another.
pub fn with_marks_of(old: &StepError, new: StepError) -> StepError {
    let new = new.with_marks(old.0.marks).with_optional_code(old.0.code.clone());
    if old.is_propagated() { new.propagated() } else { new }
}

/// Makes an error of the kind [`Timeout`](ErrorKind::Timeout), for work that has stopped itself.
pub fn timeout_error(source: impl Error + Send + Sync + 'static) -> StepError {
    StepError::of_kind(ErrorKind::Timeout, source)
}

/// Makes an error of the kind [`Rejected`](ErrorKind::Rejected), for work that has changed nothing and was stopped by
/// a shortage in this process. A breaker does not count it.
pub fn rejected_error(source: impl Error + Send + Sync + 'static) -> StepError {
    StepError::of_kind(ErrorKind::Rejected, source)
}

/// Removes the mark [`permanent`](StepError::permanent). If that mark alone said that nothing changed, the error is
/// marked [`no_effect`](StepError::no_effect) in its place.
pub fn retryable(error: StepError) -> StepError {
    let error = if error.0.marks.applied == Applied::Unstated { error.no_effect() } else { error };
    let marks = Marks { permanent: false, ..error.0.marks };
    error.with_marks(marks)
}

/// Prints the original error's message and then its root cause, without the layers between them.
impl fmt::Display for StepError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let message = self.as_error().to_string();
        match self.chain().skip(1).last().map(ToString::to_string) {
            Some(root) if !message.contains(&root) => write!(f, "{message}: {root}"),
            _ => f.write_str(&message),
        }
    }
}

impl fmt::Debug for StepError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StepError").field("kind", &self.kind()).field("message", &self.to_string()).finish()
    }
}
