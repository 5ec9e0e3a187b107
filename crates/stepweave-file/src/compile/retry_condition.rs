//! Evaluates a retry's `when`.

use stepweave::unstable::compiler::retryable;
use stepweave::{Context, StepError};
use stepweave_expr::Template;

use super::StepRef;
use crate::connector::Role;
use crate::failure::{Failure, Verdict, unmasked_error_value};
use crate::scope::{ErrorScope, FileConfig, Scope};

/// Judges an attempt's error for the retry, where heavy work can be waited for. The condition can also ask for a
/// status that is otherwise permanent, such as 409.
pub(super) async fn judge(
    step: &StepRef,
    role: Role,
    error: StepError,
    cx: &Context,
    scope: &Scope,
) -> StepError {
    let (Some(condition), Some(failure)) = (condition_of(step, role), error.downcast_ref::<Failure>()) else {
        return error;
    };
    if error.is_permanent() && (failure.status().is_none() || failure.is_after_write) {
        return error;
    }
    let with = (step.clone(), error.clone());
    let judging = scope.compute(
        &with,
        || step.work_limits(role, cx),
        move |scope, (step, error)| {
            evaluate(condition_of(step, role)?, &scope.snapshot.config, &step.name, error)
        },
    );
    let verdict = judging.await.unwrap_or(Some(false));
    failure.retry_verdict.set(Verdict { condition: address_of(condition), wants_retry: verdict });
    if error.is_permanent() && wants_retry(condition, &scope.snapshot.config, cx.step(), &error) {
        retryable(error)
    } else {
        error
    }
}

/// Whether the condition asks for a retry. One that fails, as `error.body.code` does for a timeout, asks for none.
pub(super) fn wants_retry(condition: &Template, config: &FileConfig, step: &str, error: &StepError) -> bool {
    let verdict = match error.downcast_ref::<Failure>().and_then(|failure| failure.retry_verdict.get()) {
        Some(verdict) if verdict.condition == address_of(condition) => verdict.wants_retry,
        // The engine's own errors, such as an attempt's timeout, have no body.
        _ => evaluate(condition, config, step, error),
    };
    verdict.unwrap_or_else(|| {
        // The reason is not logged: it could quote the reply, and this run's secret headers are not known here.
        tracing::warn!(
            step,
            condition = condition.display_name(),
            "a retry's condition cannot be worked out for this error"
        );
        false
    })
}

pub(super) fn condition_of(step: &StepRef, role: Role) -> Option<&Template> {
    step.action_and_retry(role).1?.when.as_ref()
}

fn evaluate(condition: &Template, config: &FileConfig, step: &str, error: &StepError) -> Option<bool> {
    condition.is_true(&ErrorScope { config, error: unmasked_error_value(step, error) }).ok()
}

fn address_of(condition: &Template) -> usize {
    std::ptr::from_ref(condition).addr()
}
