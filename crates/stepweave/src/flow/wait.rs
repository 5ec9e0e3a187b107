//! Steps that wait for a time or for a signal.

use std::any::Any;
use std::fmt::Display;
use std::time::{Duration, SystemTime};

use super::{Derived, Flow, Needs, Step};
use crate::plan::{Body, SignalNames, Until, Wait};
use crate::signal::Signal;
use crate::value::{AnyValue, Data, ValueType, erase};

impl Step<(), ()> {
    /// A step that waits for `duration`.
    ///
    /// The flow's [deadline](crate::FlowBuilder::deadline) does not bound a wait, and begins afresh when it ends. A
    /// stored run keeps the time at which it is due, and holds nothing meanwhile.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use stepweave::{Flow, Step};
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let (mut flow, user) = Flow::builder::<u64>("welcome");
    /// let pause = flow.add(Step::sleep("pause", Duration::from_hours(24)));
    /// let tips = flow.add(Step::new("tips", user, async |_cx, user| Ok(format!("tips for {user}"))).after(pause));
    ///
    /// let run = flow.deadline(Duration::from_secs(5)).build(tips)?.run(7).await;
    /// assert_eq!(run.into_result()?, "tips for 7");
    /// # Ok(())
    /// # }
    /// ```
    pub fn sleep(name: impl Into<String>, duration: Duration) -> Self {
        Self::sleep_for(name, ().map(move |()| duration))
    }

    /// Like [`sleep`](Self::sleep), for a duration that comes from the input or from other steps.
    pub fn sleep_for(name: impl Into<String>, duration: impl Needs<Values = Duration>) -> Self {
        Self::wait(name.into(), duration.map(Until::Elapsed), SignalNames::None, Some(default_value::<()>))
    }

    /// Like [`sleep`](Self::sleep), until a time on the wall clock. It ends at once if that time has passed.
    pub fn sleep_until(name: impl Into<String>, time: impl Needs<Values = SystemTime>) -> Self {
        Self::wait(name.into(), time.map(Until::Time), SignalNames::None, Some(default_value::<()>))
    }
}

impl<T: Data> Step<(), T> {
    /// A step that waits for a signal, whose value becomes the step's. A signal that came earlier ends it at once.
    ///
    /// After `timeout` the step fails or falls back like any other. The flow's deadline does not bound it; see
    /// [`sleep`](Step::sleep). A stored run gets its signals from its store, and a run in memory from its
    /// [inbox](crate::RunOptions::signals).
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use stepweave::{Flow, RunOptions, Signal, Signals, Step};
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// const APPROVED: Signal<bool> = Signal::new("approved");
    ///
    /// let (mut flow, _) = Flow::builder::<()>("expense");
    /// let approved = flow.add(Step::signal("decision", &APPROVED, Duration::from_hours(72)).fallback(|_| false));
    /// let expense = flow.build(approved)?;
    ///
    /// let signals = Signals::new();
    /// let run = tokio::spawn(expense.run_with((), RunOptions::new().signals(&signals)));
    /// signals.send(&APPROVED, true)?;
    /// assert!(run.await?.into_result()?);
    /// # Ok(())
    /// # }
    /// ```
    pub fn signal(name: impl Into<String>, signal: &Signal<T>, timeout: Duration) -> Self {
        let until = Until::Signal(signal.name().to_owned());
        let names = SignalNames::Exactly(signal.name().to_owned());
        Self::wait(name.into(), ().map(move |()| until.clone()), names, None).timeout(timeout)
    }

    /// Like [`signal`](Self::signal), for one of many: it waits for [`signal.keyed(key)`](Signal::keyed). Use it where
    /// each item of a fan-out, or each round of a loop, needs a value of its own.
    pub fn keyed_signal<K: Display>(
        name: impl Into<String>,
        signal: &Signal<T>,
        key: impl Needs<Values = K>,
        timeout: Duration,
    ) -> Self {
        let names = SignalNames::Keyed(signal.name().to_owned());
        let signal = signal.clone();
        let until = key.map(move |key| Until::Signal(signal.keyed(key).name().to_owned()));
        Self::wait(name.into(), until, names, None).timeout(timeout)
    }

    fn wait(
        name: String,
        until: Derived<Until>,
        names: SignalNames,
        timer_value: Option<fn() -> AnyValue>,
    ) -> Self {
        let needs = until.clone();
        let wait = Wait {
            until: Box::new(move |view| until.get(view)),
            names,
            timer_value,
            signal_value: |value: &dyn Any| value.downcast_ref::<T>().cloned().map(erase),
        };
        Self::with_body(name, (), Body::Wait(wait)).after_values(&needs)
    }
}

fn default_value<T: Data + Default>() -> AnyValue {
    erase(T::default())
}

/// A step that waits for whatever `until` says when it starts. A timer's value is `T::default()`.
pub fn wait_step<T: Data + Default>(name: &str, until: Derived<Until>) -> Step<(), T> {
    Step::wait(name.to_owned(), until, SignalNames::Any, Some(default_value::<T>))
}

/// Whether any step of the flow waits, at any depth.
pub fn has_waits<I: Data, O: Data>(flow: &Flow<I, O>) -> bool {
    flow.plan().has_waits
}

/// The type of the flow's signal of this name, or `None` if the flow never waits for it.
pub fn signal_type<I: Data, O: Data>(flow: &Flow<I, O>, name: &str) -> Option<ValueType> {
    flow.plan().signal_type(name)
}
