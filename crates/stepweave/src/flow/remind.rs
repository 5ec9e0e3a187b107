//! Reminders: work that is done at intervals for as long as a step waits.
//!
//! A wait with reminders is a nested flow of two steps: the wait, which returns, and a loop beside it. So the end of
//! the wait stops the loop, and a journal needs nothing new. Each pause counts from the reminder before it, which
//! makes one reminder of all those that an outage has missed.

use std::time::Duration;

use super::{Derived, Flow, Needs, Step, loop_deciding};
use crate::plan::{Body, EndedRound, Next, Return, StepDef, Until, Wait};
use crate::value::Data;

/// The name of the wait itself, inside the step that has reminders.
const WAIT_NAME: &str = "wait";
/// No deadline bounds a reminder, so it needs a limit of its own.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// How often a waiting step [reminds](Step::remind). A `Duration` converts to one with no maximum.
#[derive(Debug, Clone, Copy)]
#[must_use]
pub struct Remind {
    every: Duration,
    max: u32,
}

impl Remind {
    /// Reminds after this long, and again this long after each reminder.
    pub fn every(every: Duration) -> Self {
        Self { every, max: u32::MAX }
    }

    /// Stops after this many reminders. The wait goes on.
    pub fn max(self, reminders: u32) -> Self {
        Self { max: reminders, ..self }
    }
}

impl From<Duration> for Remind {
    fn from(every: Duration) -> Self {
        Self::every(every)
    }
}

impl<T: Data> Step<(), T> {
    /// Runs a step at intervals while this one waits. `reminder` is given the value of `input` together with the
    /// reminder's number, from 0, and can use no other handle.
    ///
    /// A reminder that fails is logged and reported, and does nothing to the wait or the run. One that writes is left
    /// to end if the signal comes meanwhile, but is not tried again. Its timeout is 30 s by default.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use stepweave::{Flow, Remind, Signal, Step};
    /// # async fn mail(_text: String) -> std::io::Result<()> { Ok(()) }
    /// const APPROVED: Signal<bool> = Signal::new("approved");
    /// const DAY: Duration = Duration::from_hours(24);
    ///
    /// let (mut flow, expense) = Flow::builder::<u64>("expense");
    /// let decision = Step::signal("decision", &APPROVED, 3 * DAY).remind(Remind::every(DAY), expense, |input| {
    ///     Step::new("remind", input, async |_cx, (expense, _)| Ok(mail(format!("{expense} waits")).await?)).writes()
    /// });
    /// let approved = flow.add(decision);
    /// # flow.build(approved)?;
    /// # Ok::<(), stepweave::BuildError>(())
    /// ```
    pub fn remind<R: Data, V: Data, U: Data + Default>(
        mut self,
        remind: impl Into<Remind>,
        input: impl Needs<Values = R>,
        reminder: impl FnOnce(Derived<(R, u32)>) -> Step<V, U>,
    ) -> Self {
        let Remind { every, max } = remind.into();
        if max == 0 {
            return self;
        } else if every.is_zero() {
            return self.with_mistake("the time between reminders must be longer than zero".into());
        }
        let Body::Wait(wait) = std::mem::replace(&mut self.def.body, Body::Handlers) else {
            return self.with_mistake("only a wait can have reminders, and only one kind of them".into());
        };
        let (mut flow, given) = Flow::builder::<(Until, R)>(&self.def.name);
        let Wait { until, names, timer_value, signal_value } = wait;
        let given_until = given.map(|(until, _)| until);
        let wait =
            Wait { until: Box::new(move |view| given_until.get(view)), names, timer_value, signal_value };
        let mut wait = Self::with_body(WAIT_NAME.into(), (), Body::Wait(wait));
        wait.def.timeout = self.def.timeout.take();
        wait.def.returns = Some(Return::WithValue);
        let value = flow.add(wait);

        let go_on = move |(), ended: EndedRound<'_, U>| {
            Ok(if ended.number + 1 < max {
                Next::Again { pause: every, memo: String::new() }
            } else {
                Next::Done
            })
        };
        let _ = flow.add(loop_deciding((), go_on).in_background(every).keep_last(|round| {
            let mut step = reminder((given, round).map(|((_, input), round)| (input, round.number)));
            step.def.timeout.get_or_insert(DEFAULT_TIMEOUT);
            if step.def.fallback.is_some() { step } else { step.fallback(|_| U::default()) }
        }));
        let flow = match flow.build(value) {
            Ok(flow) => flow,
            Err(error) => return self.with_mistake(error.to_string()),
        };
        let nested = Step::nested("", (Derived::new(Vec::new(), until), input), &flow);
        self.dependencies.extend(nested.dependencies);
        self.def = StepDef { body: nested.def.body, has_reminders: true, ..self.def };
        self
    }

    fn with_mistake(mut self, mistake: String) -> Self {
        self.def.mistake = Some(mistake);
        self
    }
}
