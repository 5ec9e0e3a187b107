//! Calling a backend that is down wastes the caller's time and keeps the backend down. A breaker stops calling.

mod builder;
mod circuit;
mod meter;
mod window;

use std::fmt;
use std::sync::Arc;

use tokio::time::Instant;

pub use self::builder::BreakerBuilder;
pub(super) use self::circuit::CallOutcome;
use self::circuit::{BreakerConfig, Circuit};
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
        Self(Arc::new(BreakerInner { name, circuit: Mutex::new(Circuit::new(config)), meter }))
    }

    /// The breaker's name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The breaker's state at this moment.
    pub fn state(&self) -> BreakerState {
        self.0.circuit.lock().state(Instant::now())
    }

    /// Like [`admit`](Self::admit), but makes no probe and no refusal, and so needs no clock.
    #[inline(always)]
    pub(super) fn admit_if_closed(&self) -> Option<BreakerPermit> {
        let circuit = self.0.circuit.lock();
        let epoch = circuit.epoch_if_closed()?;
        self.0.meter.ensure_registered(false);
        Some(self.permit(epoch))
    }

    fn permit(&self, epoch: u64) -> BreakerPermit {
        BreakerPermit { breaker: Arc::clone(&self.0), epoch, outcome: CallOutcome::Ignored }
    }

    pub(super) fn admit(&self) -> Result<BreakerPermit, StepError> {
        if let Some(permit) = self.admit_if_closed() {
            return Ok(permit);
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
    breaker: Arc<BreakerInner>,
    epoch: u64,
    pub outcome: CallOutcome,
}

impl Drop for BreakerPermit {
    fn drop(&mut self) {
        let BreakerInner { name, circuit, meter } = &*self.breaker;
        let mut circuit = circuit.lock();
        let Some(state) = circuit.report(self.epoch, self.outcome, Instant::now()) else { return };
        let open = state != BreakerState::Closed;
        meter.set_open(open);
        drop(circuit);
        logs::breaker_changed(name, open);
    }
}

impl CallOutcome {
    pub(super) fn of(error: Option<&StepError>) -> Self {
        match error.map(|error| (error.kind(), error.is_permanent())) {
            None => Self::Success,
            Some((ErrorKind::Failed | ErrorKind::Timeout | ErrorKind::Panicked, false)) => Self::Failure,
            Some(_) => Self::Ignored,
        }
    }
}
