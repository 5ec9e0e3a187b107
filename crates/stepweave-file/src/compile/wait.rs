//! Builds a `wait` step, with its reminders.

use std::sync::Arc;
use std::time::Duration;

use stepweave::unstable::compiler::{Until, wait_step};
use stepweave::{Derived, Needs, Remind, Step};
use stepweave_expr::{EvalError, Template, Value};

use super::executor::ActionExecutor;
use super::signal::holds_credential;
use super::{Compiler, StepRef};
use crate::json::Json;
use crate::key_text::render_key;
use crate::offload::deferrable;
use crate::reader::parse_duration;
use crate::scope::Scope;
use crate::signals::CREDENTIAL_IN_NAME;
use crate::syntax::{Action, TIME_FORMAT, Wait, parse_time};

impl Compiler<'_> {
    /// The step that waits once. `reminder` runs the action of its `remind`.
    pub(super) fn wait(
        &self,
        step: &StepRef,
        reminder: Option<Arc<ActionExecutor>>,
        scope: Derived<Scope>,
    ) -> Step<(), Json> {
        let wait = bare_wait(step, scope.clone());
        let (Some(settings), Some(call), Some(executor)) = (&step.remind, step.reminder(), reminder) else {
            return wait;
        };
        let mut remind = Remind::every(settings.every.value);
        if let Some(max) = settings.max {
            remind = remind.max(max);
        }
        wait.remind(remind, scope, |input: Derived<(Scope, u32)>| {
            let scope = input.map(|(scope, number)| scope.with(|extras| extras.iteration = number as usize));
            let built = self.single_call(&call.name, &call, executor, scope);
            match call.timeout {
                Some(timeout) => built.timeout(timeout.value),
                None => built,
            }
        })
    }
}

fn bare_wait(step: &StepRef, scope: Derived<Scope>) -> Step<(), Json> {
    let owned = step.clone();
    let until = scope.try_map(deferrable(move |scope| {
        let Action::Wait(wait) = &owned.action else { unreachable!("only a `wait` is built as one") };
        end_of(wait, scope).map_err(|error| scope.permanent_error(error))
    }));
    let built = wait_step(&step.name, until);
    match step.timeout {
        Some(timeout) => built.timeout(timeout.value),
        None => built,
    }
}

fn end_of(wait: &Wait, scope: &Scope) -> Result<Until, EvalError> {
    match wait {
        Wait::Time(time) => Ok(Until::Elapsed(*time)),
        Wait::ComputedTime(time) => {
            let wanted = "a time with its unit, such as `15m`, of at most a year";
            render_as("wait", time, wanted, parse_length, scope).map(Until::Elapsed)
        }
        Wait::Until(time) => render_as("until", time, TIME_FORMAT, parse_time, scope).map(Until::Time),
        Wait::Signal(template) => match render_key(template, scope) {
            Ok(name) if holds_credential(template, &name, scope) => Err(EvalError::new(CREDENTIAL_IN_NAME)),
            Ok(name) => Ok(Until::Signal(name)),
            Err(error) => Err(EvalError::new(format!("the signal has no name: {error}"))),
        },
    }
}

/// A negative length is the time that is left until a moment that has passed, so it is no wait at all.
fn parse_length(text: &str) -> Option<Duration> {
    match text.strip_prefix('-') {
        Some(past) => humantime::parse_duration(past).ok().map(|_| Duration::ZERO),
        None => parse_duration(text),
    }
}

fn render_as<T>(
    key: &str,
    template: &Template,
    wanted: &str,
    parse: fn(&str) -> Option<T>,
    scope: &Scope,
) -> Result<T, EvalError> {
    let value = template.render(scope)?;
    let parsed = if let Value::Text(text) = &value { parse(text) } else { None };
    parsed.ok_or_else(|| {
        // The value is masked before it is cut, so that no part of a secret is left.
        let shown = scope.masker().mask_and_truncate(&value.to_string(), 60);
        EvalError::new(format!("`{key}` must be {wanted}, but {} is {shown}", template.display_name()))
    })
}
