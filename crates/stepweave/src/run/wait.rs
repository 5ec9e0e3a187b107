//! Begins and ends waits. In memory a wait is a job whose time limit is its due time, so it needs no timer of its own.

use std::any::Any;
use std::time::SystemTime;

use super::deadlines::{Expiry, HardLimit};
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
        let (ends, signal) = match self.read(id, &self.wait(id).until)? {
            Until::Elapsed(duration) => (now.after(Some(duration)), None),
            Until::Time(time) => {
                let since_start = time.duration_since(self.run.started_at()).unwrap_or_default();
                (Moment::START.after(Some(since_start)).max(now), None)
            }
            Until::Signal(name) => {
                self.check_signal_name(id, &name)?;
                (Moment::NEVER, Some(name))
            }
        };
        let end_within = |expiry| {
            let (limit, _) = self.hard_limit(id, expiry);
            (ends.min(limit), signal.is_some() || limit < ends)
        };
        let (due, times_out) = end_within(Expiry::Counts);
        if due == Moment::NEVER && signal.is_none() {
            return Err(StepError::from("the wait would end more than 500 years from now").permanent());
        }
        let past_commit = Some(end_within(Expiry::HasEnded))
            .filter(|&(later, _)| later > due && !self.began_past_commit(id));
        Ok(BegunWait { due, signal, times_out, past_commit, outlives_expiry: false })
    }

    /// A run has one value for each name. So a round that waited for an earlier round's signal would end at once, and
    /// so would every round after it.
    fn check_signal_name(&self, id: NodeId, name: &str) -> Result<(), StepError> {
        let record = self.record();
        let has_taken = |&around: &NodeId| {
            record.loop_state(around).is_some_and(|state| state.taken_earlier.contains(name))
        };
        let message = if name.is_empty() || name.len() > MAX_SIGNAL_NAME {
            format!("a signal's name must be 1 to {MAX_SIGNAL_NAME} bytes, and this one is {}", name.len())
        } else if let Some(rounds) = record.ancestors(id).find(has_taken) {
            format!(
                "an earlier round of `{}` has taken the signal `{name}`, and a run has one value for each name: put the \
                 round's number, `iteration`, in the name",
                record.path(rounds)
            )
        } else {
            return Ok(());
        };
        Err(StepError::from(message).permanent())
    }

    /// Tells the loops around a wait that it has got its signal.
    pub fn note_signal_taken(&mut self, id: NodeId) {
        let Some(name) = self.begun_wait(id).and_then(|wait| wait.signal.clone()) else { return };
        let loops = self.schedule.ancestors(id).filter(|&around| self.def(around).as_loop().is_some());
        for around in Vec::from_iter(loops) {
            self.loop_state_mut(around).taken.add(&name);
        }
    }

    pub fn begun_wait(&self, id: NodeId) -> Option<&BegunWait> {
        self.schedule.nodes()[id].data.detail.as_ref()?.wait.as_deref()
    }

    /// Lets a wait in memory go on past its flow's expiry, if the run has passed its point of no return since the wait
    /// began. Returns false for any other job.
    pub(super) fn extend_wait(&mut self, id: NodeId) -> bool {
        let later = self.begun_wait(id).and_then(|wait| wait.past_commit);
        let Some((due, _)) = later.filter(|_| self.schedule.is_committed()) else { return false };
        self.outlive_expiry(id);
        self.jobs.extend(id, due);
        true
    }

    pub fn outlive_expiry(&mut self, id: NodeId) {
        if let Some(wait) = &mut self.schedule.data_mut(id).detail_mut().wait {
            wait.outlive_expiry();
        }
    }

    /// How a wait ends when its due time comes and it has no signal.
    pub fn result_at_due(&self, id: NodeId, wait: &BegunWait) -> Result<AnyValue, StepError> {
        if let Some(timer_value) = self.wait(id).timer_value.filter(|_| !wait.times_out) {
            return Ok(timer_value());
        }
        let record = self.record();
        let expiry = if wait.outlives_expiry { Expiry::HasEnded } else { Expiry::Counts };
        let message = match (self.hard_limit(id, expiry).1, &wait.signal) {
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
        let wait = self.begun_wait(id)?;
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
