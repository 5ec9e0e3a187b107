//! Calling a backend that is down wastes the caller's time and keeps the backend down. A breaker stops calling.

mod builder;
mod circuit;
mod meter;
mod window;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use tokio::time::Instant;

pub use self::builder::BreakerBuilder;
use self::circuit::{BreakerConfig, Circuit};
pub(crate) use self::circuit::{CallOutcome, Epoch};
use self::meter::BreakerMeter;
use crate::error::{ErrorKind, StepError};
use crate::sync::Mutex;
use crate::telemetry::logs;

/// Refuses calls to a backend while too many of them fail. Clones are the same breaker.
///
/// A breaker counts the failures, panics and timeouts of attempts that began. It does not count rejections, time that
/// ran out in a queue, cancellations, [permanent](StepError::permanent) errors, or the timeout of a call that was given
/// under three quarters of its time. A refusal has the kind [`BreakerOpen`](ErrorKind::BreakerOpen), and says [when to
/// try again](StepError::retry_after).
///
/// ```
/// use std::time::Duration;
/// use stepweave::{Breaker, BreakerState, Flow, Step};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let bank = Breaker::builder("bank").min_calls(2).open_for(Duration::from_secs(5)).build()?;
/// let (mut flow, _) = Flow::builder::<()>("balance");
/// let balance = flow.add(Step::new("balance", (), async |_cx, ()| Err::<u32, _>("down".into())).breaker(&bank));
/// let flow = flow.build(balance)?;
///
/// for _ in 0..2 {
///     assert!(flow.run(()).await.result().is_err());
/// }
/// assert_eq!(bank.state(), BreakerState::Open);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
#[doc(alias = "CircuitBreaker")]
pub struct Breaker(Arc<BreakerInner>);

struct BreakerInner {
    name: String,
    circuit: Mutex<Circuit>,
    /// The circuit's epoch while it is closed, or else zero. It is written under the lock, and read without it.
    closed_epoch: AtomicU32,
    meter: BreakerMeter,
}

/// Which calls a [`Breaker`] lets through.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum BreakerState {
    /// Every call is let through.
    Closed,
    /// Every call is refused.
    Open,
    /// Only the probes are let through.
    HalfOpen,
}

impl Breaker {
    /// Begins a breaker. Its name appears in errors, logs and metrics.
    pub fn builder(name: impl Into<String>) -> BreakerBuilder {
        BreakerBuilder::new(name.into())
    }

    fn new(name: String, config: BreakerConfig) -> Self {
        let meter = BreakerMeter::new(&name);
        let circuit = Circuit::new(config);
        let closed_epoch = AtomicU32::new(circuit.epoch_if_closed().map_or(0, Epoch::get));
        Self(Arc::new(BreakerInner { name, circuit: Mutex::new(circuit), closed_epoch, meter }))
    }

    /// The breaker's name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The breaker's state at this moment.
    pub fn state(&self) -> BreakerState {
        self.0.circuit.lock().state(Instant::now())
    }

    /// Admits a call if the breaker is closed. Such a call is no probe, so it need never be [reported](Self::report).
    #[inline]
    pub(crate) fn admit_if_closed(&self) -> Option<Epoch> {
        Epoch::new(self.0.closed_epoch.load(Ordering::Relaxed))
    }

    pub(super) fn permit(&self, epoch: Epoch) -> BreakerPermit {
        BreakerPermit { breaker: self.clone(), epoch, outcome: CallOutcome::Ignored }
    }

    /// Counts a call that was admitted in `epoch` and ended at `now`.
    pub(crate) fn report(&self, epoch: Epoch, outcome: CallOutcome, now: Instant) {
        let BreakerInner { name, circuit, closed_epoch, meter } = &*self.0;
        let mut circuit = circuit.lock();
        let has_changed = circuit.report(epoch, outcome, now);
        let closed = circuit.epoch_if_closed();
        if !has_changed {
            meter.ensure_registered(closed.is_none());
            return;
        }
        closed_epoch.store(closed.map_or(0, Epoch::get), Ordering::Relaxed);
        meter.set_open(closed.is_none());
        drop(circuit);
        logs::breaker_changed(name, closed.is_none());
    }

    pub(super) fn admit(&self) -> Result<BreakerPermit, StepError> {
        if let Some(epoch) = self.admit_if_closed() {
            return Ok(self.permit(epoch));
        }
        let mut circuit = self.0.circuit.lock();
        let now = Instant::now();
        self.0.meter.ensure_registered(circuit.state(now) != BreakerState::Closed);
        let admitted = circuit.admit(now);
        drop(circuit);
        match admitted {
            Ok(epoch) => Ok(self.permit(epoch)),
            Err(wait) => {
                let message = format!("breaker `{}` is open", self.name());
                Err(StepError::of_kind(ErrorKind::BreakerOpen, message).with_retry_after(wait))
            }
        }
    }
}

impl fmt::Debug for Breaker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Breaker").field("name", &self.name()).field("state", &self.state()).finish()
    }
}

/// Permission for one call. It reports `outcome` when it is dropped, so a probe is accounted for however it ends.
pub(super) struct BreakerPermit {
    breaker: Breaker,
    epoch: Epoch,
    pub outcome: CallOutcome,
}

impl Drop for BreakerPermit {
    fn drop(&mut self) {
        self.breaker.report(self.epoch, self.outcome, Instant::now());
    }
}

impl CallOutcome {
    pub fn of(error: Option<&StepError>) -> Self {
        match error.map(|error| (error.kind(), error.is_permanent())) {
            None => Self::Success,
            Some((ErrorKind::Failed | ErrorKind::Timeout | ErrorKind::Panicked, false)) => Self::Failure,
            Some(_) => Self::Ignored,
        }
    }
}
