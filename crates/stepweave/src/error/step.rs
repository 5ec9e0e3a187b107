use std::any::Any;
use std::borrow::Cow;
use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::{ErrorKind, RunError, TaskError};

type Source = dyn Error + Send + Sync + 'static;

/// The error that a step returns. `?` makes one from any error, and `.into()` from a string.
///
/// The original can be had back with [`downcast_ref`](Self::downcast_ref). The error of a run or a task
/// converts to its root cause, so no chain of wrappers builds up.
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
pub struct StepError(Arc<Inner>);

#[derive(Clone)]
struct Inner {
    kind: ErrorKind,
    source: Arc<Source>,
    permanent: bool,
    doubt: Doubt,
    retry_after: Option<Duration>,
    code: Option<Cow<'static, str>>,
}

/// What an error says about whether its step has taken effect.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Doubt {
    /// This attempt has not, which says nothing of earlier ones.
    Unchanged,
    Raised,
    Settled,
}

impl StepError {
    pub(crate) fn of_kind(kind: ErrorKind, source: impl Into<Box<Source>>) -> Self {
        let is_cut_off = matches!(kind, ErrorKind::Timeout | ErrorKind::Panicked | ErrorKind::Cancelled);
        Self(Arc::new(Inner {
            kind,
            source: Arc::from(source.into()),
            permanent: false,
            doubt: if is_cut_off { Doubt::Raised } else { Doubt::Unchanged },
            retry_after: None,
            code: None,
        }))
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
    /// does not count it.
    #[must_use]
    pub fn permanent(mut self) -> Self {
        Arc::make_mut(&mut self.0).permanent = true;
        self
    }

    /// Marks an error after which the work may have taken effect all the same, such as a 504 or a connection
    /// lost after sending. The step is then undone as if it had succeeded.
    ///
    /// Timeouts and panics are marked already.
    #[must_use]
    pub fn outcome_unknown(self) -> Self {
        self.with_outcome_unknown(true)
    }

    pub(crate) fn with_outcome_unknown(mut self, unknown: bool) -> Self {
        Arc::make_mut(&mut self.0).doubt = if unknown { Doubt::Raised } else { Doubt::Unchanged };
        self
    }

    /// Marks a backend's last word on this step's key: it has applied no attempt, and will apply none. A declined
    /// card is one. The error is also [`permanent`](Self::permanent).
    ///
    /// Any other error leaves the outcome unknown if an earlier attempt timed out, or was cut off by a crash. For
    /// a [`commit`](crate::Step::commit) that means a stuck run; with this, the run fails and is undone.
    ///
    /// It counts only on the step's own error. `?` takes it off the error of a task or a run, which has other keys.
    #[must_use]
    pub fn not_applied(mut self) -> Self {
        Arc::make_mut(&mut self.0).doubt = Doubt::Settled;
        self.permanent()
    }

    pub(crate) fn settles_doubt(&self) -> bool {
        self.0.doubt == Doubt::Settled
    }

    /// For a step that passes on the error of a run or a task, whose keys are not its own.
    pub(super) fn secondhand(self) -> Self {
        if self.settles_doubt() { self.with_outcome_unknown(false) } else { self }
    }

    /// Names the error for programs, such as `"sold_out"`. A report and a stored run keep the code, where they
    /// cannot keep the error's type.
    #[must_use]
    pub fn with_code(self, code: &'static str) -> Self {
        self.coded(Some(code.into()))
    }

    pub(crate) fn coded(mut self, code: Option<Cow<'static, str>>) -> Self {
        Arc::make_mut(&mut self.0).code = code;
        self
    }

    /// The code given to [`with_code`](Self::with_code).
    pub fn code(&self) -> Option<&str> {
        self.0.code.as_deref()
    }

    /// Asks for a pause of at least this long before any retry.
    #[must_use]
    pub fn with_retry_after(mut self, pause: Duration) -> Self {
        Arc::make_mut(&mut self.0).retry_after = Some(pause);
        self
    }

    /// What kind of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Whether it was marked [`permanent`](Self::permanent).
    pub fn is_permanent(&self) -> bool {
        self.0.permanent
    }

    /// Whether the work may have taken effect, in this attempt or in one that a retry followed; see
    /// [`outcome_unknown`](Self::outcome_unknown).
    pub fn is_outcome_unknown(&self) -> bool {
        self.0.doubt == Doubt::Raised
    }

    /// The pause asked for by [`with_retry_after`](Self::with_retry_after).
    pub fn retry_after(&self) -> Option<Duration> {
        self.0.retry_after
    }

    /// The error that this was made from.
    pub fn as_error(&self) -> &(dyn Error + Send + Sync + 'static) {
        &*self.0.source
    }

    /// The first error of this type among the original and its sources.
    pub fn downcast_ref<E: Error + 'static>(&self) -> Option<&E> {
        self.chain().find_map(<dyn Error>::downcast_ref)
    }

    pub(crate) fn is_refusal(&self) -> bool {
        matches!(self.kind(), ErrorKind::Rejected | ErrorKind::BreakerOpen)
    }

    pub(crate) fn has_same_source(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0.source, &other.0.source)
    }

    fn chain(&self) -> impl Iterator<Item = &(dyn Error + 'static)> {
        std::iter::successors(Some(self.as_error() as &(dyn Error + 'static)), |&error| error.source())
    }
}

/// For an error that stands in for `old`: it gets all its marks but `permanent`.
pub fn with_marks_of(old: &StepError, mut new: StepError) -> StepError {
    let inner = Arc::make_mut(&mut new.0);
    (inner.doubt, inner.retry_after, inner.code) = (old.0.doubt, old.0.retry_after, old.0.code.clone());
    new
}

impl<E: Into<Box<Source>>> From<E> for StepError {
    fn from(error: E) -> Self {
        match error.into().downcast::<RunError>() {
            Ok(run) => run.into_step_error().secondhand(),
            Err(other) if other.is::<tokio::time::error::Elapsed>() => {
                Self::of_kind(ErrorKind::Timeout, other)
            }
            Err(other) => match other.downcast::<TaskError>() {
                Ok(task) => task.cause.secondhand(),
                Err(other) => Self::of_kind(ErrorKind::Failed, other),
            },
        }
    }
}

/// The original's message and then its root cause, without the layers between them.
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
