//! Runs the `repeat` of a run that version 1 stored.
//!
//! That run's journal has the whole loop as one step, so each round is a small run inside that step. Its paths, and so
//! its idempotency keys, are those of the engine's loops.

use stepweave::unstable::compiler::embedded_in;
use stepweave::{Context, Flow, StepError};
use stepweave_expr::Value;

use super::StepRef;
use super::repeat::add_to_size;
use crate::json::Json;
use crate::offload::WorkLimits;
use crate::scope::Scope;
use crate::syntax::{Effect, Repeat};

pub(super) async fn repeat_v1(
    step: StepRef,
    round: Flow<Scope, Json>,
    cx: Context,
    scope: Scope,
) -> Result<Json, StepError> {
    let mut has_written = false;
    let result = rounds(&step, round, cx, scope, &mut has_written).await;
    // Once a round has written, the step may not count as having had no effect, or a commit that is half done would
    // be rolled back.
    result.map_err(|error| if has_written { error.outcome_unknown() } else { error })
}

async fn rounds(
    step: &StepRef,
    round: Flow<Scope, Json>,
    cx: Context,
    mut scope: Scope,
    has_written: &mut bool,
) -> Result<Json, StepError> {
    let Some(Repeat { max, every, .. }) = &step.repeat else { unreachable!("only a repeat has rounds") };
    let mut replies = Vec::new();
    let mut size = 0;
    loop {
        if step.for_each.is_none() {
            scope.index = replies.len();
        }
        let options = embedded_in(&cx, Some(replies.len()));
        let Json { value, head, .. } = round
            .run_with(scope.clone(), options)
            .await
            .into_result()
            .map_err(|error| error.cause().clone())?;
        *has_written = step.effect() != Effect::Read;
        size = add_to_size(size, &value, &scope)?;
        replies.push(value.clone());
        scope = scope.with(|extras| {
            extras.previous = value;
            extras.round = Some(head.clone());
        });
        let deciding = scope.compute(
            step,
            || WorkLimits::within(&cx),
            |scope, step| {
                let condition = step.repeat.as_ref().map(|repeat| &repeat.condition);
                condition
                    .map_or(Ok(false), |condition| condition.is_true(scope))
                    .map_err(|error| scope.permanent_error(error))
            },
        );
        if !deciding.await.map_err(|stopped| stopped.before_sending(&scope))?? {
            return Ok(Json { head, ..Value::list(replies).into() });
        } else if let Some(max) = max.filter(|&max| replies.len() >= max as usize) {
            return Err(scope.permanent_error(format!(
                "it reached its `max` of {max} rounds, and `while` is still true"
            )));
        } else if every.is_zero() {
            tokio::task::yield_now().await;
        } else {
            tokio::time::sleep(*every).await;
        }
    }
}
