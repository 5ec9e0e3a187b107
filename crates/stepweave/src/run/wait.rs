//! Begins and ends waits. In memory a wait is a job whose time limit is its due time, so it needs no timer of its own.

use std::any::Any;
use std::time::SystemTime;

use super::deadlines::HardLimit;
use super::driver::Driver;
use super::jobs::Job;
use crate::context::Role;
use crate::error::{ErrorKind, StepError};
use crate::moment::Moment;
use crate::plan::{BegunWait, Body, Until, Wait};
use crate::schedule::NodeId;
use crate::signal::{MAX_SIGNAL_NAME, Signals};
use crate::value::{AnyValue, wrap_future};

/// Among a run's [values](crate::RunOptions::value), it is called when a wait in memory begins, unless its signal is
/// there already. It gets the name of that signal, if the wait has one, and the due time.
pub struct WaitObserver(pub Box<OnWait>);

type OnWait = dyn Fn(Option<&str>, SystemTime) + Send + Sync;

impl<'p> Driver<'p> {
    /// Works out what a wait that has just started is for, and when it is due.
    pub fn begin_wait(&mut self, id: NodeId) -> Result<BegunWait, StepError> {
        let now = self.now();
        let (limit, _) = self.hard_limit(id);
        let ends = match self.read(id, &self.wait(id).until)? {
            Until::Elapsed(duration) => now.after(Some(duration)),
            Until::Time(time) => {
                let since_start = time.duration_since(self.run.started_at()).unwrap_or_default();
                Moment::START.after(Some(since_start)).max(now)
            }
            Until::Signal(name) if name.is_empty() || name.len() > MAX_SIGNAL_NAME => {
                let message = format!(
                    "a signal's name must be 1 to {MAX_SIGNAL_NAME} bytes, and this one is {}",
                    name.len()
                );
                return Err(StepError::from(message).permanent());
            }
            Until::Signal(name) => return Ok(BegunWait { due: limit, signal: Some(name), times_out: true }),
        };
        if ends.min(limit) == Moment::NEVER {
            return Err(StepError::from("the wait would end more than 500 years from now").permanent());
        }
        Ok(BegunWait { due: ends.min(limit), signal: None, times_out: limit < ends })
    }

    /// How a wait ends when its due time comes and it has no signal.
    pub fn result_at_due(&self, id: NodeId, wait: &BegunWait) -> Result<AnyValue, StepError> {
        if let Some(timer_value) = self.wait(id).timer_value.filter(|_| !wait.times_out) {
            return Ok(timer_value());
        }
        let record = self.record();
        let message = match (self.hard_limit(id).1, &wait.signal) {
            (HardLimit::Timeout(owner, timeout), Some(name)) if owner == id => {
                format!("the signal `{name}` did not come within {}", humantime::format_duration(timeout))
            }
            (HardLimit::Timeout(owner, timeout), _) if owner == id => {
                StepError::timed_out(timeout).to_string()
            }
            (HardLimit::Timeout(owner, timeout), _) => {
                format!("`{}` {}", record.path(owner), StepError::timed_out(timeout))
            }
            (HardLimit::Expiry(owner, expires), _) => record.expiry_message(owner, expires),
            (HardLimit::Caller, _) => "the run's time ran out".to_owned(),
        };
        // A wait changes nothing, so its timeout leaves no doubt.
        Err(StepError::of_kind(ErrorKind::Timeout, message).no_effect())
    }

    /// Makes the job of a wait in memory. An error means that the wait did not begin.
    pub(super) fn wait_job(&mut self, id: NodeId) -> Result<Job, StepError> {
        let begun = self.begin_wait(id)?;
        self.tell_observer(&begun);
        let work = match begun.signal.clone() {
            None => wrap_future(std::future::pending()),
            Some(name) => {
                let Some(signals) = self.run.value::<Signals>() else {
                    let message = format!(
                        "nothing can send the signal `{name}`: store the run, or give it `RunOptions::signals`"
                    );
                    return Err(StepError::from(message).permanent());
                };
                let signal = signals.receive(&name);
                let convert = self.signal_converter(id);
                wrap_future(async move { convert(&name, &*signal.await) })
            }
        };
        let job = Job::new(id, Role::Work, begun.due, work);
        self.schedule.data_mut(id).detail_mut().wait = Some(Box::new(begun));
        Ok(job)
    }

    fn tell_observer(&self, wait: &BegunWait) {
        let Some(WaitObserver(observer)) = self.run.value() else { return };
        let signal = wait.signal.as_deref();
        if signal.zip(self.run.value::<Signals>()).is_none_or(|(name, signals)| signals.get(name).is_none()) {
            observer(signal, self.run.started_at() + wait.due.since(Moment::START));
        }
    }

    /// How a wait in memory ends once its job has been stopped at its due time. Gives `None` for any other step.
    ///
    /// A signal whose sender was told that it had arrived wins, even if the job was not polled in time to see it.
    pub(super) fn result_of_stopped_wait(&self, id: NodeId) -> Option<Result<AnyValue, StepError>> {
        let wait = self.schedule.nodes()[id].data.detail.as_ref()?.wait.as_ref()?;
        if let Some(name) = &wait.signal
            && let Some(value) = self.run.value::<Signals>().and_then(|signals| signals.get(name))
        {
            return Some(self.signal_converter(id)(name, &*value));
        }
        Some(self.result_at_due(id, wait))
    }

    fn signal_converter(&self, id: NodeId) -> impl Fn(&str, &dyn Any) -> Result<AnyValue, StepError> + use<> {
        let signal_value = self.wait(id).signal_value;
        let expected = self.def(id).value_type.name;
        move |name, value| {
            signal_value(value).ok_or_else(|| {
                StepError::from(format!("the signal `{name}` is not a `{expected}`")).permanent()
            })
        }
    }

    fn wait(&self, id: NodeId) -> &'p Wait {
        match &self.def(id).body {
            Body::Wait(wait) => wait,
            _ => unreachable!("only a wait step waits"),
        }
    }
}
