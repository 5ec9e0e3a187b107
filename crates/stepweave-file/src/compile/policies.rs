//! Gives a step the policies that its definition names.

use std::future::ready;
use std::sync::Arc;

use stepweave::unstable::compiler::with_pure_fallback;
use stepweave::{Context, Data, Derived, Maybe, Needs, Retry, RetryBudget, Step, StepError};

use super::executor::ActionExecutor;
use super::retry_condition::{condition_of, wants_retry};
use super::sent_writes::may_follow_write;
use super::{Compiler, StepRef};
use crate::connector::{Call, Role, chosen_idempotency_key};
use crate::failure::error_value;
use crate::json::Json;
use crate::offload::{deferrable, deferrable_with};
use crate::scope::{FileConfig, Scope};
use crate::syntax::{Action, Effect};

impl Compiler<'_> {
    /// Adds the policies that apply to each call: to the step itself, or to each round of a `repeat`.
    pub(super) fn with_call_policies<V: Data>(
        &self,
        mut built: Step<V, Json>,
        step: &StepRef,
    ) -> Step<V, Json> {
        if let Some(timeout) = step.round_timeout {
            built = built.timeout(timeout);
        }
        if let Some(retry) = self.retry(step, Role::Work) {
            built = built.retry(retry);
        }
        if let Some(delay) = step.hedge {
            built = built.hedge(delay.value);
        }
        // The calls that wait for a login hold slots of their pool, or are their breaker's probes.
        if self.login_files.contains(&Arc::as_ptr(&step.file)) {
            return built;
        }
        if let Some(breaker) = step.breaker.as_ref().and_then(|name| self.shared.breakers.get(&name.value)) {
            built = built.breaker(breaker);
        }
        if let Some(pool) = step.pool.as_ref().and_then(|name| self.shared.pools.get(&name.value)) {
            built = built.pool(pool);
        }
        built
    }

    pub(super) fn with_undo(
        &self,
        built: Step<Scope, Json>,
        step: &StepRef,
        executor: Arc<ActionExecutor>,
    ) -> Step<Scope, Json> {
        let Some(undo) = &step.undo else { return built };
        let owned = step.clone();
        let mut built = built.undo(async move |cx, scope, result| {
            let choosing = scope.compute(
                &owned,
                || owned.work_limits(Role::Undo, &cx),
                |scope, step| {
                    let template = step.action.connector_call().and_then(Call::idempotency_key);
                    chosen_idempotency_key(template, scope).map_err(|error| scope.permanent_error(error))
                },
            );
            let chosen = choosing.await.map_err(|stopped| stopped.before_sending(&scope))??;
            let scope = scope.with(|extras| {
                extras.result = result.unwrap_or_default().value;
                extras.key = chosen.unwrap_or_else(|| cx.step_key()).into();
            });
            executor.execute(cx, scope).await?;
            Ok(())
        });
        if let Some(timeout) = undo.timeout {
            built = built.undo_timeout(timeout.value);
        }
        let was_not_applied = |error: &StepError| !error.is_outcome_unknown();
        let retry = self
            .retry(step, Role::Undo)
            .or_else(|| undo.is_sent_once().then(|| Retry::until_timeout().when(was_not_applied)));
        match (retry, undo.attempt_timeout) {
            (retry, Some(each)) => {
                built.undo_retry(retry.unwrap_or_else(Retry::until_timeout).attempt_timeout(each))
            }
            (Some(retry), None) => built.undo_retry(retry),
            (None, None) => built,
        }
    }

    fn retry(&self, step: &StepRef, role: Role) -> Option<Retry> {
        let settings = step.action_and_retry(role).1?;
        let mut retry = Retry::attempts(settings.attempts).backoff(settings.backoff);
        if let Some(longest) = settings.max_backoff {
            retry = retry.max_backoff(longest);
        }
        if let Some(timeout) = settings.attempt_timeout {
            retry = retry.attempt_timeout(timeout);
        }
        if let Some(rate) = settings.budget {
            retry = retry.budget(&RetryBudget::new(rate.count, rate.per));
        }
        if settings.when.is_some() {
            let step = step.clone();
            let config = Arc::clone(&self.config);
            retry = retry.when(move |error| should_retry(&step, role, &config, error));
        }
        Some(retry)
    }
}

/// Decides for a retry that has a `when`.
fn should_retry(step: &StepRef, role: Role, config: &FileConfig, error: &StepError) -> bool {
    let (action, _) = step.action_and_retry(role);
    if let Some(condition) = condition_of(step, role)
        && !wants_retry(condition, config, &step.name, error)
    {
        return false;
    }
    let could_write_twice =
        matches!(action, Action::Flow(_)) && action.effect() == Effect::Write && may_follow_write(error);
    if could_write_twice {
        tracing::warn!(
            step = &*step.name,
            "a flow is not retried, as it may have applied a write that allows no repeat; \
             put the `retry` on the steps inside it, or mark a write that changes nothing `read_only`"
        );
    }
    !could_write_twice
}

/// Tells the engine whether the step writes, and whether it may be sent again after a crash.
pub(super) fn with_effect<V: Data>(built: Step<V, Json>, effect: Effect) -> Step<V, Json> {
    match effect {
        Effect::Read => built.read_only(),
        Effect::Unstated => built,
        Effect::IdempotentWrite => built.idempotent(),
        Effect::Write => built.writes(),
    }
}

pub(super) fn with_commit<V: Data>(built: Step<V, Json>, step: &StepRef) -> Step<V, Json> {
    if step.commit { built.commit() } else { built }
}

/// Adds the policies that apply to the step as a whole, or to each item of a `for_each`.
pub(super) fn with_step_policies<V: Data>(
    mut built: Step<V, Json>,
    step: &StepRef,
    scope: Derived<Scope>,
) -> Step<V, Json, Maybe> {
    // A wait has its timeout already, but that does not bound a loop of waits.
    let has_timeout = matches!(step.action, Action::Wait(_)) && step.repeat.is_none();
    if let Some(timeout) = step.timeout.filter(|_| !has_timeout) {
        built = built.timeout(timeout.value);
    }
    if step.fallback.is_some() {
        let step = step.clone();
        let render = deferrable_with(move |scope: &Scope, (cx, error): &(Context, StepError)| {
            fall_back(&step, cx.step(), scope.clone(), error)
        });
        let fallback = move |cx, scope: Scope, error| ready(render(&scope, &(cx, error)));
        built = with_pure_fallback(built.recover(scope.clone(), fallback));
    }
    if step.when.is_none() {
        // A condition that is always true gives the step the same type as one that can be skipped.
        return built.when(().map(|()| true));
    }
    let step = step.clone();
    built.when(scope.try_map(deferrable(move |scope| match &step.when {
        Some(when) => when.is_true(scope).map_err(|error| scope.permanent_error(error)),
        None => Ok(true),
    })))
}

/// Renders the fallback of the step that has failed at `path`.
fn fall_back(step: &StepRef, path: &str, scope: Scope, error: &StepError) -> Result<Json, StepError> {
    let Some(fallback) = &step.fallback else { return Ok(Json::default()) };
    let scope = scope.with(|extras| extras.error = error_value(Some(path), error));
    match fallback.render(&scope) {
        Ok(value) => Ok(Json::kept(value)),
        Err(second) => Err(scope.permanent_error(format!("{error}; then its fallback failed: {second}"))),
    }
}
